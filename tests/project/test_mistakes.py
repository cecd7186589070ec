"""What a newcomer tries first either works, or says what to do instead and loses nothing."""

import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pager

LARGE = 2**60 + 1
COLUMNS = {"id": [1, LARGE], "score": [0.5, 1.5]}


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_table_gives_a_field_of_each_column(make, path):
    batch = pager.write(path, make(COLUMNS))[:]
    assert {name: array.tolist() for name, array in batch.items()} == COLUMNS


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pd.Series([-LARGE, None], dtype="Int64"),
        pa.chunked_array([[LARGE, None]]),
    ],
)
def test_integers_of_columns_and_tables_are_not_rounded(value, path):
    with pytest.raises(ValueError, match=f"would round -?{LARGE}"):
        pager.write(path, {"x": value})


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_table_as_one_matrix(make, path):
    ds = pager.write(path, {"x": make({"a": [1, 2**60], "b": [np.inf, 1e300]})})
    assert ds[:]["x"].tolist() == [[1, np.inf], [2**60, 1e300]]


def test_a_series_is_taken_by_position(path):
    series = pd.Series(np.arange(3000), index=np.arange(3000)[::-1] / 2)
    assert pager.write(path, series, page_bytes="4KiB")[:]["data"].tolist() == list(range(3000))


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        (np.array([["a", "b"]]), "one str for each row"),
        (pd.Series([None, None]), "in the place of None"),
        (np.array(["2020-01-01"], "M8[D]"), "times as integers"),
        (np.zeros(2, "f4,i4"), "records as a dict"),
    ],
)
def test_a_dtype_that_cannot_be_stored_has_a_remedy(value, remedy, path):
    with pytest.raises(TypeError, match=remedy):
        pager.write(path, {"x": value})


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    home.mkdir()
    here.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(here)
    np.savez(home / "a.npz", x=np.arange(3))
    pager.write("~/written", np.arange(3)).to_zarr("~/out.zarr")
    assert len(pager.open("~/written")) == len(pager.open("~/*.npz", cache="~/cache")) == 3
    run("convert", "~/*.npz", "~/converted")
    names = {"a.npz", "written", "out.zarr", "cache", "converted"}
    assert {made.name for made in home.iterdir()} == names and not any(here.iterdir())


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda ds, new: pager.Dataset("train"), "pager.open"),
        (lambda ds, new: "x" in ds, "'x' in ds.fields"),
        (lambda ds, new: ds[["x", "y"]], r"select\(\)"),
        (lambda ds, new: ds.select(0), "the fields are"),
        (lambda ds, new: ds.select([["x"]]), "the fields are"),
        (lambda ds, new: ds.pages(memory=1e9), "256MiB"),
        (lambda ds, new: pager.write(np.ones(3), new), "the path first"),
        (lambda ds, new: pager.write(new, ds), "pager.convert"),
        (lambda ds, new: pager.write(new, "a.csv"), "pager.convert"),
        (lambda ds, new: pager.write(new, [1, 2, 3]), "name each field"),
        (lambda ds, new: pager.open(io.BytesIO(b"a,b\n1,2\n")), "give its path"),
        (lambda ds, new: pager.open(__file__, cache=True), "cache= must be the path"),
        (lambda ds, new: pager.open(__file__, dtype="half-float"), "dtype must be.*uint16"),
    ],
)
def test_a_wrong_type_has_a_remedy(ds, tmp_path, mistake, remedy):
    with pytest.raises(TypeError, match=remedy):
        mistake(ds, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_part_of_a_dataset_leads_to_its_folder(ds, path, tmp_path):
    ds.to_zarr(tmp_path / "a.zarr")
    for part in (path / "manifest.pager", path / "*.pages", tmp_path / "a.zarr" / "zarr.json"):
        with pytest.raises(pager.FormatError, match="open that folder"):
            pager.open(part)


def test_why_a_dataset_needs_converting(ds, path):
    with pytest.raises(pager.FormatError, match="a dataset beside other sources cannot"):
        pager.open([path, path])
    with pytest.raises(pager.FormatError, match="a view or change of a dataset cannot"):
        pager.open(path, fields={"both": ["x", "y"]})


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_missing_framework(ds, path, run, framework, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    loader = pager.Loader(ds, 8, framework=framework, device="cpu")
    with pytest.raises(ModuleNotFoundError, match="install it, or leave out framework="):
        next(iter(loader))
    assert "is not installed" in run("scan", path, "--framework", framework, status=1)
