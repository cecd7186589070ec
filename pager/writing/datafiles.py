"""Writes pages into data files, starting a new file when one is full."""

import contextlib
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..formats._crc32c import crc32c
from ..formats.dtypes import as_bytes
from ..formats.frames import Encoded, encode_shrinking
from ..formats.index import FRAMES, RAW, PageRecord, VectorRecord, encode_index
from ..formats.manifest import FileEntry, Total, join_totals
from ..formats.page import encode_page, lay_out
from ..formats.streams import AlignedWriteStream
from ..sizes import GiB, MiB
from ..store.home import Home

FILE_BYTES = 8 * GiB  # a file ends with the page that reaches this size once decoded,
FILE_VECTORS = 1 << 18  # or that gives its index this many vectors
_THREADED_BYTES = 2 * MiB


class _DataFile:
    def __init__(self, home: Home, name: str) -> None:
        self.name, self.file = name, home.new_file(name)
        self.stream = AlignedWriteStream(self.file, alignment=1)
        self.salt = secrets.randbits(32)
        self.pages: list[PageRecord] = []
        self.vectors: list[VectorRecord] = []
        self.marks: list[NDArray[np.uint32]] = []
        self.plain_bodies: list[int] = []
        self.saved = 0

    @property
    def nbytes(self) -> int:
        return self.stream.tell()

    def add_page(
        self, vectors: Sequence[NDArray[Any]], encodings: Sequence[Encoded | None], rows: int
    ) -> None:
        start, pairs = self.nbytes, list(zip(vectors, encodings, strict=True))
        stored = [vector if encoded is None else encoded.words for vector, encoded in pairs]
        page = encode_page(stored, start, self.salt)
        for piece in page.pieces:
            self.stream.write(piece)
        self.pages.append((start, rows, page.body_bytes, page.trailer_crc))
        for offset, payload, vector in zip(page.payload_offsets, stored, vectors, strict=True):
            encoding = RAW if payload is vector else FRAMES
            self.vectors.append((offset, payload.nbytes, vector.size, encoding))
        self.marks += [encoded.marks for encoded in encodings if encoded]
        self.plain_bodies.append(int(lay_out(np.array([v.nbytes for v in vectors]))[1]))
        self.saved += self.plain_bodies[-1] - page.body_bytes

    def seal(self) -> FileEntry:
        index = encode_index(self.pages, self.vectors, self.marks)
        self.stream.write(index)
        self.file.seal()
        _, rows, body_bytes, _ = zip(*self.pages, strict=True)
        return FileEntry(
            name=self.name,
            nbytes=self.nbytes,
            salt=self.salt,
            rows=sum(rows),
            pages=len(rows),
            max_page_rows=max(rows),
            max_page_bytes=max(body_bytes),
            max_plain_bytes=max(self.plain_bodies),
            index_offset=self.nbytes - len(index),
            index_crc=crc32c(index, self.salt),
        )


def _total(role: str, vector: NDArray[Any], encoded: Encoded | None) -> Total:
    """Sums up one vector.

    Offsets count as the rows' lengths, which are the same wherever pages begin.
    """
    contents = np.diff(vector) if role == "offsets" else vector
    longest = int(contents.max()) if role == "offsets" else 0
    saving = (vector.nbytes - encoded.words.nbytes, encoded.kinds) if encoded else ()
    return Total(contents.nbytes, crc32c(as_bytes(contents).data), longest, *saving)


class DataFiles:
    """One writer's data files. Not thread-safe."""

    def __init__(self, home: Home, stem: str, compress: bool) -> None:
        """`stem` starts their names: the writer's id, a dash, and perhaps digits."""
        self._compress = compress
        self._encoders = ThreadPoolExecutor(linux.helper_threads(), "pager-encode")
        self._home, self._stem = home, stem
        self._started = 0
        self._open: _DataFile | None = None
        self._sealed: list[FileEntry] = []
        self._totals: tuple[Total, ...] = ()

    def add_page(self, roles: Sequence[str], vectors: Sequence[NDArray[Any]], rows: int) -> None:
        encodings = self._encode(vectors) if self._compress else [None] * len(vectors)
        self._totals = join_totals(self._totals, list(map(_total, roles, vectors, encodings)))
        if self._open is None:
            self._open = _DataFile(self._home, f"{self._stem}{self._started:06d}.pages")
            self._started += 1
        self._open.add_page(vectors, encodings, rows)
        plain_bytes = self._open.nbytes + self._open.saved
        most = min(self._home.file_bytes or FILE_BYTES, FILE_BYTES)
        if plain_bytes >= most or len(self._open.vectors) >= FILE_VECTORS:
            self._seal()

    def _encode(self, vectors: Sequence[NDArray[Any]]) -> list[Encoded | None]:
        if sum(vector.nbytes for vector in vectors) >= _THREADED_BYTES:
            with contextlib.suppress(RuntimeError):  # no thread can be had
                return encode_shrinking(vectors, self._encoders.map)
        return encode_shrinking(vectors)

    def _seal(self) -> None:
        if self._open is not None:
            self._sealed.append(self._open.seal())
            self._open = None

    def finish(self) -> tuple[list[FileEntry], tuple[Total, ...]]:
        """Make all pages durable. Returns the files not returned before, and their totals."""
        self._seal()
        finished = self._sealed, self._totals
        self._sealed, self._totals = [], ()
        return finished

    def adopt(self, files: list[FileEntry], totals: tuple[Total, ...]) -> None:
        """Takes over files that were written elsewhere under this writer's id.

        No page may be open.
        """
        self._sealed += files
        self._totals = join_totals(self._totals, totals)

    def abandon(self) -> None:
        self._encoders.shutdown(cancel_futures=True)
        if self._open is not None:
            self._open.file.abandon()
            self._open = None
