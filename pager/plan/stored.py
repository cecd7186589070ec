"""Rows where they are stored, for the host to gather: into arrays, or packed for a device."""

import copy
import dataclasses
from typing import Self

import numpy as np

from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.schema import row_bytes
from ..formats.streams import align_up
from ..memory.views import address
from ..native import _core
from ..native.abi import PackStruct, PickingStruct
from ..order.view import View
from ..sources.table import PageTable
from ..transfer.block import Job
from ..transfer.file_table import FileTable
from .columns import Column, Columns
from .layout import Layout
from .selection import Selection


class StoredRows:
    """The rows of a view, which must have some. Ragged ones need `measure` before any other use."""

    def __init__(
        self, selection: Selection, columns: Columns, view: View, table: PageTable | None = None
    ) -> None:
        """`table` must have the pages under the view. Without one, the source is asked."""
        rows = view.source_rows() if table is None else None
        table = selection.table(*rows) if rows else table
        assert table
        vectors = np.zeros((len(table.starts), columns.vectors), np.int64)
        for at, column in enumerate(columns.stored):
            vectors[:, column.vector] = table.payloads[:, at]
            if column.kind != _core.KIND_ITEMS:
                vectors[:, column.vector] -= table.starts * column.width
            if column.kind == _core.KIND_OFFSETS:
                items = table.sizes[:, at + 1] // columns[at + 1].width
                vectors[:, column.vector + 2] = items
        self.files, self._bodies, self._columns = table.files, table.bodies, columns
        if table.bodies.ndim == 3 and columns.offsets:  # C finds them by a column's `vector`
            steps = np.diff([*(column.vector for column in columns.stored), columns.vectors])
            self._bodies = table.bodies.repeat(steps, axis=0)
        self._table, self._rows = table, rows
        self.page_starts, self._segments = table.starts, (table.starts, vectors)
        self.is_ascending = view.is_ascending  # in the source
        self._fields = selection.viewed_fields
        self.layout = Layout.of(view, *self._segments, columns)

    def between(self, start: int, stop: int, key: int | None = None) -> Self:
        """Take the rows at these positions, after a permutation of all if there is a `key`."""
        other, shuffled = copy.copy(self), 0 if key is None else self.layout.rows
        other.layout = dataclasses.replace(
            self.layout, rows=stop - start, first=start, shuffled=shuffled, key=key or 0
        )
        other.is_ascending &= key is None
        return other

    def some(self, view: View) -> Self:
        """Take the rows of a view that lies within this one. The files and pages stay the same."""
        other = copy.copy(self)
        other.layout = Layout.of(view, *self._segments, self._columns)
        other.is_ascending = view.is_ascending
        return other

    def measure(self, table: FileTable, verify: bool) -> int:
        stored = table.native, address(self._bodies), bodies_stride(self._bodies), verify
        return self.layout.measure(self._columns, self.files, stored)

    def entries(self, column: Column) -> int:
        rows = self.layout.rows
        if column.is_items:
            return self.layout.items(0, rows)[column.ragged]
        return rows + (column.kind == _core.KIND_OFFSETS)

    def nbytes(self, column: Column) -> int:
        width = row_bytes(self._fields[column.name]) if column.is_dense else column.width
        return self.entries(column) * width

    def pack(self, columns: list[Column]) -> tuple[Job, Int64s]:
        """Make a job that lays these columns one after another. Also returns their offsets."""
        offsets, natives, end = [], [], 0
        for column in columns:
            nbytes = self.nbytes(column)
            offsets.append(end)
            natives.append(column.native(target=end, nbytes=nbytes))
            end += align_up(nbytes, VECTOR_ALIGNMENT)
        end = align_up(end, SECTOR_BYTES)
        job = Job(self.files, end, pack=native_pack(self.layout, self._bodies, end, natives))
        job.owner = self
        if self._table.notify and self._rows and not self.layout.shuffled:
            names = [column.name for column in columns if column.kind == _core.KIND_DENSE]
            job.upcoming = self._table.notify(*self._rows, names)
        return job, np.array(offsets, np.int64)


def bodies_stride(bodies: Int64s) -> int:
    """Count the extents from one vector's bodies to the next one's; 0 if all share them."""
    return int(bodies.shape[1]) if bodies.ndim == 3 else 0


def native_pack(
    layout: Layout,
    bodies: Int64s,
    nbytes: int,
    columns: list[bytes],
    picking: PickingStruct | None = None,
) -> bytes:
    """Make the pack of a job that gathers these native columns out of pages' `bodies`."""
    struct = PackStruct(
        layout=layout.native(),
        bodies=address(bodies),
        bodies_stride=bodies_stride(bodies),
        nbytes=nbytes,
        picking=picking or PickingStruct(),
    )
    return b"".join([struct, *columns])
