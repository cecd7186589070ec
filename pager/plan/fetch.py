"""The two ways to bring intervals of rows to a device.

Whole sectors travel untouched and are verified where they land. That is the fast way, but it brings
along whatever shares a sector with the rows. Packing brings nothing else, but takes more cores.
"""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np

from .. import linux
from ..formats.index import Int64s
from ..formats.schema import OFFSET_DTYPE, Field
from ..memory.recycler import Recycler
from ..native import _core
from ..order.intervals import Intervals, cut, edges_of
from ..order.view import View
from ..store.table import PageTable, landed_bytes
from ..transfer.block import Part
from ..transfer.faults import fault_error
from ..transfer.keep import Segments
from ..transfer.transport import Transport
from .columns import Columns
from .layout import address, offsets_error
from .selection import Selection
from .stored import StoredRows


class Fetched(NamedTuple):
    part: Part
    segments: Segments  # their addresses on the device count from the start of the part
    offsets: object = None  # owns the host's copy of ragged offsets, which the segments point to
    bytes_read: int = 0  # for those


class Fetcher(Protocol):
    columns: Columns  # of the segments

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        """How these ascending rows of the view are made of the segments' rows, and of which."""

    def fetch(self, needed: Intervals) -> Fetched: ...

    def nbytes(self, count: int) -> int:
        """About what so many of the segments' rows take."""


class SectorFetcher:
    """Its segments count source rows."""

    def __init__(
        self, selection: Selection, index: str | None, transport: Transport, verify: bool
    ) -> None:
        self._selection, self._transport, self._verify = selection, transport, verify
        self.columns = Columns(selection.fields, index)
        self.nbytes, self._recycler = selection.source_bytes, Recycler()
        stored = self.columns.stored
        self._widths = np.array([column.width for column in stored])
        self._vectors = np.array([column.vector for column in stored])
        kinds = np.array([column.kind for column in stored])
        self._offsets = np.flatnonzero(kinds == _core.KIND_OFFSETS)
        self._travelling = np.flatnonzero(kinds != _core.KIND_OFFSETS)

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        view = self._selection.view.take(*rows)
        return view, view.source_rows()

    def fetch(self, needed: Intervals) -> Fetched:
        table = self._selection.source.table(*needed, list(self._selection.fields))
        starts, stops, pages = cut(*needed, table.starts)
        vectors = np.zeros((len(pages), self.columns.vectors), np.int64)
        # For each segment and vector: its entries within the page, and the number of the first.
        numbers = starts[:, None].repeat(len(self._widths), axis=1)
        lows, highs = numbers - table.starts[pages, None], (stops - table.starts[pages])[:, None]
        highs = highs.repeat(len(self._widths), axis=1)
        offsets, bytes_read = None, 0
        if len(self._offsets):
            offsets, places = self._read_offsets(table, pages, lows, highs)
            bytes_read = offsets.nbytes
            for at, place in zip(self._offsets.tolist(), places.T, strict=True):
                column, first = self.columns[at], place // 8
                low, high = offsets[first], offsets[first + (stops - starts)]
                items = table.sizes[pages, at + 1] // self._widths[at + 1]
                if len(wrong := np.flatnonzero((low < 0) | (low > high) | (high > items))):
                    raise offsets_error(table.files, column.name, int(starts[wrong[0]]))
                found = address(offsets) + place - 8 * starts, low, high
                vectors[:, column.vector : column.vector + 3] = np.column_stack(found)
                ours = [n for n, c in enumerate(self.columns) if c.name == column.name][1:]
                numbers[:, ours], lows[:, ours], highs[:, ours] = (
                    v[:, None] for v in (low, low, high)
                )
        some, widths = self._travelling, self._widths[self._travelling]
        payloads = table.payloads[pages][:, some]
        extents, places = table.cover(
            pages, payloads + lows[:, some] * widths, payloads + highs[:, some] * widths
        )
        vectors[:, self._vectors[some]] = places - numbers[:, some] * widths
        nbytes = int(landed_bytes(extents).sum())
        part = Part(table.files, nbytes, extents, upcoming=table.upcoming(*needed))
        return Fetched(part, Segments(starts, stops, vectors), offsets, bytes_read)

    def _read_offsets(
        self, table: PageTable, pages: Int64s, lows: Int64s, highs: Int64s
    ) -> tuple[Int64s, Int64s]:
        """Only the host has them: it must know a batch's size before the batch can be made."""
        some = self._offsets
        payloads = table.payloads[pages][:, some]
        extents, places = table.cover(
            pages, payloads + 8 * lows[:, some], payloads + 8 * (highs[:, some] + 1)
        )
        offsets = self._recycler.empty((int(extents[:, 2].sum()) // 8,))
        routes = self._transport.routes(table.files, register=False)
        job = routes.table, extents, b"", address(offsets), offsets.nbytes, self._verify
        if fault := _core.read(*job, linux.helper_threads())[0]:
            raise fault_error(fault, table.files)
        return offsets, places


class Packer:
    """Its segments count the view's rows."""

    def __init__(
        self, selection: Selection, index: str | None, transport: Transport, verify: bool
    ) -> None:
        self._selection, self._transport, self._verify = selection, transport, verify
        self._stored_columns = Columns(selection.fields, index)
        numbers = {} if index is None else {index: Field("dense", OFFSET_DTYPE, ())}
        self.columns = Columns(selection.viewed_fields | numbers)
        self._number_bytes = 8 * len(numbers)

    def nbytes(self, count: int) -> int:
        return self._selection.nbytes(count) + count * self._number_bytes

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        return View.of(*rows), rows

    def stored_rows(self, rows: Intervals) -> StoredRows:
        return StoredRows(self._selection, self._stored_columns, self._selection.view.take(*rows))

    def fetch(self, needed: Intervals) -> Fetched:
        return self.pack(self.stored_rows(needed), needed, mapped=False)

    def measure(self, stored: StoredRows, mapped: bool) -> int:
        if not self.columns.offsets:
            return 0
        transport, files = self._transport, stored.files
        routes = transport.by_row(files) if mapped else transport.routes(files, register=False)
        return stored.measure(routes, self._verify)

    def pack(self, stored: StoredRows, labels: Intervals, mapped: bool) -> Fetched:
        """`labels` is what the segments are to call the rows."""
        bytes_read = self.measure(stored, mapped)
        some = [at for at, c in enumerate(self.columns) if c.kind != _core.KIND_OFFSETS]
        part, targets = stored.pack([self._stored_columns[at] for at in some])
        starts, stops = labels
        shifts = edges_of(stops - starts)[:-1] - starts
        vectors = np.zeros((len(starts), self.columns.vectors), np.int64)
        for at, target in zip(some, targets.tolist(), strict=True):
            column = self.columns[at]
            width = column.width if column.kind == _core.KIND_DENSE else 0
            vectors[:, column.vector] = target + shifts * width
        marks = stored.layout.marks
        for column, (before, _) in zip(
            self.columns.offsets, () if marks is None else marks, strict=True
        ):
            vectors[:, column.vector] = address(before) + 8 * shifts
            vectors[:, column.vector + 2] = before[-1]
        part = dataclasses.replace(part, mapped=mapped)
        return Fetched(part, Segments(starts, stops, vectors), marks, bytes_read)
