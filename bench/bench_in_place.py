"""Files that are read in place: `.npy` against a dataset, and Zarr against other readers."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import peers
import pytest
import zarr
from corpus import WIDTH, Table, array_module, make_cached, make_cold
from measure import timed
from readers import consume, passes

import pager
from pager.linux import usable_cores
from pager.sizes import GiB, MiB

ZARR_BYTES = 2 * GiB  # at most


@pytest.fixture(scope="module")
def pair(corpus):
    """The same array as `.npy` and as a dataset."""
    folder = corpus.folder / "pair"
    folder.mkdir()
    np.save(folder / "x.npy", corpus.arrays["x"])
    pager.write(folder / "x", corpus.arrays["x"])
    yield folder / "x.npy", folder / "x"
    shutil.rmtree(folder)


def check(corpus, ds, expected):
    xp, rows, wrong = array_module(corpus.on_gpu), 0, 0
    for batch in pager.Loader(ds, 1 << 16, shuffle=True, index="i"):
        wrong += (batch["data"].view(np.int32) != expected[batch["i"]].view(np.int32)).any()
        rows += len(batch["i"])
    assert rows == len(expected) and not xp.asarray(wrong).any()


@pytest.mark.parametrize("kind", ["cold pages", "pages", "Loader", "shuffled Loader"])
def test_npy(benchmark, results, corpus, on_gpu, pair, kind):
    """The cold case comes first, since the loaders pin the files, which then stay in the cache."""
    npy, dataset = pair
    nbytes, cold = corpus.arrays["x"].nbytes, kind == "cold pages"
    options = {"shuffle": True} if "shuffled" in kind else {}

    def reading(path):
        if cold:
            return lambda: consume(pager.open(path).pages, on_gpu)
        start_pass = passes(kind, pager.open(make_cached(path)), **options)
        return lambda: consume(start_pass, on_gpu)

    ours, theirs = reading(npy), reading(dataset)

    def ceiling():
        for path in pair if cold else ():
            make_cold(path)
        if not cold:
            theirs()
        return nbytes / timed(theirs)

    results.run(
        benchmark,
        f".npy, {kind}",
        nbytes,
        ours,
        rounds=2 if cold else 5,
        warm=not cold,
        ceiling=("a dataset", ceiling),
        target=0.95,
    )
    if kind == "pages":
        check(corpus, pager.open(npy), corpus.split(corpus.raw_on_device)["x"])


class Store(Table):
    """The corpus's floats, rounded to so many bits, in chunks of so many MiB."""

    def __init__(self, corpus, codec, mebibytes, bits):
        rows = min(corpus.rows, ZARR_BYTES // (4 * WIDTH))
        name = f"{codec or 'raw'} {mebibytes} MiB, {bits} bits"
        super().__init__(corpus, f"{codec}-{mebibytes}-{bits}", {"data": ("f4", (WIDTH,))}, rows, 0)
        self.name, self._rows, source = name, mebibytes * MiB // (4 * WIDTH), self.arrays["data"]
        self.values = self.arrays["data"] = np.empty_like(source)

        def rounded(start):
            part = slice(start, start + self._rows)
            self.values[part] = np.floor(source[part] * 2**bits) / 2**bits

        with ThreadPoolExecutor() as pool:
            list(pool.map(rounded, range(0, rows, self._rows)))
        self.write_zarr(self.folder / "a.zarr", codec and zarr.codecs.ZstdCodec())
        make_cached(self.zarr_path)

    def chunk_rows(self, name):
        return self._rows


@pytest.fixture(
    scope="module",
    params=[(None, 4, 24), ("zstd", 4, 24), ("zstd", 4, 10), ("zstd", 32, 10)],
    ids=str,
)
def store(request, corpus):
    """zstd saves a tenth of floats with 24 bits. Those with 10 it halves, and decodes slowly."""
    made = Store(corpus, *request.param)
    yield made
    shutil.rmtree(made.folder)


def test_zarr(benchmark, results, corpus, on_gpu, store):
    peer = peers.Zarr(store)
    peer.settings = [setting for setting in peer.settings if setting["threads"] == 1]
    best, ds = peer.best(), pager.open(store.zarr_path)

    def zarrs_own():
        with peer.running(best) as stream:
            return store.nbytes / timed(peers.drain, stream, on_gpu, math.inf, store.nbytes)

    start_pass = passes("Loader", ds)
    results.run(
        benchmark,
        f"Zarr {store.name}",
        store.nbytes,
        lambda: consume(start_pass, on_gpu),
        rounds=3,
        ceiling=("zarr's own", zarrs_own),
        target=2.0 if on_gpu else None,
    )
    check(corpus, ds, array_module(on_gpu).asarray(store.values))


def test_zstd_alone(results, store):
    """What no reader that decodes on the host can exceed."""
    name, path, values = store.name, store.zarr_path / "data", store.values
    if "zstd" not in name:
        pytest.skip("nothing is decoded")
    chunks, cores = [file.read_bytes() for file in path.glob("c/*/*")], usable_cores()
    outs = [np.ones(zarr.open_array(path).chunks, np.float32) for _ in range(cores)]

    def decode(number):
        for chunk in chunks[number::cores]:
            numcodecs.Zstd().decode(chunk, outs[number])

    with ThreadPoolExecutor(cores) as pool:
        seconds = timed(lambda: list(pool.map(decode, range(cores))))
    results.note(
        f"{name}: {cores} cores that only decode give {values.nbytes / seconds / 1e9:.2f} GB/s"
    )


def test_zarr_shuffled(benchmark, results, on_gpu, store):
    start_pass = passes("Loader", pager.open(store.zarr_path), shuffle=True)
    run = lambda: consume(start_pass, on_gpu)  # noqa: E731
    results.run(
        benchmark, f"Zarr {store.name}, shuffled", store.nbytes, run, rounds=3, ceiling=None
    )


def test_tensorstore(benchmark, results, store):
    name = f"TensorStore {store.name}"
    peers.run_cached(benchmark, results, name, peers.TensorStore(store), None)
    results.compare(f"Zarr {store.name}", name, target=None)
