"""Rows that the GPU picks out of pinned files by itself. native/picking.h has the other half."""

import ctypes
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..memory.views import address
from ..native import _core
from ..native.abi import EXTENT, PickColumnStruct, PickingStruct
from ..order.intervals import edges_of
from ..order.view import View
from ..sizes import KiB
from ..sources.table import PageTable
from ..transfer.block import Job
from ..transfer.file_table import FileTable
from ..transfer.pinning import Pinning
from ..transfer.pins import PinnedFile
from ..transfer.transport import Transport
from .columns import Column, Columns, bytes_column
from .selection import Selection
from .stored import StoredRows, bodies_stride, native_pack

MOST_ROWS = 1 << _core.POSITION_BITS
SORTED_BELOW_BYTES = 2 * KiB  # wider rows fill the link in any order
BLOCKS = 8  # of threads, which fill the link
_FEWEST_SORTED_ROWS = 4096
_ROWS_PER_BUCKET = 16
_LISTED_ROWS = Column("", _core.KIND_ROWS, np.dtype(np.int64), (), 0)


def can_pick(selection: Selection) -> bool:
    """Whether each of its rows is one stretch of each vector, in a file that can be pinned."""
    view = selection.view
    is_small = selection.source.rows < 1 << (62 - _core.POSITION_BITS)
    is_narrow = selection.nbytes(1) < 1 << 31
    fits = view.is_plain and view.rows > 0 and is_small and is_narrow
    return fits and bool(selection.fields) and selection.is_dense and selection.traits.mappable


def scratch_bytes(rows: int) -> int:
    """Return what sorting so many rows takes on the device."""
    return 8 * rows + 4 * _buckets(rows)


def extra_bytes(rows: int, pages: int, columns: int) -> int:
    """Return the most that a job which picks takes in a slot, beyond one which packs."""
    lists = 8 * rows + 8 * pages * (columns + 1) + (columns + 3) * VECTOR_ALIGNMENT
    return align_up(lists + scratch_bytes(rows), SECTOR_BYTES) + 2 * SECTOR_BYTES


