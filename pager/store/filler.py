"""Cuts batches of any size into pages of one size."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.schema import Schema, schema_row_bytes, stored_order
from ..sizes import MiB
from .datafiles import DataFiles
from .intake import Batch

_BACKGROUND_BYTES = 1 * MiB  # smaller pages are written faster than they are handed to a thread


class PageFiller:
    """Holds two pages: the caller fills one while a thread sums and writes the other.

    An error of that thread is raised by a later `add` or `flush`.
    """

    def __init__(self, schema: Schema, page_bytes: int, files: DataFiles) -> None:
        self._names, self._files = stored_order(schema), files
        row_bytes = schema_row_bytes(schema)
        self._page_rows = max(page_bytes // max(row_bytes, 1), 1)
        self._in_background = self._page_rows * row_bytes >= _BACKGROUND_BYTES

        def page() -> list[NDArray[Any]]:
            fields = (schema[name] for name in self._names)
            return [np.empty((self._page_rows, *field.shape), field.dtype) for field in fields]

        self._filling, self._spare = page(), page()
        self._rows = 0
        self._thread = ThreadPoolExecutor(1, "pager-write")
        self._writing: Future[None] | None = None

    def add(self, batch: Batch) -> None:
        done = 0
        while done < batch.rows:
            rows = min(batch.rows - done, self._page_rows - self._rows)
            for name, vector in zip(self._names, self._filling, strict=True):
                target = vector[self._rows : self._rows + rows]
                np.copyto(target, batch.columns[name](done, done + rows), casting="equiv")
            done += rows
            self._rows += rows
            if self._rows == self._page_rows:
                self._emit(self._in_background)

    def flush(self) -> None:
        """Write all rows, ending with a short page if need be."""
        self._emit(in_background=False)

    def stop(self) -> None:
        """Drop unwritten rows, once the thread has ended."""
        self._thread.shutdown()

    def _emit(self, in_background: bool) -> None:
        if self._writing is not None:
            self._writing.result()
            self._writing = None
        if not self._rows:
            return
        rows, self._rows = self._rows, 0
        vectors = [vector[:rows] for vector in self._filling]
        if in_background:
            try:
                self._writing = self._thread.submit(self._files.add_page, vectors, rows)
            except RuntimeError:  # no thread can be had, as once the main thread has ended
                self._thread.shutdown(cancel_futures=True)
        if self._writing is None:
            self._files.add_page(vectors, rows)
        else:
            self._filling, self._spare = self._spare, self._filling
