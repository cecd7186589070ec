"""Aligned streams, and the vectors written to them.

A vector is a little-endian u64 element count, then the payload. Each of the two is zero-padded to
the stream's alignment, and an empty vector is the count alone. At alignment 8 these are the bytes
of XGBoost's external-memory cache.
"""

import errno
import operator
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .dtypes import as_bytes
from .errors import CorruptionError

COUNT_BYTES = 8

_Size = TypeVar("_Size", int, NDArray[np.int64])


class Writable(Protocol):
    def write(self, data: memoryview, /) -> int | None: ...


def align_up(nbytes: _Size, alignment: int) -> _Size:
    return -(-nbytes // alignment) * alignment


def _checked_alignment(alignment: int) -> int:
    alignment = operator.index(alignment)
    if alignment < 1 or alignment & (alignment - 1):
        raise ValueError(f"alignment must be a power of two, not {alignment}")
    return alignment


def _byte_view(data: Any) -> Any:
    return as_bytes(data) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


class AlignedWriteStream:
    """Writes to a binary file object, zero-padding every write to `alignment`.

    Positions count from where the file stood when the stream was made. The file stays the
    caller's to flush and close.
    """

    def __init__(self, file: Writable, alignment: int = 8) -> None:
        if not hasattr(file, "write"):
            raise TypeError(f"file must be open for binary writing, not a {type(file).__name__}")
        self._alignment = _checked_alignment(alignment)
        self._file = file
        self._position = 0

    def __repr__(self) -> str:
        return f"<AlignedWriteStream at byte {self.tell():,}, aligned to {self._alignment}>"

    def tell(self) -> int:
        """Bytes written so far, padding included."""
        return self._position

    def write(self, data: Any) -> int:
        """Write a buffer or a NumPy array and its padding, and return how many bytes that was."""
        view = memoryview(_byte_view(data))
        padded = align_up(view.nbytes, self._alignment)
        self._write_all(view)
        self._write_all(memoryview(bytes(padded - view.nbytes)))
        return padded

    def _write_all(self, view: memoryview) -> None:
        while view.nbytes:
            written = self._file.write(view)  # an unbuffered file may take only a part
            if not written:
                raise OSError(errno.EIO, f"the file took none of {view.nbytes} bytes")
            self._position += written
            view = view[written:]


class AlignedReadStream:
    """Reads what an `AlignedWriteStream` wrote, from a buffer or a `pager.memory` resource.

    Nothing is copied: results are views that keep the source alive. They are CuPy arrays if the
    resource's views are.
    """

    def __init__(self, buffer_or_resource: Any, alignment: int = 8) -> None:
        self._alignment = _checked_alignment(alignment)
        source = buffer_or_resource
        if isinstance(source, np.ndarray) and not source.flags.c_contiguous:
            raise ValueError("the buffer must be C-contiguous")
        self._bytes = source.view(np.uint8) if hasattr(source, "ptr") else _byte_view(source)
        self._position = 0

    def __repr__(self) -> str:
        return f"<AlignedReadStream at byte {self.tell():,}, with {self.remaining:,} remaining>"

    def tell(self) -> int:
        """Bytes consumed so far, padding included."""
        return self._position

    @property
    def remaining(self) -> int:
        """Bytes not yet consumed."""
        return int(self._bytes.size) - self._position

    def read(self, nbytes: int) -> Any:
        """A uint8 view of the next `nbytes`. The padding after them is skipped."""
        nbytes = operator.index(nbytes)
        if nbytes < 0:
            raise ValueError(f"cannot read {nbytes} bytes")
        start = self._position
        if nbytes > self.remaining:
            raise CorruptionError(
                f"the stream is cut short: {nbytes} bytes are needed at offset {start}, "
                f"and {self.remaining} remain"
            )
        self._position += min(align_up(nbytes, self._alignment), self.remaining)
        return self._bytes[start : start + nbytes]


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject or dtype.itemsize == 0:
        raise TypeError(f"a vector cannot hold elements of dtype {dtype}")
    return dtype if dtype.isnative and dtype.names is None else dtype.newbyteorder("<")


def write_vec(stream: AlignedWriteStream, array: ArrayLike) -> int:
    """Write an array's elements, little-endian and in C order. Returns the bytes written."""
    values = np.asarray(array)
    values = values.astype(_stored_dtype(values.dtype), copy=False)
    return stream.write(values.size.to_bytes(COUNT_BYTES, "little")) + stream.write(values)


def read_vec(stream: AlignedReadStream, dtype: DTypeLike) -> Any:
    """The next vector as a one-dimensional view.

    A short payload raises `CorruptionError` and leaves the stream where it was.
    """
    element = np.dtype(dtype)
    if _stored_dtype(element) != element:
        raise ValueError(f"vectors are little-endian, so they cannot be viewed as {element}")
    start = stream.tell()
    count = int.from_bytes(stream.read(COUNT_BYTES).tobytes(), "little")
    if (present := stream.remaining) < count * element.itemsize:
        stream._position = start
        raise CorruptionError(
            f"the vector at offset {start} is cut short: {count} elements of {element} need "
            f"{count * element.itemsize} bytes, and {present} remain"
        )
    return stream.read(count * element.itemsize).view(element)
