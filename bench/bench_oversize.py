"""More data than the GPU has memory, under a budget of 1 GiB."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpus import CHUNK_ROWS, ROW_BYTES, WIDTH

import pager
from pager.sizes import GiB, format_size

WRITERS = 8


def append_share(path, seed, chunks):
    """Appends rows that all differ. Returns the sum of their bits."""
    x = np.random.default_rng(seed).random((CHUNK_ROWS, WIDTH), np.float32)
    total, rest = 0, int(x.view(np.uint64)[:, 1:].sum())
    with pager.Writer(path, mode="append") as writer:
        for chunk in range(chunks):
            y = np.arange(CHUNK_ROWS) + (seed * chunks + chunk) * CHUNK_ROWS
            x.view(np.int64)[:, 0] = 3 * y
            writer.write({"x": x, "y": y})
            total += rest + 4 * int(y.sum())
    return total


def test_oversize(request, benchmark, results, link, gpu):
    folder = request.config.getoption("--oversize-dir")
    if folder is None:
        pytest.skip("needs --oversize-dir")
    import cupy
    import torch

    chunks = (pager.cuda.total_memory() + 6 * GiB) // (WRITERS * CHUNK_ROWS * ROW_BYTES)
    with tempfile.TemporaryDirectory(dir=folder) as path, ThreadPoolExecutor(WRITERS) as pool:
        expected = sum(pool.map(lambda seed: append_share(path, seed, chunks), range(WRITERS)))
        ds, sums, arenas = pager.open(path), [], []

        def run():
            total, pages = (
                torch.zeros((), dtype=torch.int64, device="cuda"),
                ds.pages(memory="1GiB"),
            )
            for page in pages:
                for view in page.values():
                    total += torch.from_dlpack(view.view(cupy.int64)).sum()
            sums.append(total.item() % 2**64)
            arenas.append(pages.stats.arena_bytes)

        name = f"{format_size(ds.nbytes)} summed under 1 GiB"
        results.run(benchmark, name, ds.nbytes, run, rounds=3, ceiling=link, warm=False)
    assert set(sums) == {expected % 2**64} and max(arenas) <= GiB
    assert ds.nbytes > pager.cuda.total_memory()
    results.note(f"the GPU has {format_size(pager.cuda.total_memory())}; the sums are right")
