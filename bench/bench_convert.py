"""Converting tables, against their libraries just reading them. Speeds count the source's bytes."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from corpus import make_cached
from measure import timed, verdict

import pager
from pager.sizes import GiB, MiB, format_size, parse_size

ROW_BYTES = 16 * 8 + 3 * 8 + 4  # of a table, once converted
BLOCK_ROWS = 1 << 20
PEAK = """
import re, sys, pager
pager.convert(sys.argv[1], sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def block(rows):
    """16 columns of floats with six decimals, three of integers and one of text."""
    pa, random = pytest.importorskip("pyarrow"), np.random.default_rng(0)
    columns = {f"f{n}": random.normal(size=rows).round(6) for n in range(16)}
    columns |= {f"i{n}": random.integers(10 ** (3 * n + 1), size=rows) for n in range(3)}
    words = pa.array([f"word {n}" for n in range(200)])
    return pa.table(columns | {"text": words.take(random.integers(200, size=rows))})


def write_parquet(path, blocks, rows):
    table = block(rows)
    with pytest.importorskip("pyarrow.parquet").ParquetWriter(path, table.schema) as writer:
        for _ in range(blocks):
            writer.write_table(table)


def write_csv(path, blocks, rows):
    pytest.importorskip("pyarrow.csv").write_csv(block(rows), path)
    repeat(path, path.read_bytes().partition(b"\n")[2], blocks - 1)


def write_libsvm(path, blocks, rows):
    """Rows of 40 entries."""
    random = np.random.default_rng(0)
    indices = random.integers(1, 2000, (4096, 40)).cumsum(1).tolist()
    lines = (" ".join(["1", *(f"{i}:{random.random():.6f}" for i in row)]) for row in indices)
    repeat(path, "".join(f"{line}\n" for line in lines).encode(), blocks * rows // 16384)


def repeat(path, text, count):
    with open(path, "ab") as file:
        for _ in range(count):
            file.write(text)


def reader(format):
    if format == "libsvm":
        load = pytest.importorskip("sklearn.datasets").load_svmlight_file
        return "scikit-learn", lambda path: load(str(path))
    module = pytest.importorskip(f"pyarrow.{format}")
    return "pyarrow", module.read_table if format == "parquet" else module.read_csv


WRITERS = {"parquet": write_parquet, "csv": write_csv, "libsvm": write_libsvm}


@pytest.fixture
def folder(corpus):
    (folder := corpus.folder / "convert").mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("format", WRITERS)
def test_speed(benchmark, results, corpus, folder, format):
    source, target = folder / f"a.{format}", folder / "dataset"
    blocks = (
        1 if format == "libsvm" else max(min(corpus.nbytes, 2 * GiB) // ROW_BYTES // BLOCK_ROWS, 1)
    )
    WRITERS[format](source, blocks, BLOCK_ROWS)
    nbytes, (peer, read) = source.stat().st_size, reader(format)
    converted = pager.convert(source, target).nbytes
    peers, disks = [], []

    def write_plain():
        with open(folder / "plain", "wb") as file:
            for start in range(0, converted, 32 * MiB):
                file.write(corpus.raw[: min(32 * MiB, converted - start)])
            file.flush()
            os.fsync(file.fileno())

    def ceiling():
        shutil.rmtree(target)
        os.sync()
        peers.append(nbytes / timed(read, make_cached(source)))
        disks.append(nbytes / timed(write_plain))
        (folder / "plain").unlink()
        os.sync()
        return peers[-1] if format == "libsvm" else min(peers[-1], disks[-1])

    results.run(
        benchmark,
        f"convert {format}",
        nbytes,
        lambda: pager.convert(source, target),
        rounds=1 if format == "libsvm" else 3,
        warm=False,
        ceiling=(peer if format == "libsvm" else f"{peer} or the disk", ceiling),
        target=1.0 if format == "libsvm" else 0.7,
    )
    results.note(
        f"{format}, {format_size(nbytes)}: {peer} reads {np.median(peers) / 1e9:.2f} GB/s of it, "
        f"and the disk takes the result at {np.median(disks) / 1e9:.2f}"
    )
    assert len(pager.open(target)) == blocks * BLOCK_ROWS // (4 if format == "libsvm" else 1)


@pytest.mark.parametrize("format", WRITERS)
def test_memory(results, corpus, folder, format):
    """The peak of a process that does nothing else, for some data and for ten times as much."""
    rows, peaks = BLOCK_ROWS * 2 if corpus.nbytes > 2 * GiB else BLOCK_ROWS // 2, []
    for blocks in (1, 10):
        source, target = folder / f"{blocks}.{format}", folder / "dataset"
        WRITERS[format](source, blocks, rows)
        command = [sys.executable, "-c", PEAK, source, target]
        peaks.append(parse_size(f"{int(subprocess.check_output(command))}KiB", "the peak"))
        size = source.stat().st_size
        source.unlink(), shutil.rmtree(target)
    results.note(
        f"convert {format}: peak {format_size(peaks[1])} for {format_size(size)}, and "
        f"{format_size(peaks[0])} for a tenth{verdict(peaks[1] < GiB, '1 GiB')}"
    )
