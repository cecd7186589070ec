"""Ragged and sparse fields: writing them, reading them, and what can be done with a batch's."""

import re
import struct
import threading
import time

import numpy as np
import pytest
import scipy.sparse
from support import (
    assert_same,
    checked_order,
    data_files,
    joined,
    order_of,
    ragged_sample,
    rows_of,
    to_host,
    vectors_of,
)

import pager
from pager.formats._crc32c import crc32c
from pager.plan import assemble
from pager.plan.layout import Layout
from pager.plan.on_host import sized


def test_fields_and_sizes(mixed_ds, mixed):
    described = {n: (f.kind, f.dtype.name, f.shape) for n, f in mixed_ds.fields.items()}
    assert described["tokens"] == ("ragged", "uint16", (None,))
    assert described["points"] == ("ragged", "float32", (None, 3))
    assert described["sparse"] == ("sparse", "float32", (300,))
    for key in (slice(None), slice(990, 1010), [1000, 1000, 5]):
        arrays = [array for value in rows_of(mixed, key).values() for array in vectors_of(value)]
        assert mixed_ds.subset(key).nbytes == sum(array.nbytes for array in arrays) - 3 * 8
    mixed_ds.verify()


@pytest.mark.parametrize(
    "key",
    [slice(None), slice(999, 1300), slice(5, 5), slice(None, None, -7), [2400, 0, 2400], []],
    ids=str,
)
def test_indexing(mixed_ds, mixed, key):
    assert_same(mixed_ds[key], rows_of(mixed, np.arange(3000)[key]))


def test_one_row(mixed_ds, mixed):
    row, expected = mixed_ds[1000], rows_of(mixed, [1000])
    assert_same(
        row,
        expected
        | {n: vectors_of(v)[-1] for n, v in expected.items() if isinstance(v, pager.Ragged)}
        | {n: expected[n][0] for n in ("x", "y", "odd")},
    )
    with pytest.raises(ValueError, match="cannot be arranged"):
        mixed_ds[[[1, 2]]]


def test_pages(mixed_ds, mixed, device, transport):
    assert_same(joined(mixed_ds.pages(device=device, transport=transport)), mixed)


def test_pages_fill_evenly_whatever_the_batches_and_a_long_row_gets_its_own(tmp_path):
    data, layouts = {"data": ragged_sample(3000)}, []
    for step in (3000, 7):
        values, offsets = data["data"].values, data["data"].offsets
        batches = (pager.Ragged(values, offsets[at : at + step + 1]) for at in range(0, 3000, step))
        ds = pager.write(tmp_path / str(step), batches, page_bytes=4000)
        assert_same(ds[:], data)
        pages = [
            (p.start, p.rows, p["data"].values.nbytes + 8 * p.rows) for p in ds.pages(device="cpu")
        ]
        layouts.append(pages)
    assert layouts[0] == layouts[1] and (1000, 1, 80_008) in pages
    ends = (1000, 2400, 3000, 1001, 2401)
    assert all(3960 < nbytes <= 4000 for start, rows, nbytes in pages if start + rows not in ends)


def test_rows_that_are_all_empty(path, shuffle, device):
    data = {
        "tokens": pager.Ragged(np.empty(0, np.int8), np.zeros(501, np.int64)),
        "sparse": pager.Csr(np.empty(0), np.empty(0, np.int32), np.zeros(501, np.int64), (500, 0)),
    }
    ds = pager.write(path, data, page_bytes=1000)
    assert_same(joined(ds.pages(device=device)), data)
    for source in (ds, ds.subset(slice(None, None, -1))):
        loader = pager.Loader(source, 99, shuffle=shuffle, device=device, memory="1MiB")
        assert_same(joined([*loader, *loader]), rows_of(data, np.zeros(1000, int)))


@pytest.fixture
def skewed(path):
    """The long rows lie together."""
    lengths = np.where(np.arange(20_000) < 19_800, 2, 1000)
    data = {"data": pager.Ragged(np.arange(lengths.sum()), np.append(0, lengths.cumsum()))}
    return pager.write(path, data), data


