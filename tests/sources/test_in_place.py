"""What is particular to arrays in place. test_conformance.py has what all sources share."""

import os

import numpy as np
import pytest
from kinds import ROWS, X, Y, shards
from support import (
    assert_same,
    cut,
    joined,
    order_of,
    random_array,
    saved,
    write_vecs,
)

import pager
from pager.sources import in_place


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 50_000)
    monkeypatch.setattr(in_place, "_SECTION_PAGES", 3)


def loader(ds, **options):
    return pager.Loader(ds, 170, index="i", shuffle_bytes=max(ds.nbytes // 4, 1), **options)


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
