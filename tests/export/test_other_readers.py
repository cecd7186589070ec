"""xarray and AnnData open an exported Zarr, and `pager.open` still restores all of it."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import assert_same

import pager


def test_xarray_opens_every_kind(tmp_path, mixed_ds, mixed):
    xarray = pytest.importorskip("xarray")
    mixed_ds.to_zarr(tmp_path / "out")
    found = xarray.open_datatree(tmp_path / "out", engine="zarr", consolidated=False)
    assert found["x"].dims[0] == found["y"].dims[0] == "row"
    assert found["x"].values.tobytes() == mixed["x"].tobytes()
    assert np.array_equal(found["tokens/values"], mixed["tokens"].values)
    assert np.array_equal(found["sparse/indices"], mixed["sparse"].indices)


def test_fields_with_the_names_of_dimensions(tmp_path, path):
    xarray = pytest.importorskip("xarray")
    data = {"row": np.ones((3, 2)), "x": np.ones((3, 4)), "rows_x_1": np.arange(3)}
    pager.write(path, data).to_zarr(tmp_path / "out")
    found = xarray.open_zarr(tmp_path / "out", consolidated=False)
    assert {name: array.shape for name, array in found.data_vars.items()} == {
        name: array.shape for name, array in data.items()
    }


@pytest.mark.filterwarnings("ignore:.*mask_and_scale")
def test_xarray_applies_the_attributes_that_came_from_netcdf(tmp_path, convert):
    xarray = pytest.importorskip("xarray")
    with h5py.File(tmp_path / "a.nc", "w") as file:
        for name, values, fill in (("f", [1.0, -9], -9.0), ("n", [1, np.nan], np.nan)):
            file.create_dataset(name, data=values).attrs["_FillValue"] = [fill]
        file["i"] = np.int16([2, -9])
        file["i"].attrs.update(_FillValue=np.int16([-9]), scale_factor=[0.5])
    (ds := convert(tmp_path / "a.nc")).to_zarr(tmp_path / "out")
    found = xarray.open_zarr(tmp_path / "out", consolidated=False)
    for name in "fni":
        assert np.array_equal(found[name], [1, np.nan], equal_nan=True)
    assert pager.open(tmp_path / "out").fields == ds.fields


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_matrix])
def cells(request):
    anndata = pytest.importorskip("anndata")
    x, names = np.arange(12, dtype="f4").reshape(4, 3) % 5, ["c3", "c1", "c2", "c0"]
    kinds = pd.Categorical(["T", None, "B", "T"], ["T", "NK", "B"], ordered=True)
    data = anndata.AnnData(
        request.param(x),
        pd.DataFrame({"kind": kinds, "n": range(4), "ok": [True] * 4}, names),
        pd.DataFrame(index=["CD4", "CD8", "é"]),
        obsm={"pca": x[:, :2], "table": pd.DataFrame({"a": range(4)}, names)},
        obsp={"near": request.param(np.eye(4))},
        layers={"counts": request.param(2 * x)},
    )
    data.raw = data[:, :2].copy()
    return data


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.filterwarnings("error:.*without encoding metadata")
@pytest.mark.parametrize("rows", [slice(None), [3, 1]], ids=str)
def test_anndata_opens_what_came_from_it(tmp_path, convert, cells, rows):
    cells.write_h5ad(tmp_path / "a.h5ad")
    (ds := convert(tmp_path / "a.h5ad").subset(rows)).to_zarr(tmp_path / "out")
    found, expected = pytest.importorskip("anndata").read_zarr(tmp_path / "out"), cells[rows]
    assert list(found.var_names) == ["CD4", "CD8", "é"]
    assert list(found.raw.var_names) == ["CD4", "CD8"]
    pd.testing.assert_frame_equal(found.obs, cells.obs.iloc[rows], check_like=True)
    for pick in (lambda a: a.X, lambda a: a.raw.X, lambda a: a.layers["counts"]):
        assert np.array_equal(dense(pick(found)), dense(pick(expected)))
    assert np.array_equal(found.obsm["pca"], expected.obsm["pca"])
    assert ("near" in found.obsp) == (len(found) == 4)
    again = pager.open(tmp_path / "out", cache=tmp_path / "cache")
    assert (again.fields, again.attrs) == (ds.fields, ds.attrs)
    assert_same(again[:], ds[:])


def test_cells_without_names_get_numbers_and_dense_exports_open_in_place(tmp_path, convert, cells):
    cells.write_h5ad(tmp_path / "a.h5ad")
    (ds := convert(tmp_path / "a.h5ad", fields=["X", "obs/kind"])).to_zarr(tmp_path / "out")
    found = pytest.importorskip("anndata").read_zarr(tmp_path / "out")
    assert list(found.obs_names) == ["0", "1", "2", "3"]
    names = [name for name, field in ds.fields.items() if field.kind == "dense"]
    assert_same(pager.open(tmp_path / "out", fields=names)[:], ds.select(names)[:])
