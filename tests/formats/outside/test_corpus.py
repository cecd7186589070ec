"""Real files from other programs give what their reference readers found in them."""

import json
import warnings

import numpy as np
import pytest
import scipy.sparse
from support import assert_same, joined

import pager

FORMATS = (
    "arrow bigann csv hdf5 libsvm npy npz parquet safetensors sparse_npz text tokens vecs zarr"
)
IN_PLACE = ("bigann", "npy", "safetensors", "text", "tokens", "vecs", "zarr")


def check_field(ds, name, want):
    field, value = ds.fields[name], ds[:][name]
    turned_float = want.get("nan_or_null") and "float" not in want["dtype"]
    assert field.dtype.name == ("float64" if turned_float else want["dtype"])
    assert len(ds) == want["rows"]
    assert want["shape"] is None or list(field.shape) == want["shape"]
    assert (field.kind == "sparse") == ("sparse" in want)
    if field.kind == "sparse":
        values, first = value.data, value.data[: value.indptr[1]]
        assert value.indices[: len(first)][:8].tolist() == want["first_row_indices"]
        ends = (value.indices.min(), value.indices.max()) if len(values) else (None, None)
        assert (len(values), *ends) == (want["nnz"], want["min_index"], want["max_index"])
    elif field.kind == "ragged":
        values, first = value.values, value.values[: value.offsets[1]]
    else:
        values, first = value, np.ravel(value[0])
    values, first = values.astype(np.float64), first.astype(np.float64)[:8]
    assert np.nansum(values) == pytest.approx(want["nansum"], rel=1e-12, abs=1e-9)
    assert np.isnan(values).sum() == want.get("nan_or_null", 0)
    assert [None if np.isnan(x) else x for x in first] == want["first_row"]


@pytest.mark.parametrize("format", FORMATS.split())
def test_expected_values(shared, tmp_path, format):
    cases = json.loads((shared / "corpus/expected.json").read_text())
    assert {case["format"] for case in cases} == set(FORMATS.split())
    for number, case in enumerate(case for case in cases if case["format"] == format):
        file, fields = shared / "corpus" / case["path"], case["fields"]
        options = case["read"] if format in ("text", "tokens") else {}
        in_place = format in IN_PLACE and "anndata" not in file.name
        for rows in {want["rows"] for want in fields.values()}:
            names = [name for name, want in fields.items() if want["rows"] == rows]
            target = tmp_path / f"{number}-{rows}"
            converted = pager.convert(file, target, fields=names, **options)
            opened = pager.open(file, fields=names, cache=None if in_place else tmp_path, **options)
            assert_same(opened[:], converted[:])
            for name in names:
                check_field(converted, name, fields[name])
        if "ann_data" in file.name or "carex" in file.name:
            with pytest.raises(pager.SchemaError, match=r"has \d+, .* has \d+.*fields="):
                pager.open(file, cache=tmp_path)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            ds = pager.open(file, cache=tmp_path, **options)
        wanted = {name for name, want in fields.items() if want["rows"] == case["rows"]}
        assert wanted <= ds.fields.keys() <= wanted | set(case["other_columns"])
        assert len(ds) == case["rows"]


def test_anndata_has_its_categories_and_variable_names(shared, tmp_path):
    anndata = pytest.importorskip("anndata")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        want = anndata.read_h5ad(shared / "corpus/hdf5/anndata_0.7.8.h5ad")
    ds = pager.open(shared / "corpus/hdf5/anndata_0.7.8.h5ad", cache=tmp_path)
    assert ds.fields["X"].attrs == {"var_names": list(want.var_names)}
    assert ds.fields["raw/X"].attrs == {"var_names": list(want.raw.var_names)}
    assert ds.fields["obs/obs_cat"].categories == tuple(want.obs["obs_cat"].cat.categories)
    assert ds[:]["obs/obs_cat"].tolist() == want.obs["obs_cat"].cat.codes.tolist()


def test_the_sift_vectors_come_back_bit_for_bit(shared, path, device, transport):
    source = shared / "corpus/vecs/siftsmall_query.fvecs"
    expected = {"data": np.fromfile(source, "<f4").reshape(100, 129)[:, 1:]}
    for ds in (pager.convert(source, path, page_bytes="16KiB"), pager.open(source)):
        assert_same(joined(ds.pages(device=device, transport=transport)), expected)
        assert_same(joined(pager.Loader(ds, 24, device=device, transport=transport)), expected)


def test_a_cache_file_of_xgboost(shared, convert, tmp_path):
    file = shared / "known-answers/xgb_csr.row.page"
    given = np.load(shared / "known-answers/xgb_csr_input.npz")
    pages = [[given[f"{name}_{at}"] for name in ("data", "indices", "indptr")] for at in range(4)]
    width = int(given["n_cols"])
    want = scipy.sparse.vstack(
        [scipy.sparse.csr_array(tuple(p), (len(p[2]) - 1, width)) for p in pages]
    )
    got = convert(file)[:]["data"]
    assert got.data.dtype == np.float32 and np.array_equal(got.to_dense(), want.toarray())
    assert convert(file, n_features=99).fields["data"].shape == (99,)
    raw = file.read_bytes()
    for broken, message in ((raw[:-9], "cut short"), (raw[:816] + raw[1168:], "row 20 comes next")):
        (tmp_path / "broken.row.page").write_bytes(broken)
        with pytest.raises(pager.CorruptionError, match=message):
            convert(tmp_path / "broken.row.page")
