"""Every source that opens in place goes through one suite, against NumPy."""

import os
import pickle

import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file
from support import (
    assert_same,
    checked_order,
    cut,
    joined,
    order_of,
    random_array,
    rows_of,
    saved,
    write_vecs,
)

import pager
from pager.sources import in_place

ROWS = 3000
X, Y = random_array((ROWS, 5, 7), np.float32), np.arange(ROWS) * 3
FLAT = X.reshape(ROWS, 35)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 50_000)
    monkeypatch.setattr(in_place, "_SECTION_PAGES", 3)


def shards(folder, write, count):
    for number, rows in enumerate(np.array_split(np.arange(ROWS), count)):
        write(folder / f"part-{number}", rows)
    return pager.open(folder / "part-*")


def raw(folder):
    (folder / "a.bin").write_bytes(b"odd" + X.tobytes())
    return pager.open(folder / "a.bin", dtype="<f4", shape=(5, 7), offset=3), {"data": X}


def records(folder):
    array = np.zeros(ROWS, [("flag", "u1"), ("x", ">f4", (5, 7)), ("inner", [("y", "<i8")])])
    array["x"], array["inner"]["y"], array["flag"] = X, Y, Y % 5
    return pager.open(saved(folder, array)), {"flag": array["flag"], "x": X, "inner/y": Y}


def tensors(folder):
    def write(path, rows):
        save_file({"x": X[rows], "y": Y[rows]}, path)

    return shards(folder, write, 3).select(["x", "y"]), {"x": X, "y": Y}


def ground_truth(folder):
    ids = random_array((ROWS, 35), np.int32, 1)
    (folder / "gt.ibin").write_bytes(np.uint32([ROWS, 35]).tobytes() + ids.tobytes() + X.tobytes())
    return pager.open(folder / "gt.ibin"), {"data": ids, "distances": FLAT}


def in_zarr(store=None, **options):
    def make(folder):
        group = zarr.create_group(store() if store else folder / "a.zarr")
        group.create_array("x", data=X, **options)
        group.create_array(
            "y", data=Y, chunks=(777,), compressors=options.get("compressors", "auto")
        )
        return pager.open(group if store else folder / "a.zarr"), {"x": X, "y": Y}

    return make


def zarr_shards(folder):
    def write(path, rows):
        zarr.create_array(path, data=X[rows], chunks=(13 + rows[0] % 7, 5, 7))

    return shards(folder, write, 7), {"data": X}


def stacked(folder):
    group = zarr.create_group(folder / "a.zarr")
    for name in range(3):
        group.create_array(str(name), data=Y.astype(np.int16) + name, chunks=(20,))
    ds = pager.open(folder / "a.zarr", fields={"x": ["2", "0"], "y": "1"})
    return ds, {"x": np.int16([Y + 2, Y]).T, "y": np.int16(Y + 1)}


SOURCES = {
    "npy": lambda folder: (pager.open(saved(folder, X)), {"data": X}),
    "many npy": lambda folder: (
        shards(folder, lambda path, rows: saved(folder, X[rows], path.name), 21),
        {"data": X},
    ),
    "fortran": lambda folder: (pager.open(saved(folder, np.asfortranarray(X))), {"data": X}),
    "big-endian": lambda folder: (pager.open(saved(folder, X.astype(">f4"))), {"data": X}),
    "records": records,
    "raw": raw,
    "safetensors": tensors,
    "fvecs": lambda folder: (pager.open(write_vecs(folder / "a.fvecs", FLAT)), {"data": FLAT}),
    "ground truth": ground_truth,
    "zarr": in_zarr(chunks=(20, 5, 7)),
    "zarr raw": in_zarr(chunks=(23, 5, 7), compressors=None),
    "zarr tiles": in_zarr(chunks=(16, 2, 4), shards=(160, 4, 8)),
    "zarr in memory": in_zarr(zarr.storage.MemoryStore, chunks=(25, 3, 7)),
    "zarr shards": zarr_shards,
    "stacked": stacked,
}


