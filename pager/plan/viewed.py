"""A view as a source of its own, so that it can join others that are not like it.

Each vector is a file without a descriptor. Its filler reads rows as indexing does, verified.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.dtypes import as_bytes
from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..formats.manifest import Total
from ..formats.page import SECTOR_BYTES
from ..formats.schema import field_vectors, schema_row_bytes
from ..formats.streams import align_up
from ..memory.views import host_view
from ..native.abi import EXTENT
from ..order.overlap import overlap_of
from ..order.reshaping import cut_at_gaps
from ..sources import in_place
from ..sources.computed import FilledFile
from ..sources.source import Source, Traits
from ..sources.table import PageTable
from ..transfer.files import History
from ..transfer.workspace import Workspace
from .listed import Indexer
from .on_host import ragged_offsets, read_vectors
from .selection import Selection

_FEW_ROWS = 64  # are read sooner by their numbers than as a slice

# Reads a range of a vector's entries, and perhaps more. It also returns the number of the first.
Read = Callable[[int, int], tuple[NDArray[Any], int]]


class _VectorFile(FilledFile):
    def __init__(self, path: str, width: int, read: Read) -> None:
        super().__init__(path)
        self._width, self._read = width, read

    def filler(self, workspace: Workspace) -> object:
        return functools.partial(_fill, self._width, self._read), self.failures


def _fill(width: int, read: Read, offset: int, nbytes: int, address: int) -> None:
    values, first = read(offset // width, -(-(offset + nbytes) // width))
    out = host_view(address, (nbytes,), np.dtype(np.uint8), None)
    out[:] = as_bytes(values)[offset - first * width :][:nbytes]


class _DenseRows:
    def __init__(self, field: Selection) -> None:
        self._field = field

    @lazy
    def _indexer(self) -> Indexer | None:
        return Indexer.of(self._field)

    def read(self, start: int, stop: int) -> tuple[NDArray[Any], int]:
        if stop - start < _FEW_ROWS and self._indexer:
            (values,) = self._indexer.batch(np.arange(start, stop), (stop - start,)).values()
        else:
            (values,) = read_vectors(self._field.between(start, stop), np.empty)
        return values, start


def _read_offsets(offsets: Int64s, edges: Int64s, start: int, stop: int) -> tuple[Int64s, int]:
    """Each page has an entry more than it has rows, and counts its items from 0."""
    entries = np.arange(start, stop)
    pages = (edges + np.arange(len(edges))).searchsorted(entries, "right") - 1
    return offsets[entries - pages] - offsets[edges[pages]], start


def _read_items(
    field: Selection, vector: int, offsets: Int64s, start: int, stop: int
) -> tuple[NDArray[Any], int]:
    first, last = int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))
    rows, before = field.between(first, last), int(offsets[first])
    if last - first == 1 and not field.view.line:  # a long row is asked for in many parts
        return read_vectors(rows, np.empty, range(start - before, stop - before))[vector], start
    return read_vectors(rows, np.empty)[vector], before


class Viewed(Source):
    """It reads the offsets of all its ragged rows at once, and holds them."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self.history = selection, History()
        self.path, self.attrs = selection.source.path, selection.source.attrs
        self.fields, self.rows = selection.viewed_fields, selection.view.rows
        ragged = [name for name, field in self.fields.items() if field.kind != "dense"]
        self._offsets = dict(zip(ragged, ragged_offsets(selection), strict=True))
        self._edges = self._page_edges()
        self._places = {name: self._vector_places(name) for name in self.fields}
        self._files = {name: self._vector_files(name) for name in self.fields}
        self.totals = {name: self._totals(name) for name in self.fields}
        self._tables: dict[tuple[str, ...], PageTable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Viewed, (self._selection,)

    def _page_edges(self) -> Int64s:
        nbytes, page_bytes = schema_row_bytes(self.fields), in_place.PAGE_BYTES
        if not self._offsets:
            rows = max(page_bytes // nbytes, 1) if nbytes else max(self.rows, 1)
            return np.append(np.arange(0, self.rows, rows), self.rows)
        before = np.arange(self.rows + 1) * nbytes
        for name, offsets in self._offsets.items():
            before += offsets * sum(item.width for item in field_vectors(self.fields[name])[1:])
        starts = before.searchsorted(np.arange(0, before[-1], page_bytes))
        return np.unique(np.append(starts, self.rows))

    def _vector_places(self, name: str) -> list[Int64s]:
        """Find where each page starts in the file of each vector, and where the last one ends."""
        first, *items = field_vectors(self.fields[name])
        if not items:
            return [self._edges * first.width]
        entries, offsets = self._edges + np.arange(len(self._edges)), self._offsets[name]
        return [entries * first.width, *(offsets[self._edges] * item.width for item in items)]

    def _vector_files(self, name: str) -> list[_VectorFile]:
        field, vectors = self._selection.with_fields([name]), field_vectors(self.fields[name])
        reads: list[Read] = [_DenseRows(field).read]
        if (offsets := self._offsets.get(name)) is not None:
            reads = [functools.partial(_read_offsets, offsets, self._edges)]
            reads += [functools.partial(_read_items, field, at, offsets) for at in (1, 2)]
        pairs = zip(vectors, reads, strict=False)
        return [_VectorFile(self.path, vector.width, read) for vector, read in pairs]

    def _totals(self, name: str) -> list[Total]:
        first, *items = (Total(int(places[-1])) for places in self._places[name])
        if not items:
            return [first]
        longest = int(np.diff(self._offsets[name]).max(initial=0))
        return [Total(8 * self.rows, longest=longest), *items]

    def _all_places(self, names: Sequence[str]) -> Int64s:
        return np.array([places for name in names for places in self._places[name]])

    def traits(self, names: Sequence[str]) -> Traits:
        sizes = np.diff(self._all_places(names))
        beneath = self._selection.source.traits(names)
        return Traits(
            file_edges=np.unique([0, self.rows]),
            stored_bytes=sum(total.nbytes for totals in self.totals.values() for total in totals),
            pages=len(self._edges) - 1,
            max_page_rows=int(np.diff(self._edges).max(initial=1)),
            max_page_bytes=int(align_up(sizes, SECTOR_BYTES).sum(0).max(initial=0)),
            mappable=False,
            computed=True,
            max_band_bytes=beneath.max_band_bytes,
            overlap=overlap_of(self._selection.view, beneath.overlap),
        )

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        if (key := tuple(names)) not in self._tables:
            places = self._all_places(names)
            payloads, sizes, files = places[:, :-1], np.diff(places), np.arange(len(places))
            self._tables[key] = PageTable(
                list(itertools.chain.from_iterable(self._files[name] for name in names)),
                self._edges[:-1],
                self._edges[1:],
                EXTENT.array(sizes.shape, file=files[:, None], offset=payloads, nbytes=sizes),
                payloads.T,
                sizes.T,
            )
        return self._tables[key]

    def signature(self, name: str) -> object:
        return self._selection.with_fields([name]).fingerprint

    def lineage(self, name: str, stop: int) -> object:
        return self._selection.with_fields([name]).lineage

    def gaps(self, names: Sequence[str]) -> Int64s:
        selection = self._selection
        return cut_at_gaps(selection.view, selection.source.gaps(names)).edges[1:-1]

    def verify(self, progress: bool | None) -> None:
        self._selection.source.verify(progress)

    def storage(self) -> dict[str, Any]:
        return self._selection.source.storage()


def as_source(selection: Selection) -> Selection:
    return Selection.of(Viewed(selection))
