"""Reading data that is in the page cache, against the link, kvikio and np.memmap."""

import itertools
import shutil
import statistics

import numpy as np
import pytest
from corpus import ROW_BYTES, array_module, make_cached
from measure import timed
from readers import consume, passes, synchronize

import pager
from pager.sizes import MiB, format_size

KINDS = ["pages", "Loader", "torch Loader"]


def test_kvikio(benchmark, results, corpus, link, gpu):
    """Each setting reads the whole file in one call, into memory that is allocated beforehand."""
    kvikio = pytest.importorskip("kvikio")
    defaults = pytest.importorskip("kvikio.defaults")
    import cupy

    path, target = make_cached(corpus.plain_path), cupy.zeros(corpus.nbytes, np.uint8)

    def configure(opener, threads, task_bytes):
        settings = {
            "num_threads": threads,
            "task_size": task_bytes,
            "bounce_buffer_size": task_bytes,
        }
        defaults.set(settings | {"compat_mode": kvikio.CompatMode.ON})
        file = opener(str(path), "r")
        file.pread(target[: corpus.nbytes // 16]).get()  # allocates its buffers
        return lambda: (file.pread(target).get(), synchronize(True))

    settings = [
        *itertools.product([kvikio.CuFile], [8, 12, 16], [1 * MiB, 4 * MiB, 16 * MiB]),
        *itertools.product([kvikio.Mmap], [12, 16], [4 * MiB]),
    ]

    def trial(setting):
        run = configure(*setting)
        return min(timed(run) for _ in range(2))

    opener, threads, task_bytes = best = min(settings, key=trial)
    target.fill(0)
    results.run(benchmark, "kvikio", corpus.nbytes, configure(*best), rounds=7, ceiling=link)
    results.note(f"kvikio's best: {opener.__name__}, {threads} threads, {format_size(task_bytes)}")
    assert (target.view(np.int64) == corpus.raw_on_device.view(np.int64)).all()


@pytest.mark.parametrize("transport", ["auto", "mmap"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_reading(benchmark, results, corpus, link, on_gpu, kind, transport, busy):
    if busy and not on_gpu:
        pytest.skip("the loop's load is set by the link")
    start_pass = passes(kind, pager.open(make_cached(corpus.dataset_path)), transport=transport)
    spin = ROW_BYTES / statistics.median(link[1]() for _ in range(3)) / 2 if busy else 0.0
    name = f"{kind}, {transport}{', busy loop' if busy else ''}"
    results.run(
        benchmark,
        name,
        corpus.nbytes,
        lambda: consume(start_pass, on_gpu, spin),
        rounds=7,
        ceiling=link,
        target=0.85 if busy else 0.90,
    )
    if not busy:
        results.compare(name, "kvikio")
    corpus.check(start_pass())


def test_memmap(benchmark, results, corpus, link, on_gpu):
    mapping = np.memmap(make_cached(corpus.plain_path), np.uint8, "r")
    target = array_module(on_gpu).empty(32 * MiB, np.uint8)

    def run():
        for start in range(0, mapping.size, target.size):
            part = mapping[start : start + target.size]
            target[: part.size].set(part) if on_gpu else np.copyto(target[: part.size], part)
        synchronize(on_gpu)

    results.run(benchmark, "np.memmap and a copy", mapping.size, run, rounds=1, ceiling=link)


def test_memory(results, corpus):
    """At default settings, for all of the data and for a tenth of it."""
    tenth = corpus.write_dataset(corpus.folder / "tenth", corpus.rows // 10)
    for ds in (pager.open(make_cached(corpus.dataset_path)), tenth):
        for name, reader in (("pages", ds.pages()), ("Loader", pager.Loader(ds, 8192))):
            assert sum(len(item["y"]) for item in reader) == len(ds)
            arena, staging = reader.stats.arena_bytes, reader.stats.staging_bytes
            results.note(
                f"{name} over {format_size(ds.nbytes)}: arena {format_size(arena)}, "
                f"staging {format_size(staging)}"
            )
    shutil.rmtree(corpus.folder / "tenth")
