"""Settings of the pump: the speed of each, and what it costs a launch-bound torch loop."""

import dataclasses
import statistics
import time

import pytest
from corpus import make_cached, make_cold
from measure import timed
from readers import consume, passes

import pager
from pager.devices import gpu as gpu_device
from pager.probe.ceilings import read_speed
from pager.sizes import MiB

# Readers; then in MiB a slice, a copy, the ring and a trial of pace.h, where 0 is never to stream.
CACHED = [
    (12, 2, 16, 96, 192),
    (12, 2, 16, 96, 0),
    (12, 4, 16, 128, 256),
    (12, 1, 8, 48, 192),
    (8, 2, 16, 96, 192),
    (8, 2, 16, 96, 0),
    (4, 2, 16, 96, 192),
    (4, 2, 16, 96, 0),
]
# Readers, and a slice in MiB.
COLD = [(4, 16), (2, 16), (6, 16), (8, 8), (12, 4)]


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


@pytest.fixture
def tune(request, gpu, monkeypatch):
    if not request.config.getoption("--sweep"):
        pytest.skip("needs --sweep")
    return lambda **settings: monkeypatch.setattr(
        gpu_device, "TUNING", dataclasses.replace(gpu_device.TUNING, **settings)
    )


def median_seconds(*arguments):
    """Of five passes, after one to warm up."""
    return statistics.median([timed(consume, *arguments) for _ in range(6)][1:])


def test_cached_settings(results, tune, corpus, link):
    ds = pager.open(make_cached(corpus.dataset_path))
    alone = statistics.median(launch_rate(range(300), 50) for _ in range(5))
    for readers, slice_mib, copy_mib, ring_mib, trial_mib in CACHED:
        tune(
            readers=readers,
            slice_bytes=slice_mib * MiB,
            copy_bytes=copy_mib * MiB,
            ring_bytes=ring_mib * MiB,
            trial_bytes=trial_mib * MiB,
        )
        floor = corpus.nbytes / statistics.median(link[1]() for _ in range(3))
        idle = floor / median_seconds(passes("pages", ds), True)
        busy = floor / median_seconds(passes("torch Loader", ds), True, floor / corpus.rows / 2)
        kept = statistics.median(launch_rate(ds.pages(), 50) for _ in range(3)) / alone
        results.note(
            f"{readers} readers, {slice_mib}/{copy_mib}/{ring_mib}/{trial_mib} MiB: of the "
            f"link, pages {idle:.2f}, busy torch Loader {busy:.2f}; launch rate kept {kept:.2f}"
        )


def test_cold_settings(results, tune, corpus):
    ds = pager.open(corpus.dataset_path)
    make_cold(corpus.dataset_path)
    make_cold(corpus.plain_path)
    for readers, slice_mib in COLD:
        tune(disk_readers=readers, disk_slice_bytes=slice_mib * MiB)
        floor = corpus.nbytes / read_speed([corpus.plain_path], 1, 16 * MiB, direct=True)
        ratios = [
            floor / timed(consume, passes("Loader", ds, transport="direct", shuffle=shuffle), True)
            for shuffle in (False, True)
        ]
        results.note(
            f"{readers} disk readers, {slice_mib} MiB: of O_DIRECT at 1 x 16 MiB, "
            f"{ratios[0]:.2f} in order, {ratios[1]:.2f} shuffled"
        )
