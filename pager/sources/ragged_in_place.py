"""Ragged rows of another format as a source, such as Megatron's documents.

Their items are read where they lie. Their offsets are written into memory, page by page, as a
dataset has them.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import linux
from ..errors import BudgetError, naming
from ..formats._crc32c import crc32c
from ..formats.dtypes import as_bytes
from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.outside.arrays import InFile, Lists, changed_error
from ..formats.page import SECTOR_BYTES
from ..formats.schema import OFFSET_DTYPE, Field
from ..formats.streams import align_up
from ..native.abi import EXTENT
from ..order.intervals import cut, edges_of
from ..progress import progress_bar
from ..sizes import format_size
from ..transfer.files import History, SourceFile
from . import in_place
from .array_files import ArrayFile, opener_of
from .computed import HostReader
from .offsets_in_ram import offsets_file, room_for_offsets
from .source import Source, Traits
from .table import PageTable

_OFFSET_BYTES = OFFSET_DTYPE.itemsize
_OFFSETS_AT_ONCE = 1 << 16


def _offsets_by_page(lists: Lists) -> Iterator[Int64s]:
    """Yield the offsets of each page. It has as many rows as fit, and at least one."""
    reader, held, count = HostReader(), np.empty(0, np.int64), lists.offsets.shape[0]
    for start in range(0, count, _OFFSETS_AT_ONCE):
        more = lists.offsets.read(reader, start, min(start + _OFFSETS_AT_ONCE, count))
        held, first = np.concatenate([held, more]), 0
        before = held * lists.values.row_bytes + np.arange(len(held)) * _OFFSET_BYTES
        while (limit := before[first] + in_place.PAGE_BYTES) < before[-1]:
            last = max(int(before.searchsorted(limit, "right")) - 1, first + 1)
            yield held[first : last + 1]
            first = last
        held = held[first:]
    if len(held) > 1:
        yield held


class _Pages:
    """The pages of some shards. Each array has an entry for each page."""

    def __init__(self, name: str, shards: Sequence[Lists]) -> None:
        """This reads all offsets once, and with that checks them."""
        self.longest = self.crc = 0  # of the rows' lengths
        found = []
        with naming(name), room_for_offsets() as memory:
            for number, lists in enumerate(shards):
                for offsets in _offsets_by_page(lists):
                    lengths = np.diff(offsets)
                    self.longest = max(self.longest, int(lengths.max()))
                    self.crc = crc32c(as_bytes(lengths).data, self.crc)
                    found.append((number, len(lengths), offsets[0], offsets[-1]))
                    memory.write((offsets - offsets[0]).data)
            self.offsets_file = offsets_file(name, memory)
        self.shards, self.rows, lows, highs = np.array(found, np.int64).reshape(-1, 4).T
        self.edges = edges_of(self.rows)
        entries = edges_of(self.rows + 1)
        width = shards[0].values.row_bytes
        origins = np.array([lists.values.offset for lists in shards])[self.shards]
        # By page, then by vector: the offsets and the items.
        self.payloads = np.column_stack([entries[:-1] * _OFFSET_BYTES, origins + lows * width])
        self.sizes = np.column_stack([(self.rows + 1) * _OFFSET_BYTES, (highs - lows) * width])


def _check_room(path: str, rows: int) -> None:
    if (nbytes := rows * _OFFSET_BYTES) > (available := linux.available_ram()):
        raise BudgetError(
            f"{path}: the offsets of its {rows} rows need {format_size(nbytes)} of RAM, and "
            f"{format_size(available)} is available; make a dataset of it with pager.convert"
        )


def _check_unchanged(lists: Lists) -> None:
    """The pump checks the files that it reads, but the offsets' own files are not among them."""
    stamps = {part.path: part.stamp for part in lists.offsets.parts() if isinstance(part, InFile)}
    for path, stamp in stamps.items():
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            if (status.st_size, status.st_mtime_ns) == stamp:
                continue
        raise changed_error(path)


