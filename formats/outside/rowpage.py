"""XGBoost's external-memory cache, `.row.page`: pages of a sparse matrix, at alignment 8.

A page is a vector of u64 row offsets, a vector of entries unless the last offset is 0, and the u64
number of its first row. The file does not say how many columns there are.
"""

import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import CorruptionError
from ..streams import AlignedReadStream, read_vec
from .contents import CellBatch, Cells, Contents, Member, Request
from .members import stated_width

_ENTRY = np.dtype([("column", "<u4"), ("value", "<f4")])


def _pages(path: str, mapping: Any) -> Iterator[tuple[Any, Any, float]]:
    stream, rows = AlignedReadStream(mapping, 8), None
    while stream.remaining:
        place = f"{path}: the page at offset {stream.tell()}"
        try:
            offsets = read_vec(stream, np.int64)
            has_entries = len(offsets) and offsets[-1]
            entries = read_vec(stream, _ENTRY) if has_entries else np.empty(0, _ENTRY)
            first = int(stream.read(8).view("<u8")[0])
        except CorruptionError as error:
            raise CorruptionError(f"{place}: {error}") from None
        ends = offsets[[0, -1]].tolist() if len(offsets) else None
        if ends != [0, len(entries)] or (offsets[1:] < offsets[:-1]).any():
            raise CorruptionError(f"{place}: its offsets do not ascend to {len(entries)} entries")
        if rows not in (None, first):
            raise CorruptionError(f"{place} starts at row {first}, but row {rows} comes next")
        rows = first + len(offsets) - 1
        yield offsets, entries, stream.tell() / len(mapping)


def open_row_page(path: str, *, n_features: int | None = None) -> Contents:
    def batch(offsets: Any, entries: Any, done: float) -> CellBatch:
        entries = entries[offsets[0] : offsets[-1]]
        indices, values = entries["column"].copy(), entries["value"].copy()
        width = stated_width(indices, n_features, path)
        cells = Cells(values, offsets=offsets - offsets[0], indices=indices, width=width)
        return CellBatch({"data": cells}, done)

    def stream(request: Request) -> Iterator[CellBatch]:
        yield batch(np.zeros(1, np.int64), np.empty(0, _ENTRY), 0.0)
        if not os.path.getsize(path):
            return
        with open(path, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        step = max(request.batch_bytes // 8, 1)
        for offsets, entries, done in _pages(path, mapping):
            while len(offsets) > 1:
                rows = max(offsets[:step].searchsorted(offsets[0] + step) - 1, 1)
                yield batch(offsets[: rows + 1], entries, done)
                offsets = offsets[rows:]
                mapping.madvise(mmap.MADV_DONTNEED)  # keeps memory flat

    return Contents(path, {"data": Member()}, inferred=True, stream=stream)
