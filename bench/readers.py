"""The ways of reading that the benchmarks time, and the ceilings that they are held to."""

import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pager
from pager.memory import CudaPinnedResource, MallocResource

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


def link(nbytes):
    """A function that copies about `nbytes` from pinned memory to the GPU, and the exact count."""
    import cupy

    source = CudaPinnedResource("256MiB").view(np.uint8)
    source[:] = np.random.default_rng(0).integers(256, size=source.size, dtype=np.uint8)
    target, stream = cupy.empty_like(source), cupy.cuda.Stream(non_blocking=True)
    copies = max(nbytes // source.nbytes, 1)

    def run():
        for _ in range(copies):
            target.data.copy_from_host_async(source.ctypes.data, source.nbytes, stream)
        stream.synchronize()

    return run, copies * source.nbytes


def read_direct(path, nbytes, threads, read_bytes):
    fd, offsets = os.open(path, os.O_RDONLY | os.O_DIRECT), iter(range(0, nbytes, read_bytes))

    def read(_):
        buffer = MallocResource(read_bytes).view(np.uint8)
        return sum(os.preadv(fd, [buffer], offset) for offset in offsets)

    with ThreadPoolExecutor(threads) as pool:
        assert sum(pool.map(read, range(threads))) >= nbytes
    os.close(fd)
