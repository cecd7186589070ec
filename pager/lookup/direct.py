"""Lookups of dense rows that go from the files straight into the batch, with no pump between."""

import dataclasses
from typing import Any, Protocol

import numpy as np

from ..devices import Device
from ..errors import DeviceError
from ..formats.index import Int64s
from ..formats.page import VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..native import _core
from ..order.intervals import interval
from ..order.view import View
from ..plan.columns import Columns
from ..plan.layout import Layout
from ..plan.listed import ListedRows, can_list
from ..plan.lookups import LookupPlanner
from ..plan.picking import MOST_ROWS, Picker, PinnedRows, scratch_bytes
from ..plan.selection import Selection
from ..sinks import Output, Sink
from ..stats import Stats
from ..transfer.faults import driver_error, fault_error
from .numbers import Lister, can_be_read

BLOCKS = 16  # of threads: twice what fills the link, for the kept rows among them
_SCRATCH = Output("scratch", (), np.dtype(np.uint8))


class Direct(Protocol):
    def batch(self, rows: Int64s) -> dict[str, Any] | None:
        """Return these rows, of which there are some, or None if the pump has to bring them."""

    def batch_of_vector(self, rows: Any) -> dict[str, Any] | None:
        """Do likewise for an unchecked vector, or return None if it has to come to the host."""


def direct_reader(
    selection: Selection,
    planner: LookupPlanner,
    device: Device,
    sink: Sink,
    stats: Stats,
    verify: bool,
) -> Direct | None:
    columns = Columns(selection.fields)
    if planner.route.picks:
        picker = Picker(selection.view, planner.packer.table, columns, planner.transport, verify)
        return _OnGpu(selection, planner, picker, device, sink, stats)
    is_cast = any(c.dtype != output.dtype for c, output in zip(columns, sink.outputs, strict=True))
    if device.ordinal is None and planner.route.mapped and can_list(selection) and not is_cast:
        return None if planner.kept else _OnHost(selection, planner, sink, stats, verify)
    return None


class _OnHost:
    def __init__(
        self, selection: Selection, planner: LookupPlanner, sink: Sink, stats: Stats, verify: bool
    ) -> None:
        self._listed, self._names = ListedRows(selection), list(selection.fields)
        self._files = planner.transport.by_row(self._listed.files)
        self._sink, self._stats, self._verify = sink, stats, verify
        stats.transport, stats.limit = "mmap" if self._files.mapped else "staged", "host"

    def batch(self, rows: Int64s) -> dict[str, Any]:
        arrays, targets, _ = self._sink.empty([len(rows)] * len(self._names))
        self._stats.bytes_read += self._listed.read(self._files.native, rows, targets, self._verify)
        return dict(zip(self._names, self._sink.finish(arrays), strict=True))

    def batch_of_vector(self, rows: Any) -> None:
        return None


class _Prepared:
    """What stays the same from one lookup to the next, while the files are pinned."""

    def __init__(self, rows: PinnedRows, bounds: tuple[int, int], device: Device) -> None:
        """`rows` has the segments of the files, and those of the kept rows after them."""
        self.rows = rows
        self.table = device.upload(rows.table)
        self.columns = rows.columns([0] * len(rows.widths))
        self.picking = rows.picking(self.columns, bounds, segments=self.table.ptr, blocks=BLOCKS)
        self.fence = _core.Fence(device.native)
        for file in rows.files:
            file.add_fence(self.fence, self)


