"""Makes one block of some rows: takes from the keep what is there, and fetches the rest."""

from typing import NamedTuple

import numpy as np

from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..native import _core
from ..order.intervals import Intervals, stretch
from ..order.shares import count
from ..order.view import View
from ..stats import Stats
from ..transfer.block import Part
from ..transfer.keep import Keep, Segments, join_segments
from .columns import bytes_column
from .fetch import Fetched, Fetcher
from .layout import Layout, address
from .stored import native_pack


class Assembly(NamedTuple):
    layout: Layout
    parts: list[Part]
    nbytes: int  # of the slot


class Positions(NamedTuple):
    """Some of a window's, counted from its start."""

    key: int
    start: int
    stop: int


class Assembler:
    def __init__(self, fetcher: Fetcher, uploads: bool, stats: Stats) -> None:
        """With `uploads`, the gather runs where the host's tables cannot be reached."""
        self._fetcher, self._uploads, self._stats = fetcher, uploads, stats
        travelling = (_core.KIND_DENSE, _core.KIND_ITEMS)
        self._on_device = [c.vector for c in fetcher.columns if c.kind in travelling]

    def assemble(
        self,
        rows: Intervals,
        keep: Keep | None,
        positions: Positions | None = None,
        limit: int | None = None,
    ) -> Assembly | None:
        """None, with nothing changed, if the rows take more than `limit` bytes."""
        view, needed = self._fetcher.locate(rows)
        held, fetched, to_keep = [], [], None
        if keep:
            segments, needed = keep.split(*needed)
            held.append(segments)
            to_keep, needed = self._fetch_to_keep(keep, needed)
        if len(needed[0]):
            fetched.append(self._fetcher.fetch(needed))
        if to_keep and keep and to_keep.part.nbytes > keep.room:
            keep.stop_adding()
            fetched, to_keep = [to_keep, *fetched], None
        if to_keep and keep:
            self._move(to_keep, keep.next_address, kept=True)
            held.append(to_keep.segments)
        assembly = self.finish(view, held, fetched, positions)
        if limit is not None and assembly.nbytes + (to_keep.part.nbytes if to_keep else 0) > limit:
            return None
        if to_keep and keep:  # last, since later blocks will count on it
            self._stats.bytes_read += to_keep.bytes_read
            assembly.parts.insert(0, to_keep.part)
            keep.add(to_keep.segments, to_keep.part.nbytes, to_keep.offsets)
            if len(needed[0]):
                keep.stop_adding()
        return assembly

    def finish(
        self,
        view: View,
        held: list[Segments],
        fetched: list[Fetched],
        positions: Positions | None = None,
    ) -> Assembly:
        """Lay what was fetched in the slot, and after it the tables."""
        nbytes = 0
        for each in fetched:
            self._move(each, nbytes, kept=False)
            self._stats.bytes_read += each.bytes_read
            nbytes += each.part.nbytes
        segments = join_segments([*held, *(each.segments for each in fetched)])
        layout = Layout.of(view, segments.starts, segments.vectors)
        if positions:
            layout.first, layout.shuffled, layout.key = positions.start, view.rows, positions.key
            layout.rows = positions.stop - positions.start
        layout.measure(self._fetcher.columns, fetched[0].part.files if fetched else ())
        return self.with_tables(layout, [each.part for each in fetched], nbytes)

    def with_tables(self, layout: Layout, parts: list[Part], nbytes: int) -> Assembly:
        if self._uploads and not layout.fits_a_launch:
            tables, marks = layout.tables, layout.marks
            at = align_up(tables.nbytes, VECTOR_ALIGNMENT)
            columns = [bytes_column(address(tables), 0, tables.nbytes)]
            if marks is not None:
                columns.append(bytes_column(address(marks), at, marks.nbytes))
            size = align_up(at + (0 if marks is None else marks.nbytes), SECTOR_BYTES)
            pack = native_pack(layout, 0, size, columns)
            parts = [*parts, Part((), size, pack=pack, owner=(tables, marks), target=nbytes)]
            layout.copies, nbytes = (nbytes, nbytes + at), nbytes + size
        return Assembly(layout, [part for part in parts if part.nbytes], nbytes)

    def _fetch_to_keep(self, keep: Keep, needed: Intervals) -> tuple[Fetched | None, Intervals]:
        """As many of the rows as are likely to fit, and the rest."""
        total = rows = count(needed)
        if not 0 < (nbytes := self._fetcher.nbytes(total)) <= keep.room:
            rows = total * (keep.room * 3 // 4) // nbytes if nbytes else 0
        if not rows:
            return None, needed
        return self._fetcher.fetch(stretch(*needed, 0, rows)), stretch(*needed, rows, total)

    def _move(self, fetched: Fetched, target: int, kept: bool) -> None:
        fetched.part.target, fetched.part.kept = target, kept
        fetched.segments.vectors[:, self._on_device] += np.int64(target)
        fetched.segments.vectors[:, 0] = 0 if kept else -1
