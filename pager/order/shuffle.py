"""An epoch's order: a pure function from positions to rows. Saved states depend on all of it.

Blocks of rows are laid in a line, in a random order. Each rank has an even share of that line, cut
into even windows. The positions of a window take its rows, counted upwards, by a permutation.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..native import _core
from ..sizes import KiB
from .chunking import Bands, Chunking
from .intervals import Intervals, cut, edges_of, even_part, interval, stretch, union
from .keys import key_of
from .view import View
from .weights import Rows, Weights

BLOCKS = 512  # per window: sorted data needs that many, and disks want them large
_FEWEST_BLOCKS = 32
_FEWEST_GROUPS = 16
# A block costs each vector about one sector more than its rows. So it has at least this much for
# each, unless that would leave a window fewer than the fewest blocks.
_VECTOR_BYTES = 16 * KiB
_FEWEST_VECTORS = 4


def choose_chunking(
    view: View,
    source_rows: int,
    bands: Bands | None,
    *,
    row_bytes: int,
    source_row_bytes: int,
    hard_to_pick: bool,
    shuffle_bytes: int,
) -> Chunking | None:
    """Decide whether blocks must be whole bands or, after `along`, whole source rows.

    Beside much larger blocks, the ends of source rows do not matter. Where a source row is larger
    than a block, the host picks sub-tensors out of it, so that they mix as well as any rows. It
    does not if they are `hard_to_pick`, being strided or computed.

    After `pack`, blocks are whole groups if those are reordered and a window holds enough of them.
    """
    if (line := view.line) and view.rows:
        group_rows, edges = line.shape.group_rows, line.group_row_edges
        if not line.is_reordered or shuffle_bytes < _FEWEST_GROUPS * group_rows * row_bytes:
            return None
        heights = np.diff(edges).clip(None, group_rows + 1)  # more are those of one long document
        return Chunking(view.in_storage_order(), edges, heights)
    if not view.rows or not (bands or view.along):
        return None
    if bands:
        return Chunking(view.in_storage_order(), bands.shard_edges, bands.heights)
    block_bytes = shuffle_bytes // BLOCKS
    is_larger = source_row_bytes > max(block_bytes, 64 * KiB)
    if hard_to_pick if is_larger else source_row_bytes > block_bytes // 16:
        return Chunking(view.in_storage_order(), np.array([0, source_rows]), np.ones(1, np.int64))
    return None


class Frame(NamedTuple):
    """The sizes that an epoch's shuffle begins with, and keeps whatever changes after a resume."""

    ranks: int
    window_rows: int
    block_rows: int


def frame_for(
    rows: int,
    *,
    nbytes: int,
    vectors: int,
    window_bytes: int,
    shuffle_bytes: int,
    ranks: int,
    batch_size: int,
) -> Frame:
    """`nbytes` is the decoded size of all rows, which are stored in so many vectors.

    A window that has only a part of `shuffle_bytes` is mixed with others, and needs fewer blocks.
    """
    nbytes, share = max(nbytes, rows, 1), max(-(-rows // ranks), 1)
    window = min(max(window_bytes * rows // nbytes, batch_size), share)
    block_bytes = _VECTOR_BYTES * max(vectors, _FEWEST_VECTORS)
    if window_bytes < shuffle_bytes and window < share:
        block_bytes = max(block_bytes, shuffle_bytes // BLOCKS)
    small = min(block_bytes * rows // nbytes, window // _FEWEST_BLOCKS)
    return Frame(ranks, window, max(window // BLOCKS, small, 1))


@dataclasses.dataclass(frozen=True)
class Shuffle:
    rows: int
    seed: int | str
    epoch: int
    ranks: int
    window_rows: int
    block_rows: int
    chunking: Chunking | None = None  # if there is one, blocks are whole bands and vary in size
    overlap: int = 1  # by which overlap.py lays out the view whose rows this counts
    weights: Weights | None = None  # if there are any, it counts places in their line instead

    @property
    def mean_block_rows(self) -> int:
        if self.chunking is None:
            return self.block_rows
        return self.rows // (len(self.chunking.edges(self.block_rows)) - 1)

    @property
    def largest_window(self) -> int:
        shares = {self.rows // self.ranks, -(-self.rows // self.ranks)} - {0}
        return max((-(-share // -(-share // self.window_rows)) for share in shares), default=0)

    def window_at(self, position: int) -> tuple[int, int]:
        """The positions of the window that holds this one."""
        first, last = even_part(self.rows, self.ranks, position)
        windows = -(-(last - first) // self.window_rows)
        start, stop = even_part(last - first, windows, position - first)
        return first + start, first + stop

    def window_key(self, start: int) -> int:
        """Return the key that permutes the window which starts at this position."""
        return self._key(f"window {start}")

    def rows_of(self, start: int, stop: int) -> Intervals:
        """The rows in this stretch of the line, ascending."""
        if stop - start == self.rows:
            return interval(0, self.rows)
        return union(*self._stretch(start, stop))

    def rows_of_each(self, edges: Int64s) -> Intervals:
        """The rows between each two of these edges, ascending, one stretch after another."""
        starts, stops = self._stretch(int(edges[0]), int(edges[-1]))
        line = edges[0] + edges_of(stops - starts)
        lows, highs, blocks = cut(edges[:-1], edges[1:], line)
        starts = starts[blocks] + (lows - line[blocks])
        order = np.lexsort((starts, edges.searchsorted(lows, "right")))
        return starts[order], (starts + (highs - lows))[order]

    def _stretch(self, start: int, stop: int) -> Intervals:
        """The rows in this stretch of the line, in its order."""
        size = self.block_rows
        if self.chunking:
            starts, places = self._line
            lows, highs, cells = cut(*interval(start, stop), places)
            shifts = starts[cells] - places[cells]
            return lows + shifts, highs + shifts
        # The rows that fill no block have a place of their own among the blocks.
        blocks, rest = divmod(self.rows, size)
        rest_at = self._key("rest") % (blocks + 1)
        first = start // size  # the line is shorter than its places, so this is never too late
        places = np.arange(first, min(stop // size + 2, blocks + 1))
        numbers = (places - (places > rest_at))[places != rest_at]
        _core.permute(numbers, blocks, self._key("blocks"))
        starts = np.full(len(places), blocks * size)
        starts[places != rest_at] = numbers * size
        stops = np.minimum(starts + size, self.rows)
        origin = first * size - (size - rest if first > rest_at else 0)
        some = starts < stops
        return stretch(starts[some], stops[some], start - origin, stop - origin)

    @property
    def drawn(self) -> Rows:
        """The rows that the weights put in this epoch."""
        assert self.weights
        return self.weights.line(self._key("weights"))

    def drawn_rows_of(self, start: int, stop: int) -> Int64s:
        """List the weighted rows that `rows_of` counts."""
        drawn, bounds = self.drawn, np.transpose(self.rows_of(start, stop)).tolist()
        return np.concatenate([drawn[low:high] for low, high in bounds], dtype=np.int64)

    @lazy
    def _line(self) -> Intervals:
        """Each block's first row, and its first position."""
        assert self.chunking
        edges = self.chunking.edges(self.block_rows)
        numbers = np.arange(len(edges) - 1)
        _core.permute(numbers, len(numbers), self._key("blocks"))
        return edges[numbers], edges_of(np.diff(edges)[numbers])

    def _key(self, purpose: str) -> int:
        return key_of(self.seed, self.epoch, purpose)
