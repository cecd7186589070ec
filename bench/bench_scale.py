"""A petabyte's index, and thousands of small commits."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from measure import timed, verdict

import pager
from pager.formats._crc32c import crc32c, crc32c_sectors
from pager.formats.index import RAW, encode_index
from pager.formats.manifest import FileEntry, Manifest, Total, encode_manifest
from pager.formats.page import SECTOR_BYTES, encode_sectors, lay_out, sector_tags
from pager.order.shares import Stage
from pager.sizes import MiB, format_size

FILES, PAGES, PAGE_ROWS, WIDTH, RANKS = 100_000, 320, 31_250, 250, 1024  # 10^12 rows of 1008 B

RANK = """
import json, re, sys, time, pager
from pager.plan.batches import BatchPlanner

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

def timing(*arguments, real=BatchPlanner._blocks_from):
    for block in real(*arguments):
        planned.append((time.perf_counter() - began, peak()))
        yield block

planned, BatchPlanner._blocks_from, began = [], timing, time.perf_counter()
path, options, state = sys.argv[1], *map(json.loads, sys.argv[2:])
loader = pager.Loader(pager.open(path), 8192, shuffle=True, device="cpu", index="i", **options)
if state:
    loader.load_state_dict(state)
batch = next(iter(loader))
assert len(set(batch["i"] // 10**7)) > 100 and not batch["x"].any()
print(json.dumps([*planned[0], time.perf_counter() - began, loader.state_dict()]))
"""


def write_zeros(path):
    """A data file of 10 GB with holes for bodies, and true checksums."""
    sizes = np.array([4 * WIDTH * PAGE_ROWS, 8 * PAGE_ROWS])
    starts, body = lay_out(sizes)
    zeros = np.frombuffer(crc32c_sectors(bytes(SECTOR_BYTES)), np.uint32)
    pages, vectors = [], []
    with open(path, "wb") as file:
        for _ in range(PAGES):
            offset = file.tell()
            trailer = encode_sectors(
                [zeros ^ sector_tags(0, offset // SECTOR_BYTES, body // SECTOR_BYTES)]
            )
            file.seek(body, os.SEEK_CUR), file.write(trailer)
            pages.append((offset, PAGE_ROWS, body, crc32c(trailer)))
            vectors += zip(offset + starts, sizes, sizes // (4, 8), (RAW, RAW), strict=True)
        offset = file.tell()
        file.write(index := encode_index(pages, vectors, []))
    numbers = PAGES * PAGE_ROWS, PAGES, PAGE_ROWS, int(body), int(body), offset, crc32c(index)
    return offset + len(index), 0, *numbers


@pytest.fixture(scope="module")
def petabyte(corpus):
    """All its files are links to one."""
    (path := corpus.folder / "petabyte").mkdir()
    numbers, rows = write_zeros(path / "zeros"), FILES * PAGES * PAGE_ROWS
    entries = tuple(FileEntry(f"{'a' * 32}-{n:06d}.pages", *numbers) for n in range(FILES))
    for entry in entries:
        os.symlink("zeros", path / entry.name)
    x = pager.Field("dense", np.dtype(np.float32), (WIDTH,))
    fields = {"x": x, "y": dataclasses.replace(x, dtype=np.dtype(np.int64), shape=())}
    totals = Total(rows * 4 * WIDTH), Total(rows * 8)
    (path / "manifest.pager").write_bytes(encode_manifest(Manifest(fields, entries, {}, totals)))
    assert len(pager.open(path)) == 10**12
    yield path
    shutil.rmtree(path)


def test_petabyte(results, petabyte):
    """Each case is a new process. The clock runs from `open` until the first window is planned."""

    def rank(name, state=None, world_size=RANKS):
        options = {"rank": 777, "world_size": world_size}
        command = [sys.executable, "-c", RANK, petabyte, *map(json.dumps, (options, state))]
        runs = sorted(json.loads(subprocess.check_output(command)) for _ in range(3))
        seconds, peak, delivered, state = runs[1]
        results.note(
            f"a petabyte, {name}: planned in {seconds:.2f} s{verdict(seconds <= 2, '2 s')} and "
            f"{format_size(peak)}{verdict(peak <= 500 * MiB, '500 MiB')}; the batch came after "
            f"{delivered:.2f} s"
        )
        return state

    state = rank("first batch")
    described = json.loads(state["stages"])
    described["stages"][0] = Stage(*described["stages"][0])._replace(steps=100_000)  # of 119,210
    state["stages"] = json.dumps(described)
    rank("resumed", state)
    rank("resumed on 1000 ranks", state, 1000)


def commit_often(path, count):
    with pager.Writer(path) as writer:
        for _ in range(count):
            writer.write(np.arange(10))
            writer.commit()


def append_often(path, count):
    for _ in range(count):
        pager.write(path, np.arange(10), mode="append")


@pytest.mark.filterwarnings("ignore:.*thousands of small files")
@pytest.mark.parametrize("write", [commit_often, append_often])
def test_small_commits(results, corpus, write):
    """The few are timed before and after the many, since the disk drifts."""
    paths = [corpus.folder / f"{write.__name__}-{at}" for at in range(3)]
    before, many, after = map(timed, [write] * 3, paths, (300, 3000, 300))
    ratio = 2 * many / (before + after)
    results.note(
        f"{write.__name__}: 3,000 take {many:.1f} s, {ratio:.1f} times as long as 300"
        f"{verdict(ratio <= 15, '15')}"
    )
    assert [len(pager.open(path)) for path in paths] == [3000, 30_000, 3000]
    list(map(shutil.rmtree, paths))
