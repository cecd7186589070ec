"""Brings the narrow parts of pages into the page cache, in one read each.

A shuffle comes back to a page for each of its blocks. From a cold disk, every visit would read a
sliver of the labels and one of the checksums, and each read takes the disk time, however short.
"""

import contextlib
import os

import numpy as np

from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, SUM_BYTES, trailer_bytes
from ..native.abi import EXTENT
from ..sizes import KiB
from ..transfer.transport import cacheable_bytes
from .table import PageTable

_ADVICE_BYTES = 256 * KiB  # the kernel cuts longer advice short


class Warmer:
    def __init__(self, pass_share: float, stored_bytes: int) -> None:
        """A pass reads `pass_share` of the rows, and warming may add a sixteenth to that."""
        self._share = min(pass_share / 16, cacheable_bytes() / 8 / max(stored_bytes, 1))
        self._seen: set[int] = set()  # by the first row

    def warm(self, table: PageTable, pages: Int64s) -> None:
        """Advise the kernel of these pages of a stored table, without waiting for the disk."""
        if self._share < SUM_BYTES / SECTOR_BYTES:
            return
        if self._seen.issuperset(table.starts[pages].tolist()):
            return
        for page in np.unique(pages).tolist():
            if (row := table.starts.item(page)) not in self._seen:
                self._seen.add(row)
                with contextlib.suppress(OSError):  # the read itself will tell
                    self._advise(table, page)

    def _advise(self, table: PageTable, page: int) -> None:
        sizes = table.sizes[page]
        narrow = sizes <= self._share * sizes.sum()
        narrow &= sizes[narrow].sum() <= self._share * sizes.sum()
        members = [EXTENT.file, EXTENT.offset, EXTENT.nbytes]
        files, offsets, nbytes = table.vector_bodies[:, page, members].T
        vectors = np.column_stack([files, table.payloads[page], sizes])[narrow]
        trailers = np.column_stack([files, offsets + nbytes, trailer_bytes(nbytes)])
        for file, start, size in dict.fromkeys(map(tuple, [*vectors.tolist(), *trailers.tolist()])):
            opened = table.files[file].open()
            for at in range(start, start + size, _ADVICE_BYTES):
                length = min(start + size - at, _ADVICE_BYTES)
                os.posix_fadvise(opened.fd, at, length, os.POSIX_FADV_WILLNEED)
