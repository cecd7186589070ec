"""Keeps a reader's `Stats`, and works out which stage holds it back."""

import collections
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..native._core import Outcome
from ..stats import Stats
from .block import Job


class Meter:
    """Each wait for a block is put down to the stage that held that block back."""

    def __init__(self, stats: Stats, on_gpu: bool) -> None:
        self._stats, self._on_gpu = stats, on_gpu
        self._carried: collections.Counter[str] = collections.Counter()
        self._seconds: dict[str, float] = dict.fromkeys(("host", "disk", "link", "decoder"), 0.0)
        self._began: float | None = None
        self._outweighed_at = math.inf  # when the waits so far will no longer count

    def start(self) -> float:
        """Note that the loop has asked for something, and return the time."""
        now = time.perf_counter()
        self._began = self._began or now
        return now

    def served(self) -> None:
        """Note a batch that may have needed no wait. One block can last a slow loop for hours."""
        if time.perf_counter() >= self._outweighed_at:
            self._stats.limit = "loop"

    def planned(self, since: float) -> float:
        return self._waited("host", since)

    def decoded(self, since: float) -> None:
        self._judge(self._waited("decoder", since))

    def timed(self, work: Callable[..., object]) -> Callable[..., None]:
        """Wrap work that the loop's own thread does, so that its time is put down to the host."""

        def run(*arguments: Any) -> None:
            began = time.perf_counter()
            work(*arguments)
            self._judge(self._waited("host", began))

        return run

    def arrived(self, since: float, jobs: Sequence[tuple[Job, bool, Outcome]]) -> None:
        """Count a block's jobs. Each comes with whether it was read through a mapping."""
        stats, carried = self._stats, self._carried
        read = disk = link_ns = starved_ns = behind_fence = 0
        for job, mapped, outcome in jobs:
            copied = outcome.read_bytes - outcome.direct_bytes - outcome.pinned_bytes
            carried["mmap" if mapped else "staged"] += copied
            carried["mmap"] += outcome.pinned_bytes
            carried["direct"] += outcome.direct_bytes
            stats.bytes_transferred += job.nbytes + job.picked_bytes
            read += outcome.read_bytes
            disk += outcome.disk_bytes
            link_ns += outcome.link_ns
            starved_ns += outcome.starved_ns
            behind_fence |= outcome.behind_fence
        stats.bytes_read += read
        stats.transport = max(carried, key=carried.__getitem__, default=None)
        if behind_fence:
            stage = "loop"  # the slot was free only once the loop's kernels had caught up
        elif 8 * disk > read:
            stage = "disk"
        else:
            stage = "link" if self._on_gpu and 8 * starved_ns < link_ns else "host"
        self._judge(self._waited(stage, since))

    def _judge(self, now: float) -> None:
        """The loop is the limit unless it has spent a tenth of its time in waiting."""
        seconds = self._seconds
        self._outweighed_at = (self._began or now) + 10 * sum(seconds.values())
        slowest = max(seconds, key=seconds.__getitem__)
        self._stats.limit = slowest if now < self._outweighed_at else "loop"

    def _waited(self, stage: str, since: float) -> float:
        now = time.perf_counter()
        self._stats.wait_seconds += now - since
        if stage in self._seconds:
            self._seconds[stage] += now - since
        return now