def test_a_window_far_larger_than_most_comes_in_the_same_order_under_any_memory(skewed, device):
    ds, data = skewed
    options = {"shuffle": True, "shuffle_bytes": "100KiB", "index": "i", "device": device}
    with pytest.raises(pager.BudgetError) as caught:
        list(pager.Loader(ds, 64, memory=1, **options))
    least = int(re.search(r"the minimum is (\d+)", str(caught.value))[1])
    loaders = [pager.Loader(ds, 64, memory=m, **options) for m in (None, least, 3 * least)]
    for _ in range(3):
        assert len({checked_order(loader, data).tobytes() for loader in loaders}) == 1
    assert loaders[1].stats.arena_bytes <= least < 300 << 10 < loaders[0].stats.arena_bytes / 2
    assert loaders[2].stats.arena_bytes <= 3 * least


def test_pages_of_a_view_are_cut_short_where_its_rows_are_long(path, skewed, device):
    ds, data = pager.write(path / "small", skewed[1], page_bytes="64KiB"), skewed[1]
    pages = ds.subset(slice(None, None, -1)).pages(device=device, memory="200KiB")
    assert_same(joined(pages), rows_of(data, slice(None, None, -1)))


@pytest.mark.parametrize(
    ("role", "message"), [(np.int64, "offsets do not ascend"), (np.int32, "outside its 4 columns")]
)
def test_verify_checks_offsets_and_columns(path, monkeypatch, role, message):
    real = pager.formats.page.write_vec
    monkeypatch.setattr(
        pager.formats.page, "write_vec", lambda s, v: real(s, v + 9 if v.dtype == role else v)
    )
    with pytest.raises(pager.CorruptionError, match=message):
        pager.write(path, scipy.sparse.eye_array(4)).verify()


def test_the_window_of_a_subset_goes_by_the_subsets_own_rows(skewed):
    ds, _ = skewed
    short, long = ds.subset(slice(19_800)), ds.subset(slice(19_800, None))
    options = {"shuffle": True, "index": "i", "device": "cpu"}
    whole = order_of(pager.Loader(short, 64, shuffle_bytes="1GiB", **options))
    assert order_of(pager.Loader(short, 64, shuffle_bytes=short.nbytes, **options)) == whole
    loader = pager.Loader(long, 4, shuffle_bytes="100KiB", **options)
    assert len(order_of(loader)) == 200 and loader.stats.arena_bytes < 400 << 10


def test_a_large_subset_is_sized_by_a_sample(path):
    lengths = np.arange(3 << 20) >> 19
    ds = pager.write(
        path, pager.Ragged(np.zeros(lengths.sum(), np.int8), np.append(0, lengths.cumsum()))
    )
    subset = ds.subset(slice(1 << 20, None))
    assert subset.nbytes == (2 << 20) * 11.5 == sized(subset._selection).nbytes()


@pytest.mark.parametrize("framework", [None, "torch", "jax"])
def test_a_fill_that_the_dtype_cannot_hold_is_refused(path, framework):
    ds = pager.write(path, pager.Ragged(np.ones(3, np.uint16), [0, 1, 3]))
    (batch,) = pager.Loader(ds, 2, framework=framework, device="cpu")
    for fill in (-100, 70_000, 0.5, np.nan):
        with pytest.raises(ValueError, match="is no uint16"):
            batch["data"].padded(fill)


@pytest.mark.parametrize(
    "kind",
    ["csr_array", "csc_matrix", "coo_array", "lil_matrix", "dok_array", "bsr_array", "dia_matrix"],
)
def test_any_sparse_matrix_of_scipy(path, kind):
    dense = np.random.default_rng(0).integers(-9, 2, (40, 30), np.int16).clip(0) * np.int16(3)
    batch = pager.write(path, getattr(scipy.sparse, kind)(dense), page_bytes=200)[:]["data"]
    assert batch.data.dtype == np.int16 and np.array_equal(batch.to_dense(), dense)
    assert np.array_equal(batch.to_native().toarray(), dense)


