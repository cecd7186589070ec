"""Arrays of other formats as a source. Its pages are just runs of rows of about one size."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..formats.dtypes import as_bytes
from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.outside.arrays import Array, InChunkFiles, InFile
from ..formats.page import SECTOR_BYTES
from ..formats.schema import Field, row_bytes, schema_row_bytes
from ..formats.streams import align_up
from ..native.abi import EXTENT
from ..order.chunking import Bands
from ..order.intervals import cut, edges_of
from ..progress import progress_bar
from ..sizes import KiB, MiB
from ..transfer.files import History
from .array_chunks import Shard, chunk_bytes, chunked_parts, upcoming
from .array_files import ArrayFile, first_offset, is_plain, opener_of
from .chunks import ChunkCache
from .computed import ComputedFile, HostReader
from .source import Source, Traits
from .table import PageTable

PAGE_BYTES = 32 * MiB
_SECTION_PAGES = 256  # a table has whole sections
SAMPLES, SAMPLE_BYTES = 5, 64 * KiB  # of the values that stand for all in a signature


class InPlace(Source):
    def __init__(
        self, path: str, fields: dict[str, Field], attrs: dict[str, Any], shards: list[Shard]
    ) -> None:
        """Each shard has an array for each field, with its dtype in either byte order."""
        self.path, self.fields, self.attrs, self.history = path, fields, attrs, History()
        self._given = shards
        self._shards = [shard for shard in shards if next(iter(shard.values())).shape[0]]
        counts = np.array([next(iter(s.values())).shape[0] for s in self._shards], np.int64)
        self._edges = edges_of(counts)
        self.rows = int(self._edges[-1])
        nbytes = schema_row_bytes(fields)
        most = max(PAGE_BYTES // nbytes, 1) if nbytes else max(self.rows, 1)
        tallest = np.array(
            [self._tallest(shard, list(fields))[0] for shard in self._shards], np.int64
        )
        self._page_rows = np.where(tallest <= most, most // tallest * tallest, most).clip(1, counts)
        self.totals = {name: [Total(self.rows * row_bytes(fields[name]))] for name in fields}
        sections = (
            np.arange(first, first + count, _SECTION_PAGES * rows)
            for first, count, rows in zip(self._edges, counts, self._page_rows, strict=False)
        )
        self._sections = np.concatenate([*sections, [self.rows]])
        self._opener = opener_of(array for shard in shards for array in shard.values())
        self._files: dict[object, ArrayFile | ComputedFile] = {}
        self._computed = {
            name
            for shard in self._shards
            for name, array in shard.items()
            if not isinstance(array, InFile | InChunkFiles)
        }
        self._traits: dict[tuple[str, ...], Traits] = {}
        self._latest: tuple[object, PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return InPlace, (self.path, self.fields, self.attrs, self._given)

    def traits(self, names: Sequence[str]) -> Traits:
        if (key := tuple(names)) not in self._traits:
            self._traits[key] = self._find_traits(names)
        return self._traits[key]

    def _find_traits(self, names: Sequence[str]) -> Traits:
        page_rows = int(self._page_rows.max(initial=0))
        widths = [row_bytes(self.fields[name]) for name in names]
        chunked = [
            {part for n in names for part in chunked_parts(shard[n])} for shard in self._shards
        ]
        return Traits(
            file_edges=self._edges,
            stored_bytes=self.rows * schema_row_bytes(self.fields),
            pages=int((-(-np.diff(self._edges) // self._page_rows)).sum()),
            max_page_rows=max(page_rows, 1),
            max_page_bytes=sum(align_up(page_rows * width, SECTOR_BYTES) for width in widths),
            mappable=all(is_plain(shard[name]) for shard in self._shards for name in names),
            remote=any(part.is_remote for parts in chunked for part in parts),
            computed=not self._computed.isdisjoint(names),
            bands=self._bands(names),
            max_band_bytes=max((sum(p.band_bytes for p in parts) for parts in chunked), default=0),
            max_chunk_bytes=max((chunk_bytes(p) for parts in chunked for p in parts), default=0),
        )

    def storage(self) -> dict[str, Any]:
        return {"in_place": True, "files": len(self._given)}

    def signature(self, name: str) -> object:
        """Reading all values would take too long, so a few stand for them."""
        digest, width = hashlib.blake2b(digest_size=16), row_bytes(self.fields[name])
        for row in {
            (self.rows - 1) * at // (SAMPLES - 1): 0 for at in range(SAMPLES * bool(self.rows))
        }:
            shard = int(self._edges.searchsorted(row, "right")) - 1
            array, start = self._shards[shard][name], row - int(self._edges[shard])
            stop = min(start + SAMPLE_BYTES // max(width, 1) + 1, array.shape[0])
            values = array.read(HostReader(ChunkCache()), start, stop)
            digest.update(as_bytes(values.astype(values.dtype.newbyteorder("="))).data)
        heights = [
            [part.chunks[0] for part in chunked_parts(shard[name])] for shard in self._shards
        ]
        shards = self._edges.tolist(), heights
        return self.rows, digest.hexdigest(), shards if any(heights) else None

    def verify(self, progress: bool | None) -> None:
        """These formats have few checksums or none, so this shows only that all can be read."""
        total = self.rows * schema_row_bytes(self.fields)
        with (
            progress_bar(progress, "verify", total) as advance,
            contextlib.closing(HostReader()) as reader,
        ):
            for shard, step in zip(self._shards, self._page_rows.tolist(), strict=True):
                for array in shard.values():
                    for start in range(0, array.shape[0], step):
                        advance(array.read(reader, start, min(start + step, array.shape[0])).nbytes)

    def _tallest(self, shard: Shard, names: Sequence[str]) -> tuple[int, str]:
        """Return the height of the tallest band in a shard, and the name of its field.

        A field that is much narrower than the widest has no say, as its chunks can wait in memory.
        """
        least = max(shard[name].row_bytes for name in names) / 8
        found = (
            (min(part.chunks[0], part.shape[0]), name)
            for name in names
            for part in chunked_parts(shard[name])
            if shard[name].row_bytes >= least
        )
        return max(found, default=(1, ""))

    def _bands(self, names: Sequence[str]) -> Bands | None:
        found = [self._tallest(shard, names) for shard in self._shards]
        height, name = max(found, default=(1, ""))
        heights = np.array([height for height, _ in found], np.int64)
        return Bands(self._edges, heights, name) if height > 1 else None

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        sections = np.unique(cut(starts, stops, self._sections)[2])
        key, latest = (sections.tolist(), list(names)), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._make_table(sections, key[1])
        for file in latest[1].files:
            assert isinstance(file, ArrayFile | ComputedFile)
            for part in file.array.parts():
                part.check()
        return latest[1]

    def _file(self, array: Array) -> ArrayFile | ComputedFile:
        key = array.path if is_plain(array) else array
        if file := self._files.get(key):
            return file
        if isinstance(array, InFile | InChunkFiles):
            return self._files.setdefault(key, ArrayFile(array, self._opener))
        return self._files.setdefault(key, ComputedFile(array))

    def _make_table(self, sections: Int64s, names: list[str]) -> PageTable:
        lows, highs = self._sections[sections], self._sections[sections + 1]
        shards = self._edges.searchsorted(lows, "right") - 1
        runs = list(map(np.arange, lows, highs, self._page_rows[shards]))
        starts, owners = np.concatenate(runs), np.arange(len(runs)).repeat(list(map(len, runs)))
        stops = np.minimum(starts + self._page_rows[shards][owners], highs[owners])
        arrays = [[self._shards[shard][name] for name in names] for shard in shards.tolist()]
        files: dict[ArrayFile | ComputedFile, int] = {}
        numbers = [[files.setdefault(self._file(a), len(files)) for a in each] for each in arrays]
        offsets = np.array([list(map(first_offset, each)) for each in arrays])[owners]
        widths = np.array([row_bytes(self.fields[name]) for name in names])
        payloads = offsets + (starts - self._edges[shards][owners])[:, None] * widths
        sizes = (stops - starts)[:, None] * widths
        bodies = EXTENT.array(
            sizes.T.shape, file=np.array(numbers)[owners].T, offset=payloads.T, nbytes=sizes.T
        )
        is_computed = not self._computed.isdisjoint(names)
        notify = functools.partial(upcoming, self._shards, self._edges, names)
        pages = list(files), starts, stops, bodies, payloads, sizes
        return PageTable(*pages, notify=notify if is_computed else None)
