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
        firsts = table.starts[pages].tolist()
        if self._seen.issuperset(firsts):
            return
        new = pages[[first not in self._seen for first in firsts]]
        self._seen.update(firsts)
        for file, start, size in self._narrow_parts(table, np.unique(new)).tolist():
            with contextlib.suppress(OSError):  # the read itself will tell
                opened = table.files[file].open()
                for at in range(start, start + size, _ADVICE_BYTES):
                    length = min(start + size - at, _ADVICE_BYTES)
                    os.posix_fadvise(opened.fd, at, length, os.POSIX_FADV_WILLNEED)

    def _narrow_parts(self, table: PageTable, pages: Int64s) -> Int64s:
        """Return the file, the offset and the size of each narrow vector and of each trailer."""
        sizes = table.sizes[pages]
        most = self._share * sizes.sum(axis=1, keepdims=True)
        narrow = sizes <= most
        narrow &= (sizes * narrow).sum(axis=1, keepdims=True) <= most
        members = [EXTENT.file, EXTENT.offset, EXTENT.nbytes]
        files, offsets, nbytes = table.vector_bodies[:, pages][..., members].T
        vectors = np.stack([files, table.payloads[pages], sizes], axis=-1)[narrow]
        trailers = np.stack([files, offsets + nbytes, trailer_bytes(nbytes)], axis=-1)
        is_new = np.diff(trailers, axis=1, prepend=-1).any(axis=-1)  # vectors often share a body
        return np.unique(np.concatenate([vectors, trailers[is_new]]), axis=0)
