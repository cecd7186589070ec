"""What the writer takes, and how it cuts pages."""

import tempfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PAGE_ROWS, assert_same, data_files, joined, random_array, rows_of, sample

import pager
from pager.formats.dtypes import DTYPES
from pager.writing import datafiles


def page_rows(ds):
    return [page.rows for page in ds.pages(device="cpu")]


@given(st.lists(st.integers(0, 1200), min_size=1, max_size=8))
def test_pages_fill_evenly_whatever_the_batches(sizes):
    batches = [sample(rows, seed) for seed, rows in enumerate(sizes)]
    with tempfile.TemporaryDirectory() as path:
        ds = pager.write(path, iter(batches), page_bytes="64KiB")
        full, rest = divmod(sum(sizes), PAGE_ROWS)
        assert page_rows(ds) == [PAGE_ROWS] * full + [rest] * bool(rest)
        assert_same(ds[:], joined(batches))


def test_a_row_larger_than_a_page_gets_a_page_of_its_own(path):
    data = {"data": random_array((3, 5000), np.float64)}
    ds = pager.write(path, data, page_bytes=100)
    assert page_rows(ds) == [1, 1, 1]
    assert_same(ds[:], data)


def test_full_files_are_followed_by_new_ones(path, data, monkeypatch):
    monkeypatch.setattr(datafiles, "FILE_BYTES", 200_000)
    ds = pager.write(path, data, page_bytes="64KiB")
    assert len(data_files(path)) == 4
    assert_same(ds[:], data)


def test_an_array_may_be_reused_at_once(path):
    buffer = np.empty(200_000, np.int64)
    with pager.Writer(path, page_bytes="1MiB") as writer:
        for value in range(20):
            buffer[:] = value
            writer.write(buffer)
    assert_same(pager.open(path)[:], {"data": np.arange(20).repeat(len(buffer))})


def test_memory_is_two_pages_however_large_and_strided_the_batch(path):
    batch = np.zeros((256, 65536), ">f4").T
    tracemalloc.start()
    try:
        pager.write(path, batch, page_bytes="2MiB")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 4 << 20 <= peak < 5 << 20


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_with_any_strides(path, name):
    array = random_array((40, 6, 5), DTYPES[name])
    data = {"c": array[:20], "fortran": np.asfortranarray(array[20:]), "back": array[::-2, 1:, ::2]}
    ds = pager.write(path, data, page_bytes=700)
    assert ds.fields["back"] == pager.Field("dense", DTYPES[name], (5, 3))
    assert_same(ds[:], data)


