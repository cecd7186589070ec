"""Converting a folder of pictures, and its files in a tar shard, against reading them."""

import os
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from corpus import make_cold
from measure import timed, verdict

import pager
from pager.sizes import GiB, MiB, format_size, parse_size

FILE_BYTES, CLASS_FILES = 80_000, 500
PEAK = """
import re, sys, pager
pager.convert(sys.argv[1], sys.argv[2], format="images")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def write_pictures(folder, nbytes):
    """Files of noise, as nothing decodes them. Returns the bytes that they take."""
    random = np.random.default_rng(0)
    sizes = random.integers(FILE_BYTES // 2, FILE_BYTES * 3 // 2, nbytes // FILE_BYTES)
    noise = random.bytes(2 * FILE_BYTES)
    for number, size in enumerate(sizes):
        file = folder / f"class-{number // CLASS_FILES:04}" / f"{number:08}.JPEG"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(noise[:size])
    return int(sizes.sum())


def read_files(folder):
    for parent, _, names in sorted(os.walk(folder)):
        for name in sorted(names):
            with open(os.path.join(parent, name), "rb") as file:
                file.read()


def read_shard(path):
    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.isreg():
                archive.extractfile(entry).read()


def write_plain(path, nbytes):
    block = memoryview(np.random.default_rng(0).bytes(32 * MiB))

    def write():
        with open(path, "wb") as file:
            for start in range(0, nbytes, len(block)):
                file.write(block[: nbytes - start])
            file.flush()
            os.fsync(file.fileno())

    seconds = timed(write)
    path.unlink()
    return seconds


@pytest.fixture
def work(corpus):
    (work := corpus.folder / "image-sources").mkdir()
    yield work
    shutil.rmtree(work)


@pytest.mark.parametrize(("format", "cold"), [("images", False), ("images", True), ("tar", False)])
def test_speed(benchmark, results, corpus, work, format, cold):
    source, target, read = work / "photos", work / "dataset", read_files
    nbytes, disks = write_pictures(source, min(corpus.nbytes, 2 * GiB)), []
    if format == "tar":
        with tarfile.open(work / "photos.tar", "w") as archive:
            archive.add(source, "photos")
        source, read = work / "photos.tar", read_shard
    pager.convert(source, target, format=format)

    def chilled():
        if cold:
            make_cold(source)
        return source

    def ceiling():
        shutil.rmtree(target)
        os.sync()
        disks.append(nbytes / write_plain(work / "plain", nbytes))
        os.sync()
        seconds = timed(read, chilled())
        chilled()  # for the conversion, which comes next
        return nbytes / seconds

    results.run(
        benchmark,
        name := f"convert {format}{', cold' * cold}",
        nbytes,
        lambda: pager.convert(source, target, format=format),
        rounds=3,
        warm=False,
        ceiling=("reading the files" if format == "images" else "tarfile", ceiling),
        target=0.7 if format == "images" else None,
    )
    results.note(
        f"{name}: {results.median(name) / np.median(disks):.2f} of writing as many bytes to one "
        f"file and syncing it, at {np.median(disks) / 1e9:.2f} GB/s"
    )
    assert len(pager.open(target)) == min(corpus.nbytes, 2 * GiB) // FILE_BYTES


def test_memory(results, corpus, work):
    """The peak of a process that does nothing else, for some pictures and four times as many."""
    peaks, most = [], min(2 * corpus.nbytes, 2 * GiB)
    for nbytes in (most // 4, most):
        write_pictures(source := work / "photos", nbytes)
        command = [sys.executable, "-c", PEAK, source, work / "dataset"]
        peaks.append(parse_size(f"{int(subprocess.check_output(command))}KiB", "the peak"))
        shutil.rmtree(source), shutil.rmtree(work / "dataset")
    results.note(
        f"convert images: peak {format_size(peaks[1])} for {format_size(most)}, and "
        f"{format_size(peaks[0])} for a quarter{verdict(peaks[1] < 1.25 * peaks[0], 'flat')}"
    )
