"""Cuts batches of any size into pages of one size."""

import bisect
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..background import Helper, Task
from ..formats.schema import Schema, field_vectors, schema_row_bytes, stored_order, stored_vectors
from ..sizes import MiB
from .datafiles import DataFiles
from .intake import GivenBatch

_BACKGROUND_BYTES = 1 * MiB  # smaller pages are written faster than they are handed to a thread


class _Page:
    """The vectors of one page, in stored order."""

    def __init__(self, schema: Schema, max_rows: int) -> None:
        self._names = stored_order(schema)
        rows = max_rows if max_rows > 1 else 0  # a row may be of any size, and never come
        entries = {"rows": rows, "offsets": max_rows + 1, "items": 0}
        self._buffers: list[NDArray[Any]] = [
            np.empty((entries[vector.role], *vector.shape), vector.dtype)
            for vector in stored_vectors(schema)
        ]
        self._used = [0] * len(self._buffers)
        self.rows = self.nbytes = 0

    def add(self, batch: GivenBatch, start: int, stop: int, nbytes: int) -> None:
        at = 0
        for name in self._names:
            fetches, offsets = batch.columns[name].fetches, batch.columns[name].offsets
            low, high = start, stop
            if offsets is not None:
                low, high = int(offsets[start]), int(offsets[stop])
                first = start + 1 if self.rows else start
                self._append(at, offsets[first : stop + 1] + (self._used[at + 1] - low))
                at += 1
            for fetch in fetches:
                self._append(at, fetch(low, high))
                at += 1
        self.rows += stop - start
        self.nbytes += nbytes

    def _append(self, at: int, entries: NDArray[Any]) -> None:
        buffer, used = self._buffers[at], self._used[at]
        if (needed := used + len(entries)) > len(buffer):
            larger = np.empty((max(needed, 2 * used), *buffer.shape[1:]), buffer.dtype)
            larger[:used] = buffer[:used]
            buffer = self._buffers[at] = larger
        np.copyto(buffer[used:needed], entries, casting="equiv")
        self._used[at] = needed

    def take(self) -> tuple[list[NDArray[Any]], int]:
        """Empties the page, and returns its vectors and their count of rows.

        They stay valid until the next `add`.
        """
        taken = [b[:used] for b, used in zip(self._buffers, self._used, strict=True)], self.rows
        self._used = [0] * len(self._used)
        self.rows = self.nbytes = 0
        return taken


class PageFiller:
    """Holds two pages: the caller fills one while a thread sums and writes the other.

    An error of that thread is raised by a later `add` or `flush`.
    """

    def __init__(self, schema: Schema, page_bytes: int, files: DataFiles) -> None:
        self._files, self._page_bytes = files, page_bytes
        self._roles = [vector.role for vector in stored_vectors(schema)]
        self._row_bytes = schema_row_bytes(schema)
        self._item_bytes = {
            name: sum(vector.width for vector in field_vectors(field)[1:])
            for name, field in schema.items()
            if field.kind != "dense"
        }
        self._max_rows = max(page_bytes // max(self._row_bytes, 1), 1)
        self._filling, self._spare = _Page(schema, self._max_rows), _Page(schema, self._max_rows)
        self._helper = Helper("pager-write")
        self._writing: Task | None = None

    def add(self, batch: GivenBatch) -> None:
        ragged = [
            (offsets, width)
            for name, width in self._item_bytes.items()
            if (offsets := batch.columns[name].offsets) is not None
        ]

        def bytes_before(row: int) -> int:
            return row * self._row_bytes + sum(int(at[row]) * width for at, width in ragged)

        done = 0
        while done < batch.rows:
            page = self._filling
            stop = min(batch.rows, done + self._max_rows - page.rows)
            limit = bytes_before(done) + self._page_bytes - page.nbytes
            if bytes_before(stop) > limit:
                fitting = bisect.bisect_right(range(stop), limit, done, key=bytes_before) - 1
                stop = max(fitting, done if page.rows else done + 1)
            if stop > done:
                page.add(batch, done, stop, bytes_before(stop) - bytes_before(done))
            done = stop
            if done < batch.rows or page.rows == self._max_rows:
                self._emit(in_background=page.nbytes >= _BACKGROUND_BYTES)

    def flush(self) -> None:
        """Write all rows, ending with a short page if need be."""
        self._emit(in_background=False)

    def stop(self) -> None:
        """Drop unwritten rows, once the thread has ended."""
        self._helper.stop()

    def _emit(self, in_background: bool) -> None:
        if self._writing is not None:
            self._writing.wait()
            self._writing = None
        if not self._filling.rows:
            return
        write = functools.partial(self._files.add_page, self._roles, *self._filling.take())
        if in_background:
            self._writing = self._helper.submit(write)
            self._filling, self._spare = self._spare, self._filling
        else:
            write()
