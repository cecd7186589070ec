"""A full shuffle takes single rows from mappings. What cannot be mapped is first put in memory."""

import dataclasses
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..errors import BudgetError
from ..formats.index import Int64s
from ..formats.outside.arrays import Array, InFile, Stamp
from ..formats.page import SECTOR_BYTES
from ..formats.schema import row_bytes
from ..formats.streams import align_up
from ..memory.views import address
from ..native import _core
from ..order.intervals import cut, edges_of
from ..order.view import View
from ..sizes import format_size
from ..store.in_place import InPlace
from ..store.snapshot import Snapshot
from ..store.table import PageTable
from ..transfer.faults import fault_error
from ..transfer.files import OpenFile
from ..transfer.forms import ArrayFile
from ..transfer.transport import buffered
from .selection import Selection
from .stored import read_batch


def check_ram(nbytes: int) -> None:
    if nbytes > (ram := linux.available_ram()):
        raise BudgetError(
            f'shuffle="full" needs the data in RAM, but it takes {format_size(nbytes)} and '
            f"{format_size(ram)} is available. Use shuffle=True, which works at any size"
        )


class _MemoryFile:
    def __init__(self, nbytes: int) -> None:
        self._file = os.fdopen(os.memfd_create("gpu-pager"), "r+b")
        weakref.finalize(self, self._file.close)
        self.bytes = np.memmap(self._file, np.uint8, "w+", shape=nbytes + 1)

    def array(self, dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> Array:
        """Once all of the file is written. It is there for as long as this object is."""
        path = f"/proc/self/fd/{self._file.fileno()}"
        return InFile.packed(path, dtype, shape, Stamp.of(self._file), offset)


def in_ram(selection: Selection) -> Selection:
    """The same dense rows from memory, which holds only the source rows under them."""
    view, fields = selection.view, selection.fields
    starts, stops = view.source_rows()
    edges = edges_of(stops - starts)
    rows = int(edges[-1])
    sizes = np.array([align_up(rows * row_bytes(field), SECTOR_BYTES) for field in fields.values()])
    *offsets, nbytes = edges_of(sizes).tolist()
    memory, unused = _MemoryFile(nbytes), iter(offsets)

    def place(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, memory.bytes, next(unused))

    read_batch(selection.with_view(View.of(starts, stops)), place)
    shard = {
        name: memory.array(field.dtype, (rows, *field.shape), offset)
        for (name, field), offset in zip(fields.items(), offsets, strict=True)
    }
    source = InPlace(selection.source.path, fields, {}, [shard])
    source.owner = memory
    cells = starts.searchsorted(view.firsts, "right") - 1
    view = dataclasses.replace(view, firsts=view.firsts - starts[cells] + edges[cells])
    return Selection(source, fields, view)


class _Decoded(Snapshot):
    """It has one table, of the pages and fields that were decoded."""

    def __init__(self, source: Snapshot, table: PageTable, memory: _MemoryFile) -> None:
        vars(self).update(vars(source), _encoded=set())
        self._table, self.owner = table, memory

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        return self._table


def decoded_in_ram(selection: Selection) -> Selection:
    """The same rows of any kind from memory, which holds the pages that they lie in."""
    assert isinstance(selection.source, Snapshot)
    table = selection.table(selection.view)
    pages = np.unique(cut(*selection.view.source_rows(), table.starts)[2])
    payloads, sizes = table.payloads[pages], table.sizes[pages]
    extents, places = table.cover(pages, payloads, payloads + sizes)
    check_ram(nbytes := int(extents[:, 2].sum()))
    memory, routes = _MemoryFile(nbytes), buffered(table.files)
    job = routes.table, extents, b"", address(memory.bytes), nbytes, True
    if fault := _core.read(*job, linux.decoding_threads())[0]:
        raise fault_error(fault, table.files)
    array = memory.array(np.dtype(np.uint8), (nbytes,), 0)
    opened = OpenFile(array.path)
    file = ArrayFile(array, lambda path: opened)
    file.path = selection.source.path
    bodies = np.zeros((len(pages), 5), np.int64)
    plain = PageTable([file], table.starts[pages], table.stops[pages], bodies, places, sizes)
    return dataclasses.replace(selection, source=_Decoded(selection.source, plain, memory))
