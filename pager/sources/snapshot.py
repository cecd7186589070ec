"""A dataset as of one commit: finds the pages that hold any rows."""

import _thread
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import CorruptionError, FormatError
from ..formats.errors import not_found_error
from ..formats.index import Int64s
from ..formats.manifest import MANIFEST_NAME, VERSION, Manifest
from ..formats.outside.ahead import map_ahead
from ..formats.outside.labels import with_columns_renamed
from ..formats.page import SECTOR_BYTES
from ..formats.schema import field_vectors, row_bytes, stored_order
from ..formats.streams import align_up
from ..native.abi import EXTENT, STRETCH
from ..order.intervals import cut, edges_of
from ..remote import REQUESTS
from ..store.bucket import Bucket
from ..store.home import Home
from ..transfer.files import History
from .encoded import EncodedTable
from .remote_files import remote_files
from .source import Source, Traits
from .stored_files import DataFile, local_files, moved_error
from .table import PageTable
from .verify import verify_files

INDEXES = 2048  # that are kept; a shuffle's window draws on up to 512 files


def _open_quietly(file: Callable[[int], DataFile], number: int) -> None:
    """Fetch a file's index early. The read that needs it is the one to report any error."""
    with contextlib.suppress(Exception):
        file(number)


class Snapshot(Source):
    """Files are opened as they are needed. An overwrite leaves them while it lives, if it can."""

    def __init__(self, home: Home, manifest: Manifest, names: dict[str, str] | None = None) -> None:
        """`names` picks fields: it maps what each is to be called to what it is stored as."""
        self.home, self.manifest, self.history = home, manifest, History()
        self._hold = home.hold(manifest.files[0]) if manifest.files else None
        self._names = names or {name: name for name in manifest.fields}
        self.fields = {name: manifest.fields[stored] for name, stored in self._names.items()}
        self.path, self.attrs = home.path, with_columns_renamed(manifest.attrs, self._names)
        self._file_edges = edges_of(np.array([entry.rows for entry in manifest.files], np.int64))
        self.rows = int(self._file_edges[-1])
        vectors, count = {}, 0  # each field's, in stored order
        for name in stored_order(manifest.fields):
            vectors[name] = range(count, count + len(field_vectors(manifest.fields[name])))
            count = vectors[name].stop
        self._vectors = {name: vectors[stored] for name, stored in self._names.items()}
        self.totals = {n: [manifest.totals[at] for at in own] for n, own in self._vectors.items()}
        self._encoded = {n for n in self.fields if any(total.kinds for total in self.totals[n])}
        self._is_remote = isinstance(home, Bucket)
        opener = remote_files(home, manifest) if isinstance(home, Bucket) else None
        self.file = functools.lru_cache(INDEXES)(opener or local_files(home, manifest))
        self._latest: tuple[object, PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.home, self.manifest, self._names)

    def traits(self, names: Sequence[str]) -> Traits:
        # Slots are sized before their files are opened, so large claims need proof first.
        for number in self.manifest.boldest_files:
            self.file(number)
        files, encoded = self.manifest.files, [name for name in names if name in self._encoded]
        largest_page = max((entry.max_page_bytes for entry in files), default=0)
        return Traits(
            file_edges=self._file_edges,
            stored_bytes=sum(entry.nbytes for entry in files),
            pages=sum(entry.pages for entry in files),
            max_page_rows=max((entry.max_page_rows for entry in files), default=1),
            max_page_bytes=self._max_page_bytes(names),
            mappable=not (self._is_remote or encoded),
            checksummed=True,
            adjoining=len({self._names[name] for name in names}) == len(self.manifest.fields),
            remote=self._is_remote,
            encoded=bool(encoded),
            max_encoded_bytes=min(largest_page, self._max_page_bytes(encoded)),
        )

    def _max_page_bytes(self, names: Sequence[str]) -> int:
        sizes = {(entry.max_page_rows, entry.max_plain_bytes) for entry in self.manifest.files}
        fields = [self.fields[name] for name in names]
        if any(field.kind != "dense" for field in fields):
            return max((nbytes for _, nbytes in sizes), default=0)
        widths = list(map(row_bytes, fields))
        return max(
            (
                min(sum(align_up(rows * w, SECTOR_BYTES) + SECTOR_BYTES for w in widths), nbytes)
                for rows, nbytes in sizes
            ),
            default=0,
        )

    def signature(self, name: str) -> object:
        return [total[:3] for total in self.totals[name]]

    def lineage(self, name: str, stop: int) -> object:
        files = self.manifest.files[: int(self._file_edges.searchsorted(stop))]
        return self._names[name], [(entry.name, entry.rows, entry.index_crc) for entry in files]

    def verify(self, progress: bool | None) -> None:
        home = self.home
        if home.read_manifest() is None:
            if isinstance(_not_a_dataset(home), FileNotFoundError):
                raise moved_error(home)
            raise CorruptionError(f"{home.join(MANIFEST_NAME)}: the manifest is missing")
        home = Bucket(home.url.with_cache(None)) if isinstance(home, Bucket) else home
        fresh = Snapshot(home, self.manifest)  # files may have changed since they were opened
        verify_files(self.manifest, fresh.file, fresh.traits(list(fresh.fields)), progress)

    def storage(self) -> dict[str, Any]:
        files, manifest_bytes = self.manifest.files, self.home.size_of(MANIFEST_NAME) or 0
        return {
            "format_version": VERSION,
            "stored_bytes": manifest_bytes + sum(entry.nbytes for entry in files),
            "files": len(files),
            "pages": sum(entry.pages for entry in files),
        }

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        numbers = np.unique(cut(starts, stops, self._file_edges)[2]).tolist()
        key, latest = (numbers, list(names)), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._make_table(numbers, names)
        return latest[1]

    def _files(self, numbers: list[int]) -> Iterable[DataFile]:
        if self._is_remote and len(numbers) == 1 and numbers[0] + 1 < len(self.manifest.files):
            with contextlib.suppress(RuntimeError):  # no thread can be had
                _thread.start_new_thread(_open_quietly, (self.file, numbers[0] + 1))
        at_once = self._is_remote and len(numbers) > 2
        return map_ahead(self.file, numbers, REQUESTS) if at_once else map(self.file, numbers)

    def _make_table(self, numbers: list[int], names: Sequence[str]) -> PageTable:
        files = list(self._files(numbers))
        indexes, pages = [file.index for file in files], [file.entry.pages for file in files]
        vectors = [at for name in names for at in self._vectors[name]]
        firsts = self._file_edges[numbers].repeat(pages)
        bodies = np.concatenate([file.bodies for file in files])
        bodies[:, EXTENT.file] = np.arange(len(files)).repeat(pages)
        table = PageTable(
            files,
            np.concatenate([index.row_edges[:-1] for index in indexes]) + firsts,
            np.concatenate([index.row_edges[1:] for index in indexes]) + firsts,
            np.ascontiguousarray(bodies),
            np.concatenate([index.payload_offsets for index in indexes])[:, vectors],
            np.concatenate([index.payload_bytes for index in indexes])[:, vectors],
        )
        if self._encoded.isdisjoint(names):
            return table
        decoded = [file.decoded for file in files]
        stretches = np.concatenate([file.stretches for file in decoded])[:, vectors]
        stretches[..., STRETCH.file] = bodies[:, EXTENT.file, None]
        plain_bodies = EXTENT.array(
            (len(bodies),),
            file=bodies[:, EXTENT.file],
            offset=np.concatenate([index.plain_edges[:-1] for index in indexes]),
            nbytes=np.concatenate([np.diff(index.plain_edges) for index in indexes]),
        )
        payloads = np.concatenate([index.plain_offsets for index in indexes])[:, vectors]
        sizes = stretches[..., STRETCH.nbytes]
        plain = decoded, table.starts, table.stops, plain_bodies, payloads, sizes
        return EncodedTable(*plain, table, stretches, np.zeros_like(sizes))


def read_snapshot(home: Home) -> Snapshot:
    """Return the dataset at its last commit. Only the manifest is read."""
    while True:
        if (manifest := home.read_manifest()) is None:
            if not isinstance(error := _not_a_dataset(home), CorruptionError):
                raise error
            # A writer may have committed or given up while that looked.
            if (manifest := home.read_manifest()) is None:
                raise _not_a_dataset(home)
        snapshot = Snapshot(home, manifest)
        # An overwrite that came before the snapshot's hold may have overlooked it.
        if isinstance(home, Bucket) or not manifest.files:
            return snapshot
        if manifest.files[0].name.encode() in (home.read_small(MANIFEST_NAME) or b""):
            return snapshot
        if home.read_manifest() == manifest:  # JSON has other ways to spell a name
            return snapshot


def _not_a_dataset(home: Home) -> Exception:
    path = home.path
    if not (home.names() if isinstance(home, Bucket) else os.path.exists(path)):
        return not_found_error(path)
    if home.has_orphans():
        return CorruptionError(f"{path}: there are data files, but {MANIFEST_NAME} is missing")
    return FormatError(f"{path}: no dataset has been committed here: there is no {MANIFEST_NAME}")