def _buckets(rows: int) -> int:
    return min(rows // _ROWS_PER_BUCKET + 1, _core.PICK_BUCKETS)


class PinnedRows:
    """Where the GPU finds each source row, for as long as none of `files` is closed."""

    def __init__(
        self, files: list[PinnedFile], starts: Int64s, origins: Int64s, widths: Sequence[int]
    ) -> None:
        """Each segment has a first row, and for each column the address that row 0 would have."""
        self.files, self.starts, self.origins, self.widths = files, starts, origins, widths
        self.table = np.concatenate([starts, origins.ravel()])
        self._pins = np.array([file.address for file in files], np.int64)
        self._places = np.bitwise_or.reduce(origins, axis=0).tolist()

    def columns(self, targets: Sequence[int]) -> "ctypes.Array[PickColumnStruct]":
        """Make the native columns, for targets that are aligned to 16 bytes."""
        columns = (PickColumnStruct * len(targets))()
        for at, (column, width) in enumerate(zip(columns, self.widths, strict=True)):
            column.vector, column.width, column.target = at, width, targets[at]
            column.unit_bytes = math.gcd(width, self._places[at], 16)
        return columns

    def sorts(self, rows: int) -> bool:
        return rows >= _FEWEST_SORTED_ROWS and max(self.widths) < SORTED_BELOW_BYTES

    def picking(
        self, columns: "ctypes.Array[PickColumnStruct]", bounds: tuple[int, int], **members: int
    ) -> PickingStruct:
        """Make a picking of rows within `bounds`. The caller keeps this and `columns` alive."""
        return PickingStruct(
            segment_count=len(self.starts),
            vectors=len(self.widths),
            lowest=bounds[0],
            highest=bounds[1],
            columns=ctypes.addressof(columns),
            column_count=len(columns),
            pins=address(self._pins),
            pin_count=len(self._pins),
            **members,
        )

    def aim(self, picking: PickingStruct, rows: int, scratch: int | None) -> None:
        """Set a picking's count of rows, and the place in which to sort them, if there is one."""
        picking.count, picking.buckets = rows, _buckets(rows)
        picking.scratch = -1 if scratch is None else scratch


class Picker:
    """Has the pages under a view pinned and verified behind the loop, and then makes jobs."""

    def __init__(
        self, view: View, table: PageTable, columns: Columns, transport: Transport, verify: bool
    ) -> None:
        self._view, self._table, self._columns = view, table, columns
        self._transport, self._verify = transport, verify
        low, high = self.bounds = view.source_bounds
        self._pages = np.flatnonzero((table.stops > low) & (table.starts < high))
        self._numbers = table.vector_bodies[..., EXTENT.file].T[self._pages]  # of the files
        self._pinned: PinnedRows | None = None
        self._awaited: list[tuple[PinnedFile, Int64s]] = []  # with the pieces that are not pinned
        self._verdict: list[bool] | None = None if verify else [True]  # empty while it is awaited

    def ready(self) -> PinnedRows | None:
        """Return the places of the rows once the GPU may read them all, and until then None."""
        pinning = self._transport.pinning
        if self._pinned is None or any(file.is_closed for file in self._pinned.files):
            self._pinned = self._ask(pinning) if pinning and pinning.is_active else None
        while self._awaited:
            file, pieces = self._awaited[-1]
            if (file.states[pieces] != _core.PIECE_PINNED).any():
                if pinning and file.is_refused:
                    pinning.close()  # the GPU needs all pieces or none
                return None
            self._awaited.pop()
        if self._pinned and pinning and self._verdict is None:
            self._verdict, files = [], self._transport.by_row(self._table.files)
            pinning.add_chore(_verify_pages(files, self._table, self._pages, self._verdict))
        if pinning and self._verdict == [False]:
            pinning.close()
        return self._pinned if self._verdict == [True] else None

    def _ask(self, pinning: Pinning) -> PinnedRows | None:
        """Ask for the pieces under the pages to be pinned."""
        table, pages, files = self._table, self._pages, []
        payloads, sizes = table.payloads[pages], table.sizes[pages]
        bases, awaited = np.zeros(len(table.files), np.int64), []
        order = self._numbers.ravel().argsort(kind="stable")
        numbers, starts = np.unique(self._numbers.ravel()[order], return_index=True)
        for number, own in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            if (file := pinning.pins_of(table.files[number])) is None:
                return None
            awaited.append((file, file.want(payloads.ravel()[own], sizes.ravel()[own])))
            bases[number] = file.native.on_gpu
            files.append(file)
        self._awaited, widths = awaited, [column.width for column in self._columns.stored]
        pinning.hasten()
        origins = bases[self._numbers] + payloads - table.starts[pages, None] * widths
        return PinnedRows(files, table.starts[pages], origins, widths)

    def job(self, stored: StoredRows, in_order: bool) -> tuple[Job, Int64s, int] | None:
        """Make a job in which the GPU picks these rows, if it can by now.

        Also returns the offset of each column, and all that the job takes from its target on. Rows
        that are `in_order` of their addresses need no sorting.
        """
        layout, rows = stored.layout, stored.layout.rows
        if rows > MOST_ROWS or (pinned := self.ready()) is None:
            return None
        is_listed = layout.counts.runs > 1
        from_host = [_LISTED_ROWS] * is_listed + self._columns[len(self._columns.stored) :]
        sizes = [pinned.table.nbytes, *(8 * rows for _ in from_host)]
        places = edges_of(align_up(np.array(sizes), VECTOR_ALIGNMENT)).tolist()
        natives = [bytes_column(address(pinned.table), 0, pinned.table.nbytes)]
        natives += map(functools.partial(_listing, rows), from_host, places[1:])
        sent = align_up(places[-1], SECTOR_BYTES)

        sorts = not in_order and pinned.sorts(rows)
        sizes = [scratch_bytes(rows) * sorts, *(rows * width for width in pinned.widths)]
        _, *targets, end = (sent + edges_of(align_up(np.array(sizes), VECTOR_ALIGNMENT))).tolist()
        columns = pinned.columns(targets)
        picking = pinned.picking(
            columns,
            self.bounds,
            rows=places[1] if is_listed else -1,
            origin=0 if is_listed else layout.first_source_row,
            first=layout.first,
            shuffled=layout.shuffled,
            key=layout.key,
            blocks=BLOCKS,
        )
        pinned.aim(picking, rows, sent if sorts else None)
        pack = native_pack(layout, self._table.bodies, sent, natives, picking)
        job = Job(stored.files, sent, pack=pack, owner=(stored, pinned, columns), mapped=True)
        job.picked_bytes = rows * sum(pinned.widths)
        offsets = targets + places[1 + is_listed : -1]
        return job, np.array(offsets, np.int64), align_up(end, SECTOR_BYTES)


def _listing(rows: int, column: Column, target: int) -> bytes:
    return column.native(target=target, nbytes=8 * rows)


def _verify_pages(
    files: FileTable, table: PageTable, pages: Int64s, verdict: list[bool]
) -> Iterator[bool]:
    """Verify what the host has not yet. After a failure the host goes on picking, and it raises the
    error if a row that is wanted has the damage."""
    bodies, stride = address(table.bodies), bodies_stride(table.bodies) * table.bodies.strides[-2]
    for page in pages.tolist():
        ranges = zip(table.payloads[page].tolist(), table.sizes[page].tolist(), strict=True)
        for vector, (offset, nbytes) in enumerate(ranges):
            if not _core.verify(files.native, bodies + vector * stride, page, offset, nbytes):
                return verdict.append(False)
        yield True
    verdict.append(True)
