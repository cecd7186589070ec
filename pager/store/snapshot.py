"""A dataset as of one commit: finds the pages that hold any rows."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import CorruptionError, FormatError, PagerError, naming
from ..formats.frames import lane_bytes
from ..formats.index import MAX_INDEX_BYTES, Index, Int64s, decode_index
from ..formats.manifest import VERSION, FileEntry, Manifest, Total
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.schema import field_vectors, row_bytes, stored_order, stored_vectors
from ..formats.streams import align_up
from ..order.intervals import cut, edges_of
from ..transfer.files import OPEN_FILES, History, OpenFile, SourceFile
from .encoded import FILE, NBYTES, EncodedTable, Image
from .folder import Folder
from .source import Source
from .table import PageTable

_INDEXES = 2048  # a shuffle's window draws on up to 512 files


def _open_file(folder: Folder, entry: FileEntry) -> OpenFile:
    try:
        file = OpenFile(folder.join(entry.name))
    except FileNotFoundError:
        raise _missing(folder, entry) from None
    if file.nbytes != entry.nbytes:
        problem = "is cut short" if file.nbytes < entry.nbytes else "is too long"
        raise CorruptionError(
            f"{file.path}: the file {problem}: it has {file.nbytes} bytes, and the manifest "
            f"says {entry.nbytes}"
        )
    return file


def _missing(folder: Folder, entry: FileEntry) -> PagerError:
    current = folder.read_manifest()
    if current is not None and entry not in current.files:
        return PagerError(
            f"{folder.path}: the dataset was overwritten after it was opened; open it again"
        )
    return CorruptionError(
        f"{folder.join(entry.name)}: the manifest lists this file, but it is missing"
    )


class DataFile(SourceFile):
    """A data file with its validated index."""

    def __init__(
        self, folder: Folder, manifest: Manifest, opener: Callable[[FileEntry], OpenFile], at: int
    ) -> None:
        self.entry = entry = manifest.files[at]
        super().__init__(folder.join(entry.name), entry.nbytes, functools.partial(opener, entry))
        self.open()
        if (nbytes := entry.nbytes - entry.index_offset) > MAX_INDEX_BYTES:
            raise FormatError(
                f"{self.path}: the index takes {nbytes} bytes; the limit is {MAX_INDEX_BYTES}"
            )
        raw = self.read(entry.index_offset, nbytes)
        self.index: Index = decode_index(raw, entry, manifest.fields, self.path)
        starts, stops = self.index.page_offsets, self.index.trailer_offsets
        tags = starts // SECTOR_BYTES + entry.salt
        self.bodies = np.column_stack(
            [0 * starts, starts, stops - starts, stops + VECTOR_ALIGNMENT, tags]
        )
        vectors = stored_vectors(manifest.fields)
        self._lanes = np.array([lane_bytes(vector.dtype) for vector in vectors])
        is_raw = np.array([not total.kinds for total in manifest.totals])
        if (self.index.first_marks[:, is_raw] >= 0).any():
            raise CorruptionError(
                f"{self.path}: it has encoded vectors that the manifest calls raw"
            )

    @functools.cached_property
    def image(self) -> Image:
        assert self._open
        return Image(
            SourceFile(self.path, self.nbytes, self._open), self.index, self.bodies, self._lanes
        )

    def read(self, offset: int, nbytes: int) -> bytes:
        """Bytes that the caller checks. A short read fails that check."""
        opened = self.open()
        with naming(self.path):
            return os.pread(opened.fd, nbytes, offset)


class Snapshot(Source):
    """Files are opened as they are needed, so making one takes no I/O."""

    def __init__(
        self, folder: Folder, manifest: Manifest, names: dict[str, str] | None = None
    ) -> None:
        """`names` picks fields: what each is to be called, and what it is stored as."""
        self.folder, self.manifest, self.history = folder, manifest, History()
        self._names = names or {name: name for name in manifest.fields}
        self.fields = {name: manifest.fields[stored] for name, stored in self._names.items()}
        self.path, self.attrs = folder.path, manifest.attrs
        self.file_edges = edges_of(np.array([entry.rows for entry in manifest.files], np.int64))
        self.rows = int(self.file_edges[-1])
        self.pages = sum(entry.pages for entry in manifest.files)
        self._page_sizes = {(e.max_page_rows, e.max_plain_bytes) for e in manifest.files}
        self.max_page_rows = max((rows for rows, _ in self._page_sizes), default=1)
        vectors, count = {}, 0  # each field's, in stored order
        for name in stored_order(manifest.fields):
            vectors[name] = range(count, count + len(field_vectors(manifest.fields[name])))
            count = vectors[name].stop
        self._vectors = {name: vectors[stored] for name, stored in self._names.items()}
        self._encoded = {n for n in self.fields if any(total.kinds for total in self.totals(n))}
        opener = functools.lru_cache(OPEN_FILES)(functools.partial(_open_file, folder))
        self.file = functools.lru_cache(_INDEXES)(
            functools.partial(DataFile, folder, manifest, opener)
        )
        self._latest: tuple[object, PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.folder, self.manifest, self._names)

    def verify(self, progress: bool | None) -> None:
        from .verify import verify

        verify(self, progress)

    def storage(self) -> dict[str, Any]:
        files = self.manifest.files
        nbytes = sum(entry.nbytes for entry in files)
        return {
            "format_version": VERSION,
            "stored_bytes": nbytes,
            "files": len(files),
            "pages": self.pages,
        }

    def check_claims(self) -> None:
        """Slots are sized before their files are opened, so large claims need proof first."""
        for number in self.manifest.boldest_files:
            self.file(number)

    def is_encoded(self, names: Sequence[str]) -> bool:
        return not self._encoded.isdisjoint(names)

    def is_mappable(self, names: Sequence[str]) -> bool:
        return not self.is_encoded(names)

    def are_few(self, starts: Int64s, stops: Int64s) -> bool:
        return len(np.unique(cut(starts, stops, self.file_edges)[2])) <= _INDEXES // 8

    def max_encoded_bytes(self, names: Sequence[str]) -> int:
        stored = max((entry.max_page_bytes for entry in self.manifest.files), default=0)
        return min(stored, self.max_page_bytes([name for name in names if name in self._encoded]))

    def lie_together(self, names: Sequence[str]) -> bool:
        return len({self._names[name] for name in names}) == len(self.manifest.fields)

    def totals(self, name: str) -> list[Total]:
        return [self.manifest.totals[at] for at in self._vectors[name]]

    def max_page_bytes(self, names: Sequence[str]) -> int:
        self.check_claims()
        fields = [self.fields[name] for name in names]
        if any(field.kind != "dense" for field in fields):
            return max((nbytes for _, nbytes in self._page_sizes), default=0)
        widths = list(map(row_bytes, fields))
        return max(
            (
                min(sum(align_up(rows * w, SECTOR_BYTES) + SECTOR_BYTES for w in widths), nbytes)
                for rows, nbytes in self._page_sizes
            ),
            default=0,
        )

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        numbers = np.unique(cut(starts, stops, self.file_edges)[2]).tolist()
        key, latest = (numbers, list(names)), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._make_table(numbers, names)
        return latest[1]

    def _make_table(self, numbers: list[int], names: Sequence[str]) -> PageTable:
        files = [self.file(number) for number in numbers]
        indexes, pages = [file.index for file in files], [file.entry.pages for file in files]
        vectors = [at for name in names for at in self._vectors[name]]
        firsts = self.file_edges[numbers].repeat(pages)
        bodies = np.concatenate([file.bodies for file in files])
        bodies[:, 0] = np.arange(len(files)).repeat(pages)
        table = PageTable(
            files,
            np.concatenate([index.row_edges[:-1] for index in indexes]) + firsts,
            np.concatenate([index.row_edges[1:] for index in indexes]) + firsts,
            np.ascontiguousarray(bodies),
            np.concatenate([index.payload_offsets for index in indexes])[:, vectors],
            np.concatenate([index.payload_bytes for index in indexes])[:, vectors],
        )
        if not self.is_encoded(names):
            return table
        images = [file.image for file in files]
        stretches = np.concatenate([image.stretches for image in images])[:, vectors]
        stretches[..., FILE] = bodies[:, :1]
        plain = np.zeros(bodies.shape, np.int64)
        plain[:, 0] = bodies[:, 0]
        plain[:, 1] = np.concatenate([index.plain_edges[:-1] for index in indexes])
        plain[:, 2] = np.concatenate([np.diff(index.plain_edges) for index in indexes])
        payloads = np.concatenate([index.plain_offsets for index in indexes])[:, vectors]
        sizes = stretches[..., NBYTES]
        return EncodedTable(
            images, table.starts, table.stops, plain, payloads, sizes, table, stretches
        )
