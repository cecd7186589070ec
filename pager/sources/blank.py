"""Rows without fields, for a stream that gives nothing but their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES
from ..native.abi import EXTENT
from ..transfer.files import History
from .source import Source, Traits
from .table import PageTable

_PAGE_ROWS = 1 << 16  # which sets the size of a block


class Blank(Source):
    """It stands in for a source in one reader, and has no files."""

    def __init__(self, source: Source) -> None:
        self.path, self.rows, self.history = source.path, source.rows, History()
        self.fields, self.attrs, self.totals = {}, {}, {}

    def traits(self, names: Sequence[str]) -> Traits:
        return Traits(
            file_edges=np.array([0, self.rows]),
            stored_bytes=0,
            pages=-(-self.rows // _PAGE_ROWS),
            max_page_rows=_PAGE_ROWS,
            max_page_bytes=16 * SECTOR_BYTES,
            mappable=True,
        )

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        edges, no_vectors = np.array([0, self.rows]), np.zeros((1, 0), np.int64)
        return PageTable([], edges[:1], edges[1:], EXTENT.array((1,)), no_vectors, no_vectors)

    def signature(self, name: str) -> object:
        raise KeyError(name)

    def verify(self, progress: bool | None) -> None:
        """It has no bytes to check."""

    def storage(self) -> dict[str, Any]:
        return {}
