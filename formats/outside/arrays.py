"""Arrays that other programs stored. These say where the bytes lie; a `Reader` gets them."""

import contextlib
import dataclasses
import json
import math
import os
from typing import IO, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptionError, FormatError
from ..limits import MAX_COUNT

Place = tuple[int, ...]  # of a chunk, in the grid of chunks


class Reader(Protocol):
    def stored(self, array: "InFile | InChunkFiles", start: int, stop: int) -> NDArray[Any]: ...

    def chunked(self, array: "Chunked", start: int, stop: int) -> NDArray[Any]: ...

    def scratch(self) -> IO[bytes]:
        """A new temporary file, which lasts as long as the reader."""


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    path: str
    dtype: np.dtype[Any]  # any of NumPy's, in the byte order of the file
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        """Reads the rows from `start` up to `stop`, which may be none."""
        raise NotImplementedError

    def parts(self) -> tuple["Array", ...]:
        """The stored arrays that it is made from."""
        return (self,)

    def check(self) -> None:
        """Raise if it is known to have become another array since it was opened."""

    def member(self, name: str) -> "Array":
        """One member of an array of records, as an array of its own."""
        dtype = self.dtype[name]
        return _RecordMember(self.path, dtype.base, self.shape + dtype.shape, self, name)


@dataclasses.dataclass(frozen=True, eq=False)
class _RecordMember(Array):
    records: Array
    name: str

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return self.records.read(reader, start, stop)[self.name]

    def parts(self) -> tuple[Array, ...]:
        return self.records.parts()


class Stamp(NamedTuple):
    """Tells that a file is still the one whose header was read."""

    nbytes: int
    modified_ns: int

    @classmethod
    def of(cls, file: IO[bytes]) -> Self:
        status = os.fstat(file.fileno())
        return cls(status.st_size, status.st_mtime_ns)


@dataclasses.dataclass(frozen=True, eq=False)
class InFile(Array):
    """An array that lies in one file, at an offset and with strides as NumPy has them."""

    stamp: Stamp
    offset: int
    strides: tuple[int, ...]
    prefix: int | None = None  # the int32 that must come before each row

    @classmethod
    def packed(
        cls,
        path: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        stamp: Stamp,
        offset: int,
        fortran: bool = False,
    ) -> Self:
        if math.prod(filter(None, shape)) * dtype.itemsize > MAX_COUNT:
            raise FormatError(f"{path}: an array of shape {shape} is too large")
        fortran = fortran and 0 not in shape
        others = (shape[:at] if fortran else shape[at + 1 :] for at in range(len(shape)))
        strides = tuple(math.prod(sizes) * dtype.itemsize for sizes in others)
        return cls(path, dtype, shape, stamp, offset, strides)

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return reader.stored(self, start, stop)

    def member(self, name: str) -> "InFile":
        assert self.dtype.fields
        dtype, offset, *_ = self.dtype.fields[name]
        inner = self.packed(self.path, dtype.base, dtype.shape, self.stamp, self.offset + offset)
        shape, strides = self.shape + inner.shape, self.strides + inner.strides
        if 0 in shape:
            return self.packed(self.path, inner.dtype, shape, self.stamp, inner.offset)
        return dataclasses.replace(inner, shape=shape, strides=strides)


class Lists(NamedTuple):
    """Ragged rows whose items lie end to end in a file, as this machine has them in memory."""

    offsets: Array  # from 0 to the count of items; reading them all, in order, checks them
    values: InFile

    @property
    def rows(self) -> int:
        return self.offsets.shape[0] - 1


def changed_error(path: str) -> CorruptionError:
    return CorruptionError(f"{path}: it was changed or removed after it was opened; open it again")


class Witness:
    """The file of JSON that says how a Zarr array is stored. Were the array removed, all its chunks
    would count as absent; were it made anew, they might mean something else."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._stamp, self._layout = self._read()
        self._inode = os.stat(path).st_ino

    def _read(self) -> tuple[Stamp, str]:
        with open(self.path, "rb") as file:
            stamp, document = Stamp.of(file), json.load(file)
        document |= {"attributes": None, "shape": document["shape"][1:]}  # rows may be appended
        return stamp, json.dumps(document, sort_keys=True)

    def check(self) -> None:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            status = os.stat(self.path)
            if (status.st_size, status.st_mtime_ns) == self._stamp:
                return
            stamp, layout = self._read()
            if layout == self._layout:
                self._stamp = stamp
                return
        folder = os.path.dirname(self.path)
        if (new := self._renamed()) is not None:
            raise FormatError(f"{folder}: it has moved to {new} since it was opened; open it there")
        raise changed_error(folder)

    def _renamed(self) -> str | None:
        """Where the array is now, if its folder or one above it has only got another name."""
        above, below = os.path.split(self.path)
        while above != os.path.dirname(above) and not os.path.exists(os.path.dirname(above)):
            above, below = os.path.dirname(above), os.path.join(os.path.basename(above), below)
        with contextlib.suppress(OSError), os.scandir(os.path.dirname(above)) as siblings:
            for path in (os.path.join(sibling.path, below) for sibling in siblings):
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    stamp = status.st_size, status.st_mtime_ns
                    if (status.st_ino, stamp) == (self._inode, self._stamp):
                        return os.path.dirname(path)
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class InChunkFiles(Array):
    """Numbered files that each hold so many rows in C order. An absent one is all `fill`."""

    chunk_rows: int
    around: tuple[str, str]  # the number, in a file's path
    fill: bytes  # one element
    witness: "Witness"

    def check(self) -> None:
        self.witness.check()

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return reader.stored(self, start, stop)


@dataclasses.dataclass(frozen=True, eq=False)
class Chunked(Array):
    """Chunks that can only be decoded whole. A band is all the chunks that share some rows."""

    chunks: tuple[int, ...]

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def band_bytes(self) -> int:
        return min(self.chunks[0], self.shape[0]) * self.row_bytes

    def bounds(self, place: Place) -> tuple[slice, ...]:
        return tuple(
            slice(at * size, min((at + 1) * size, end))
            for at, size, end in zip(place, self.chunks, self.shape, strict=True)
        )

    def decode(self, place: Place, out: NDArray[Any] | None) -> NDArray[Any]:
        """The chunk within its `bounds`. It may use and return `out`, which is contiguous.

        Any thread may call this.
        """
        raise NotImplementedError

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return reader.chunked(self, start, stop)


def read_exactly(file: IO[bytes], offset: int, nbytes: int) -> bytes:
    """Read from a buffered file, which only comes up short at its end."""
    file.seek(offset)
    if len(data := file.read(nbytes)) != nbytes:
        raise CorruptionError(
            f"{file.name}: the file is cut short: {nbytes} bytes are needed at offset {offset}, "
            f"and {len(data)} remain"
        )
    return data
