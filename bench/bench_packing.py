"""Documents of int32 tokens, packed to 4,096: cached, shuffled, at the defaults, on two cores."""

import itertools
import shutil
import time
import tracemalloc
import types

import numpy as np
import packing_peers
import peers
import pytest
from corpus import make_cached
from measure import confined, timed, verdict
from packing_peers import LENGTH
from readers import consume

import pager
from pager.sizes import format_size

CORES, MODES = 2, ["concat", "best_fit"]


def lengths_of(count):
    return np.random.default_rng(0).lognormal(5.5, 1, count).astype(np.int64).clip(1)


@pytest.fixture(scope="module")
def stored(corpus):
    """Each token is its own place in the corpus, as far as int32 counts."""
    offsets = np.append(0, lengths_of(corpus.nbytes // 4 // 400).cumsum())
    folder = corpus.folder / "documents"
    with pager.Writer(folder) as writer:
        for at in range(0, len(offsets) - 1, 100_000):
            own = offsets[at : at + 100_001]
            writer.write(pager.Ragged(np.arange(own[0], own[-1]).astype(np.int32), own - own[0]))
    yield types.SimpleNamespace(
        ds=pager.open(make_cached(folder)), offsets=offsets, nbytes=4 * int(offsets[-1])
    )
    shutil.rmtree(folder)


def loader_of(packed, batch_size):
    return pager.Loader(packed, batch_size, shuffle=True, framework="torch")


def check(loader, stored):
    """All tokens come, and within a piece each follows the one before."""
    count = 0
    for batch in loader:
        tokens, is_real = batch["data"], batch["segment_ids"] > 0
        goes_on = (is_real & (batch["position_ids"] > 0))[:, 1:]
        assert ((tokens[:, 1:] - tokens[:, :-1] == 1) | ~goes_on).all()
        count += int(is_real.sum())
    assert count == stored.offsets[-1]


@pytest.mark.parametrize("mode", MODES)
def test_large_batches(benchmark, results, corpus, stored, link, mode):
    with confined(CORES), loader_of(stored.ds.pack(LENGTH, mode=mode), 1024) as loader:

        def read():
            consume(loader.__iter__, corpus.on_gpu)

        for _ in range(3):  # after which the files are pinned
            read()
        name = f"stored tokens, {mode}"
        results.run(benchmark, name, stored.nbytes, read, rounds=3, ceiling=link, target=0.6)
        stats = loader.stats
        results.note(
            f"{name}: {results.median(name) / 4e6:,.0f} M tokens/s; arena "
            f"{format_size(stats.arena_bytes)}, limit: {stats.limit}; "
            f"{stats.bytes_transferred / stats.rows / LENGTH / 4:.2f} bytes sent for each stored"
        )
        check(loader, stored)


@pytest.mark.parametrize("mode", MODES)
def test_small_batches(results, corpus, stored, mode):
    with confined(CORES), loader_of(stored.ds.pack(LENGTH, mode=mode), 8) as loader:
        consume(loader.__iter__, corpus.on_gpu)
        micros = timed(consume, loader.__iter__, corpus.on_gpu) / len(loader) * 1e6
    met = micros <= 60 or not corpus.on_gpu
    results.note(f"batches of 8, {mode}: {micros:.0f} µs each{verdict(met, '60 µs')}")


@pytest.mark.parametrize("count", [10**7, 10**8])
def test_planning(results, corpus, count):
    """Only offsets are read, so the tokens are of one byte and compressed to almost nothing."""
    folder, lengths = corpus.folder / "many", lengths_of(10**5)
    some = pager.Ragged(np.zeros(lengths.sum(), np.uint8), np.append(0, lengths.cumsum()))
    pager.write(folder, itertools.repeat(some, count // len(lengths)), compression="auto")
    ds, seconds_allowed = pager.open(make_cached(folder)), 3 * count // 10**7
    for mode in MODES:
        with confined(CORES):
            began, packed = time.perf_counter(), ds.pack(LENGTH, mode=mode)
            seconds = time.perf_counter() - began
            tracemalloc.start()
            ds.pack(LENGTH, mode=mode)[0]
            nbytes = tracemalloc.get_traced_memory()[1] / count
            tracemalloc.stop()
        fill = 1 - int(lengths.sum()) * count / len(lengths) / len(packed) / LENGTH
        results.note(
            f"packing {count:,} documents, {mode}: {seconds:.1f} s"
            f"{verdict(seconds <= seconds_allowed, f'{seconds_allowed} s')}; at most {nbytes:.1f} "
            f"bytes each{verdict(nbytes <= 16, '16')}; "
            f"fill {fill:.2%}{verdict(fill <= 0.003, '0.3%')}"
        )
    shutil.rmtree(folder)


@pytest.mark.parametrize("peer", [packing_peers.Grain, packing_peers.Litdata])
def test_peers(benchmark, results, corpus, stored, link, peer):
    name = f"stored tokens, {peer.name}"
    with confined(CORES):
        peers.run_cached(benchmark, results, name, peer(corpus, stored.ds), link, 0.4)
    results.note(f"{name}: {results.median(name) / 4e6:,.1f} M tokens/s")
