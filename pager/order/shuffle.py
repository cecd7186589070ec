"""An epoch's order: a pure function from positions to rows. Saved states depend on all of it.

Blocks of rows are laid in a line, in a random order. Each rank has an even share of that line, cut
into even windows. The positions of a window take its rows, counted upwards, by a permutation.
"""

import dataclasses
import hashlib
from typing import Self

import numpy as np

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..native import _core
from ..sizes import KiB
from .chunking import Bands, Chunking
from .intervals import Intervals, cut, edges_of, even_part, interval, stretch, union
from .view import View

BLOCKS = 512  # per window: sorted data needs that many, and disks want them large
_FEWEST_BLOCKS = 32
# A block costs each vector about one sector more than its rows. So it has at least this much for
# each, unless that would leave a window fewer than the fewest blocks.
_VECTOR_BYTES = 16 * KiB
_FEWEST_VECTORS = 4


def choose_chunking(
    view: View,
    shard_edges: Int64s,
    bands: Bands | None,
    *,
    source_row_bytes: int,
    hard_to_pick: bool,
    shuffle_bytes: int,
) -> Chunking | None:
    """Decide whether blocks must be whole bands or, after `along`, whole source rows.

    Beside much larger blocks, the ends of source rows do not matter. Where a source row is larger
    than a block, the host picks sub-tensors out of it, so that they mix as well as any rows. It
    does not if they are `hard_to_pick`, being strided or computed.
    """
    if not view.rows or not (bands or view.along):
        return None
    if bands:
        return Chunking(view.in_storage_order(), shard_edges, bands.heights)
    block_bytes = shuffle_bytes // BLOCKS
    is_larger = source_row_bytes > max(block_bytes, 64 * KiB)
    if hard_to_pick if is_larger else source_row_bytes > block_bytes // 16:
        return Chunking(view.in_storage_order(), shard_edges[[0, -1]], np.ones(1, np.int64))
    return None


@dataclasses.dataclass(frozen=True)
class Shuffle:
    rows: int
    seed: int
    epoch: int
    ranks: int
    window_rows: int
    block_rows: int
    chunking: Chunking | None = None  # if there is one, blocks are whole bands and vary in size

    @classmethod
    def full(cls, rows: int, seed: int, epoch: int) -> Self:
        return cls(rows, seed, epoch, 1, max(rows, 1), max(rows, 1))

    @classmethod
    def windowed(
        cls,
        rows: int,
        seed: int,
        epoch: int,
        *,
        nbytes: int,
        vectors: int,
        shuffle_bytes: int,
        ranks: int,
        batch_size: int,
        chunking: Chunking | None = None,
    ) -> Self:
        """`nbytes` is the decoded size of all rows, which are stored in so many vectors."""
        nbytes = max(nbytes, rows, 1)
        window = min(max(shuffle_bytes * rows // nbytes, batch_size), max(-(-rows // ranks), 1))
        block_bytes = _VECTOR_BYTES * max(vectors, _FEWEST_VECTORS)
        small = min(block_bytes * rows // nbytes, window // _FEWEST_BLOCKS)
        return cls(rows, seed, epoch, ranks, window, max(window // BLOCKS, small, 1), chunking)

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
        size = self.block_rows
        if stop - start == self.rows:
            return interval(0, self.rows)
        if self.chunking:
            starts, places = self._line
            lows, highs, cells = cut(*interval(start, stop), places)
            shifts = starts[cells] - places[cells]
            return union(lows + shifts, highs + shifts)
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
        return union(*stretch(starts[some], stops[some], start - origin, stop - origin))

    @lazy
    def _line(self) -> Intervals:
        """Each block's first row, and its first position."""
        assert self.chunking
        edges = self.chunking.edges(self.block_rows)
        numbers = np.arange(len(edges) - 1)
        _core.permute(numbers, len(numbers), self._key("blocks"))
        return edges[numbers], edges_of(np.diff(edges)[numbers])

    def _key(self, purpose: str) -> int:
        digest = hashlib.blake2b(f"{self.seed} {self.epoch} {purpose}".encode(), digest_size=8)
        return int.from_bytes(digest.digest(), "little")
