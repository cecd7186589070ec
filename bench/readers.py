"""The ways of reading that the benchmarks time, and the ceilings that they are held to."""

import functools
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import timed

import pager
from pager.memory import CudaPinnedResource, MallocResource
from pager.sizes import GiB, MiB

BATCH_SIZE = 8192


def synchronize(on_gpu):
    if on_gpu:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


def passes(kind, ds, **options):
    """A function that starts a pass. `pages()` pays for its set-up in every one."""
    if kind == "pages":
        return functools.partial(ds.pages, **options)
    framework = "torch" if kind == "torch Loader" else None
    return pager.Loader(ds, BATCH_SIZE, framework=framework, **options).__iter__


def consume(start_pass, on_gpu, seconds_per_row=0.0):
    """One pass, up to the last byte on the device. The loop's body spins, holding the GIL."""
    for item in start_pass():
        if seconds_per_row:
            until = time.perf_counter() + seconds_per_row * item["y"].shape[0]
            while time.perf_counter() < until:
                pass
    synchronize(on_gpu)


class Link:
    """Copies from pinned memory to the GPU, at the best of several settings."""

    nbytes = 4 * GiB

    def __init__(self):
        import cupy

        pinned = cupy.cuda.alloc_pinned_memory(256 * MiB)
        sources = [CudaPinnedResource(256 * MiB).view(np.uint8), np.frombuffer(pinned, np.uint8)]
        for source in sources:
            source[:] = np.random.default_rng(0).integers(256, size=source.size, dtype=np.uint8)
        self._target = cupy.empty(256 * MiB, np.uint8)
        self._streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        settings = itertools.product(sources, [32 * MiB, 256 * MiB], [1, 2])
        self._best = min(settings, key=lambda s: min(timed(self._copy, *s) for _ in range(2)))

    def _copy(self, source, copy_bytes, streams):
        for number in range(self.nbytes // copy_bytes):
            stream = self._streams[number % streams]
            self._target.data.copy_from_host_async(source.ctypes.data, copy_bytes, stream)
        synchronize(True)

    def speed(self):
        """Bytes per second, just now."""
        return self.nbytes / timed(self._copy, *self._best)


def read_direct(path, nbytes, threads, read_bytes, shuffled=False):
    fd, offsets = os.open(path, os.O_RDONLY | os.O_DIRECT), np.arange(0, nbytes, read_bytes)
    offsets = iter(
        (np.random.default_rng(0).permutation(offsets) if shuffled else offsets).tolist()
    )

    def read(_):
        buffer = MallocResource(read_bytes).view(np.uint8)
        return sum(os.preadv(fd, [buffer], offset) for offset in offsets)

    with ThreadPoolExecutor(threads) as pool:
        assert sum(pool.map(read, range(threads))) >= nbytes
    os.close(fd)