def test_duplicates_are_summed_and_columns_sorted_without_changing_the_input(path):
    arrays = (
        np.array([1, 2, 4, 8, 0, 16.0]),
        np.array([5, 1, 5, 5, 2, 0]),
        np.array([0, 3, 3, 4, 6]),
    )
    matrix = scipy.sparse.csr_array(tuple(array.copy() for array in arrays), shape=(4, 6))
    got = pager.write(path, matrix)[:]["data"]
    assert [v.tolist() for v in vectors_of(got)] == [
        [0, 2, 2, 3, 5],
        [1, 5, 5, 0, 2],
        [2, 5, 8, 16, 0],
    ]
    assert all(map(np.array_equal, (matrix.data, matrix.indices, matrix.indptr), arrays))


def test_more_columns_than_32_bits_count(path, device):
    data = {"data": pager.Csr(np.ones(2), np.array([3, 2**40]), np.array([0, 1, 2]), (2, 2**41))}
    assert_same(joined(pager.Loader(pager.write(path, data), 1, device=device)), data)


@pytest.mark.parametrize("framework", [None, "torch"])
def test_batches_can_be_written_again(mixed_ds, mixed, path, device, framework):
    loader = pager.Loader(mixed_ds, 700, device=device, framework=framework)
    assert_same(pager.write(path, loader)[:], mixed)
    natives = ({"sparse": batch["sparse"].to_native()} for batch in loader)
    assert_same(pager.write(path, natives, mode="overwrite")[:], {"sparse": mixed["sparse"]})


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (pager.Ragged([1, 2], [0, 2, 1]), ValueError, "fall from 2 to 1 at row 1"),
        (pager.Ragged([1, 2], [0, 3]), ValueError, "there are 2 values"),
        (pager.Ragged([1, 2], [-1, 2]), ValueError, "run from -1"),
        (pager.Ragged([1, 2], []), ValueError, "no offsets"),
        (pager.Ragged([1, 2], [0.0, 2.0]), ValueError, "vector of integers"),
        (pager.Ragged(np.empty((2, 0)), [0, 2]), ValueError, "cannot have the shape"),
        (pager.Ragged([1.5], [0, 1]), pager.SchemaError, "ragged float64.*cast it to int64"),
        ({"data": [[1], 2]}, ValueError, "'data' has 2 in row 1"),
        (np.zeros((1, 2), int), pager.SchemaError, "it is ragged int64"),
        (pager.Csr([1], [4], [0, 1], (1, 4)), ValueError, "column 4, of 4"),
        (pager.Csr([1], [-1], [0, 1], (1, 4)), ValueError, "column -1"),
        (pager.Csr([1], [0], [0, 1], (2, 4)), ValueError, "do not fit"),
        (scipy.sparse.coo_array(np.ones(3)), ValueError, "must be a matrix"),
    ],
)
def test_bad_values_are_refused_and_nothing_is_lost(path, value, error, message):
    with pager.Writer(path) as writer:
        writer.write(pager.Ragged([7, 8], [0, 0, 2]))
        with pytest.raises(error, match=message):
            writer.write(value)
    assert pager.open(path)[:]["data"].padded(-1).tolist() == [[-1, -1], [7, 8]]


@pytest.fixture(params=["in the loop", "behind the loop"])
def indexing_threads(request, monkeypatch):
    """Where windows get their item index. Returns the names of the threads that have made one."""
    names, real = set(), Layout.index_items

    def slowly(*arguments, **options):
        names.add(name := threading.current_thread().name.partition("_")[0])
        time.sleep(0.002 * (name == "pager-index"))  # so that a use without a wait shows
        return real(*arguments, **options)

    monkeypatch.setattr(Layout, "index_items", slowly)
    if request.param == "behind the loop":
        monkeypatch.setattr(assemble, "LONG_WINDOW_ROWS", 1)
    return names


@pytest.mark.parametrize("batch_size", [70, 2000])  # within two windows, or over many
@pytest.mark.parametrize("memory", [None, "9MiB"])
def test_the_item_index_of_a_window(
    mixed_ds, mixed, any_device, indexing_threads, batch_size, memory
):
    options = {"shuffle": True, "shuffle_bytes": "60KiB", "index": "i", "memory": memory}
    loader = pager.Loader(mixed_ds, batch_size, device=any_device, **options)
    next(iter(loader))  # which leaves a window half planned
    for _ in range(2):
        assert sorted(checked_order(loader, mixed)) == list(range(3000))
    is_behind = assemble.LONG_WINDOW_ROWS == 1 and not memory
    assert ("pager-index" in indexing_threads) == is_behind


