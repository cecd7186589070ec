"""A dataset as of one commit: finds the blocks that hold any runs of rows."""

import bisect
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import CorruptionError, FormatError, PagerError, naming
from ..formats.index import MAX_INDEX_BYTES, Index, Int64s, decode_index
from ..formats.manifest import FileEntry, Manifest
from ..formats.page import SECTOR_BYTES, SUM_BYTES, VECTOR_ALIGNMENT
from ..formats.schema import row_bytes, stored_order
from ..formats.streams import align_up
from ..transfer.block import Block, History, OpenFile
from .folder import Folder

_OPEN_FILES = 16  # per dataset, beside those that a prefetcher is reading
_PAGES_PER_PLAN = 128  # planning one alone costs the training loop nearly as much as planning many


class DataFile(OpenFile):
    """An open data file with its validated index."""

    def __init__(self, folder: Folder, manifest: Manifest, number: int, history: History) -> None:
        self.entry = entry = manifest.files[number]
        try:
            super().__init__(folder.join(entry.name), history)
        except FileNotFoundError:
            raise _missing(folder, entry) from None
        if self.nbytes != entry.nbytes:
            problem = "is cut short" if self.nbytes < entry.nbytes else "is too long"
            raise CorruptionError(
                f"{self.path}: the file {problem}: it has {self.nbytes} bytes, and the manifest "
                f"says {entry.nbytes}"
            )
        if (nbytes := entry.nbytes - entry.index_offset) > MAX_INDEX_BYTES:
            raise FormatError(
                f"{self.path}: the index takes {nbytes} bytes; the limit is {MAX_INDEX_BYTES}"
            )
        raw = self.read(entry.index_offset, nbytes)
        self.index: Index = decode_index(raw, entry, manifest.fields, self.path)

    def read(self, offset: int, nbytes: int) -> bytes:
        """Bytes that the caller checks. A short read fails that check."""
        with naming(self.path):
            return os.pread(self.fd, nbytes, offset)

    def extents(self, pages: Int64s, starts: Int64s, stops: Int64s) -> Int64s:
        """job.h's Extent for ranges of whole sectors, each within the body of its page."""
        index = self.index
        extents = np.zeros((len(pages), 5), np.int64)
        extents[:, 1] = starts
        extents[:, 2] = stops - starts
        skipped = (starts - index.page_offsets[pages]) // (SECTOR_BYTES // SUM_BYTES)
        extents[:, 3] = index.trailer_offsets[pages] + (skipped + VECTOR_ALIGNMENT)
        extents[:, 4] = starts // SECTOR_BYTES + self.entry.salt
        return extents


def _missing(folder: Folder, entry: FileEntry) -> PagerError:
    current = folder.read_manifest()
    if current is not None and entry not in current.files:
        return PagerError(
            f"{folder.path}: the dataset was overwritten after it was opened; open it again"
        )
    return CorruptionError(
        f"{folder.join(entry.name)}: the manifest lists this file, but it is missing"
    )


class Snapshot:
    """Files are opened as they are needed, so making one takes no I/O."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.file_edges = [0, *itertools.accumulate(entry.rows for entry in manifest.files)]
        self.rows = self.file_edges[-1]
        self.pages = sum(entry.pages for entry in manifest.files)
        self._columns = {name: at for at, name in enumerate(stored_order(manifest.fields))}
        self._widths = np.array([row_bytes(manifest.fields[n]) for n in self._columns], np.int64)
        opener = functools.partial(DataFile, folder, manifest, history=History())
        self._open = functools.lru_cache(_OPEN_FILES)(opener)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.folder, self.manifest)

    def file_number(self, row: int) -> int:
        return bisect.bisect_right(self.file_edges, row) - 1

    def max_block_bytes(self, names: Sequence[str]) -> int:
        """The most that the block of these fields of one page can take."""
        widths = [int(self._widths[self._columns[name]]) for name in names]
        sizes = {(entry.max_page_rows, entry.max_page_bytes) for entry in self.manifest.files}
        return max(
            (
                min(sum(align_up(rows * w, SECTOR_BYTES) + SECTOR_BYTES for w in widths), nbytes)
                for rows, nbytes in sizes
            ),
            default=0,
        )

    def locate(self, starts: Int64s, counts: Int64s, names: Sequence[str]) -> Block:
        """The block for runs of rows. All are in one file, and none crosses the end of a page."""
        start = int(starts[0])
        number = self.file_number(start)
        file = self._open(number)
        extents, offsets = self._place(file, starts - self.file_edges[number], counts, names)
        return Block(file, extents, int(extents[:, 2].sum()), offsets, start, int(counts.sum()))

    def page_blocks(self, start: int, stop: int, names: Sequence[str]) -> Iterator[Block]:
        """The rows from `start` up to `stop`, as one block for each page that holds some."""
        while start < stop:
            number = self.file_number(start)
            file, first = self._open(number), self.file_edges[number]
            page = int(file.index.row_edges.searchsorted(start - first, "right")) - 1
            edges = file.index.row_edges[page : page + _PAGES_PER_PLAN + 1]
            edges = np.unique(edges.clip(start - first, stop - first))
            counts = np.diff(edges)
            extents, offsets = self._place(file, edges[:-1], counts, names)
            page_offsets = file.index.page_offsets[page : page + len(counts)]
            cuts = np.append(extents[:, 1].searchsorted(page_offsets), len(extents))
            bases = np.append(0, extents[:, 2].cumsum())[cuts]
            offsets -= bases[:-1, None]
            columns = (
                cuts[:-1].tolist(),
                cuts[1:].tolist(),
                np.diff(bases).tolist(),
                counts.tolist(),
            )
            for at, (low, high, nbytes, rows) in enumerate(zip(*columns, strict=True)):
                yield Block(file, extents[low:high], nbytes, offsets[at : at + 1], start, rows)
                start += rows

    def _place(
        self, file: DataFile, rows: Int64s, counts: Int64s, names: Sequence[str]
    ) -> tuple[Int64s, Int64s]:
        """A block's `extents` and `offsets`, for runs that start at these rows of the file."""
        index = file.index
        columns = [self._columns[name] for name in names]
        widths = self._widths[columns]
        pages = index.row_edges.searchsorted(rows, "right") - 1
        skipped = (rows - index.row_edges[pages])[:, None] * widths
        lows = (index.payload_offsets[pages[:, None], columns] + skipped).ravel()
        highs = lows + (counts[:, None] * widths).ravel()

        # Widen each byte range to whole sectors, and join those that touch. Trailers lie between
        # pages, so no extent leaves its page.
        order = lows.argsort()
        firsts = lows[order] & -SECTOR_BYTES
        lasts = np.maximum.accumulate((highs[order] + (SECTOR_BYTES - 1)) & -SECTOR_BYTES)
        apart = np.ones(len(order) + 1, bool)
        apart[1:-1] = firsts[1:] > lasts[:-1]
        opens, closes = apart[:-1], apart[1:]
        extents = file.extents(pages[order[opens] // len(columns)], firsts[opens], lasts[closes])

        shifts = extents[:, 2].cumsum() - lasts[closes]  # from the file to the block
        lows[order] += shifts[opens.cumsum() - 1]
        return extents, lows.reshape(len(rows), len(columns))
