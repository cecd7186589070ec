"""Keeps a reader's `Stats`, and works out which stage holds it back."""

import collections
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..stats import Stats
from .block import Part

if TYPE_CHECKING:
    from ..native._core import Outcome


class Meter:
    """Each wait for a block is put down to the stage that held that block back."""

    def __init__(self, stats: Stats, on_gpu: bool) -> None:
        self._stats, self._on_gpu = stats, on_gpu
        self._carried: collections.Counter[str] = collections.Counter()
        self._seconds: dict[str, float] = dict.fromkeys(("host", "disk", "link"), 0.0)
        self._began: float | None = None

    def start(self) -> float:
        """Call when the loop asks for something."""
        now = time.perf_counter()
        self._began = self._began or now
        return now

    def planned(self, since: float) -> float:
        return self._waited("host", since)

    def timed(self, work: Callable[..., None]) -> Callable[..., None]:
        """For work that the host does for the loop, in the loop's thread."""

        def run(*arguments: Any) -> None:
            began = time.perf_counter()
            work(*arguments)
            self._judge(self._waited("host", began))

        return run

    def arrived(self, since: float, jobs: Sequence[tuple[Part, bool, "Outcome"]]) -> None:
        """Each job comes with whether it was read through a mapping."""
        stats, carried = self._stats, self._carried
        read = disk = link_ns = starved_ns = behind_fence = 0
        for part, mapped, (_, nbytes, direct, fetched, link, starved, fenced) in jobs:
            carried["mmap" if mapped else "staged"] += nbytes - direct
            carried["direct"] += direct
            stats.bytes_transferred += part.nbytes
            read, disk, behind_fence = read + nbytes, disk + fetched, behind_fence | fenced
            link_ns, starved_ns = link_ns + link, starved_ns + starved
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
        seconds, elapsed = self._seconds, now - (self._began or now)
        slowest = max(seconds, key=seconds.__getitem__)
        self._stats.limit = slowest if 10 * sum(seconds.values()) > elapsed else "loop"

    def _waited(self, stage: str, since: float) -> float:
        now = time.perf_counter()
        self._stats.wait_seconds += now - since
        if stage in self._seconds:
            self._seconds[stage] += now - since
        return now
