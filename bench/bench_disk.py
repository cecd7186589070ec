"""Reading from a cold disk, and writing. Disks drift, so each case alternates with its ceiling."""

import itertools
import os
import shutil

import pytest
from corpus import make_cold
from measure import timed
from readers import consume, passes, read_direct

import pager
from pager.sizes import MiB, format_size

ROUNDS = 2


@pytest.fixture(scope="module")
def read_plain(corpus, results):
    """The plain file with O_DIRECT, at the setting that is best on an eighth of it."""
    path = corpus.plain_path
    make_cold(path)
    settings = itertools.product([1, 4, 16], [1 * MiB, 4 * MiB, 16 * MiB])
    best = min(settings, key=lambda setting: timed(read_direct, path, corpus.nbytes // 8, *setting))
    results.note(f"O_DIRECT's best: {best[0]} threads, {format_size(best[1])}")
    return lambda: read_direct(path, corpus.nbytes, *best)


@pytest.mark.parametrize(
    ("kind", "transport"), [("pages", "auto"), ("Loader", "auto"), ("pages", "direct")]
)
def test_cold(benchmark, results, corpus, on_gpu, read_plain, kind, transport):
    path, ceiling = corpus.dataset_path, []

    def setup():
        ceiling.append(timed(read_plain))
        make_cold(path)

    def start_pass():
        return passes(kind, pager.open(path), transport=transport)()

    name = f"cold {kind}, {transport}"
    reference = f"O_DIRECT beside {name}"
    results.run(
        benchmark,
        name,
        corpus.nbytes,
        lambda: consume(start_pass, on_gpu),
        setup=setup,
        rounds=ROUNDS,
        warm=False,
        against={reference: 0.90},
    )
    results.record(reference, corpus.nbytes, ceiling)
    corpus.check(start_pass())


def test_writer(benchmark, results, corpus):
    path, ceiling = corpus.folder / "written", []

    def setup():
        shutil.rmtree(path, ignore_errors=True)
        os.sync()
        ceiling.append(timed(corpus.write_plain, path))
        path.unlink()
        os.sync()

    results.run(
        benchmark,
        "Writer",
        corpus.nbytes,
        lambda: corpus.write_dataset(path),
        setup=setup,
        rounds=ROUNDS,
        warm=False,
        against={"write and fsync": 0.80},
    )
    results.record("write and fsync", corpus.nbytes, ceiling)
    corpus.check(pager.open(path).pages())
    shutil.rmtree(path)
