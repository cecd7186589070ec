"""Reading from a cold disk, and writing."""

import itertools
import os
import shutil

import pytest
from corpus import make_cold
from measure import timed
from readers import consume, passes, read_direct

import pager
from pager.sizes import MiB, format_size

ROUNDS = 3


@pytest.fixture(scope="module")
def read_plain(corpus, results):
    """The plain file with O_DIRECT, at the setting that is best on an eighth of it."""
    path = corpus.plain_path
    make_cold(path)
    settings = itertools.product([1, 4, 16], [4 * MiB, 16 * MiB, 64 * MiB])
    best = min(settings, key=lambda setting: timed(read_direct, path, corpus.nbytes // 8, *setting))
    results.note(f"O_DIRECT's best: {best[0]} threads, {format_size(best[1])}")
    return lambda: read_direct(path, corpus.nbytes, *best)


@pytest.mark.parametrize("kind", ["pages", "Loader"])
def test_cold(benchmark, results, corpus, on_gpu, read_plain, kind):
    path = corpus.dataset_path

    def ceiling():
        speed = corpus.nbytes / timed(read_plain)
        make_cold(path)
        return speed

    def start_pass():
        return passes(kind, pager.open(path))()

    results.run(
        benchmark,
        f"{kind}, auto, cold",
        corpus.nbytes,
        lambda: consume(start_pass, on_gpu),
        rounds=ROUNDS,
        warm=False,
        ceiling=("O_DIRECT", ceiling),
        target=0.90,
    )
    corpus.check(start_pass())


def test_writer(benchmark, results, corpus):
    path = corpus.folder / "written"

    def ceiling():
        shutil.rmtree(path, ignore_errors=True)
        os.sync()
        speed = corpus.nbytes / timed(corpus.write_plain, path)
        path.unlink()
        os.sync()
        return speed

    results.run(
        benchmark,
        "Writer",
        corpus.nbytes,
        lambda: corpus.write_dataset(path),
        rounds=ROUNDS,
        warm=False,
        ceiling=("write and fsync", ceiling),
        target=0.80,
    )
    corpus.check(pager.open(path).pages())
    shutil.rmtree(path)
