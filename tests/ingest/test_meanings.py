"""Metadata that changes what values mean is applied, or else it gives a warning."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from support import assert_same, joined, lists_of, texts_of

import pager

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAN = np.nan


def hdf5(file, values, **attrs):
    with h5py.File(file, "w") as out:
        out.create_dataset("t", data=values).attrs.update(attrs)
    return file


def zarr_group(file, values, **attrs):
    zarr.create_group(file).create_array("t", data=values, attributes=attrs)
    return file


@pytest.mark.parametrize("save", [hdf5, zarr_group])
@pytest.mark.parametrize(
    ("stored", "attrs", "meant"),
    [
        (np.float32([1, -9999]), {"_FillValue": -9999.0}, np.float32([1, NAN])),
        (np.float32([1, 1e20]), {"missing_value": 1e20}, np.float32([1, NAN])),
        (np.int16([1, -1, -2]), {"missing_value": [-1, -2]}, [1, NAN, NAN]),
        (np.uint8([1, 255]), {"_FillValue": -1}, [1.0, 255.0]),
        (np.int8([-2, -1]), {"_FillValue": -1, "_Unsigned": "true"}, [254, NAN]),
        (np.int16([4, 0]), {"_FillValue": 0, "scale_factor": 0.5, "add_offset": [1]}, [3, NAN]),
    ],
)
def test_mask_and_scale(tmp_path, convert, save, stored, attrs, meant):
    file = save(tmp_path / "a", stored, units="K", **attrs)
    with pytest.warns(RuntimeWarning, match=f"'t' has .*{min(attrs)}=.*mask_and_scale=True"):
        raw = convert(file)
    assert_same(raw[:], {"t": stored})
    opened = pager.open(file, mask_and_scale=True, cache=tmp_path / "c" if save is hdf5 else None)
    for ds in (convert(file, mask_and_scale=True), convert(raw, mask_and_scale=True), opened):
        assert_same(ds[:], {"t": np.asarray(meant)})
        assert ds.fields["t"].attrs == {"units": "K"}


@pytest.mark.parametrize("save", [hdf5, zarr_group])
def test_each_file_is_unpacked_by_its_own_attributes(tmp_path, convert, save, run):
    files = [
        save(tmp_path / "0", np.int16([1, 2])),
        save(tmp_path / "1", np.int16([1, 7]), _FillValue=7),
        save(tmp_path / "2", np.int8([1, 7]), scale_factor=2, _FillValue=1),
    ]
    with pytest.warns(RuntimeWarning, match="/1: 't' has _FillValue=7"):
        convert(files[:2])
    with pytest.raises(pager.SchemaError, match="mask_and_scale=True"):
        convert(files)
    run("convert", *files, tmp_path / "out", "--mask-and-scale")
    with ThreadPoolExecutor(2) as pool:
        results = [pager.open(tmp_path / "out"), convert(files, mask_and_scale=True, executor=pool)]
    if save is zarr_group:
        results.append(pickle.loads(pickle.dumps(pager.open(files, mask_and_scale=True))))
    for ds in results:
        got = joined(pager.Loader(ds, 4, device="cpu"))
        assert_same(got, {"t": np.array([1, 2, 1, NAN, NAN, 14])})
    filled = pager.open(files, mask_and_scale=True, fill=0, cache=tmp_path / "cache")
    assert filled[:]["t"].tolist() == [1, 2, 1, 0, 0, 14]


def test_marks_that_mislead_nobody_and_integers_that_are_no_floats(tmp_path, convert):
    assert len(convert(hdf5(tmp_path / "a", [1.5, NAN], _FillValue=NAN))) == 2
    with pytest.raises(pager.SchemaError, match="would round"):
        convert(hdf5(tmp_path / "a", [2**53 + 1], _FillValue=-1), mask_and_scale=True)


def test_the_attributes_of_an_arrow_column(tmp_path, convert):
    schema = pa.schema([pa.field("t", pa.int16(), metadata={"scale_factor": "0.5"})])
    pq.write_table(pa.table({"t": [3, None]}, schema), tmp_path / "a")
    assert_same(convert(tmp_path / "a", mask_and_scale=True)[:], {"t": np.array([1.5, NAN])})


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("way", ["netcdf", 2, 3])
def test_what_xarray_writes(tmp_path, convert, way):
    xarray, file = pytest.importorskip("xarray"), tmp_path / "a"
    given = {"t": np.array([[280, NAN], [281.5, 300], [1, 2]]), "u": np.float32([1, NAN, 3])}
    data = xarray.Dataset({"t": (("time", "x"), given["t"]), "u": ("time", given["u"])})
    data["t"].encoding = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 9, "_FillValue": -99}
    data["u"].encoding = {"_FillValue": -1.0}
    if way == "netcdf":
        pytest.importorskip("netCDF4")
        data.to_netcdf(file)
    else:
        data.to_zarr(file, zarr_format=way, consolidated=False)
    with pytest.warns(RuntimeWarning, match=r"'u' has _FillValue=-1\.0.*mask_and_scale"):
        assert convert(file, fields="u")[:]["u"].tolist() == [1, -1, 3]
    assert_same(convert(file, fields=["t", "u"], mask_and_scale=True)[:], given)


@pytest.mark.parametrize(("length", "fields"), [(3, ["t", "x"]), (2, ["t"])])
def test_a_netcdf_dimension_without_coordinates(tmp_path, convert, length, fields):
    with h5py.File(hdf5(tmp_path / "a.nc", np.ones((3, length))), "r+") as file:
        name = f"This is a netCDF dimension but not a netCDF variable.{length:10}"
        file.create_dataset("x", (length,), ">f4").make_scale(name)
    with pytest.warns(RuntimeWarning, match="'x' is only NetCDF's placeholder"):
        assert list(convert(tmp_path / "a.nc").fields) == fields
    assert len(convert(tmp_path / "a.nc", fields="t")) == 3


@pytest.mark.parametrize("chunks", [None, (2, 2, 70)])
def test_matlabs_axes(tmp_path, convert, chunks):
    x, y = np.arange(1800.0).reshape(300, 2, 3), np.arange(300.0)[:, None]
    with h5py.File(file := tmp_path / "a.mat", "w", userblock_size=512) as out:
        out.create_dataset("x", data=x.T, chunks=chunks).attrs["MATLAB_class"] = b"double"
        out.create_dataset("y", data=y.T).attrs["MATLAB_class"] = b"double"
    with pytest.warns(RuntimeWarning, match=r"\(300, 2, 3\) in MATLAB.*transpose=True"):
        assert_same(convert(file, fields="x")[:], {"x": x.T})
    with pytest.raises(pager.SchemaError, match=r"MATLAB.*transpose=True"):
        convert(file)
    assert_same(convert(file, transpose=True)[:], {"x": x, "y": y})


def labelled(file, names, words):
    """As Hugging Face writes a ClassLabel: alone, in a list and in a struct."""
    label, codes = {"names": list(names), "_type": "ClassLabel"}, [*map(names.find, words)]
    features = {"y": label, "tags": {"feature": label, "_type": "List"}, "s": {"k": label}}
    columns = {"y": codes, "tags": [[c] * n for n, c in enumerate(codes)]}
    columns["s"] = [{"k": code} for code in codes]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), file)
    return file


def test_class_labels_get_the_numbers_of_the_first_file(tmp_path, convert, path):
    lists = {"ab": "ab?", "abc": "cab", "cba": "abc", "b": "bb?"}
    files = [labelled(tmp_path / names, names, words) for names, words in lists.items()]
    expected = ["abc".find(word) for word in "".join(lists.values())]
    with ThreadPoolExecutor(2) as pool:
        for ds in (convert(files), convert(files, executor=pool)):
            assert ds[:]["y"].tolist() == ds[:]["s/k"].tolist() == expected
            assert lists_of(ds[:]["tags"]) == [[c] * (n % 3) for n, c in enumerate(expected)]
            assert ds.fields["y"] == pager.Field("dense", np.int64, ())
    train = pager.convert(files[1], path, fields={"label": "y"})
    assert convert(files[2], fields={"label": "y"}, like=train)[:]["label"].tolist() == [0, 1, 2]
    longer = pager.convert(files[2], path, fields={"label": "y"}, mode="append")
    assert longer[3:]["label"].tolist() == [0, 1, 2]
    pager.convert(files[2], tmp_path / "test")
    like = pager.open(tmp_path / "test", like=convert(files[1]), cache=tmp_path / "cache")
    assert like[:]["y"].tolist() == [0, 1, 2]
    assert convert([files[1], like])[3:]["y"].tolist() == [0, 1, 2]


def test_class_labels_that_cannot_be_mapped_are_refused(tmp_path, convert):
    files = [labelled(tmp_path / names, names, "aa") for names in ("ab", "abc", "abd")]
    with ThreadPoolExecutor(2) as pool:
        for options in ({}, {"executor": pool}):
            with pytest.raises(pager.SchemaError, match=r"class labels.*'d': 2.*'c': 2"):
                convert(files, **options)
    with pytest.raises(pager.SchemaError, match="like="):
        convert(files[2], like=convert(files[1]))


def test_hdf5_enumerations_and_cf_flags_are_class_labels(tmp_path, convert):
    enums, flags = [], []
    for at, (sea, land) in enumerate([(1, 5), (5, 2)]):
        kind = h5py.enum_dtype({"sea": sea, "land": land}, "i1")
        enums.append(hdf5(tmp_path / f"{at}.h5", np.array([sea, land], kind)))
        attrs = {"flag_values": [sea, land], "flag_meanings": "sea land"}
        flags.append(zarr_group(tmp_path / f"{at}.zarr", np.int8([sea, land]), **attrs))
    for ds in (convert(enums), pager.open(flags)):
        assert_same(ds[:], {"t": np.int8([1, 5, 1, 5])})
    mapped = convert(flags[1], like=convert(flags[0]))
    assert mapped[:]["t"].tolist() == mapped.fields["t"].attrs["flag_values"] == [1, 5]


@pytest.mark.parametrize(
    "row", ["007,1", '"007","1"', " 007 , 1", "007\t1", "007 1", "007.5,1", "007;?"]
)
@pytest.mark.parametrize("before", [0, 900])
def test_codes_that_lose_their_zeros(tmp_path, convert, row, before):
    header = row.replace("007.5", "007").replace("007", "code").replace("1", "n").replace("?", "n")
    plain = row.replace("007", "7").replace("?", "2")
    (tmp_path / "a.csv").write_text("\n".join([header, *[plain] * (before + 3), row, ""]))
    with pytest.warns(RuntimeWarning, match=r"'007.*text=\['code'\]") as caught:
        assert int(convert(tmp_path / "a.csv")[-1]["code"]) == 7
    assert len(caught) == 1
    assert texts_of(convert(tmp_path / "a.csv", text=["code"]), "code")[-1].startswith("007")


def test_zeros_that_are_not_lost(tmp_path, convert):
    rows = "0,0.05,2024-01-02 03:04:05,007a,000\n100,-0.5,2024-01-02 00:00:00,008,1\n"
    (tmp_path / "a.csv").write_text(f"a,b,c,d,e\n{rows * 2}")
    assert len(convert(tmp_path / "a.csv", na_values="000")) == 4
