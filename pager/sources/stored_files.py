"""The data files of a snapshot, in a folder or under a URL."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import CorruptionError, FormatError, PagerError, naming
from ..formats.errors import check_size
from ..formats.frames import lane_bytes
from ..formats.index import MAX_INDEX_BYTES, Index, decode_index
from ..formats.lazy import lazy
from ..formats.manifest import FileEntry, Manifest
from ..formats.page import SECTOR_BYTES, SUM_BYTES, VECTOR_ALIGNMENT, trailer_bytes
from ..formats.schema import stored_vectors
from ..memory.views import host_view
from ..native import _core
from ..native.abi import EXTENT
from ..remote.objects import RemoteObject
from ..remote.retries import giving_up_at
from ..sizes import KiB
from ..store.bucket import Bucket
from ..store.home import Home
from ..transfer.files import SourceFile
from ..transfer.open_files import OpenFile, OpenFiles
from ..transfer.workspace import Workspace
from .encoded import DecodedFile

INDEXES = 2048  # a shuffle's window draws on up to 512 files
_TRAILERS, _TRAILER_BYTES = 1024, 64 * KiB  # that a reader of a URL keeps


def _check_size(path: str, nbytes: int, entry: FileEntry) -> None:
    check_size(path, nbytes, entry.nbytes, "what the manifest lists")


def _open_file(home: Home, entry: FileEntry, path: str) -> OpenFile:
    try:
        file = OpenFile(path)
    except FileNotFoundError:
        raise _missing(home, entry) from None
    _check_size(file.path, file.nbytes, entry)
    return file


def moved_error(home: Home) -> PagerError:
    return PagerError(f"{home.path}: the dataset was moved or removed after it was opened")


def _missing(home: Home, entry: FileEntry) -> PagerError:
    current = home.read_manifest()
    if current is None:
        return moved_error(home)
    if current is not None and entry not in current.files:
        return PagerError(
            f"{home.path}: the dataset was overwritten after it was opened; open it again"
        )
    return CorruptionError(
        f"{home.join(entry.name)}: the manifest lists this file, but it is missing"
    )


class DataFile(SourceFile):
    """A data file with its validated index."""

    def __init__(
        self, home: Home, manifest: Manifest, open_files: OpenFiles | None, at: int
    ) -> None:
        self.home, self.entry = home, (entry := manifest.files[at])
        path, open_anew = home.join(entry.name), functools.partial(_open_file, home, entry)
        opener = functools.partial(open_files.get, path, open_anew) if open_files else None
        super().__init__(path, entry.nbytes, opener)
        self.hold()
        if (nbytes := entry.nbytes - entry.index_offset) > MAX_INDEX_BYTES:
            raise FormatError(
                f"{self.path}: the index takes {nbytes} bytes; the limit is {MAX_INDEX_BYTES}"
            )
        raw = self.read(entry.index_offset, nbytes)
        self.index: Index = decode_index(raw, entry, manifest.fields, self.path)
        starts, stops = self.index.page_offsets, self.index.trailer_offsets
        self.bodies = EXTENT.array(
            starts.shape,
            offset=starts,
            nbytes=stops - starts,
            sums_offset=stops + VECTOR_ALIGNMENT,
            tag=starts // SECTOR_BYTES + entry.salt,
        )
        vectors = stored_vectors(manifest.fields)
        self._lanes = np.array([lane_bytes(vector.dtype) for vector in vectors])
        is_raw = np.array([not total.kinds for total in manifest.totals])
        if (self.index.first_marks[:, is_raw] >= 0).any():
            raise CorruptionError(
                f"{self.path}: it has encoded vectors that the manifest calls raw"
            )

    @lazy
    def decoded(self) -> DecodedFile:
        twin = copy.copy(self)  # so as to make no cycle
        return DecodedFile(twin, self.index, self.bodies, self._lanes)

    def read(self, offset: int, nbytes: int) -> bytes:
        """Read bytes that the caller is going to check. A short read fails that check."""
        opened = self.open()
        with naming(self.path):
            return os.pread(opened.fd, nbytes, offset)

    def check_size(self) -> None:
        """Raise unless it has the size that the manifest lists. Opening checks a local file."""


class _RemoteFile(DataFile):
    mappable, is_remote = False, True

    def __init__(
        self, home: Bucket, manifest: Manifest, trailers: dict[object, bytes], at: int
    ) -> None:
        entry, cache = manifest.files[at], home.url.cache
        url = home.url.with_cache(cache and cache.for_source(home.path, manifest.files[0].name))
        self._object = RemoteObject(url / entry.name, entry.nbytes, entry.index_crc)
        self._trailers, self._failures = trailers, dict[int, BaseException]()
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
            raise _missing(self.home, self.entry) from None

    def read(self, offset: int, nbytes: int) -> bytes:
        with self._if_it_is_there():
            return self._object.read(offset, nbytes)

    def check_size(self) -> None:
        if (nbytes := self.home.size_of(self.entry.name)) is None:
            raise _missing(self.home, self.entry)
        _check_size(self.path, nbytes, self.entry)

    def filler(self, workspace: Workspace) -> object:
        return giving_up_at(workspace.unwanted)(self._fill), self._failures

    def _fill(self, offset: int, nbytes: int, address: int) -> None:
        """Fetch a range. A page's trailer is fetched once, with the rows if those end there."""
        out, index = host_view(address, (nbytes,), np.dtype(np.uint8), None), self.index
        page = int(index.page_offsets.searchsorted(offset, "right")) - 1
        start = int(index.trailer_offsets[page])
        key, size = (self.entry.name, page), int(trailer_bytes(self.bodies[page, EXTENT.nbytes]))
        if offset + nbytes < start or size > _TRAILER_BYTES:
            with self._if_it_is_there():
                return self._object.read_into(offset, out)
        first = min(offset, start)
        if first < start or (raw := self._trailers.get(key)) is None:
            raw = self.read(first, start + size - first)
            if len(self._trailers) >= _TRAILERS:
                self._trailers.clear()
            self._trailers[key] = raw[-size:]
        out[:] = np.frombuffer(raw, np.uint8, nbytes, offset - first)

    def explain(self, fault: _core.Fault) -> BaseException | None:
        if fault.kind == _core.FAULT_CHECKSUM:  # it may have been spoilt on its way
            page = int(self.index.page_offsets.searchsorted(fault.offset, "right")) - 1
            self._trailers.clear()
            start, sums = self.bodies[page, [EXTENT.offset, EXTENT.sums_offset]].tolist()
            self._object.forget(fault.offset)
            self._object.forget(sums + (fault.offset - start) // SECTOR_BYTES * SUM_BYTES)
        return self._failures.pop(fault.offset, None) if fault.kind == _core.FAULT_RAISED else None


def data_files(home: Home, manifest: Manifest) -> Callable[[int], DataFile]:
    """Return a function that opens a data file by its number, and caches those used last."""
    if isinstance(home, Bucket):
        trailers = dict[object, bytes]()
        return functools.lru_cache(INDEXES)(
            functools.partial(_RemoteFile, home, manifest, trailers)
        )
    return functools.lru_cache(INDEXES)(functools.partial(DataFile, home, manifest, OpenFiles()))
