"""Subsets and indexing read little more than they must, whichever way their rows are scattered."""

import os
import pickle
import resource

import numpy as np
import pytest
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    offset_of_row,
    order_of,
    ragged_sample,
    rows_of,
    run_python,
)

import pager

ROWS, RANDOM = 60_000, np.random.default_rng(0)
DATA = {"x": RANDOM.integers(1 << 20, size=(ROWS, 32), dtype=np.int32), "y": np.arange(ROWS)}
MIXED = DATA | {"tokens": ragged_sample(ROWS, longest=900)}


@pytest.mark.parametrize("data", [DATA, MIXED], ids=["dense", "ragged"])
@pytest.mark.parametrize("compression", [None, "auto"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_subset_of_most_rows_takes_whole_blocks(path, device, shuffle, compression, data):
    ds = pager.write(path, data, page_bytes="2MiB", compression=compression)
    mask = RANDOM.random(ROWS) < np.where(np.arange(ROWS) < 9000, 0.3, 0.9)
    options = {"shuffle": shuffle, "index": "i", "transport": "staged"}
    loader = pager.Loader(ds.subset(mask), 999, device=device, **options)
    order = checked_order(loader, data).tolist()
    assert loader.stats.bytes_transferred > 0.9 * ds._source.storage()["stored_bytes"]
    packed = pager.Loader(ds.subset(mask), 999, device="cpu", memory="64MiB", **options)
    assert order == order_of(packed) and sorted(order) == np.flatnonzero(mask).tolist()


@pytest.mark.parametrize("memory", [None, "6MiB"])
@pytest.mark.parametrize("data", [DATA, MIXED], ids=["dense", "ragged"])
@pytest.mark.parametrize(
    ("compression", "transport"), [(None, "auto"), (None, "direct"), ("auto", "auto")]
)
def test_an_unsorted_subset_reads_a_sector_about_once_a_window(
    path, device, compression, transport, data, memory
):
    ds, rows = pager.write(path, data, compression=compression), RANDOM.integers(ROWS, size=20_000)
    options = {"device": device, "transport": transport, "index": "i", "memory": memory}
    with pager.Loader(ds.subset(rows), 999, **options) as loader:
        assert np.array_equal(checked_order(loader, data), rows)
        assert memory or loader.stats.bytes_read < 1.5 * ds.nbytes  # a sector a row is 20 times


def test_a_thin_subset_of_a_file_cut_short_is_an_error_even_without_our_handler(path):
    pager.write(path, DATA)
    code = """
        import faulthandler, os, sys, numpy as np, pager, pytest
        ds = pager.open(sys.argv[1])
        thin = ds.subset(np.arange(0, len(ds), 50))
        list(pager.Loader(thin, 99, device="cpu")), ds[[5, 9]]
        faulthandler.enable()
        loader, lookup = pager.Loader(thin, 99, device="cpu"), pager.Lookup(ds, device="cpu")
        list(loader), lookup[[1]]
        os.truncate(sys.argv[2], 1 << 16)
        reads = lambda: [*loader, *loader, *loader], lambda: lookup[[50_000]], lambda: ds[50_000]
        for read in reads:
            with pytest.raises(pager.CorruptionError, match="cut short"):
                read()
    """
    run_python(code, path, data_files(path)[0])


@pytest.mark.parametrize("count", [1, 3, 5000])
def test_indexing_verifies_on_every_read(ds, path, data, count):
    rows, (file,) = np.append(RANDOM.integers(2000, size=count - 1), 4321), data_files(path)
    assert_same(ds[rows], rows_of(data, rows))
    for offset in (
        offset_of_row(file, data, 4321),
        file.read_bytes().index(data["y"][4321:4323].tobytes()),
    ):
        flip(file, offset)
        for key in (rows, 4321):
            with pytest.raises(pager.CorruptionError, match="checksum"):
                ds[key]
        flip(file, offset)
    assert_same(pickle.loads(pickle.dumps(ds))[rows], rows_of(data, rows))


def test_indexing_is_not_troubled_by_a_file_that_has_none_of_the_rows(ds, path, data):
    ds = pager.write(path, data, mode="append")
    assert ds[7]["y"] == 7
    os.unlink(data_files(path)[1])
    pager.transfer.open_files._recent.clear()
    assert ds[8]["y"] == 8 and pager.open(path)[9]["y"] == 9
    with pytest.raises(pager.CorruptionError, match="missing"):
        ds[5000]


@pytest.mark.parametrize("rows", [[], [7], [2999, 0, 1200, 7, 7, -1]])
def test_getitems_gives_what_indexing_gives_for_each_row(mixed_ds, rows):
    for got, row in zip(mixed_ds.__getitems__(rows), rows, strict=True):
        assert list(map(type, got.values())) == list(map(type, mixed_ds[row].values()))
        expected = mixed_ds[row]
        sparse = [each.pop("sparse").to_dense() for each in (got, expected)]
        assert np.array_equal(*sparse)
        assert [(v.shape, v.tobytes()) for v in got.values()] == [
            (v.shape, v.tobytes()) for v in expected.values()
        ]


def test_a_torch_dataloader_reads_a_batch_at_a_time(ds, data, monkeypatch):
    torch = pytest.importorskip("torch")
    reads, real = [], pager.Dataset.__getitem__
    monkeypatch.setattr(pager.Dataset, "__getitem__", lambda *a: reads.append(1) or real(*a))
    batches = list(torch.utils.data.DataLoader(ds, 500, shuffle=True))
    checked_order([batch | {"i": batch["y"]} for batch in batches], data)
    assert len(reads) == len(batches) == 10


def test_getitems_leaves_other_keys_and_subclasses_to_getitem(ds):
    class Doubled(pager.Dataset):
        def __getitem__(self, row):
            return 2 * int(super().__getitem__(row)["y"])

    assert [each["y"].tolist() for each in ds.__getitems__([[0, 1, 2], [3]])] == [[0, 1, 2], [3]]
    ds.__class__ = Doubled
    assert ds.__getitems__([1, 2]) == [2, 4]


def test_datasets_that_push_out_each_others_files_do_not_reopen_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr(pager.transfer.open_files, "_MOST_FILES", 4)
    datasets = [
        [pager.write(tmp_path / name, {"y": [row]}, mode="append") for row in range(4)][-1]
        for name in "ab"
    ]
    assert [ds[0]["y"] for ds in datasets] == [0, 0]
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda *arguments: opened.append(1) or real(*arguments))
    assert [ds[row]["y"] for row in range(4) for ds in datasets] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert not opened


@pytest.mark.parametrize(
    "read",
    [
        lambda ds, rows: ds[rows],
        lambda ds, rows: pager.Lookup(ds, device="cpu")[rows],
        lambda ds, rows: next(iter(pager.Loader(ds.subset(rows), 99, device="cpu"))),
    ],
    ids=["indexing", "Lookup", "a thin subset"],
)
def test_cold_rows_bring_little_more_than_their_sectors_from_the_disk(path, read):
    data, rows = {"x": np.arange(1 << 22).reshape(-1, 64)}, RANDOM.integers(1 << 16, size=40)
    ds = pager.write(path, data)
    with open(data_files(path)[0], "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    ds[int(rows[20])]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    assert_same(read(ds, rows), rows_of(data, rows))
    if not (blocks := resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before):
        pytest.skip("this file system does not count reads from a disk")
    assert 512 * blocks < 40 * 48 * 1024  # a page fault brings 128 KiB or more