@pytest.mark.usefixtures("indexing_threads")
@pytest.mark.parametrize(("entry", "value"), [(2, 9), (2, -1), (4, 10**6), (0, -5)])
def test_wrong_offsets_under_a_right_checksum_are_an_error(path, shuffle, entry, value):
    pager.write(path, pager.Ragged(np.arange(10), [0, 1, 3, 6, 10]))
    (file,) = data_files(path)
    raw = bytearray(file.read_bytes())
    before = crc32c(bytes(raw[:4096]))
    struct.pack_into("<q", raw, 256 + 8 * entry, value)
    (stored,) = struct.unpack_from("<I", raw, 4096 + 256)
    struct.pack_into("<I", raw, 4096 + 256, stored ^ before ^ crc32c(bytes(raw[:4096])))
    file.write_bytes(raw)
    ds = pager.open(path)
    for read in (lambda: ds[:], lambda: list(pager.Loader(ds, 2, shuffle=shuffle, device="cpu"))):
        with pytest.raises(pager.CorruptionError, match=f"{file.name}.*offsets of field 'data'"):
            read()


def test_a_batch_on_a_gpu_knows_its_longest_row(mixed_ds, mixed, any_device, shuffle):
    options = {"shuffle": shuffle, "shuffle_bytes": "100KiB", "index": "i", "device": any_device}
    for batch in pager.Loader(mixed_ds, 700, **options):
        for name in ("tokens", "points"):
            longest = np.diff(mixed[name].offsets)[to_host(batch["i"])].max()
            assert any_device == "cpu" or batch[name]._longest[1] == longest
        assert batch["points"].padded().shape[1] == longest
    batch["points"].offsets = batch["points"].offsets[:1]
    assert batch["points"].padded().shape == (0, 0, 3)


@pytest.mark.gpu
def test_padded_does_not_wait_for_the_gpu(mixed_ds, mixed):
    torch = pytest.importorskip("torch")
    batch = next(iter(pager.Loader(mixed_ds, 100, framework="torch", device="cuda")))
    torch.cuda.set_sync_debug_mode("error")
    try:
        padded = batch["points"].padded(-1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same({"a": padded}, {"a": rows_of(mixed, slice(100))["points"].padded(-1)})


@pytest.mark.parametrize("framework", [None, "torch", "jax"])
@pytest.mark.parametrize("dtype", ["uint16", "float32", "bfloat16"])
def test_padded_and_to_dense_in_every_framework(path, device, framework, dtype):
    dense = np.array([[0, 0, 0], [1, 0, 2], [0, 3, 0], [0, 0, 0]], dtype)
    values, indices, offsets = (
        np.array([1, 2, 3], dtype),
        np.array([0, 2, 1]),
        np.array([0, 0, 2, 3, 3]),
    )
    data = {"r": pager.Ragged(values, offsets), "s": pager.Csr(values, indices, offsets, (4, 3))}
    ds = pager.write(path, data | {"pairs": pager.Ragged(np.stack([values] * 2, 1), offsets)})
    options = {"device": device, "framework": framework}
    (batch,), (empty, *_) = pager.Loader(ds, 4, **options), pager.Loader(ds, 1, **options)
    padded = np.array([[9, 9, 9], [1, 2, 9], [3, 9, 9], [9, 9, 9]], dtype)
    results = {
        "default": (batch["r"].padded(9), padded[:, :2]),
        "longer": (batch["r"].padded(9, 3), padded),
        "shorter": (batch["r"].padded(fill=9, length=1), padded[:, :1]),
        "pairs": (batch["pairs"].padded(9, 3), np.stack([padded] * 2, 2)),
        "empty": (empty["r"].padded(), padded[:1, :0]),
        "dense": (batch["s"].to_dense(), dense),
        "zeros": (empty["s"].to_dense(), dense[:1]),
    }
    assert {type(got) for got, _ in results.values()} == {type(batch["r"].values)}
    assert_same(*({name: pair[side] for name, pair in results.items()} for side in (0, 1)))
    if dtype == "float32":
        native = batch["s"].to_native()
        back = native.to_dense() if framework == "torch" else native.todense()
        assert np.array_equal(to_host(back), dense)
