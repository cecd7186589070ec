"""Text and bytes become arrays that zarr and AnnData read."""

import dataclasses

import numpy as np
import pytest
import zarr
from support import rows_of, string_sample

import pager


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [slice(None), slice(0), [7, 7, 100]], ids=str)
def test_zarr_reads_them(tmp_path, path, monkeypatch, rows):
    monkeypatch.setattr("pager.export.values._STRING_ROWS", 70)
    monkeypatch.setattr("pager.export.zarr_strings._USUAL_CHUNK_BYTES", 8000)
    data = string_sample(300)
    pager.write(path, data).subset(rows).to_zarr(tmp_path / "out")
    group = zarr.open(tmp_path / "out", mode="r")
    assert {name: group[name][:].tolist() for name in data} == rows_of(data, rows)
    assert [group[name].attrs["pager_kind"] for name in data] == ["text", "bytes"]


def test_long_values_that_lie_together_make_no_large_chunk(tmp_path, path, monkeypatch):
    monkeypatch.setattr("pager.export.zarr_strings._MOST_CHUNK_BYTES", 70_000)
    ds = pager.write(path, {"x": [b"x" * 1000] * 200 + [b""] * 1000})
    ds.to_zarr(tmp_path / "out")
    assert zarr.open(tmp_path / "out", mode="r")["x"].chunks == (64,)
    monkeypatch.setattr("pager.export.zarr_strings._LONGEST_VALUE", 999)
    with pytest.raises(pager.FormatError, match=r"'x' has 1000 B in row 0"):
        ds.to_zarr(tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def test_anndata_reads_them(tmp_path, path):
    anndata = pytest.importorskip("anndata")
    data = {"X": np.eye(2), "obs/_index": ["c1", "é"], "obs/note": ["", "b"]}
    data |= {"obs/raw": [b"\xff", b""], "obsm/words": ["x", "y"]}
    ds = pager.write(path, data)
    ds._selection.fields["X"] = dataclasses.replace(ds.fields["X"], attrs={"var_names": ["a", "b"]})
    ds.select(list(data)).to_zarr(tmp_path / "out")
    found = anndata.read_zarr(tmp_path / "out")
    assert (list(found.obs_names), list(found.obs["note"])) == (["c1", "é"], ["", "b"])
    assert list(found.uns["gpu-pager"]["obs"]["raw"]) == [b"\xff", b""]
    assert list(found.uns["gpu-pager"]["obsm"]["words"]) == ["x", "y"]
