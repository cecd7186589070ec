"""A file in a format that is not read is named as what it is, with a way on that works."""

import gzip
import pickle
import sqlite3
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import zarr

import pager


def netcdf3(file):
    with scipy.io.netcdf_file(file, "w") as out:
        out.createDimension("time", 3)
        out.createVariable("t", "f8", ("time",))[:] = [1, 2, 3]


def database(file):
    connection = sqlite3.connect(file)
    connection.execute("create table t (a)")
    connection.close()


def workbook(file):
    with zipfile.ZipFile(file, "w") as out:
        out.writestr("xl/workbook.xml", "<workbook/>")


def holding(raw):
    return lambda file: file.write_bytes(raw)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("name", "save", "what"),
    [
        ("a.nc", netcdf3, "NetCDF 3"),
        ("a.h5", netcdf3, "NetCDF 3"),
        ("a.mat", lambda file: scipy.io.savemat(file, {"x": np.eye(2)}), "MATLAB"),
        ("a.mtx", lambda file: scipy.io.mmwrite(file, scipy.sparse.eye(2)), "Matrix Market"),
        ("a.db", database, "SQLite"),
        ("a.jpg", holding(b"\xff\xd8\xff\xe0" + bytes(60)), "format='images'"),
        ("a.xlsx", workbook, "Excel"),
        ("a.pkl", holding(pickle.dumps(np.arange(3))), "pickle"),
        ("a.csv.zst", holding(pa.compress(b"a,b\n1,2\n", "zstd", asbytes=True)), "zstd"),
        ("a.npy.gz", holding(gzip.compress(b"\x93NUMPY\1\0")), "unpack"),
        ("a.feather", holding(b"FEA1" + bytes(60)), "version 1"),
        ("a.idx", holding(b"TNTIDX\0\0\1" + bytes(60)), "early layout"),
        ("a.parquet", holding(POINTER), "git lfs pull"),
        ("a.csv", holding(POINTER), "git lfs pull"),
        ("a.fvecs", holding(POINTER), "git lfs pull"),
    ],
)
def test_it_is_named(tmp_path, convert, name, save, what):
    save(tmp_path / name)
    with pytest.raises(pager.FormatError, match=what) as caught:
        convert(tmp_path / name)
    assert caught.type is pager.FormatError and "unknown" not in str(caught.value)


def test_netcdf_3_opens_once_it_is_saved_as_the_message_says(tmp_path, convert):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    netcdf3(tmp_path / "old.nc")
    with pytest.raises(pager.FormatError, match="format='NETCDF4'"):
        convert(tmp_path / "old.nc", format="hdf5")
    xarray.load_dataset(tmp_path / "old.nc").to_netcdf(tmp_path / "new.nc", format="NETCDF4")
    assert convert(tmp_path / "new.nc", fields="t")[:]["t"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("header", ["ORC", "PARE", "GRIB", "CDF", "II*", "RIFF"])
def test_a_table_may_start_like_one_of_them(tmp_path, convert, header):
    (tmp_path / "a.csv").write_text(f"{header}\tb\n1\t2\n")
    assert list(convert(tmp_path / "a.csv").fields) == [header, "b"]


def test_a_zarr_folder_that_was_renamed_is_not_corrupt(tmp_path):
    zarr.create_group(tmp_path / "old").create_array("a/x", data=np.arange(9))
    ds = pager.open(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(pager.FormatError, match=f"moved to {tmp_path}/new/a/x") as caught:
        ds[:]
    assert caught.type is pager.FormatError
    assert len(pager.open(tmp_path / "new/a/x")) == 9
