"""Makes one block of some rows: uses those that are kept on the device, and fetches the rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import linux
from ..background import Helper
from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..memory.recycler import Recycler
from ..memory.views import address
from ..native import _core
from ..native.abi import PackStruct
from ..order.intervals import Intervals, interval, stretch
from ..order.shares import count
from ..order.view import View
from ..stats import Stats
from ..transfer.block import Job
from ..transfer.kept import KeptRows, Segments, join_segments
from .columns import Columns, bytes_column
from .fetch import Fetched, Fetcher
from .layout import Layout

LONG_WINDOW_ROWS = 1 << 17  # whose item index takes the host milliseconds


class Assembly(NamedTuple):
    layout: Layout
    columns: Columns
    jobs: list[Job]
    nbytes: int  # of the slot
    wait: Callable[[], object] | None = None  # for the item index, if another thread is making it

    @property
    def rows(self) -> int:
        return self.layout.rows


class Positions(NamedTuple):
    """Some positions of a window, counted from its start, and the key of its permutation."""

    key: int
    start: int
    stop: int


class ToKeep(NamedTuple):
    """Rows that are to be kept, and have not been entered among the kept rows yet."""

    kept: KeptRows
    fetched: Fetched
    is_last: bool


class Assembler:
    def __init__(self, fetcher: Fetcher, stats: Stats, *, uploads: bool) -> None:
        """With `uploads`, the gather runs where the host's tables cannot be reached."""
        self._fetcher, self._uploads, self._stats = fetcher, uploads, stats
        self.columns, self._recycler = fetcher.columns, Recycler()
        travelling = (_core.KIND_DENSE, _core.KIND_ITEMS)
        self._on_device = [c.vector for c in fetcher.columns.stored if c.kind in travelling]

    def with_fetcher(self, fetcher: Fetcher) -> "Assembler":
        return Assembler(fetcher, self._stats, uploads=self._uploads)

    def assemble(
        self,
        rows: Intervals,
        kept: KeptRows | None,
        positions: Positions | None = None,
        limit: int | None = None,
    ) -> Assembly | None:
        """Plan the block of these ascending rows of the view. `finish` explains the result."""
        view, needed = self._fetcher.locate(rows)
        held, to_keep, needed = self.consult(kept, needed) if kept else ([], None, needed)
        fetched = self._fetcher.fetch(needed) if len(needed[0]) else None
        return self.finish(view, held, fetched, to_keep, positions, limit)

    def consult(
        self, kept: KeptRows, needed: Intervals
    ) -> tuple[list[Segments], ToKeep | None, Intervals]:
        """Divide rows into those that are kept, those that are to be kept now, and the rest."""
        held, needed = kept.split(*needed)
        total = count(needed)
        rows = min(total * kept.room // max(self._fetcher.nbytes(total), 1), total)
        while rows:
            fetched = self._fetcher.fetch(stretch(*needed, 0, rows), kept=True)
            if fetched.job.nbytes <= kept.room:
                self._move(fetched, kept.next_address, kept=True)
                to_keep = ToKeep(kept, fetched, is_last=rows < total)
                return [held, fetched.segments], to_keep, stretch(*needed, rows, total)
            rows = rows * kept.room // fetched.job.nbytes * 63 // 64
        if total:
            kept.stop_adding()
        return [held], None, needed

    def beside_kept(
        self,
        consulted: tuple[list[Segments], ToKeep | None, Intervals],
        numbers: Int64s,
        total: int,
        fetch: Callable[[Int64s, Intervals], Fetched],
        limit: int | None,
        positions: Positions | None = None,
    ) -> Assembly | None:
        """Make a block of rows in any order, after `consult` has been asked for the first `total`.

        `numbers` are the rows, and are overwritten. `fetch` gets the positions of those that are
        not kept, and the labels for them, which count on from `total`.
        """
        held, to_keep, (missing, _) = consulted
        absent, fetched = np.flatnonzero(numbers >= missing.min(initial=total)), None
        if len(absent):
            fetched = fetch(absent, interval(total, total + len(absent)))
            numbers[absent] = np.arange(total, total + len(absent))
        view = View(np.arange(len(numbers) + 1), numbers, numbers)
        return self.finish(view, held, fetched, to_keep, positions, limit)

    def finish(
        self,
        view: View,
        held: list[Segments],
        fetched: Fetched | None,
        to_keep: ToKeep | None = None,
        positions: Positions | None = None,
        limit: int | None = None,
    ) -> Assembly | None:
        """Lay a view over the segments that are `held` or `fetched`, and make that a block.

        Returns None, and leaves the kept rows alone, if its slot would need more than `limit`.
        """
        jobs, nbytes, has_kept_rows = [], 0, bool(held)
        if fetched:
            self._move(fetched, 0, kept=False)
            held, jobs, nbytes = [*held, fetched.segments], [fetched.job], fetched.nbytes
        if limit is not None and nbytes > limit:
            return None
        segments = join_segments(held)
        decoder, nbytes = self._fetcher.decode(segments, nbytes)
        jobs += [decoder] if decoder else []
        layout = Layout.of(view, segments.starts, segments.vectors, self.columns)
        if positions:
            layout.first, layout.shuffled, layout.key = positions.start, view.rows, positions.key
            layout.rows = positions.stop - positions.start
        newest = fetched or (to_keep and to_keep.fetched)
        layout.start_index(self.columns, self._recycler.empty)
        assembly = self.with_tables(layout, jobs, nbytes)
        if limit is not None and assembly.nbytes > limit:
            return None
        is_long_window = positions and layout.rows >= LONG_WINDOW_ROWS
        if is_long_window and self.columns.offsets and fetched and not has_kept_rows:
            assembly = assembly._replace(wait=self._index_behind_the_loop(layout, fetched))
        else:
            layout.index_items(self.columns, newest.job.files if newest else ())
        self._stats.bytes_read += fetched.bytes_read if fetched else 0
        if to_keep:  # last, since later blocks will count on it
            kept, added, is_last = to_keep
            self._stats.bytes_read += added.bytes_read
            assembly.jobs.insert(0, added.job)
            kept.add(added.segments, added.nbytes, added.offsets)
            if is_last:
                kept.stop_adding()
        return assembly

    def _index_behind_the_loop(self, layout: Layout, fetched: Fetched) -> Callable[[], object]:
        """Start on the item index of a window that is not needed yet, and return a wait for it.

        The thread holds `fetched`, which owns the offsets that it reads. Those of kept rows might
        be dropped meanwhile, so the window must have none.
        """
        cores, columns = linux.helper_threads(), self.columns
        threads = cores - (cores > 2)  # the loop keeps a core, unless that would halve the speed
        task = Helper("pager-index").submit(
            lambda: layout.index_items(columns, fetched.job.files, threads=threads)
        )
        return task.wait

    def with_tables(self, layout: Layout, jobs: list[Job], nbytes: int) -> Assembly:
        """Complete a block, with a job that uploads its tables if the gather will need them."""
        if self._uploads and not layout.fits_a_launch:
            upload, index_at = _upload([*layout.apart, layout.tables], layout.item_index)
            upload.target, layout.copies = nbytes, (nbytes, nbytes + index_at)
            jobs, nbytes = [*jobs, upload], nbytes + upload.nbytes
        return Assembly(layout, self.columns, [job for job in jobs if job.nbytes], nbytes)

    def _move(self, fetched: Fetched, target: int, kept: bool) -> None:
        fetched.job.target, fetched.job.kept = target, kept
        if target:
            fetched.segments.vectors[:, self._on_device] += np.int64(target)
        fetched.segments.vectors[:, 0] = 0 if kept else -1


def _upload(tables: list[Int64s], item_index: Int64s | None) -> tuple[Job, int]:
    """Make the job that sends tables end to end, and then any item index, whose offset it gives."""
    columns, end = [], 0
    for table in tables:
        columns.append(bytes_column(address(table), end, table.nbytes))
        end += table.nbytes
    index_at = end = align_up(end, VECTOR_ALIGNMENT)
    if item_index is not None:
        columns.append(bytes_column(address(item_index), index_at, item_index.nbytes))
        end += item_index.nbytes
    end = align_up(end, SECTOR_BYTES)
    pack = b"".join([PackStruct(nbytes=end), *columns])  # its columns need no layout
    return Job((), end, pack=pack, owner=(tables, item_index)), index_at
