"""Kept rows: those that stay on the device from one epoch to the next."""

from typing import NamedTuple

import numpy as np

from ..devices import Device
from ..formats.index import Int64s
from ..order.intervals import Intervals, cut


class Segments(NamedTuple):
    """Stretches of rows that do not overlap, each with the addresses that layout.h asks for."""

    starts: Int64s
    stops: Int64s
    vectors: Int64s

    def where(self, key: np.ndarray | slice) -> "Segments":
        return Segments(self.starts[key], self.stops[key], self.vectors[key])


def join_segments(parts: list[Segments]) -> Segments:
    """Put segments together, in the order of their rows."""
    if len(parts) == 1:
        return parts[0]
    joined = Segments(*map(np.concatenate, zip(*parts, strict=True)))
    return joined.where(joined.starts.argsort(kind="stable"))


class KeptRows:
    """Device memory that takes the rows which are read first, until it is full, and never gives any
    up. Every epoch reads each row once, so no other choice would save more.

    Rows are entered when they are planned, so that the blocks planned next can count on them.
    `settle` and `forget_unsettled` tell what has really arrived.
    """

    def __init__(self, device: Device, capacity: int, vectors: int) -> None:
        self.capacity = capacity
        self._memory = device.allocate(capacity)
        self.used = self.settled = 0
        self._full = False
        self._owners: list[tuple[int, object]] = []  # of host memory that segments point to
        empty = np.empty(0, np.int64)
        # The last of the vectors is the offset of the job that brought the segment.
        self._segments = Segments(empty, empty, np.empty((0, vectors + 1), np.int64))

    @property
    def room(self) -> int:
        return 0 if self._full else self.capacity - self.used

    @property
    def next_address(self) -> int:
        return self._memory.ptr + self.used

    def split(self, starts: Int64s, stops: Int64s) -> tuple[Segments, Intervals]:
        """Divide ascending intervals into the segments that are kept and the rows that are not."""
        held = self._segments
        low, high = held.stops.searchsorted(starts[0], "right"), held.starts.searchsorted(stops[-1])
        edges = np.zeros(2 * (high - low) + 1, np.int64)
        edges[1::2], edges[2::2] = held.starts[low:high], held.stops[low:high]
        starts, stops, cells = cut(starts, stops, edges)
        here = cells % 2 == 1
        missing = ~here & (starts < stops)
        vectors = held.vectors[low + cells[here] // 2, :-1]
        return Segments(starts[here], stops[here], vectors), (starts[missing], stops[missing])

    def add(self, segments: Segments, nbytes: int, owner: object) -> None:
        """Enter the rows of a job that goes to `next_address`."""
        offset = self.used
        self.used += nbytes
        self._owners.append((offset, owner))
        vectors = np.column_stack([segments.vectors, np.full(len(segments.starts), offset)])
        self._segments = join_segments([self._segments, segments._replace(vectors=vectors)])

    def stop_adding(self) -> None:
        self._full = True

    def settle(self, address: int, nbytes: int) -> None:
        self.settled = address + nbytes - self._memory.ptr

    def forget_unsettled(self) -> None:
        if self.used > self.settled:
            self._segments = self._segments.where(self._segments.vectors[:, -1] < self.settled)
            self._owners = [entry for entry in self._owners if entry[0] < self.settled]
            self.used, self._full = self.settled, False
