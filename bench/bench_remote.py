"""A dataset in a real S3 server, 20 ms away, beside obstore's plain downloads and litdata."""

import contextlib
import itertools
import os
import pathlib
import statistics
import time
import types
from concurrent.futures import ThreadPoolExecutor

import far_away
import mixing_peers
import numpy as np
import pytest
from corpus import BATCH_SIZE, ROW_BYTES
from measure import busy_seconds, verdict
from readers import consume

import pager
from pager.sizes import GiB, MiB

DELAY_SECONDS, ROUNDS = 0.02, 3
ROWS = 4 * GiB // ROW_BYTES // BATCH_SIZE * BATCH_SIZE  # four windows at the default settings


@pytest.fixture(scope="module")
def bucket(corpus):
    """It has the corpus over and over."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as running:
        patch.syspath_prepend(pathlib.Path(__file__).parents[1] / "tests")
        if not (minio := __import__("minio_server")).program():
            pytest.skip(minio.MISSING)
        server = running.enter_context(minio.running(corpus.folder / "minio"))
        for name, value in server.environment().items():
            patch.setenv(name, value)
        starts = (row % corpus.rows for row in range(0, ROWS, BATCH_SIZE))
        pager.write(f"{server.afresh().url}/ds", (corpus.batch(at, BATCH_SIZE) for at in starts))
        os.sync()
        port = running.enter_context(far_away.delayed(server.port, DELAY_SECONDS))
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield server


def measured(work):
    """Return the speed of work that returns its bytes, and its CPU seconds for each GB."""
    busy, began = busy_seconds(), time.perf_counter()
    nbytes = work()
    speed = nbytes / (time.perf_counter() - began)
    return types.SimpleNamespace(speed=speed, cost=(busy_seconds() - busy) / nbytes * 1e9)


@pytest.fixture(scope="module")
def downloads(bucket, results):
    """The ceiling: a function that fetches all objects and drops them, at the best setting."""
    import obstore.store

    keys = {"access_key_id": bucket.keys["key"], "secret_access_key": bucket.keys["secret"]}
    place = {"endpoint": os.environ["AWS_ENDPOINT_URL"], "region": bucket.region}
    store = obstore.store.S3Store(
        bucket.bucket, config=keys | place, client_options={"allow_http": True}
    )
    sizes = {each["path"]: each["size"] for each in store.list("ds").collect()}

    def download(threads, nbytes):
        def fetch(name, start):
            return len(store.get_range(name, start=start, end=min(start + nbytes, sizes[name])))

        ranges = [(name, at) for name, size in sizes.items() for at in range(0, size, nbytes)]
        with ThreadPoolExecutor(threads) as pool:
            return measured(lambda: sum(pool.map(fetch, *zip(*ranges, strict=True))))

    settings = itertools.product((8, 16, 32), (8 * MiB, 16 * MiB, 32 * MiB))
    best = max(settings, key=lambda setting: download(*setting).speed)
    results.note(f"S3: downloads do best with {best[0]} threads and {best[1] // MiB} MiB")
    small = download(32, 2 * MiB)
    results.note(
        f"S3: in ranges of 2 MiB, the size of a shuffle's blocks, they get {small.speed / 1e9:.2f} "
        f"GB/s, and take {small.cost:.2f} CPU seconds for a GB"
    )
    return lambda: download(*best)


def half_busy(batches):
    """After each batch, spin in Python until that has taken half of the time so far."""
    began, spun = time.perf_counter(), 0.0
    for batch in batches:
        yield batch
        now = time.perf_counter()
        while time.perf_counter() < now + (now - began) - 2 * spun:
            pass
        spun += time.perf_counter() - now


def epochs_of_a_new_loader(bucket, on_gpu, shuffle):
    """Measure the first, the second and a half-busy third. Each reads on into the next."""

    def epoch(wrap=iter):
        consume(lambda: wrap(loader), on_gpu)
        return ds.nbytes

    with pager.Loader(ds := pager.open(f"{bucket.url}/ds"), BATCH_SIZE, shuffle=shuffle) as loader:
        return measured(epoch), measured(epoch), measured(lambda: epoch(half_busy))


def median(figures, name="speed"):
    return statistics.median(getattr(each, name) for each in figures)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("shuffle", "target"), [(False, 0.85), (True, 0.75)])
def test_s3(results, corpus, bucket, downloads, shuffle, target):
    rounds = [
        (downloads(), *epochs_of_a_new_loader(bucket, corpus.on_gpu, shuffle))
        for _ in range(ROUNDS)
    ]
    plain, first, later, busy = zip(*rounds, strict=True)
    name, ceiling = f"S3, shuffle={shuffle}", {"name": "obstore", "speed": median(plain)}
    cores = median(later, "cost") * median(later) / 1e9
    results.add(name, [each.speed for each in later], cores=cores, ceiling=ceiling, target=target)
    kept, cost = median(busy) / median(later), median(later, "cost") / median(plain, "cost")
    results.note(
        f"{name}: the first epoch {median(first) / median(plain):.2f} of obstore; half busy "
        f"{kept:.2f} of its speed{verdict(kept >= 0.8, '0.8')}; {median(later, 'cost'):.2f} CPU "
        f"seconds for a GB, {cost:.2f} times obstore's{verdict(cost <= 1.5 or not shuffle, '1.5')}"
    )
    ds = pager.open(f"{bucket.url}/ds")
    with pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, index="i") as loader:
        for batch in loader:
            corpus.check_rows(batch, batch["i"] % corpus.rows)


def let_litdata_use_http(worker=None):
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


@pytest.mark.timeout(900)
def test_litdata(results, corpus, bucket, downloads):
    """A shuffled epoch of fewer rows, from an empty local cache, at the better of two settings."""
    peer, folder, rows = mixing_peers.Litdata(corpus), corpus.folder / "chunks", 1 << 19
    let_litdata_use_http()
    peer.write(folder, corpus.batch(0, rows))
    bucket.system.put(f"{folder}/", f"{bucket.url}/litdata/", recursive=True)

    def epoch(workers):
        import litdata

        cache = corpus.folder / f"litdata-cache-{workers}"
        options = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
        ds = litdata.StreamingDataset(
            f"{bucket.url}/litdata", str(cache), shuffle=True, storage_options=options
        )
        context = "spawn" if workers else None  # obstore hangs in a forked child
        starting = {"multiprocessing_context": context, "worker_init_fn": let_litdata_use_http}
        loader = litdata.StreamingDataLoader(
            ds, batch_size=BATCH_SIZE // 8, num_workers=workers, **starting
        )
        assert np.sum([len(y) for _, y in loader]) == rows
        return rows * ROW_BYTES

    speed = max(measured(lambda n=workers: epoch(n)).speed for workers in (0, 2))
    ceiling = {"name": "obstore", "speed": downloads().speed}
    results.add("S3, litdata, shuffled", [speed], ceiling=ceiling, target=None)
