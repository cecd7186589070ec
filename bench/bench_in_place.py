"""Files that are read in place: `.npy` against a dataset, and Zarr against other readers."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr
from corpus import WIDTH, array_module, make_cached, make_cold
from measure import timed
from readers import consume, passes, synchronize

import pager
from pager.linux import usable_cores
from pager.sizes import GiB, MiB, format_size

ZARR_BYTES = 4 * GiB  # at most
TRIAL_BYTES = 512 * MiB  # for finding a peer's best setting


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


@pytest.mark.parametrize("kind", ["pages", "Loader", "shuffled Loader", "cold pages"])
def test_npy(benchmark, results, corpus, on_gpu, pair, kind):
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


@pytest.fixture(
    scope="module",
    params=[(None, 4, 24), ("zstd", 4, 24), ("zstd", 4, 10), ("zstd", 32, 10)],
    ids=str,
)
def store(request, corpus):
    """zstd saves a tenth of floats with 24 bits. Those with 10 it halves, and decodes slowly."""
    codec, mebibytes, bits = request.param
    rows = mebibytes * MiB // (4 * WIDTH)
    source = corpus.arrays["x"][: ZARR_BYTES // (4 * WIDTH)]
    values, path = np.empty_like(source), corpus.folder / "a.zarr"
    compressors = codec and zarr.codecs.ZstdCodec()
    array = zarr.create_array(
        path, shape=values.shape, dtype="f4", chunks=(rows, WIDTH), compressors=compressors
    )

    def write(start):
        part = slice(start, start + rows)
        array[part] = values[part] = np.floor(source[part] * 2**bits) / 2**bits

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(0, len(values), rows)))
    yield f"{codec or 'raw'} {mebibytes} MiB, {bits} bits", make_cached(path), values
    shutil.rmtree(path)


def zarrs_own(path, on_gpu, nbytes, read_bytes, concurrency):
    config = {"async.concurrency": concurrency}
    config |= (
        {"buffer": "zarr.buffer.gpu.Buffer", "ndbuffer": "zarr.buffer.gpu.NDBuffer"}
        if on_gpu
        else {}
    )
    with zarr.config.set(config):  # on a GPU, what enable_gpu sets
        array, rows = zarr.open_array(path, mode="r"), read_bytes // (4 * WIDTH)
        for start in range(0, nbytes // (4 * WIDTH), rows):
            assert isinstance(array[start : start + rows], array_module(on_gpu).ndarray)
    synchronize(on_gpu)


def test_zarr(benchmark, results, corpus, on_gpu, store):
    name, path, values = store
    trial = min(TRIAL_BYTES, values.nbytes)
    settings = [(size * MiB, concurrency) for size in (128, 512) for concurrency in (10, 32)]
    best = min(
        settings, key=lambda s: min(timed(zarrs_own, path, on_gpu, trial, *s) for _ in range(2))
    )
    results.note(f"zarr's best for {name}: reads of {format_size(best[0])}, concurrency {best[1]}")
    peer = (
        "zarr's own",
        lambda: values.nbytes / timed(zarrs_own, path, on_gpu, values.nbytes, *best),
    )
    start_pass = passes("Loader", pager.open(path))
    results.run(
        benchmark,
        f"Zarr {name}",
        values.nbytes,
        lambda: consume(start_pass, on_gpu),
        rounds=3,
        ceiling=peer,
        target=2.0 if on_gpu else None,
    )
    check(corpus, pager.open(path), array_module(on_gpu).asarray(values))


def test_zstd_alone(results, store):
    """What no reader that decodes on the host can exceed."""
    name, path, values = store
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
    name, path, values = store
    start_pass = passes("Loader", pager.open(path), shuffle=True)
    run = lambda: consume(start_pass, on_gpu)  # noqa: E731
    results.run(benchmark, f"Zarr {name}, shuffled", values.nbytes, run, rounds=3, ceiling=None)


def test_tensorstore(benchmark, results, on_gpu, store):
    """Reads of 128 MiB into pinned memory, four in flight, each then copied to the device."""
    tensorstore = pytest.importorskip("tensorstore")
    name, path, values = store
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    source, rows = tensorstore.open(spec).result(), 128 * MiB // (4 * WIDTH)
    empty = __import__("cupyx").empty_pinned if on_gpu else np.empty
    buffers = [empty((rows, WIDTH), np.float32) for _ in range(4)]
    target = array_module(on_gpu).empty((rows, WIDTH), np.float32)

    def read(number):
        for start in range(number * rows, len(values), len(buffers) * rows):
            part = source[start : min(start + rows, len(values))].translate_to[0]
            buffer = buffers[number][: part.shape[0]]
            tensorstore.array(buffer, copy=False, write=True).write(part).result()
            if on_gpu:
                target[: len(buffer)].set(buffer)

    def run():
        with ThreadPoolExecutor(len(buffers)) as pool:
            list(pool.map(read, range(len(buffers))))
        synchronize(on_gpu)

    results.run(benchmark, f"TensorStore {name}", values.nbytes, run, rounds=3, ceiling=None)
    results.compare(f"Zarr {name}", f"TensorStore {name}", target=None)