@pytest.mark.parametrize("dtype", ["i2", "u8", "f4", "c16"])
def test_big_endian_comes_back_native(path, dtype):
    array = random_array((50, 3), dtype)
    swapped = array.byteswap().view(f">{dtype}")
    assert_same(pager.write(path, [swapped, array])[:], {"data": np.concatenate([array, array])})


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "name", ["bool", "uint16", "float32", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_torch_tensors_and_bare_dlpack(path, device, name):
    import torch

    array = random_array((30, 8), DTYPES[name])
    tensor = torch.from_numpy(array.view(np.uint8)).to(device).view(getattr(torch, name))
    batch = {"plain": tensor, "strided": tensor[:, ::2], "dlpack": OnlyDlpack(tensor[:, 1:])}
    expected = {"plain": array, "strided": array[:, ::2], "dlpack": array[:, 1:]}
    assert_same(pager.write(path, batch, page_bytes=100)[:], expected)


def test_lazy_torch_tensors_are_stored_by_value(path):
    import torch

    values = torch.tensor([1 + 2j, 3 - 4j])
    batch = {
        "conj": values.conj(),
        "neg": values.conj().imag,
        "grad": torch.ones(2).requires_grad_(),
    }
    expected = {"conj": np.complex64([1 - 2j, 3 + 4j]), "neg": np.float32([-2, 4])}
    assert_same(pager.write(path, batch)[:], expected | {"grad": np.ones(2, np.float32)})


def test_no_rows_no_width_and_no_fields(tmp_path):
    empty = pager.write(tmp_path / "rows", sample(0))
    assert_same(empty[:], sample(0))
    assert list(empty.pages(device="cpu")) == list(pager.Loader(empty, 4, device="cpu")) == []
    thin = {"data": np.empty((7, 0, 3), np.float32)}
    assert_same(pager.write(tmp_path / "width", thin)[[6, 0]], rows_of(thin, [6, 0]))
    nothing = pager.write(tmp_path / "fields", [])
    assert (len(nothing), nothing.fields, nothing[:]) == (0, {}, {})
    for name in ("rows", "width", "fields"):
        pager.open(tmp_path / name).verify()
    assert_same(pager.write(tmp_path / "fields", sample(3), mode="append")[:], sample(3))


def test_an_iterator_that_is_used_up_replaces_nothing(tmp_path):
    path, batches = tmp_path / "data", iter([sample(3)])
    pager.write(path, batches, mode="overwrite")
    with pytest.raises(ValueError, match="used up"):
        pager.write(path, batches, mode="overwrite")
    assert_same(pager.open(path)[:], sample(3))
    assert len(pager.write(path, sample(0), mode="overwrite")) == 0


@pytest.mark.parametrize("batches", [[], [sample(0)]], ids=["no fields", "no rows"])
def test_an_empty_dataset_yields_nothing(tmp_path, batches, shuffle, device):
    ds = pager.write(tmp_path / "empty", batches)
    assert list(ds.pages(device=device)) == []
    assert list(pager.Loader(ds, 4, shuffle=shuffle, device=device)) == []


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (sample(2) | {"y": np.arange(3)}, pager.SchemaError, "same number of rows"),
        (sample(2) | {"y": np.zeros(2, np.int32)}, pager.SchemaError, "'y'.*int32.*cast it"),
        (sample(2) | {"odd": np.zeros((2, 4), "u1")}, pager.SchemaError, r"\(4,\).*\(3,\)"),
        (sample(2) | {"more": np.arange(2)}, pager.SchemaError, "'more'"),
        ({"x": sample(2)["x"]}, pager.SchemaError, "has the fields"),
        (sample(2) | {"y": np.array(["a", "b"])}, pager.SchemaError, "'y' of the batch is text"),
        (sample(2) | {"y": np.array([None, 1])}, TypeError, "dtype object"),
        (sample(2) | {"y": np.int64(3)}, ValueError, "0 dimensions"),
        (sample(2) | {"y": np.ma.masked_equal([1, 2], 2)}, ValueError, "masked"),
        (sample(2) | {"y": None}, TypeError, "must be an array"),
        (sample(2) | {"y": [2**63 + 1, 5]}, ValueError, "would round"),
        ({1: np.arange(2)}, TypeError, "must be strings"),
        ({}, ValueError, "at least one field"),
        ([1, 2], TypeError, "not a list"),
    ],
)
def test_a_bad_batch_is_refused_and_nothing_is_lost(path, batch, error, message):
    with pager.Writer(path) as writer:
        writer.write(sample(5))
        with pytest.raises(error, match=message):
            writer.write(batch)
        writer.write(dict(reversed(sample(4, 1).items())))
    assert_same(pager.open(path)[:], joined([sample(5), sample(4, 1)]))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"mode": "w"}, ValueError),
        ({"page_bytes": 0}, ValueError),
        ({"page_bytes": "large"}, ValueError),
        ({"page_bytes": 1.5}, TypeError),
        ({"compression": "zip"}, ValueError),
        ({"attrs": ["a"]}, TypeError),
        ({"attrs": {"a": {1: 2}}}, TypeError),
        ({"attrs": {"a": object()}}, TypeError),
        ({"attrs": {"a": float("nan")}}, ValueError),
    ],
)
def test_bad_options_create_nothing(path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        pager.Writer(path, **options)
    assert not path.exists()


BIG = 2**60 + 1


@pytest.mark.parametrize(
    ("library", "make"),
    [
        ("polars", lambda pl: pl.Series([BIG, None])),
        ("polars", lambda pl: pl.DataFrame({"a": [BIG], "b": [0.5]})),
        ("polars", lambda pl: pl.DataFrame({"a": [-BIG], "b": pl.Series([1], dtype=pl.UInt64)})),
        ("polars", lambda pl: pl.Series([[BIG, None]], dtype=pl.Array(pl.Int64, 2))),
        ("polars", lambda pl: pl.Series([{"a": BIG, "b": 0.5}])),
        ("polars", lambda pl: [pl.Series([BIG, None])]),
        ("pandas", lambda pd: pd.Series([BIG, None], dtype="Int64")),
        ("pandas", lambda pd: pd.Categorical([BIG, None])),
        ("pandas", lambda pd: pd.Index([BIG, None], dtype="Int64")),
        ("pandas", lambda pd: pd.DataFrame({"a": [BIG], "b": [0.5]})),
        ("pyarrow", lambda pa: pa.chunked_array([[BIG, None]])),
        ("pyarrow", lambda pa: pa.table({"a": [BIG], "b": [0.5]})),
        ("numpy", lambda np: [np.array([BIG]), np.array([0.5])]),
        ("numpy", lambda np: [BIG, 1j]),
    ],
)
def test_no_librarys_integers_are_rounded(path, library, make):
    with pytest.raises(ValueError, match=f"would round -?{BIG}"):
        pager.write(path, {"id": make(pytest.importorskip(library))})


def test_the_remedy_for_a_masked_array_of_pandas(path):
    values = pytest.importorskip("pandas").array([BIG, None], dtype="Int64")
    with pytest.raises(ValueError, match=r"\.fillna\(number\)"):
        pager.write(path, {"id": values})
    assert pager.write(path, {"id": values.fillna(-1)})[:]["id"].tolist() == [BIG, -1]


def test_polars_values_that_floats_keep_and_the_remedies(tmp_path):
    pl = pytest.importorskip("polars")
    table = pl.DataFrame({"a": [2**60, None], "b": [1e300, 0.5], "id": [BIG, None]})
    batch = {"x": table.select("a", "b"), "id": table["id"].fill_null(-1)}
    expected = {"x": np.array([[2**60, 1e300], [np.nan, 0.5]]), "id": np.array([BIG, -1])}
    assert_same(pager.write(tmp_path / "a", batch)[:], expected)


@pytest.mark.filterwarnings("error")
def test_features_and_labels_in_a_tuple(tmp_path):
    x, y = np.zeros(4, int), np.arange(4)
    with pytest.warns(RuntimeWarning, match="give a dict") as caught:
        assert len(pager.write(tmp_path / "a", (x, y))) == 8
    assert caught[0].filename == __file__
    for data in ((np.ones((4, 2)), y), [np.ones((4, 2)), y]):
        with pytest.raises(pager.SchemaError, match="give a dict"):
            pager.write(tmp_path / "b", data)
    for at, batches in enumerate([[x, y], (x, y[1:]), ({"x": x}, {"x": y})]):
        assert len(pager.write(tmp_path / str(at), batches)) >= 7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", [2, -2])
@pytest.mark.parametrize("fields", [{"s": "s"}, {"s": ["n", "s"]}, {"s": "list"}], ids=str)
def test_a_code_that_stands_for_no_category(tmp_path, path, fields, code):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {"n": [8, 9, 7], "s": ["a", None, "b"], "list": [["a"], [None], ["b", "a"]]}
    pq.write_table(pa.table(columns), tmp_path / "a")
    batch = pager.convert(tmp_path / "a", path, fields=fields)[:]
    with pager.Writer(path, mode="append") as writer:
        writer.write(batch)
        getattr(batch["s"], "values", batch["s"]).flat[-1] = code
        with pytest.warns(RuntimeWarning, match=f"'s' gets the code {code}.* 2 categ") as caught:
            writer.write(batch)
        writer.write(batch)
    assert caught[0].filename == __file__
    pq.write_table(pa.table({"n": [1], "s": ["new"], "list": [["new"]]}), tmp_path / "a")
    assert len(pager.convert(tmp_path / "a", path, fields=fields, mode="append")) == 13
