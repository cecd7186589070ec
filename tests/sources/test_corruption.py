"""Damage is found, named, and never handed out."""

import contextlib
import itertools
import os
import re

import numpy as np
import pytest
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    joined,
    ragged_sample,
    read_manifest,
    rows_of,
    sample,
    sparse_sample,
)

import pager

READERS = [
    lambda ds, device: ds[:],
    lambda ds, device: joined(ds.pages(device=device)),
    lambda ds, device: joined(ds.pages(device=device, transport="mmap")),
    lambda ds, device: in_order(ds, device=device, shuffle=True),
    lambda ds, device: in_order(ds, device=device, shuffle="full"),
    lambda ds, device: in_order(ds, device=device, transport="direct"),
]


def in_order(ds, **options):
    got = joined(pager.Loader(ds, 64, index="i", **options))
    return rows_of(got, got.pop("i").argsort())


def assert_found(path, file, data, readers, device="cpu"):
    with pytest.raises(pager.CorruptionError, match=re.escape(file.name)):
        pager.open(path).verify()
    for read in readers:
        with contextlib.suppress(pager.CorruptionError):
            assert_same(read(pager.open(path), device), data)


@pytest.fixture
def small(path):
    """Two files of two pages, the second encoded, with every kind of field."""
    tokens = ragged_sample(200, longest=9)
    data = {"y": np.arange(200), "flat": np.ones((200, 3)), "sparse": sparse_sample(200, columns=9)}
    data["tokens"] = pager.Ragged(tokens.values % 5, tokens.offsets)
    for rows, compression in ((slice(100), None), (slice(100, None), "auto")):
        options = {"mode": "append", "page_bytes": 3500, "compression": compression}
        ds = pager.write(path, rows_of(data, rows), **options)
    assert ds._selection.traits.pages == 4 and ds._selection.traits.encoded
    for read in READERS:
        assert_same(read(ds, "cpu"), data)
    return data


def test_a_flip_anywhere_fails_verify_and_yields_no_wrong_value(path, small, device, long):
    for file in sorted(path.iterdir()):
        size = file.stat().st_size
        step = 1 if long else (7 if size < 4096 else 211) * (1 if device == "cpu" else 9)
        for number, offset in enumerate({*range(0, size, step), *range(0, size, 4096), size - 1}):
            flip(file, offset)
            assert_found(path, file, small, [READERS[number % len(READERS)]], device)
            flip(file, offset)


def test_any_cut_removal_or_swap_does_too(path, small, long):
    files = sorted(path.iterdir())
    whole = {file: file.read_bytes() for file in files}
    for file, raw in whole.items():
        for size in {*range(0, len(raw), 61 if long else 2048), 1, len(raw) - 1}:
            file.write_bytes(raw[:size])
            assert_found(path, file, small, READERS)
        file.unlink()
        assert_found(path, file, small, READERS)
        file.write_bytes(raw)
    for number, file in enumerate(data_files(path)):
        raw, source = whole[file], pager.open(path)._source.file(number)
        middle, end = source.index.page_offsets[1], source.entry.index_offset
        file.write_bytes(raw[middle:end] + raw[:middle] + raw[end:])
        assert_found(path, file, small, READERS)
        file.write_bytes(raw)
    first, second = data_files(path)
    first.write_bytes(whole[second]), second.write_bytes(whole[first])
    assert_found(path, first, small, READERS)


@pytest.mark.parametrize("compression", [None, "auto"])
def test_a_file_cut_short_under_a_running_loader(path, device, shuffle, transport, compression):
    data = {"x": np.arange(1 << 20).reshape(-1, 64)}
    ds = pager.write(path, data, page_bytes="64KiB", compression=compression)
    options = {"shuffle": shuffle, "shuffle_bytes": "256KiB", "transport": transport}
    loader = pager.Loader(ds, 100, index="i", device=device, **options)
    batches = itertools.chain(loader, loader)  # all of the first pass may have been read ahead
    got = [next(batches)]
    os.truncate(data_files(path)[0], 100_000)
    with contextlib.ExitStack() as expecting:
        if not (shuffle == "full" and compression):  # which has all rows in RAM by now
            expecting.enter_context(pytest.raises(pager.CorruptionError, match="cut short"))
        got.extend(batches)
    assert len(checked_order(got, data)) >= 100


def test_the_error_names_the_sector_and_the_rows(ds, path):
    flip(data_files(path)[0], 3 * 4096 + 17)
    with pytest.raises(pager.CorruptionError, match=r"offset 12288 .*expected .* from row 0"):
        ds.verify()


def test_swapped_pages_are_found_although_their_sums_move_with_them(path):
    pager.write(path, np.arange(2048), page_bytes=8192)
    (file,) = data_files(path)
    raw, size = file.read_bytes(), 4 * 4096
    file.write_bytes(raw[size : 2 * size] + raw[:size] + raw[2 * size :])
    with pytest.raises(pager.CorruptionError, match="checksum"):
        pager.open(path)[:1]


@pytest.mark.parametrize("whole", [True, False])
def test_bytes_of_a_twin_file_are_found(path, whole):
    for seed in range(2):
        pager.write(path, sample(10, seed), mode="append")
    first, second = data_files(path)
    with open(first, "r+b") as file:
        file.write(
            second.read_bytes()[
                : None if whole else read_manifest(path)["files"][0]["index_offset"]
            ]
        )
    with pytest.raises(pager.CorruptionError, match=first.name):
        pager.open(path)[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "missing"),
        (lambda file: os.truncate(file, 0), "cut short|checksum"),
        (lambda file: os.truncate(file, file.stat().st_size - 1), "cut short|checksum"),
        (lambda file: os.truncate(file, file.stat().st_size + 1), "too long|checksum"),
    ],
)
@pytest.mark.parametrize("pattern", ["*.pages", "manifest.pager"])
def test_verify_sees_what_happened_to_a_file_since_it_was_read(ds, path, pattern, damage, message):
    ds.verify()
    ds[:]
    (file,) = path.glob(pattern)
    damage(file)
    for dataset in (lambda: ds, lambda: pager.open(path)):
        with pytest.raises(pager.CorruptionError, match=message) as caught:
            dataset().verify()
        assert file.name in str(caught.value)


def test_a_count_that_disagrees_with_the_index_fails_verify(path, monkeypatch):
    real = pager.formats.page.write_vec

    def miscount(stream, vector):
        if vector.dtype != np.int16:
            return real(stream, vector)
        return stream.write((vector.size - 1).to_bytes(8, "little")) + stream.write(vector)

    monkeypatch.setattr(pager.formats.page, "write_vec", miscount)
    with pytest.raises(pager.CorruptionError, match="not have the size that the index"):
        pager.write(path, np.arange(9, dtype=np.int16)).verify()


def test_a_folder_that_has_moved_is_not_called_damaged(ds, path):
    path.rename(path.with_name("elsewhere"))
    for read in (lambda: ds[0], lambda: next(ds.pages(device="cpu")), ds.verify):
        with pytest.raises(pager.PagerError, match="moved or removed") as caught:
            read()
        assert not isinstance(caught.value, pager.CorruptionError)
