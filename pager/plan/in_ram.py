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
from ..formats.manifest import Total
from ..formats.outside.arrays import InFile, Stamp
from ..formats.page import SECTOR_BYTES
from ..formats.schema import row_bytes
from ..formats.streams import align_up
from ..memory.views import address
from ..order.intervals import cut, edges_of
from ..order.view import View
from ..sizes import format_size
from ..sources.forms import ArrayFile
from ..sources.source import Source
from ..sources.table import PageTable
from ..transfer.files import History, OpenFile
from ..transfer.transport import buffered
from .on_host import read_batch
from .selection import Selection


def check_ram(nbytes: int) -> None:
    if nbytes > (ram := linux.available_ram()):
        raise BudgetError(
            f'shuffle="full" needs the data in RAM, but it takes {format_size(nbytes)} and '
            f"{format_size(ram)} is available. Use shuffle=True, which works at any size"
        )


class _MemoryFile:
    def __init__(self, nbytes: int) -> None:
        self._file = os.fdopen(linux.memfd_create("gpu-pager"), "r+b")
        weakref.finalize(self, self._file.close)
        self.bytes = np.memmap(self._file, np.uint8, "w+", shape=nbytes + 1)

    def file(self, name: str) -> ArrayFile:
        """Once all of it is written. It is there for as long as this object is."""
        opened, stamp = OpenFile(f"/proc/self/fd/{self._file.fileno()}"), Stamp.of(self._file)
        array = InFile.packed(opened.path, self.bytes.dtype, self.bytes.shape, stamp, 0)
        file = ArrayFile(array, lambda path: opened)
        file.path = name
        return file


class _InMemory(Source):
    """Stands for a source, of which it has some rows and fields in one table."""

    def __init__(self, source: Source, memory: _MemoryFile, *pages: Int64s) -> None:
        """`pages` are the starts, stops, payloads and sizes of the table."""
        self.path, self.fields, self.attrs = source.path, source.fields, source.attrs
        self.rows, self.pages, self.max_page_rows = source.rows, source.pages, source.max_page_rows
        self._source, self.history, self.owner = source, History(), memory
        starts, stops, payloads, sizes = pages
        bodies = np.zeros((len(starts), 5), np.int64)
        self._table = PageTable([memory.file(source.path)], starts, stops, bodies, payloads, sizes)

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        return self._table

    def totals(self, name: str) -> list[Total]:
        return self._source.totals(name)

    def max_page_bytes(self, names: Sequence[str]) -> int:
        return self._source.max_page_bytes(names)

    def verify(self, progress: bool | None) -> None:
        self._source.verify(progress)

    def storage(self) -> dict[str, Any]:
        return self._source.storage()


def in_ram(selection: Selection) -> Selection:
    """The same rows from memory."""
    load = _dense_rows if selection.is_dense else _decoded_pages
    return dataclasses.replace(selection, source=load(selection))


def _dense_rows(selection: Selection) -> Source:
    """Only those under the view."""
    selection.table(selection.view)  # proves that the files have the rows
    starts, stops = selection.view.source_rows()
    edges = edges_of(stops - starts)
    widths = np.array([row_bytes(field) for field in selection.fields.values()])
    offsets = edges_of(align_up(edges[-1] * widths, SECTOR_BYTES))
    memory, unused = _MemoryFile(int(offsets[-1])), iter(offsets.tolist())

    def place(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, memory.bytes, next(unused))

    read_batch(selection.with_view(View.of(starts, stops)), place)
    payloads, sizes = offsets[:-1] + edges[:-1, None] * widths, np.diff(edges)[:, None] * widths
    return _InMemory(selection.source, memory, starts, stops, payloads, sizes)


def _decoded_pages(selection: Selection) -> Source:
    """Those that the rows lie in. Only a compressed dataset has ragged rows and no mapping."""
    table = selection.table(selection.view)
    pages = np.unique(cut(*selection.view.source_rows(), table.starts)[2])
    payloads, sizes = table.payloads[pages], table.sizes[pages]
    extents, places = table.cover(pages, payloads, payloads + sizes)
    check_ram(nbytes := int(extents[:, 2].sum()))
    memory, routes = _MemoryFile(nbytes), buffered(table.files)
    target, threads = address(memory.bytes), linux.decoding_threads()
    routes.read(target, nbytes, extents=extents, verify=True, threads=threads)
    rows = table.starts[pages], table.stops[pages]
    return _InMemory(selection.source, memory, *rows, places, sizes)
