"""The parts that feeds are made of. A batch is a dict of tensors."""

import collections
import contextlib
import gc
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch

AHEAD = 8  # batches that may be on their way to the step
PATIENCE_SECONDS = 15  # for one batch from a thread or a worker


def endless(batches):
    """Go through a list or a loader again and again."""
    while True:
        yield from batches


def random_rows(rows, batch_size, device):
    """Return batches of row numbers. They are drawn once, so that they cost a peer nothing."""
    return torch.randperm(rows, device=device).cpu().view(-1, batch_size).unbind()


def pinned_empty(shape, dtype, device):
    """torch keeps such memory for reuse, and hands it out again once copies from it have ended."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def pinned_copy(tensor, device):
    return pinned_empty(tensor.shape, tensor.dtype, device).copy_(tensor)


def pinned_rows(matrix, rows, device):
    target = pinned_empty((len(rows), *matrix.shape[1:]), matrix.dtype, device)
    return torch.index_select(matrix, 0, rows, out=target)


def on_side_stream(batches, device):
    """Make each batch and copy it to the device on another CUDA stream, beside earlier steps."""
    with contextlib.closing(batches):
        if device.type == "cpu":
            yield from batches
            return
        main, side, used = torch.cuda.current_stream(), torch.cuda.Stream(), collections.deque()
        side.wait_stream(main)
        while True:
            with torch.cuda.stream(side):
                batch = {name: t.to(device, non_blocking=True) for name, t in next(batches).items()}
            main.wait_stream(side)
            for tensor in batch.values():
                tensor.record_stream(main)
            yield batch
            used.append(main.record_event())
            if len(used) > AHEAD:
                used.popleft().synchronize()


def from_threads(make, keys, threads, device):
    """Threads call `make(key)`, which returns a batch on the host, and pin what is not pinned."""

    def make_pinned(key):
        batch = make(key)
        return batch if device.type == "cpu" else {n: t.pin_memory() for n, t in batch.items()}

    def batches():
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(make_pinned, key) for key in keys)
            coming = collections.deque(itertools.islice(futures, 2 * threads))
            for future in futures:
                coming.append(future)
                yield coming.popleft().result(PATIENCE_SECONDS)

    return on_side_stream(batches(), device)


def worker_options(workers, device):
    """For a `DataLoader`. Its workers are forked, so they must not touch CUDA or pinned memory."""
    gc.collect()  # or a worker might collect a tensor of the GPU
    return {
        "num_workers": workers,
        "pin_memory": device.type == "cuda",
        "prefetch_factor": 4,
        "persistent_workers": True,
        "timeout": PATIENCE_SECONDS,
        "multiprocessing_context": "fork",
    }


def from_workers(make, keys, workers, device):
    """The workers of a `DataLoader` call `make(key)` for the keys of a list, again and again."""

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, number):
            return make(keys[number])

    def batches():
        numbers, options = itertools.cycle(range(len(keys))), worker_options(workers, device)
        with warnings.catch_warnings(action="ignore"):  # a fork beside threads; many workers
            started = iter(torch.utils.data.DataLoader(Batches(), None, sampler=numbers, **options))
        yield from started

    return on_side_stream(batches(), device)
