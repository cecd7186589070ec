"""Keeps the narrow parts of remote pages in RAM: their checksums, and fields such as labels.

A shuffle comes back to a page for each of its blocks. Every visit would make one request for a
sliver of the labels and one for a sliver of the checksums, each as slow as that for the rows.
"""

import collections
import os
import threading
import weakref
from collections.abc import Callable, Hashable

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Index
from ..formats.manifest import Manifest
from ..formats.page import SECTOR_BYTES, trailer_bytes
from ..formats.streams import align_up
from ..sizes import MiB

MOST_BYTES = 256 * MiB  # for all datasets of a process
_MOST_PART_BYTES = 4 * MiB
_NARROW_SHARE = 1 / 16  # of a dataset

Bytes = NDArray[np.uint8]
Range = tuple[int, int]  # a start and a stop


class _Part:
    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.is_settled = nbytes, threading.Event()
        self.data: Bytes | None = None  # it stays so if the request fails


class _Kept:
    """The parts that were used last."""

    def __init__(self) -> None:
        self._parts: collections.OrderedDict[tuple[object, Hashable], _Part]
        self._parts, self._nbytes, self._lock = collections.OrderedDict(), 0, threading.RLock()

    def claim(self, key: tuple[object, Hashable], nbytes: int) -> tuple[_Part, bool]:
        """Return a part, and whether it is new, so that the caller must fetch it."""
        with self._lock:
            if part := self._parts.get(key):
                self._parts.move_to_end(key)
                return part, False
            part = self._parts[key] = _Part(nbytes)
            self._nbytes += nbytes
            while self._nbytes > MOST_BYTES:
                self._nbytes -= self._parts.popitem(last=False)[1].nbytes
            return part, True

    def drop(self, owner: object, name: Hashable = None) -> None:
        """Drop one of an owner's parts, or by default all of them."""
        with self._lock:
            for key in [(owner, name)] if name else [k for k in list(self._parts) if k[0] is owner]:
                if part := self._parts.pop(key, None):
                    self._nbytes -= part.nbytes


_kept = _Kept()
os.register_at_fork(after_in_child=lambda: _Kept.__init__(_kept))  # no request would ever end


def _narrow_vectors(manifest: Manifest) -> list[int]:
    """Choose the smallest vectors, as far as all their pages can stay in RAM."""
    sizes = np.array([total.nbytes - total.saved for total in manifest.totals])
    order = sizes.argsort(kind="stable")
    room = min(sizes.sum() * _NARROW_SHARE, MOST_BYTES * 3 // 4)
    return [int(vector) for vector in order[sizes[order].cumsum() <= room]]


class NarrowParts:
    """One dataset's."""

    def __init__(self, manifest: Manifest) -> None:
        self._vectors, self._owner = _narrow_vectors(manifest), object()
        weakref.finalize(self, _kept.drop, self._owner).atexit = False

    def forget(self) -> None:
        _kept.drop(self._owner)

    def of_page(self, index: Index, page: int) -> list[Range]:
        """Find the parts of a file that belong to this page."""
        trailer, body = index.trailer_offsets.item(page), index.page_offsets.item(page)
        ranges = [(trailer, trailer + int(trailer_bytes(trailer - body)))]
        for vector in self._vectors:
            start = index.payload_offsets.item(page, vector)
            stop = start + index.payload_bytes.item(page, vector)
            ranges.append((start & -SECTOR_BYTES, align_up(stop, SECTOR_BYTES)))
        parts: list[Range] = []
        for start, stop in sorted(ranges):
            if parts and start <= parts[-1][1] + SECTOR_BYTES:
                start = (earlier := parts.pop())[0]
                stop = max(stop, earlier[1])
            parts.append((start, stop))
        return [(start, stop) for start, stop in parts if stop - start <= _MOST_PART_BYTES]

    def read(
        self, file: str, part: Range, offset: int, nbytes: int, fetch: Callable[[int, int], Bytes]
    ) -> Bytes:
        """Return a range that ends in or at this part. `fetch` takes an offset and a length.

        The first range to come brings the whole part along.
        """
        start, stop = part
        kept, is_new = _kept.claim((self._owner, (file, start)), stop - start)
        if is_new:
            try:
                first = min(offset, start)
                data = fetch(first, stop - first)
                kept.data = data[start - first :].copy()
            except BaseException:
                _kept.drop(self._owner, (file, start))
                raise
            finally:
                kept.is_settled.set()
            return data[offset - first :][:nbytes]
        if offset >= start and kept.data is None:
            kept.is_settled.wait()
        if offset < start or kept.data is None:
            return fetch(offset, nbytes)
        return kept.data[offset - start :][:nbytes]
