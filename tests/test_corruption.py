"""Damage is found, named, and never handed out."""

import contextlib
import os
import re

import numpy as np
import pytest
from support import assert_same, data_files, flip, joined, read_manifest, sample

import pager


def test_a_flip_anywhere_fails_verify_and_yields_no_wrong_value(path):
    data = sample(100)
    pager.write(path, data, page_bytes="6KiB").verify()
    for file in sorted(path.iterdir()):
        size = file.stat().st_size
        step = 1 if size < 4096 else 127
        for offset in {*range(0, size, step), *range(0, size, 256), size - 1}:
            flip(file, offset)
            with pytest.raises(pager.CorruptionError, match=re.escape(file.name)):
                pager.open(path).verify()
            with contextlib.suppress(pager.CorruptionError):
                assert_same(pager.open(path)[:], data)
            with contextlib.suppress(pager.CorruptionError):
                assert_same(joined(pager.open(path).pages(device="cpu")), data)
            flip(file, offset)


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
