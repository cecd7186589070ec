"""Data files under a URL, whose bytes C asks Python for."""

import contextlib
import functools
from collections.abc import Callable, Iterator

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
from .narrow_parts import NarrowParts
from .stored_files import DataFile, check_listed_size, missing_error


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
        return giving_up_at(workspace.unwanted)(self._fill), self._failures

    def _fill(self, offset: int, nbytes: int, address: int) -> None:
        out, remote = host_view(address, (nbytes,), np.dtype(np.uint8), None), self._object
        part = self._parts.part_at(self.index, offset + nbytes - 1)
        with self._if_it_is_there():
            if not (part and self._parts.read(self.entry.name, part, offset, out, remote.read)):
                remote.read_into(offset, out)

    def explain(self, fault: _core.Fault) -> BaseException | None:
        if fault.kind == _core.FAULT_CHECKSUM:  # it may have been spoilt on its way
            page = int(self.index.page_offsets.searchsorted(fault.offset, "right")) - 1
            self._parts.forget()
            start, sums = self.bodies[page, [EXTENT.offset, EXTENT.sums_offset]].tolist()
            self._object.forget(fault.offset)
            self._object.forget(sums + (fault.offset - start) // SECTOR_BYTES * SUM_BYTES)
        return self._failures.pop(fault.offset, None) if fault.kind == _core.FAULT_RAISED else None


def remote_files(home: Bucket, manifest: Manifest) -> Callable[[int], DataFile]:
    """Return a function that opens a data file by its number."""
    return functools.partial(_RemoteFile, home, manifest, NarrowParts(manifest))
