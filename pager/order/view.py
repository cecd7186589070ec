"""Views: which source rows make each row of a dataset."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.manifest import MAX_COUNT
from .intervals import Intervals, cut, edges_of, interval, union


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """Rows come in runs. Within one, their numbers count up and they start `step` apart.

    A row is `span` consecutive source rows at each distance in `pieces` from its start.
    """

    edges: Int64s  # the first row of each run, and the count of all rows
    firsts: Int64s  # the source row at which each run starts
    numbers: Int64s  # what `index` calls the first row of each run
    step: int = 1
    span: int = 1
    pieces: Int64s = dataclasses.field(default_factory=lambda: np.zeros(1, np.int64))
    shape: tuple[int, ...] = ()  # of the source rows within a row

    @classmethod
    def of(cls, starts: Int64s, stops: Int64s) -> Self:
        """These source rows as they are."""
        return cls(edges_of(stops - starts), starts, starts)

    @functools.cached_property
    def rows(self) -> int:
        return int(self.edges[-1])

    @property
    def reach(self) -> int:
        """From a row's first source row to past its last."""
        return int(self.pieces[-1]) + self.span

    @property
    def is_plain(self) -> bool:
        """Whether a run is a stretch of source rows, one to a row."""
        return self.step == self.reach == 1

    def take(self, starts: Int64s, stops: Int64s) -> Self:
        """These intervals of rows, in the order given."""
        starts, stops, runs = cut(starts, stops, self.edges)
        skipped = starts - self.edges[runs]
        firsts, numbers = self.firsts[runs] + skipped * self.step, self.numbers[runs] + skipped
        counts = stops - starts
        edges, opens = edges_of(counts), np.ones(len(counts) + 1, bool)
        opens[1:-1] = (numbers[1:] != (numbers + counts)[:-1]) | (
            firsts[1:] != (firsts + counts * self.step)[:-1]
        )
        return dataclasses.replace(
            self, edges=edges[opens], firsts=firsts[opens[:-1]], numbers=numbers[opens[:-1]]
        )

    def between(self, start: int, stop: int) -> Self:
        return self.take(*interval(start, stop))

    def where(self, mask: NDArray[np.bool_]) -> Self:
        changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return self.take(changes[::2], changes[1::2])

    def pick(self, rows: NDArray[Any]) -> Self:
        apart = np.ones(len(rows) + 1, bool)
        apart[1:-1] = np.diff(rows) != 1
        return self.take(rows[apart[:-1]], rows[apart[1:]] + 1)

    def windows(self, length: int, stride: int) -> Self:
        counts = (np.diff(self.edges) - length) // stride + 1
        edges = edges_of(counts[counts > 0])
        span, pieces = self.span * length, self.pieces
        if len(pieces) > 1 or self.step != self.span:
            span = self.span
            pieces = (np.arange(length if edges[-1] else 1)[:, None] * self.step + pieces).ravel()
        step = min(self.step * stride, MAX_COUNT)  # beyond that, every run has one row
        shape = (length, *self.shape)
        return type(self)(edges, self.firsts[counts > 0], edges[:-1], step, span, pieces, shape)

    def in_storage_order(self) -> Self:
        order = self.firsts.argsort(kind="stable")
        return self.take(self.edges[order], self.edges[order + 1])

    def source_rows(self) -> Intervals:
        """All that lie under the runs, ascending."""
        return union(self.firsts, self.firsts + (np.diff(self.edges) - 1) * self.step + self.reach)
