"""Reading from a cold disk."""

import itertools

import pytest
from corpus import make_cold
from measure import timed
from readers import consume, passes, read_direct

import pager
from pager.sizes import MiB, format_size


@pytest.fixture(scope="module")
def read_plain(corpus, results):
    """The plain file with O_DIRECT, at the setting that is best on an eighth of it."""
    path = corpus.plain_path
    make_cold(path)
    settings = itertools.product([1, 4, 16], [4 * MiB, 16 * MiB, 64 * MiB])
    best = min(settings, key=lambda setting: timed(read_direct, path, corpus.nbytes // 8, *setting))
    results.note(f"O_DIRECT's best: {best[0]} threads, {format_size(best[1])}")
    return lambda: read_direct(path, corpus.nbytes, *best)


@pytest.mark.parametrize(
    ("kind", "shuffle"), [("pages", False), ("Loader", False), ("torch Loader", True)]
)
def test_cold(benchmark, results, corpus, on_gpu, read_plain, kind, shuffle):
    path = corpus.dataset_path

    def ceiling():
        speed = corpus.nbytes / timed(read_plain)
        make_cold(path)
        return speed

    def start_pass(**more):
        return passes(kind, pager.open(path), **({"shuffle": True} | more if shuffle else {}))()

    results.run(
        benchmark,
        f"{'shuffle=True' if shuffle else kind}, auto, cold",
        corpus.nbytes,
        lambda: consume(start_pass, on_gpu),
        rounds=2,
        warm=False,
        ceiling=("O_DIRECT", ceiling),
        target=0.80 if shuffle else 0.90,
    )
    corpus.check(start_pass(index="i"))
