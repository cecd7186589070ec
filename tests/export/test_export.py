"""Rows come back out exactly, and a dataset is a source like any other."""

import numpy as np
import pytest
import zarr
from support import assert_same, random_array, rows_of, texts_of

import pager
from pager.export import export
from pager.formats.dtypes import DTYPES


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("pager.export.values._BATCH_BYTES", 70_000)
    monkeypatch.setattr("pager.export.zarr_arrays._CHUNK_BYTES", 30_000)


def test_every_dtype_through_zarr(tmp_path, path):
    data = {name: random_array((99, 2), dtype) for name, dtype in DTYPES.items()}
    data |= {"a/zero": np.full(99, -0.0), "a/none": np.zeros((99, 0), "u1")}
    pager.write(path, data, attrs={"shape": [1], "k": None}).to_zarr(tmp_path / "out")
    ds = pager.open(tmp_path / "out")
    assert_same(ds[:], data)
    assert ds.attrs == {"shape": [1], "k": None}
    assert zarr.open(tmp_path / "out")["float32"][:].tobytes() == data["float32"].tobytes()


@pytest.mark.parametrize("rows", [slice(None), slice(0), [7, 7, 2]], ids=str)
def test_every_kind_through_zarr(tmp_path, mixed_ds, mixed, convert, rows):
    mixed_ds.subset(rows).to_zarr(tmp_path / "out")
    assert_same(convert(tmp_path / "out")[:], rows_of(mixed, rows))
    with pytest.raises(pager.FormatError, match=r"'tokens'.*cache="):
        pager.open(tmp_path / "out")
    assert_same(pager.open(tmp_path / "out", fields="x")[:], {"x": mixed["x"][rows]})


def test_anndata_reads_an_exported_sparse_field(tmp_path, mixed_ds, mixed):
    anndata = pytest.importorskip("anndata")
    mixed_ds.select("sparse").to_zarr(tmp_path / "out")
    matrix = anndata.io.read_elem(zarr.open(tmp_path / "out")["sparse"])
    assert np.array_equal(matrix.toarray(), mixed["sparse"].to_dense())


def test_categories_and_units_survive(tmp_path, convert):
    for name, text in (("a", "x,2024-01-01\n,2024-01-02\n"), ("b", "y,2024-01-03\nx,2024-01-04\n")):
        (tmp_path / f"{name}.csv").write_text(f"word,day\n{text}")
        (ds := convert(tmp_path / f"{name}.csv")).to_zarr(tmp_path / f"{name}.zarr")
        assert pager.open(tmp_path / f"{name}.zarr").fields == ds.fields
    for ds in (pager.open(tmp_path / "*.zarr"), convert(tmp_path / "converted-*")):
        assert texts_of(ds, "word") == ["x", None, "y", "x"]


def test_npy_and_vecs(tmp_path, ds, data):
    export(ds.select("x").windows(2)._selection, tmp_path / "x.NPY")
    assert np.load(tmp_path / "x.NPY").tobytes() == data["x"].tobytes()
    export(ds.select("x")._selection, tmp_path / "x.fvecs")
    assert (
        np.fromfile(tmp_path / "x.fvecs", "f4").reshape(-1, 33)[:, 1:].tobytes()
        == data["x"].tobytes()
    )
    export(ds.select("odd")._selection, tmp_path / "odd", "ivecs")
    assert_same(pager.open(tmp_path / "odd", format="ivecs")[:], {"data": data["odd"].astype("i4")})


def test_refusals_leave_nothing_behind(tmp_path, mixed_ds, path):
    odd = pager.write(path, {"a": [[0.1]], "a/b": [1], "half": np.zeros(1, DTYPES["bfloat16"])})
    before = sorted(tmp_path.iterdir())
    for ds, name, error, message in (
        (mixed_ds, "a.npy", pager.FormatError, "one field"),
        (mixed_ds.select("tokens"), "a.npy", pager.FormatError, "ragged.*Zarr can"),
        (mixed_ds.select("y"), "a.fvecs", pager.FormatError, r"shape \(\)"),
        (odd.select("half"), "a.npy", pager.FormatError, "bfloat16"),
        (odd.select("a"), "a.fvecs", pager.FormatError, "would change 0.1"),
        (odd, "a.zarr", pager.FormatError, "named 'a'"),
        (odd, "a.txt", ValueError, "end it in"),
    ):
        with pytest.raises(error, match=message):
            export(ds._selection, tmp_path / name)
    with pytest.raises(FileExistsError):
        mixed_ds.to_zarr(path)
    assert sorted(tmp_path.iterdir()) == before


def test_datasets_can_be_renamed_copied_and_stacked(tmp_path, mixed_ds, mixed, convert, device):
    renamed = pager.open(tmp_path / "mixed", fields={"label": "y", "t": "tokens", "again": "y"})
    expected = {"label": mixed["y"], "t": mixed["tokens"], "again": mixed["y"]}
    assert_same(next(iter(pager.Loader(renamed, 3000, device=device))), expected)
    assert_same(convert(mixed_ds.subset(slice(5, 300)))[:], rows_of(mixed, slice(5, 300)))
    stacked = pager.open(
        tmp_path / "mixed", fields={"both": ["odd", "y"]}, cache=tmp_path / "cache"
    )
    assert_same(stacked[:], {"both": np.column_stack([mixed["odd"], mixed["y"]])})
