"""Settings of the pump: the speed of each, and what it costs a launch-bound torch loop."""

import dataclasses
import statistics
import time

import pytest
from corpus import make_cached
from measure import timed
from readers import consume, link, passes

import pager
from pager.devices import gpu as gpu_device
from pager.sizes import KiB, MiB

# Readers, then in KiB a slice, a copy and the ring, then the copies in flight.
SETTINGS = [
    (12, 4096, 16384, 131072, 3),
    (8, 4096, 16384, 131072, 3),
    (14, 4096, 16384, 131072, 3),
    (12, 4096, 32768, 262144, 3),
    (12, 4096, 4096, 98304, 8),
    (12, 2048, 8192, 65536, 4),
    (8, 2048, 8192, 65536, 4),
    (12, 1024, 16384, 131072, 3),
    (12, 1024, 8192, 49152, 3),
    (12, 1024, 4096, 32768, 4),
    (8, 1024, 4096, 32768, 4),
    (12, 512, 4096, 24576, 4),
    (12, 256, 2048, 16384, 6),
]


def launch_rate(items, launches_per_item):
    """Tiny kernels per second of launching, with so many after each item."""
    import torch

    counter, seconds, launches = torch.zeros(1, device="cuda"), 0.0, 0
    for _ in items:
        began = time.perf_counter()
        for _ in range(launches_per_item):
            counter.add_(1)
        seconds += time.perf_counter() - began
        launches += launches_per_item
    assert counter.item() == launches
    return launches / seconds


def test_sweep(request, results, corpus, gpu, monkeypatch):
    if not request.config.getoption("--sweep"):
        pytest.skip("needs --sweep")
    ds = pager.open(make_cached(corpus.dataset_path))
    copy, nbytes = link(corpus.nbytes)
    results.record("link beside the sweep", nbytes, [timed(copy) for _ in range(3)])
    alone = statistics.median(launch_rate(range(300), 50) for _ in range(5))
    for readers, slice_kib, copy_kib, ring_kib, copies in SETTINGS:
        tuning = dataclasses.replace(
            gpu_device.TUNING,
            readers=readers,
            slice_bytes=slice_kib * KiB,
            copy_bytes=copy_kib * KiB,
            ring_bytes=ring_kib * KiB,
            copies=copies,
        )
        monkeypatch.setattr(gpu_device, "TUNING", tuning)
        start_pass = passes("pages", ds)
        seconds = [timed(consume, start_pass, True) for _ in range(6)][1:]
        kept = statistics.median(launch_rate(start_pass(), 50) for _ in range(3)) / alone
        sizes = "/".join(f"{kib * KiB / MiB:g}" for kib in (slice_kib, copy_kib, ring_kib))
        name = f"{readers} x {sizes} x {copies}, launches {kept:.2f}"
        results.record(name, corpus.nbytes, seconds, {"link beside the sweep": None})