@pytest.fixture(scope="module", params=list(SOURCES))
def made(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_place, "PAGE_BYTES", 50_000)
        patch.setattr(in_place, "_SECTION_PAGES", 3)
        return SOURCES[request.param](tmp_path_factory.mktemp("source"))


def loader(ds, **options):
    return pager.Loader(ds, 170, index="i", shuffle_bytes=max(ds.nbytes // 4, 1), **options)


def test_indexing(made):
    ds, data = made
    assert (len(ds), ds.nbytes) == (ROWS, sum(array.nbytes for array in data.values()))
    picks = np.random.default_rng(0).integers(ROWS, size=99)
    for key in (slice(None), slice(701, 1999), slice(5, 5), picks, Y % 2 == 0):
        assert_same(ds[key], rows_of(data, key))
    assert_same(pickle.loads(pickle.dumps(ds))[picks], rows_of(data, picks))
    ds.verify()


def test_pages_and_batches_in_order(made, device, transport):
    ds, data = made
    assert_same(joined(ds.pages(device=device, transport=transport)), data)
    assert_same(joined(pager.Loader(ds, 170, device=device, transport=transport)), data)
    part = ds.subset(slice(333, 2777)).pages(device=device, transport=transport)
    assert_same(joined(part), rows_of(data, slice(333, 2777)))


@pytest.mark.filterwarnings("ignore:.*mixes poorly")
@pytest.mark.parametrize("memory", [None, "400KiB", "64MiB"])
def test_epochs(made, device, shuffle, memory):
    ds, data = made
    with loader(ds, device=device, shuffle=shuffle, memory=memory) as batches:
        first, second = (checked_order(batches, data).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert (first != second) == bool(shuffle)
    assert first == order_of(loader(ds, device="cpu", shuffle=shuffle))


@pytest.mark.filterwarnings("ignore:.*mixes poorly")
def test_views(made, device, shuffle):
    ds, data = made
    random = np.random.default_rng(1)
    for rows in (
        np.arange(451, 2900),
        np.flatnonzero(random.random(ROWS) < 0.4),
        random.integers(ROWS, size=900),
    ):
        order = checked_order(loader(ds.subset(rows), device=device, shuffle=shuffle), data)
        assert sorted(order) == sorted(rows)
    starts = np.arange(0, ROWS - 3, 3)
    windows = rows_of(data, starts[:, None] + np.arange(4))
    order = checked_order(loader(ds.windows(4, stride=3), device=device, shuffle=shuffle), windows)
    assert sorted(order) == list(range(len(starts)))


@pytest.mark.filterwarnings("ignore:.*mixes poorly")
def test_ranks_resume_on_other_ranks(made, shuffle):
    ds, data = made
    seen = []
    for rank in range(3):
        first = loader(ds, device="cpu", shuffle=shuffle, rank=rank, world_size=3)
        seen += checked_order(
            (batch for _, batch in zip(range(2), first, strict=False)), data
        ).tolist()
    for rank in range(2):
        second = loader(
            pickle.loads(pickle.dumps(ds)), device="cpu", shuffle=shuffle, rank=rank, world_size=2
        )
        second.load_state_dict(first.state_dict())
        seen += checked_order(second, data).tolist()
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks_and_casts(tmp_path, device, framework):
    pytest.importorskip(framework)
    values = (np.arange(ROWS * 3) % 999).astype(np.uint16).reshape(-1, 3)
    (tmp_path / "a.bin").write_bytes(b"1" + values.tobytes())
    ds = pager.open(tmp_path / "a.bin", dtype="uint16", shape=3, offset=1)
    batches = pager.Loader(ds, 500, device=device, framework=framework, dtypes={"data": "float32"})
    assert_same(joined(batches), {"data": values.astype(np.float32)})


def test_an_array_is_shuffled_as_its_dataset_is(tmp_path, path):
    sources = pager.open(saved(tmp_path, X)), pager.write(path, X)
    ours, theirs = (order_of(loader(ds, device="cpu", shuffle=True)) for ds in sources)
    assert ours == theirs


def test_a_state_of_other_values_is_refused(tmp_path):
    a, b = (loader(pager.open(saved(tmp_path, Y + n, f"{n}.npy"))) for n in range(2))
    with pytest.raises(ValueError, match="other data"):
        a.load_state_dict(b.state_dict())


@pytest.mark.parametrize("layout", ["fortran", "records", "vecs", "big-endian"])
def test_rows_that_are_larger_than_what_is_read_at_a_time(tmp_path, device, layout):
    array = random_array((5, 700_001 if layout != "fortran" else 3001), np.int32)
    packed = np.zeros(5, [("a", "u1"), ("data", "i4", array.shape[1:])])
    packed["data"] = array
    arrays = {
        "fortran": np.asfortranarray(array),
        "records": packed,
        "big-endian": array.astype(">i4"),
    }
    file = (
        write_vecs(tmp_path / "a.ivecs", array)
        if layout == "vecs"
        else saved(tmp_path, arrays[layout])
    )
    ds = pager.open(file, fields="data")
    assert_same(joined(ds.pages(device=device)), {"data": array})
    assert_same(ds[[3, 1]], {"data": array[[3, 1]]})


@pytest.mark.parametrize("offset", [0, 1, 4095, 4096, 5000])
@pytest.mark.parametrize("nbytes", [1, 4095, 4096, 8191, 8193, 40_000])
def test_direct_reads_of_any_range(tmp_path, offset, nbytes):
    array = random_array(nbytes, np.uint8)
    (tmp_path / "a").write_bytes(bytes(offset) + array.tobytes())
    pages = pager.open(tmp_path / "a", dtype="u1", offset=offset).pages(
        device="cpu", transport="direct"
    )
    assert_same(joined(pages), {"data": array})
    plain = pager.write(tmp_path / "ds", array).pages(device="cpu", transport="direct")
    assert list(plain) and pages.stats.transport == plain.stats.transport


def test_offsets_past_4_gib_and_counts_past_2_to_the_31(tmp_path, device, transport, monkeypatch):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 1 << 20)
    rows = (1 << 32) + 1000
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (rows,))
    array[-5000:] = tail = random_array(5000, np.uint8)
    del array
    ds = pager.open(tmp_path / "a.npy")
    assert len(ds) == rows and ds[[rows - 1, 1 << 31]]["data"].tolist() == [tail[-1], 0]
    if transport != "mmap" or device == "cpu":  # a GPU would pin all of it
        options = {"device": device, "transport": transport, "index": "i", "shuffle": True}
        got = joined(pager.Loader(ds.subset(slice(-5000, None)), 999, **options))
        assert np.array_equal(got["data"], tail[got["i"] - (rows - 5000)])


@pytest.mark.parametrize("count", [1, 20], ids=["open", "by path"])
@pytest.mark.parametrize("change", ["cut", "cut within a page", "rewritten"])
def test_a_file_that_changes_gives_an_error(tmp_path, device, transport, shuffle, count, change):
    ds = shards(tmp_path, lambda path, rows: saved(tmp_path, Y[rows] + 1, path.name), count)
    batches = pager.Loader(ds, 100, device=device, transport=transport, shuffle=shuffle)
    assert ds[0]["data"] == 1
    file = tmp_path / "part-0"
    if change == "rewritten":
        saved(tmp_path, np.load(file).astype(np.float64), file.name)
        os.utime(file, ns=(0, 1))
    else:
        cut(file, -8 if "page" in change else -1100)
    with pytest.raises(pager.CorruptionError, match="part-0"):
        list(batches)


def test_a_full_shuffle_over_many_files_hands_out_no_row_of_a_changed_one(tmp_path, monkeypatch):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 800)
    for number in range(20):
        saved(tmp_path, np.ones(1 << 16), f"{number}.npy")
    batches = iter(pager.Loader(pager.open(tmp_path / "*.npy"), 100, shuffle="full", device="cpu"))
    next(batches)
    with open(tmp_path / "3.npy", "r+b") as file:
        os.utime(file.name, ns=(0, 1))
        file.seek(128), file.write(bytes(8 << 16))
    with pytest.raises(pager.CorruptionError, match=r"3\.npy"):
        for batch in batches:
            assert batch["data"].all()