class RaggedInPlace(Source):
    def __init__(
        self, path: str, fields: dict[str, Field], attrs: dict[str, Any], shards: list[Lists]
    ) -> None:
        """Every field is a name for the same rows, whose items have one dtype in all shards."""
        self.path, self.fields, self.attrs, self.history = path, fields, attrs, History()
        self._shards = shards
        self._edges = edges_of(np.array([lists.rows for lists in shards], np.int64))
        self.rows = int(self._edges[-1])
        _check_room(path, self.rows)
        self._pages = pages = _Pages(path, shards)
        self._item_bytes = int(pages.sizes[:, 1].sum())
        totals = Total(self.rows * _OFFSET_BYTES, pages.crc, pages.longest), Total(self._item_bytes)
        self.totals = dict.fromkeys(fields, totals)
        self._offsets_file = pages.offsets_file
        opener = opener_of(lists.values for lists in shards)
        # A file without bytes cannot be mapped, and its rows need none.
        self._item_files = [
            ArrayFile(lists.values, opener) if lists.values.shape[0] else self._offsets_file
            for lists in shards
        ]
        self._latest: tuple[object, PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedInPlace, (self.path, self.fields, self.attrs, self._shards)

    def traits(self, names: Sequence[str]) -> Traits:
        pages = self._pages
        page_bytes = int(align_up(pages.sizes, SECTOR_BYTES).sum(axis=1).max(initial=0))
        return Traits(
            file_edges=np.unique(self._edges),
            stored_bytes=int(pages.sizes.sum()),
            pages=len(pages.rows),
            max_page_rows=int(pages.rows.max(initial=1)),
            max_page_bytes=page_bytes * len(names),
            mappable=self._offsets_file.mappable,
            computed=not self._offsets_file.mappable,
        )

    def storage(self) -> dict[str, Any]:
        return {"in_place": True, "files": len(self._shards)}

    def signature(self, name: str) -> object:
        """The lengths of all rows count. Of the items, a few stand for the others."""
        values = [lists.values for lists in self._shards]
        edges = edges_of(np.array([array.shape[0] for array in values], np.int64))
        items, count = int(edges[-1]), in_place.SAMPLE_BYTES // values[0].row_bytes
        digest, reader = hashlib.blake2b(digest_size=16), HostReader()
        starts = np.arange(in_place.SAMPLES) * max(items - count, 0) // (in_place.SAMPLES - 1)
        samples = cut(starts, (starts + count).clip(None, items), edges) if items else ((), (), ())
        for start, stop, shard in zip(*samples, strict=True):
            low, high = int(start - edges[shard]), int(stop - edges[shard])
            digest.update(as_bytes(values[shard].read(reader, low, high)).data)
        return self.rows, self._pages.crc, digest.hexdigest()

    def verify(self, progress: bool | None) -> None:
        """There are no checksums, so this shows only that all can be read."""
        reader = HostReader()
        with progress_bar(progress, "verify", self._item_bytes) as advance:
            for lists in self._shards:
                _check_unchanged(lists)
                values, items = lists.values, lists.values.shape[0]
                step = max(in_place.PAGE_BYTES // values.row_bytes, 1)
                for start in range(0, items, step):
                    advance(values.read(reader, start, min(start + step, items)).nbytes)

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        reached = np.unique(cut(starts, stops, self._edges)[2]).tolist()
        shards = [shard for shard in reached if self._shards[shard].rows]
        for shard in shards:
            _check_unchanged(self._shards[shard])
        key, latest = (shards, len(names)), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._make_table(*key)
        return latest[1]

    def _make_table(self, shards: list[int], fields: int) -> PageTable:
        """Make a table of all pages of these shards."""
        pages, files = self._pages, dict[SourceFile, int]({self._offsets_file: 0})
        numbers = np.zeros(len(self._shards), np.int64)  # of each shard's file
        numbers[shards] = [files.setdefault(self._item_files[at], len(files)) for at in shards]
        chosen = np.flatnonzero(np.isin(pages.shards, shards))
        homes = np.column_stack([np.zeros_like(chosen), numbers[pages.shards[chosen]]])
        homes, payloads, sizes = (
            np.tile(each, fields) for each in (homes, pages.payloads[chosen], pages.sizes[chosen])
        )
        bodies = EXTENT.array(sizes.T.shape, file=homes.T, offset=payloads.T, nbytes=sizes.T)
        starts, stops = pages.edges[chosen], pages.edges[chosen + 1]
        return PageTable(list(files), starts, stops, bodies, payloads, sizes)
