"""The out-of-core examples, sub-tensors, and the tiled transpose."""

import pathlib
import statistics

import numpy as np
import pytest
from corpus import WIDTH, array_module, make_cached
from measure import timed, verdict
from readers import consume, synchronize

import pager
from pager.sizes import GiB, MiB

EXAMPLES = pathlib.Path(__file__).parents[1] / "docs/examples"
ITERATIONS = 2  # of k-means, which then takes one more pass for the labels
MOST = 1.15


def example(name, first_rows, device):
    """The dtype that it reads, its passes, and a function of the blocks."""
    module = __import__(name)
    if name == "moments":
        return "float64", 1, module.moments
    if name == "kmeans":
        return "float32", ITERATIONS + 1, lambda b: module.kmeans(b, first_rows[:16], ITERATIONS)
    queries = pager.PitchedMatrix.from_array(first_rows[:32], device=device, transpose=True)
    return "float32", 1, lambda blocks: module.neighbours(blocks, queries, 10)


@pytest.mark.parametrize("name", ["moments", "kmeans", "neighbours"])
def test_example(benchmark, results, corpus, link, on_gpu, monkeypatch, name):
    """Its compute time is that of the same code on the same blocks, which the device has already.
    Its transfer time is that of the same pages with no work on them."""
    monkeypatch.syspath_prepend(EXAMPLES)
    ds = pager.open(make_cached(corpus.dataset_path)).select("x")
    x, xp = corpus.split(corpus.raw_on_device)["x"], array_module(on_gpu)
    dtype, passes, work = example(name, x, "cuda" if on_gpu else "cpu")
    streamed = __import__("blocks").blocks_of(ds, dtype, memory="1GiB")
    pages = [slice(page.start, page.start + page.rows) for page in ds.pages()]
    nbytes, computing, moving, links = passes * ds.nbytes, [], [], []

    def resident():
        return (x[page].astype(dtype, copy=False) for page in pages)

    def run(blocks):
        answer = work(blocks)
        synchronize(on_gpu)
        return answer

    def ceiling():
        computing.append(timed(run, resident))
        moving.append(passes * timed(consume, lambda: ds.pages(memory="1GiB"), on_gpu))
        links.append(nbytes / link[1]() if link else 0)
        return nbytes / max(computing[-1], moving[-1])

    for ours, theirs in zip(run(streamed), run(resident), strict=True):
        assert xp.array_equal(xp.asarray(ours), xp.asarray(theirs))
    beside = "the slower of transfer and compute", ceiling
    results.run(
        benchmark, name, nbytes, lambda: run(streamed), rounds=5, ceiling=beside, warm=False
    )
    took, compute, transfer, bare = map(
        statistics.median, (benchmark.stats.stats.data, computing, moving, links)
    )
    ratio = took / max(compute, transfer)
    beside_link = f"; the link alone takes {bare:.3f} s" if on_gpu else ""
    results.note(
        f"{name}: {took:.3f} s, {ratio:.2f} times the larger of transfer {transfer:.3f} s and "
        f"compute {compute:.3f} s{verdict(ratio <= MOST or not on_gpu, MOST)}{beside_link}"
    )


@pytest.fixture(scope="module")
def maps(corpus):
    """Source rows of 1 MiB: (level, lat, lon) = (32, 64, 128)."""
    x = corpus.arrays["x"][: min(corpus.rows, 4 * GiB // (4 * WIDTH)) // 2048 * 2048]
    np.save(path := corpus.folder / "maps.npy", x.reshape(-1, 32, 64, WIDTH))
    yield pager.open(make_cached(path))
    path.unlink()


@pytest.mark.parametrize("dims", [(2, 3), (1, 3), (1,)], ids=str)
def test_along(benchmark, results, link, on_gpu, maps, dims):
    view = maps.along("data", dims)
    with pager.Loader(view, len(view) * 32 * MiB // view.nbytes, shuffle=True) as loader:
        run = lambda: consume(loader.__iter__, on_gpu)  # noqa: E731
        results.run(benchmark, f"along {dims}, shuffled", view.nbytes, run, rounds=3, ceiling=link)
    part = view.subset(slice(len(view) * 256 * MiB // view.nbytes))
    seconds = timed(consume, part.pages, on_gpu)
    results.note(f"along {dims}: pages() gives {part.nbytes / seconds / 1e9:.2f} GB/s")


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *(((16_384, 65_536 // np.dtype(t).itemsize), t) for t in ("u1", "f2", "f4", "f8")),
        ((16_001, 16_777), "f4"),
        ((2_097_152, 128), "f4"),
        ((128, 2_097_152), "f4"),
    ],
    ids=str,
)
def test_transpose(benchmark, results, gpu, shape, dtype):
    """Whole calls of `from_array`, against copies of as many bytes into memory that is ready."""
    import cupy

    source = cupy.random.default_rng(0).integers(0, 200, shape, dtype=np.uint8).astype(dtype)
    target, repeats = cupy.empty_like(source), 20

    def repeated(work):
        for _ in range(repeats):
            work()
        synchronize(True)

    def transposed():
        return pager.PitchedMatrix.from_array(source, transpose=True)

    def copy():
        target.data.copy_from_device_async(source.data, source.nbytes)

    assert (transposed().array == source.T).all()
    nbytes = repeats * source.nbytes
    results.run(
        benchmark,
        f"transpose {dtype} {shape}",
        nbytes,
        lambda: repeated(transposed),
        rounds=5,
        ceiling=("a copy", lambda: (repeated(copy), nbytes / timed(repeated, copy))[1]),
        target=0.7,
    )
