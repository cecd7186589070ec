"""The data files of a snapshot, each with its index."""

import copy
import functools
import os
from collections.abc import Callable

import numpy as np

from ..errors import CorruptionError, FormatError, PagerError, naming
from ..formats.errors import check_size
from ..formats.frames import lane_bytes
from ..formats.index import MAX_INDEX_BYTES, Index, decode_index
from ..formats.lazy import lazy
from ..formats.manifest import FileEntry, Manifest
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.schema import stored_vectors
from ..native.abi import EXTENT
from ..store.home import Home
from ..transfer.files import SourceFile
from ..transfer.open_files import OpenFile, OpenFiles
from .encoded import DecodedFile


def check_listed_size(path: str, nbytes: int, entry: FileEntry) -> None:
    check_size(path, nbytes, entry.nbytes, "what the manifest lists")


def _open_file(home: Home, entry: FileEntry, path: str) -> OpenFile:
    try:
        file = OpenFile(path)
    except FileNotFoundError:
        raise missing_error(home, entry) from None
    check_listed_size(file.path, file.nbytes, entry)
    return file


def moved_error(home: Home) -> PagerError:
    return PagerError(f"{home.path}: the dataset was moved or removed after it was opened")


def missing_error(home: Home, entry: FileEntry) -> PagerError:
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


def local_files(home: Home, manifest: Manifest) -> Callable[[int], DataFile]:
    """Return a function that opens a data file by its number."""
    return functools.partial(DataFile, home, manifest, OpenFiles())