class _OnGpu:
    """A kernel on the caller's stream picks the rows, from pinned files and from the kept rows."""

    def __init__(
        self,
        selection: Selection,
        planner: LookupPlanner,
        picker: Picker,
        device: Device,
        sink: Sink,
        stats: Stats,
    ) -> None:
        self._view, self._source_rows = selection.view, selection.source.rows
        self._are_source_rows = self._view.firsts[:2].tolist() == [0]
        self._planner, self._picker, self._device = planner, picker, device
        self._sink, self._stats = sink, stats
        self._scratch = type(sink)([_SCRATCH], device)
        self._columns = Columns(selection.fields)
        self._names, self._row_bytes = list(selection.fields), selection.nbytes(1)
        pairs = list(zip(self._columns, sink.outputs, strict=True))
        self._is_cast = any(column.dtype != output.dtype for column, output in pairs)
        self._casts = [dataclasses.replace(c, vector=1).native(out.dtype) for c, out in pairs]
        self._cast_fence = _core.Fence(device.native)
        self._files = planner.transport.by_row(planner.packer.table.files)
        self._prepared: _Prepared | None = None
        self._kept_rows = 0
        self._lister: Lister | None = None

    def batch(self, rows: Int64s) -> dict[str, Any] | None:
        if len(rows) > MOST_ROWS or (prepared := self._prepare()) is None:
            return None
        return self._pick(prepared, len(rows), *self._source_rows_of(rows))

    def batch_of_vector(self, rows: Any) -> dict[str, Any] | None:
        """Row numbers that are on the GPU stay there, unless one turns out to be wrong."""
        numbers = self._sink.locate(rows)
        if not (numbers and can_be_read(numbers) and 0 < len(rows) <= MOST_ROWS):
            return None
        if (prepared := self._prepare()) is None or self._kept_rows or len(self._view.firsts) != 1:
            return None
        if self._lister is None:
            try:
                self._lister = Lister(int(self._view.firsts[0]), self._view.rows, self._device)
            except DeviceError:  # no more memory may be pinned
                return None
        return self._pick(prepared, len(rows), numbers, len(rows), self._lister)

    def _pick(
        self,
        prepared: _Prepared,
        count: int,
        rows: Any,
        fetched: int,
        lister: Lister | None = None,
    ) -> dict[str, Any] | None:
        """`rows` are source rows on the host, or else numbers on the device for the `lister`."""
        if fault := _core.check_files(self._files.native).fault:
            raise fault_error(fault, self._files.files)
        arrays, targets, stream = self._sink.empty([count] * len(prepared.rows.widths))
        landings = targets
        if lister or self._is_cast or count > _core.INLINE_ROWS:
            _scratch, uncast = self._take_scratch(prepared, count)
            landings = uncast or targets
        else:
            prepared.rows.aim(prepared.picking, count, None)
        for column, landing in zip(prepared.columns, landings, strict=True):
            column.target = landing
        try:
            if lister:
                lister.start(rows, count, prepared.picking.rows, stream)
            if not _core.pick(prepared.picking, b"" if lister else rows, stream, prepared.fence):
                self._prepared = None  # its pins have been given back
                return None
            if self._is_cast:
                self._cast(count, landings, targets, stream)
            if lister and not lister.were_in_range():
                return None
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        self._stats.bytes_read += fetched * self._row_bytes
        self._stats.bytes_transferred += fetched * self._row_bytes
        return dict(zip(self._names, self._sink.finish(arrays), strict=True))

    def _take_scratch(self, prepared: _Prepared, count: int) -> tuple[object, list[int]]:
        """Allocate room for the list of rows, their sort and any columns that are to be cast.

        Returns its owner, and the addresses for those columns. Once the owner is dropped, the
        framework reuses the room only for work that is queued later.
        """
        sorts, uncast = prepared.rows.sorts(count), []
        nbytes = align_up(8 * count + scratch_bytes(count) * sorts, VECTOR_ALIGNMENT)
        for width in prepared.rows.widths if self._is_cast else ():
            uncast.append(nbytes)
            nbytes += align_up(count * width, VECTOR_ALIGNMENT)
        owner, (start,), _ = self._scratch.empty([nbytes])
        prepared.picking.rows = start
        prepared.rows.aim(prepared.picking, count, start + 8 * count if sorts else None)
        return owner, [start + offset for offset in uncast]

    def _source_rows_of(self, rows: Int64s) -> tuple[Int64s, int]:
        """Number the rows as the segments do, and count those that are not kept.

        A list that is uploaded is a new array, since the caller's might be pinned and then changed.
        """
        if self._are_source_rows and len(rows) <= _core.INLINE_ROWS:
            source_rows = rows
        elif len(self._view.firsts) == 1:
            source_rows = rows + self._view.firsts[0]
        else:
            source_rows = self._view.source_starts(rows)
        if not self._kept_rows:
            return source_rows, len(rows)
        places = self._planner.hot.places(rows)
        is_kept = places < self._kept_rows
        source_rows = np.where(is_kept, self._source_rows + places, source_rows)
        return source_rows, len(rows) - int(np.count_nonzero(is_kept))

    def _cast(self, count: int, landings: list[int], targets: list[int], stream: int) -> None:
        """Gather each column by itself, so that the layout fits in the launch."""
        view, starts = View.of(*interval(0, count)), np.zeros(1, np.int64)
        for cast, landing, target in zip(self._casts, landings, targets, strict=True):
            layout = Layout.of(view, starts, np.array([[0, landing]]))
            excerpt = layout.in_slot(0), cast, 0, count, 0, list[int]()
            _core.gather([excerpt], [target], stream, (self._cast_fence,))

    def _prepare(self) -> _Prepared | None:
        if self._prepared:
            return self._prepared
        if (pinned := self._picker.ready()) is None:
            return None
        if (kept := self._planner.kept_segments()) is None:
            return None
        # The kept rows are numbered on from the source's last row.
        self._kept_rows, past = int(kept.stops.max(initial=0)), self._source_rows
        kept_origins = kept.vectors[:, 1:] - past * np.array(pinned.widths)
        starts = np.concatenate([pinned.starts, kept.starts + past])
        rows = PinnedRows(
            pinned.files, starts, np.vstack([pinned.origins, kept_origins]), pinned.widths
        )
        low, high = self._picker.bounds
        bounds = low, past + self._kept_rows if self._kept_rows else high
        self._prepared = _Prepared(rows, bounds, self._device)
        self._stats.transport, self._stats.limit = "mmap", "link"
        return self._prepared
