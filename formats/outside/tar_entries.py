"""The entries of a tar archive, compressed or not, read once from start to end.

By itself, `tarfile` takes a damaged or missing header for the end of the archive, and reads as much
as a header declares. Here both are errors.
"""

import contextlib
import os
import re
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from ..errors import CorruptionError, FormatError
from .contents import damage, require
from .jsonl import ZSTD_MAGIC
from .members import check_piece
from .text import COMPRESSIONS
from .unsupported import check_not_a_pointer

MAX_HEADER_BYTES = 1 << 20  # with its long name and its extended attributes
_STEP_BYTES = 1 << 24
_BLOCK_BYTES = tarfile.BLOCKSIZE


def has_the_magic(head: bytes) -> bool:
    return head.startswith((b"ustar\x0000", b"ustar  \0"), 257)


def has_the_name(path: str) -> bool:
    return bool(re.search(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)$", path, re.IGNORECASE))


class _Stream:
    """What `tarfile` reads its headers from. It only moves forward."""

    def __init__(self, path: str, source: IO[bytes], file_bytes: int | None) -> None:
        """`file_bytes` is None if the source unpacks a file, and so cannot seek."""
        self._path, self._source, self._file_bytes = path, source, file_bytes
        self._position = 0
        self.header_room = MAX_HEADER_BYTES
        self.is_after_the_mark = False  # the last block was of zeros, which ends an archive

    def tell(self) -> int:
        return self._position

    def read(self, nbytes: int) -> bytes:
        self.header_room -= nbytes
        if nbytes < 0 or self.header_room < 0:
            raise FormatError(
                f"{self._path}: a header exceeds the limit of {MAX_HEADER_BYTES} bytes"
            )
        raw = self._source.read(nbytes)
        self._position += len(raw)
        if len(raw) < nbytes and (raw or not self.is_after_the_mark):
            raise self._cut_short()
        if raw:
            self.is_after_the_mark = raw == bytes(_BLOCK_BYTES)
        self.header_room += nbytes * self.is_after_the_mark
        return raw

    def seek(self, position: int) -> None:
        if position < self._position:
            raise CorruptionError(f"{self._path}: a header declares a negative size")
        if self._file_bytes is None:
            for _ in self.pieces(position - self._position):
                pass
        elif position > self._file_bytes:
            raise self._cut_short()
        else:
            self._position = self._source.seek(position)

    def pieces(self, nbytes: int) -> Iterator[bytes]:
        """Yields so many bytes. Memory is taken only for those that exist."""
        stop = self._position + nbytes
        while self._position < stop:
            if not (piece := self._source.read(min(stop - self._position, _STEP_BYTES))):
                raise self._cut_short()
            self._position += len(piece)
            yield piece

    def _cut_short(self) -> CorruptionError:
        return CorruptionError(f"{self._path}: the tar archive is cut short")


class _Entry(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        start = archive.fileobj.tell()
        try:
            return super().fromtarfile(archive)
        except tarfile.InvalidHeaderError as error:  # type: ignore[attr-defined]
            raise ValueError(f"it has no valid header at offset {start}: {error}") from None


class Archive:
    """An open archive. Several that were joined end to end count as one."""

    def __init__(self, path: str, resources: contextlib.ExitStack) -> None:
        self._path = path
        self._file = file = resources.enter_context(open(path, "rb"))  # noqa: SIM115
        self._file_bytes = os.fstat(file.fileno()).st_size
        head, source = file.peek(_BLOCK_BYTES), None
        check_not_a_pointer(path, head)
        if head.startswith(ZSTD_MAGIC):
            require("pyarrow.json", "arrow", path)
            from .jsonl_blocks import open_zstd

            source = resources.enter_context(open_zstd(file))
        for magic, unpack in COMPRESSIONS.items():
            if re.match(magic, head):
                source = resources.enter_context(unpack(file))
        self._stream = _Stream(path, source or file, None if source else self._file_bytes)

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return damage(f"{self._path}: the tar archive", CorruptionError)

    @property
    def done(self) -> float:
        return self._file.tell() / max(self._file_bytes, 1)

    def entries(self) -> Iterator[tarfile.TarInfo]:
        stream: Any = self._stream
        with self._reading():
            archive: Any = tarfile.TarFile(
                fileobj=stream, tarinfo=_Entry, ignore_zeros=True, encoding="utf-8"
            )
            while entry := archive.next():
                archive.members.clear()  # or it would keep them all
                if entry.size < 0:
                    raise CorruptionError(f"{self._path}: a header declares a negative size")
                yield entry
                stream.header_room = MAX_HEADER_BYTES

    def read(self, entry: tarfile.TarInfo) -> bytes:
        """The contents of the file that `entries` has just given."""
        if entry.issparse():
            raise FormatError(
                f"{self._path}: {entry.name!r} is stored as a sparse file, which is not supported; "
                "make the archive without --sparse"
            )
        check_piece(entry.size, repr(entry.name), self._path)
        with self._reading():
            return b"".join(self._stream.pieces(entry.size))
