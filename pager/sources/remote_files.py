"""Data files under a URL, whose bytes C asks Python for."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Iterator
from threading import Event

import numpy as np

from ..errors import CorruptionError
from ..formats.manifest import Manifest
from ..formats.page import SECTOR_BYTES, SUM_BYTES
from ..memory.views import host_view
from ..native import _core
from ..native.abi import EXTENT
from ..remote.objects import RemoteObject
from ..remote.retries import giving_up_at
from ..store.bucket import Bucket
from ..transfer.workspace import Workspace
from .narrow_parts import Bytes, NarrowParts
from .stored_files import DataFile, check_listed_size, missing_error

_PAGES = 256  # of a file, for which the places of the narrow parts are remembered


class _RemoteFile(DataFile):
    mappable, is_remote = False, True

    def __init__(self, home: Bucket, manifest: Manifest, parts: NarrowParts, at: int) -> None:
        entry, cache = manifest.files[at], home.url.cache
        url = home.url.with_cache(cache and cache.for_source(home.path, manifest.files[0].name))
        self._object = RemoteObject(url / entry.name, entry.nbytes, entry.index_crc)
        self._parts, self._failures = parts, dict[int, BaseException]()
        try:
            super().__init__(home, manifest, None, at)
        except CorruptionError:
            self._object.forget()
            raise
        self._page_offsets: list[int] = self.index.page_offsets.tolist()
        self._parts_of = functools.lru_cache(_PAGES)(functools.partial(parts.of_page, self.index))

    @contextlib.contextmanager
    def _if_it_is_there(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise missing_error(self.home, self.entry) from None

    def read(self, offset: int, nbytes: int) -> bytes:
        with self._if_it_is_there():
            return self._object.read(offset, nbytes).tobytes()

    def check_size(self) -> None:
        if (nbytes := self.home.size_of(self.entry.name)) is None:
            raise missing_error(self.home, self.entry)
        check_listed_size(self.path, nbytes, self.entry)

    def filler(self, workspace: Workspace) -> object:
        return functools.partial(self._fill, workspace.unwanted), self._failures

    def _fill(self, unwanted: Event, offset: int, nbytes: int, address: int) -> Bytes | None:
        """Return the bytes for C to copy, except that the cache on disk reads them into place."""
        end = offset + nbytes
        for start, stop in self._parts_of(self._page_at(end - 1)):
            if start <= end <= stop:
                fetch = functools.partial(self._fetch, unwanted)
                return self._parts.read(self.entry.name, (start, stop), offset, nbytes, fetch)
        if not self._object.url.cache:
            return self._fetch(unwanted, offset, nbytes)
        with giving_up_at(unwanted), self._if_it_is_there():
            self._object.read_into(offset, host_view(address, (nbytes,), np.dtype(np.uint8), None))
        return None

    def _fetch(self, unwanted: Event, offset: int, nbytes: int) -> Bytes:
        with giving_up_at(unwanted), self._if_it_is_there():
            return self._object.read(offset, nbytes)

    def _page_at(self, offset: int) -> int:
        """NumPy's search would let go of the GIL, which a busy loop is slow to give back."""
        return bisect.bisect_right(self._page_offsets, offset) - 1

    def explain(self, fault: _core.Fault) -> BaseException | None:
        if fault.kind == _core.FAULT_CHECKSUM:  # it may have been spoilt on its way
            page = self._page_at(fault.offset)
            self._parts.forget()
            start, sums = self.bodies[page, [EXTENT.offset, EXTENT.sums_offset]].tolist()
            self._object.forget(fault.offset)
            self._object.forget(sums + (fault.offset - start) // SECTOR_BYTES * SUM_BYTES)
        return self._failures.pop(fault.offset, None) if fault.kind == _core.FAULT_RAISED else None


def remote_files(home: Bucket, manifest: Manifest) -> Callable[[int], DataFile]:
    """Return a function that opens a data file by its number."""
    return functools.partial(_RemoteFile, home, manifest, NarrowParts(manifest))
