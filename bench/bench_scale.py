"""A petabyte's index, and an S3 server on loopback that takes 20 ms longer for each request."""

import dataclasses
import json
import os
import pathlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from measure import timed, verdict
from readers import consume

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


@pytest.fixture(scope="module")
def bucket(corpus):
    """Up to 1 GiB, in files of 128 MiB."""
    pytest.importorskip("moto"), pytest.importorskip("s3fs")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(pathlib.Path(__file__).parents[1] / "tests")
        with __import__("s3_server").running() as server:
            for name, value in server.environment().items():
                patch.setenv(name, value)
            patch.setattr(pager.store.bucket.Bucket, "file_bytes", 120 * MiB)
            rows = min(corpus.rows, 1 << 21)
            pager.write(
                f"{server.afresh().url}/ds", corpus.batch(0, rows), storage_options=server.options
            )
            yield server


@pytest.mark.parametrize("shuffle", [False, True])
def test_s3(benchmark, results, corpus, on_gpu, bucket, shuffle):
    """The ceiling is the same client fetching all objects, at the best of several settings."""
    import s3fs

    pool = {"config_kwargs": {"max_pool_connections": 64}}
    system = s3fs.S3FileSystem(**bucket.options | pool)
    files = {name: each["size"] for name, each in system.find(bucket.url, detail=True).items()}

    def download(threads, nbytes):
        ranges = [
            (n, at, min(at + nbytes, size))
            for n, size in files.items()
            for at in range(0, size, nbytes)
        ]
        with ThreadPoolExecutor(threads) as fetchers:
            sizes = fetchers.map(lambda r: len(system.cat_file(r[0], start=r[1], end=r[2])), ranges)
            assert sum(sizes) == sum(files.values())

    def read():
        ds = pager.open(f"{bucket.url}/ds", storage_options=bucket.options)
        with pager.Loader(ds, 8192, shuffle=shuffle) as loader:
            consume(loader.__iter__, on_gpu)
        return ds

    bucket.faults(delay=0.02)
    settings = [(threads, size * MiB) for threads in (8, 32) for size in (8, 32)]
    best = min(settings, key=lambda setting: timed(download, *setting))
    results.note(f"S3: downloads do best with {best[0]} threads and {format_size(best[1])}")
    ceiling = "parallel downloads", lambda: sum(files.values()) / timed(download, *best)
    ds, name = read(), f"S3, shuffle={shuffle}"
    results.run(benchmark, name, ds.nbytes, read, rounds=3, ceiling=ceiling, target=0.8, warm=False)
    assert np.array_equal(ds.select("y")[:]["y"], corpus.arrays["y"][: len(ds)])
