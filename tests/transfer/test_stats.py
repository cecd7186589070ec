"""What `stats` counts, and the stage that it names as the limit."""

import time

import pytest

import pager
from pager.native import _core
from pager.stats import Stats
from pager.transfer.block import Job
from pager.transfer.meter import Meter


def test_counts_and_the_summary(ds, device, shuffle):
    loader = pager.Loader(ds, 1000, shuffle=shuffle, device=device)
    list(loader)
    stats = loader.stats
    assert (stats.rows, stats.transport) == (5000, "mmap" if shuffle == "full" else "staged")
    assert ds.nbytes <= stats.bytes_read <= stats.bytes_transferred < 1.1 * ds.nbytes
    assert stats.wait_seconds > 0 and stats.arena_bytes > 0
    lines = str(stats).splitlines()
    assert lines[0].startswith("5,000 rows; ") and "limited by the " in lines[1]
    assert lines[3:] == ([] if stats.limit == "loop" else [f"to be faster: {stats.advice}"])
    assert max(map(len, lines)) < 90


@pytest.mark.parametrize(
    ("limit", "on_gpu", "disk_bytes", "starved_ns", "behind_fence", "loop_seconds"),
    [
        ("link", True, 0, 0, False, 1),
        ("host", True, 0, 500, False, 1),
        ("host", False, 0, 0, False, 1),
        ("disk", True, 900, 500, False, 1),
        ("loop", True, 900, 500, False, 20),
        ("loop", True, 0, 0, True, 0),  # Python waits, but for kernels that it queued itself
    ],
)
def test_the_limit(monkeypatch, limit, on_gpu, disk_bytes, starved_ns, behind_fence, loop_seconds):
    clock, stats = [1.0], Stats()
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    meter, outcome = (
        Meter(stats, on_gpu),
        _core.Outcome((None, 1000, 0, 0, disk_bytes, 1000, starved_ns, behind_fence)),
    )
    for _ in range(5):
        began = meter.start()
        clock[0] += 1
        meter.arrived(began, [(Job((), 1000), False, outcome)])
        clock[0] += loop_seconds
    assert (stats.limit, stats.wait_seconds) == (limit, 5)


def test_a_slow_loop_is_the_limit_within_its_first_window(ds, device, monkeypatch):
    lost, clock = [0], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + lost[0])
    loader = pager.Loader(ds, 100, shuffle=True, device=device)
    batches = iter(loader)
    next(batches)
    lost[0] = 1000
    next(batches)
    assert (loader.stats.limit, loader.stats.advice) == ("loop", None)
