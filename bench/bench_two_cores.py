"""What a rank gets on two cores, at default settings, once its data is read again."""

import contextlib
import itertools
import shutil
import statistics
import time

import numpy as np
import peers
import pytest
import torch
from bench_compression import Case, pool_of
from bench_shuffle import RaggedRows
from corpus import BATCH_SIZE, ROW_BYTES, make_cached
from measure import confined, disk_reads, timed, verdict
from readers import consume, synchronize

import pager
from pager.sizes import GiB, KiB, MiB, format_size

CORES = 2


@pytest.fixture
def ds(corpus):
    return pager.open(make_cached(corpus.dataset_path))


def epochs(benchmark, results, name, loader, nbytes, link, on_gpu, target):
    """Time the first three epochs one by one, and then later ones beside the link."""
    first = [nbytes / timed(consume, loader.__iter__, on_gpu) / 1e9 for _ in range(3)]
    began = time.perf_counter()
    while time.perf_counter() - began < 0.5:  # short epochs end before the files are pinned
        consume(loader.__iter__, on_gpu)
    repeats = max(4 * GiB // nbytes, 1) if on_gpu else 1
    run = lambda: consume(lambda: itertools.chain(*[loader] * repeats), on_gpu)  # noqa: E731
    results.run(benchmark, name, nbytes * repeats, run, rounds=3, ceiling=link, target=target)
    stats = loader.stats
    results.note(
        f"{name}: the first epochs at {', '.join(f'{speed:.1f}' for speed in first)} GB/s; "
        f"{format_size(getattr(stats, 'pinned_bytes', 0))} pinned, arena "
        f"{format_size(stats.arena_bytes)}, limit: {stats.limit}"
    )


def test_kvikio(benchmark, results, corpus, link):
    make_cached(corpus.plain_path)
    peer = peers.Kvikio(corpus)
    peer.settings = [
        {"reader": reader, "threads": threads, "task_bytes": mebibytes * MiB}
        for reader, threads, mebibytes in itertools.product(("CuFile", "Mmap"), (2, 4), (1, 4))
    ]
    peer.step_bytes = GiB
    with confined(CORES):
        peers.run_cached(benchmark, results, "kvikio, 2 cores", peer, link, seconds=0.4)


@pytest.mark.parametrize(
    ("shuffle", "cores", "target"),
    [(False, 2, 0.92), (True, 2, 0.85), ("full", 2, 0.75), (False, 16, 0.92), (True, 16, 0.85)],
)
def test_all_rows(benchmark, results, corpus, ds, link, gpu, shuffle, cores, target):
    name, options = (
        f"shuffle={shuffle!r}, {cores} cores",
        {"shuffle": shuffle, "framework": "torch"},
    )
    with confined(cores), pager.Loader(ds, BATCH_SIZE, **options) as loader:
        epochs(benchmark, results, name, loader, corpus.nbytes, link, True, target)
        with pager.Loader(ds, BATCH_SIZE, index="i", **options) as numbered:
            for _ in range(3):  # it finds the files pinned, and uses them from its second block on
                corpus.check(numbered)


@pytest.mark.parametrize(("share", "shuffle", "target"), [(0.9, True, 0.75), (0.1, False, 0.5)])
def test_unsorted_subsets(benchmark, results, corpus, ds, link, gpu, share, shuffle, target):
    rows = np.random.default_rng(0).permutation(corpus.rows)[: int(share * corpus.rows)]
    name, options = (
        f"an unsorted {share:.0%}, shuffle={shuffle}",
        {"shuffle": shuffle, "framework": "torch"},
    )
    with confined(CORES):
        began, subset = time.perf_counter(), ds.subset(rows)
        with pager.Loader(subset, BATCH_SIZE, **options) as loader:
            next(iter(loader))
            seconds = time.perf_counter() - began
            results.note(f"{name}: first batch after {seconds:.2f} s{verdict(seconds <= 2, '2 s')}")
            epochs(benchmark, results, name, loader, len(rows) * ROW_BYTES, link, True, target)
            with pager.Loader(subset, BATCH_SIZE, index="i", **options) as numbered:
                for _ in range(3):
                    corpus.check(numbered, rows)


def test_compressed_tokens(benchmark, results, corpus, link, gpu):
    case = Case("tokens", pool_of("tokens", None), corpus)
    with confined(CORES), case.loader(make_cached(case.path), framework="torch") as loader:
        epochs(
            benchmark, results, "compressed tokens, shuffled", loader, case.nbytes, link, True, 3
        )
        case.check("auto")
    shutil.rmtree(case.folder)


def test_ragged_rows(benchmark, results, corpus, link, gpu):
    with (
        RaggedRows(corpus, "ragged") as rows,
        confined(CORES),
        pager.Loader(rows.ds, BATCH_SIZE, shuffle=True, framework="torch") as loader,
    ):
        epochs(benchmark, results, "ragged rows, shuffled", loader, rows.ds.nbytes, link, True, 0.7)
        rows.check(loader)


def random_rows(table, count, batches):
    return np.random.default_rng(count).integers(table.rows, size=(batches, count))


def settle(lookup, rows):
    """Look rows up for long enough that the files have been pinned and verified."""
    began = time.perf_counter()
    while time.perf_counter() - began < 3:
        lookup[rows]
        time.sleep(0.05)


@pytest.mark.parametrize(("row_bytes", "target"), [(512, 0.35), (3 * KiB, 0.8)])
def test_lookups(benchmark, results, corpus, link, gpu, row_bytes, target):
    with contextlib.ExitStack() as stack:
        table = corpus
        if row_bytes != 512:
            table = stack.enter_context(
                corpus.reshaped("wide", [row_bytes // 4], corpus.nbytes, 64 * MiB)
            )
        ds = pager.open(make_cached(table.dataset_path))
        stack.enter_context(confined(CORES))
        lookup = stack.enter_context(pager.Lookup(ds, framework="torch"))
        large, small = (
            torch.asarray(random_rows(table, n, 40), device="cuda") for n in (65_536, 256)
        )
        settle(lookup, large[0])
        results.run(
            benchmark,
            f"Lookup of 65,536 rows of {format_size(row_bytes)}",
            large.numel() * (table.nbytes // table.rows),
            lambda: consume(lambda: map(lookup.__getitem__, large), True),
            rounds=3,
            ceiling=link,
            target=target,
        )
        for place, keys in (("the host", small.cpu().numpy()), ("the GPU", small)):
            seconds = [
                timed(lambda r: (lookup[r], torch.cuda.synchronize()), rows) for rows in [*keys] * 9
            ]
            micros = statistics.median(seconds) * 1e6
            results.note(
                f"Lookup of 256 rows of {format_size(row_bytes)}, numbers on {place}: "
                f"{micros:.0f} µs{verdict(micros <= 50, '50 µs')}"
            )
        for rows in (large[1], small[1]):
            table.check_rows(lookup[rows], rows)


@pytest.mark.parametrize(("shuffle", "allowed"), [(True, 0.03), ("full", 0.06)])
def test_beside_matrix_products(results, corpus, ds, link, gpu, shuffle, allowed):
    resident = {n: torch.from_dlpack(a) for n, a in corpus.split(corpus.raw_on_device).items()}
    starts = range(0, corpus.rows, BATCH_SIZE)
    ready = [{n: tensor[at : at + BATCH_SIZE] for n, tensor in resident.items()} for at in starts]
    weights = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)

    def seconds(batches, products):
        synchronize(True)
        began = time.perf_counter()
        for batch in batches:
            weights[0, :128] = batch["x"][0]
            for _ in range(products):
                weights @ weights
        synchronize(True)
        return time.perf_counter() - began

    speed, one = link[1](), min(seconds(ready[:50], 4) for _ in "12") / 200
    products = max(round(BATCH_SIZE * ROW_BYTES / (0.1 * speed) / one), 1)
    with (
        confined(CORES),
        pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, framework="torch") as loader,
    ):
        seconds(loader, products), seconds(loader, products)
        rounds = [(seconds(loader, products), seconds(ready, products)) for _ in range(2)]
        pinned = format_size(loader.stats.pinned_bytes)
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    results.note(
        f"matrix products that take {corpus.nbytes / theirs / speed:.2f} of the link, "
        f"shuffle={shuffle!r}: {ours / theirs - 1:+.1%} in time against data on the GPU"
        f"{verdict(ours <= (1 + allowed) * theirs, f'{allowed:.0%}')}; {pinned} pinned"
    )


@pytest.fixture
def mapped(corpus):
    arrays = corpus.split(np.asarray(np.memmap(make_cached(corpus.plain_path), np.uint8, "r")))
    corpus.touch(arrays.values())
    return arrays


def median_seconds(read, keys):
    return statistics.median(timed(read, key) for key in keys)


def test_indexing(results, corpus, ds, mapped):
    def by_memmap(rows):
        return {name: array[rows] for name, array in mapped.items()}

    singles, few = random_rows(corpus, 20_000, 1)[0].tolist(), random_rows(corpus, 256, 200)
    batches = random_rows(corpus, 65_536, 12)
    with confined(CORES):
        for _ in range(5):  # a kernel that reclaims idle pages can spoil a try
            make_cached(corpus.dataset_path)
            corpus.touch(mapped.values())
            before = disk_reads()
            for rows in batches[:3]:  # as `mapped` has been touched
                ds[rows]
            one = median_seconds(ds.__getitem__, singles) * 1e6
            some = median_seconds(ds.__getitem__, few) * 1e6
            ours = median_seconds(ds.__getitem__, batches[3:])
            theirs = median_seconds(by_memmap, batches[3:])
            if disk_reads() == before:
                break
        else:
            pytest.fail("the files do not stay in the page cache")
    got = ds[batches[0]]
    assert all(np.array_equal(got[name], want) for name, want in by_memmap(batches[0]).items())
    results.note(
        f"ds[i]: {one:.0f} µs{verdict(one <= 30, '30 µs')}; 256 rows: {some:.0f} µs; 65,536 rows: "
        f"{ours * 1e3:.1f} ms, {ours / theirs:.1f} times np.memmap's"
        f"{verdict(ours <= 4 * theirs, 4)}"
    )


@pytest.mark.parametrize(("kind", "target"), [("in order", 0.8), ("Lookup", 0.7)])
def test_the_cpu_device(benchmark, results, corpus, ds, mapped, kind, target):
    keys, nbytes = (
        [slice(at, at + BATCH_SIZE) for at in range(0, corpus.rows, BATCH_SIZE)],
        corpus.nbytes,
    )
    options = {"device": "cpu", "framework": "torch"}
    if kind == "Lookup":
        keys = random_rows(corpus, 65_536, 24)
        nbytes = keys.size * ROW_BYTES

    def copy(key):
        return [
            array[key].copy() if kind == "in order" else array[key] for array in mapped.values()
        ]

    ceiling = "np.memmap", lambda: nbytes / timed(consume, lambda: map(copy, keys), False)
    with confined(CORES):
        reader = (
            pager.Lookup(ds, **options)
            if kind == "Lookup"
            else pager.Loader(ds, BATCH_SIZE, **options)
        )
        with reader:
            start_pass = (
                (lambda: map(reader.__getitem__, keys)) if kind == "Lookup" else reader.__iter__
            )
            first = nbytes / timed(consume, start_pass, False) / 1e9
            name, run = f"the CPU device, {kind}", lambda: consume(start_pass, False)
            results.run(
                benchmark, name, nbytes, run, rounds=3, ceiling=ceiling, target=target, warm=False
            )
            results.note(f"{name}: the first pass at {first:.1f} GB/s")
            for batch, key in zip(start_pass(), keys, strict=True):
                assert all(
                    np.array_equal(batch[name], array[key]) for name, array in mapped.items()
                )
