"""Joined, split, weighted and mixed datasets: cached, shuffled, at the defaults, on two cores."""

import contextlib
import itertools
import pathlib
import resource
import shutil
import time
import types
from concurrent.futures import ThreadPoolExecutor

import mixing_peers
import numpy as np
import peers
import pytest
from corpus import BATCH_SIZE, ROW_BYTES, make_cached
from measure import confined, timed, verdict
from readers import consume, synchronize

import pager
from pager.sizes import GiB, format_size

CORES = 2
CHECKED_BATCHES = 300


@pytest.fixture(scope="module")
def stored(corpus):
    """The corpus as one dataset, its labels alone, and a function that writes it in parts."""
    folder = corpus.folder / "composed"

    def write(count, at):
        start, stop = (corpus.rows * edge // count for edge in (at, at + 1))
        return pager.write(folder / f"{count}-{at}", corpus.batch(start, stop - start))

    def parts(count):
        with ThreadPoolExecutor(4) as pool:
            written = list(pool.map(write, [count] * count, range(count)))
        make_cached(folder)
        return written

    labels = pager.write(folder / "labels", {"y": corpus.arrays["y"]})
    make_cached(folder)
    ds = pager.open(make_cached(corpus.dataset_path))
    yield types.SimpleNamespace(ds=ds, parts=parts, y=labels)
    shutil.rmtree(folder)


def loader_of(data, batch_size=BATCH_SIZE, **options):
    return pager.Loader(data, batch_size, shuffle=True, framework="torch", **options)


def reading(loader, corpus):
    """Make a function that reads about as many rows as the corpus has, and returns their bytes."""
    passes = max(round(corpus.rows / len(loader) / loader.batch_size), 1)

    def read():
        before = loader.stats.rows
        consume(lambda: itertools.chain(*[loader] * passes), corpus.on_gpu)
        return (loader.stats.rows - before) * ROW_BYTES

    return read


def settled(read):
    """Read for long enough that the files are pinned. Returns the speed of the first time."""
    began = time.perf_counter()
    first = read() / (time.perf_counter() - began)
    read(), read()
    return first


@pytest.fixture(scope="module")
def plain(stored, link, corpus, results):
    """The ceiling: the speed of one plain dataset."""
    with loader_of(stored.ds) as loader:
        with confined(CORES):
            settled(read := reading(loader, corpus))

        def speed():
            read()  # so that it has no head start
            return corpus.nbytes / timed(read)

        with confined(CORES):
            if link:
                results.note(f"one plain dataset: {speed() / link[1]():.2f} of the link")
        yield "one plain dataset", speed


def check(corpus, batches, firsts=(0,)):
    """Compare batches with the corpus, in which the datasets of a mix begin at `firsts`."""
    for batch in itertools.islice(batches, CHECKED_BATCHES):
        rows = batch["i"] + (batch["i"].new_tensor(firsts)[batch["s"]] if "s" in batch else 0)
        corpus.check_rows(batch, rows)


def balancing(rows):
    """Weights for 100 classes at random places, of which the largest is 100 times the smallest."""
    sizes = 100 ** np.linspace(0, 1, 100)
    labels = np.repeat(np.arange(100, dtype=np.uint8), (sizes / sizes.sum() * 100_000).astype(int))
    labels = labels[np.random.default_rng(0).integers(len(labels), size=rows, dtype=np.uint32)]
    return (1 / np.bincount(labels)).astype(np.float32)[labels]


def thirds(ds):
    edges = (np.cumsum([0, *mixing_peers.WEIGHTS]) * len(ds)).astype(int).tolist()
    parts = [ds.subset(slice(*pair)) for pair in itertools.pairwise(edges)]
    return pager.mix(parts, mixing_peers.WEIGHTS)


CASES = {
    "concat of 100": (lambda s: pager.concat(s.parts(100)), {}, 0.9),
    "zip of two": (lambda s: pager.zip([s.ds.select("x"), s.y]), {}, 0.9),
    "a 90% split": (lambda s: s.ds.split([0.9, 0.1])[0], {}, 0.9),
    "a mix of three": (lambda s: thirds(s.ds), {}, 0.85),
    "64 lanes, one rank of 8": (lambda s: s.ds, {"lanes": 64, "rank": 0, "world_size": 8}, 0.85),
    "weights that balance 100 classes": (lambda s: s.ds, {"weights": balancing}, 0.5),
}


@pytest.mark.parametrize("name", CASES)
def test_speed(benchmark, results, corpus, stored, link, plain, name):
    make, options, target = CASES[name]
    data, ceiling = make(stored), plain
    if "weights" in options:
        options, ceiling = {"weights": balancing(corpus.rows)}, link
    with confined(CORES), loader_of(data, **options) as loader:
        first = settled(read := reading(loader, corpus))
        results.run(benchmark, name, None, read, rounds=3, ceiling=ceiling, target=target)
        stats = loader.stats
        results.note(
            f"{name}: at first {first / 1e9:.1f} GB/s; {format_size(stats.pinned_bytes)} pinned, "
            f"arena {format_size(stats.arena_bytes)}, limit: {stats.limit}; "
            f"{stats.bytes_transferred / stats.rows / ROW_BYTES:.2f} bytes sent for each of a row"
        )
        with loader_of(data, index="i", **options) as numbered:
            for _ in range(2):  # it finds the files pinned, and uses them from its second block on
                check(corpus, numbered)


@contextlib.contextmanager
def descriptors(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_mix_of_500(results, corpus, stored):
    parts, steps = stored.parts(500), 30_000  # in which every dataset needs a second window
    with confined(CORES), descriptors(256):
        threads, began = thread_count(), time.perf_counter()
        with loader_of(pager.mix(parts, [1] * 500), 64, steps=steps) as loader:
            next(batches := iter(loader))
            first = time.perf_counter() - began
            micros = timed(consume, lambda: batches, corpus.on_gpu) / (steps - 1) * 1e6
            threads, arena = thread_count() - threads, loader.stats.arena_bytes
        with loader_of(pager.mix(parts, [1] * 500, source="s"), 64, index="i") as numbered:
            check(corpus, numbered, np.cumsum([0, *map(len, parts)]).tolist())
    results.note(
        f"a mix of 500, batches of 64: {micros:.0f} µs a batch{verdict(micros <= 300, '300 µs')}, "
        f"the first after {first:.2f} s; {threads} threads; arena {format_size(arena)}"
        f"{verdict(arena <= 2 * GiB, '2 GiB')}"
    )


def thread_count():
    return len(list(pathlib.Path("/proc/self/task").iterdir()))


def test_planning_100_million_rows(results, corpus):
    rows, path = 10**8, corpus.folder / "many.npy"
    np.lib.format.open_memmap(path, "w+", np.uint8, (rows, 16))
    ds, weights = pager.open(path), balancing(rows)
    with confined(CORES):
        seconds = {"a split": timed(ds.split, [0.9, 0.1])}
        began = time.perf_counter()
        with loader_of(ds, weights=weights, shuffle_bytes="16MiB") as loader:
            next(iter(loader))
            synchronize(corpus.on_gpu)
            seconds["the first weighted batch"] = time.perf_counter() - began
    for name, value in seconds.items():
        results.note(f"{name} of 10^8 rows: {value:.1f} s{verdict(value <= 5, '5 s')}")
    path.unlink()


def test_a_zip_of_unlike_views(benchmark, results, corpus, stored, plain):
    """The host gathers the rows of a subset that has been given a field of its own."""
    (part,) = stored.ds.subset(slice(corpus.rows // 8)).split([0.9])
    own = pager.write(corpus.folder / "own", part.select("y")[:])
    both = pager.zip([part.select("x"), own])
    with confined(CORES), loader_of(both) as loader:
        read, nbytes = lambda: consume(loader.__iter__, corpus.on_gpu), len(part) * ROW_BYTES
        results.run(benchmark, "zip of unlike views", nbytes, read, rounds=2, ceiling=plain)
    in_order = (pager.Loader(ds, BATCH_SIZE, index="i", framework="torch") for ds in (both, part))
    for batch, numbered in itertools.islice(zip(*in_order, strict=True), 20):
        corpus.check_rows(batch, numbered["i"])


@pytest.mark.parametrize("peer", [mixing_peers.Grain, mixing_peers.Litdata])
def test_peers(benchmark, results, corpus, plain, peer):
    with confined(CORES):
        peers.run_cached(
            benchmark, results, f"{peer.name}, a mix of three", peer(corpus), plain, 0.4
        )
