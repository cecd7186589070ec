"""A shuffle's blocks, where some rows can only travel together. Saved states depend on it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..formats.index import Int64s
from .view import View


class Bands(NamedTuple):
    """A band is a run of source rows that share their chunks, and so are decoded together."""

    shard_edges: Int64s  # the rows at which bands start anew, and the count of all rows
    heights: Int64s  # the rows in each band, for each shard
    name: str  # of the field that has the tallest


@dataclasses.dataclass(frozen=True, eq=False)
class Chunking:
    """Cuts a view into blocks of whole bands. Without chunks, each source row counts as a band."""

    view: View  # in storage order
    shard_edges: Int64s
    heights: Int64s  # of each shard's bands
    _edges: dict[int, Int64s] = dataclasses.field(default_factory=dict)

    @property
    def band_rows(self) -> int:
        """About how many of the view's rows the tallest band has."""
        view, height = self.view, int(self.heights.max())
        first, last = view.source_starts(np.array([0, view.rows - 1])).tolist()
        spanned = last - first + (1 if view.along else view.step)
        return max(min(height * view.rows // max(spanned, 1), view.rows), 1)

    def edges(self, block_rows: int) -> Int64s:
        """Return the edges of blocks that have about so many of the view's rows, or one band."""
        if block_rows not in self._edges:
            self._edges[block_rows] = self._find_edges(block_rows)
        return self._edges[block_rows]

    def _find_edges(self, block_rows: int) -> Int64s:
        view = self.view
        shortest = self.band_rows * int(self.heights.min()) // int(self.heights.max())
        rows = view.source_starts(np.arange(0, view.rows, max(block_rows, shortest // 2)))
        shards = self.shard_edges.searchsorted(rows, "right") - 1
        rows -= (rows - self.shard_edges[shards]) % self.heights[shards]
        return np.unique(np.append(_first_rows_from(view, rows), [0, view.rows]))


def _first_rows_from(view: View, source_rows: Int64s) -> Int64s:
    """Find the first row that starts at or after each source row. The runs must ascend."""
    runs = np.maximum.accumulate(view.in_source(view.last_starts)).searchsorted(source_rows)
    firsts, low, high = view.firsts[runs], 0 * runs, np.diff(view.edges)[runs] - 1
    while (low < high).any():
        middle = (low + high) // 2
        early = view.in_source(firsts + middle * view.step) < source_rows
        low, high = np.where(early, middle + 1, low), np.where(early, high, middle)
    return np.asarray(view.edges[runs] + low)
