"""Megatron's pairs of files: a `.bin` has tokens end to end, and its `.idx` divides them.

After its header, the index has an int32 length and an int64 byte offset for each sequence, the
int64 numbers of the sequences at which documents start and end, and perhaps an int8 mode for each
sequence.
"""

import contextlib
import dataclasses
import os
import struct
from typing import IO, Any

import numpy as np

from ..errors import CorruptionError, FormatError, check_size
from ..index import Int64s
from .arrays import Array, InFile, Lists, Reader, Stamp, read_exactly
from .contents import Contents
from .members import InPlaceListMember

MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype, sequences, edges of documents
_DTYPES = dict(enumerate(["u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"], 1))
_INT32, _INT64 = np.dtype("<i4"), np.dtype("<i8")
_SEQUENCES_AT_ONCE = 1 << 18


def _beside(path: str, extension: str) -> str:
    return os.path.splitext(path)[0] + extension


def _is_index(path: str) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    return False


def tokens_of(path: str) -> str | None:
    """The path of the `.bin`, if this is the path of an index that has one."""
    tokens = _beside(path, ".bin")
    return tokens if os.path.isfile(tokens) and tokens != path and _is_index(path) else None


def check_not_tokens(path: str) -> None:
    """Raise if the path is that of a pair's `.bin`, or the prefix by which Megatron names it."""
    if _is_index(index := path.removesuffix(".bin") + ".idx"):
        what = "has the tokens" if path.endswith(".bin") else "is the prefix"
        raw = ", or give dtype= to read the tokens without their documents" * path.endswith(".bin")
        raise FormatError(
            f"{path}: it {what} of a pair of Megatron's files; open {index}, or many such with a "
            f"pattern that ends in .idx{raw}"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class _DocumentOffsets(Array):
    """The count of tokens before each document, and that of all.

    Each read checks the sequences between its documents and the one before them, so reading from
    the first to the last checks the whole index.
    """

    lengths: InFile
    pointers: InFile
    edges: InFile  # the number of each document's first sequence, and the count of all
    tokens: InFile

    def parts(self) -> tuple[Array, ...]:
        return self.lengths, self.pointers, self.edges

    def read(self, reader: Reader, start: int, stop: int) -> Int64s:
        if start == stop:
            return np.empty(0, np.int64)
        first = max(start - 1, 0)
        edges = self._checked_edges(reader, first, stop)
        offsets, lowest, highest = np.empty_like(edges), int(edges[0]), int(edges[-1])
        for low in range(lowest, max(highest, lowest + 1), _SEQUENCES_AT_ONCE):
            high = min(low + _SEQUENCES_AT_ONCE, highest)
            within = slice(edges.searchsorted(low), edges.searchsorted(high, "right"))
            offsets[within] = self._checked_pointers(reader, low, high)[edges[within] - low]
        return offsets[start - first :] // self.tokens.dtype.itemsize

    def _checked_edges(self, reader: Reader, start: int, stop: int) -> Int64s:
        edges, sequences = self.edges.read(reader, start, stop), self.lengths.shape[0]
        is_wrong = (edges < 0) | (edges > sequences)
        is_wrong[1:] |= edges[1:] < edges[:-1]
        for at in np.flatnonzero(is_wrong)[:1]:
            raise CorruptionError(
                f"{self.path}: document {start + at} starts at sequence {edges[at]}, which is out "
                f"of order or beyond the {sequences} sequences"
            )
        return edges

    def _checked_pointers(self, reader: Reader, start: int, stop: int) -> Int64s:
        """The byte at which each of these sequences starts, and that at which the last one ends."""
        sequences, nbytes = self.lengths.shape[0], self.tokens.stamp.nbytes
        lengths = self.lengths.read(reader, start, stop)
        pointers = self.pointers.read(reader, start, min(stop + 1, sequences))
        if stop == sequences:
            pointers = np.append(pointers, nbytes)
        for at in np.flatnonzero(lengths < 0)[:1]:
            raise _negative_length(self.path, start + at, lengths[at])
        ends = pointers[:-1] + lengths * np.int64(self.tokens.dtype.itemsize)
        for at in np.flatnonzero(ends != pointers[1:])[:1]:
            raise CorruptionError(
                f"{self.path}: its sequences do not lie end to end: sequence {start + at} ends at "
                f"byte {ends[at]}, and the next starts at {pointers[at + 1]}"
            )
        if pointers[-1] > nbytes:
            raise CorruptionError(
                f"{self.path}: sequence {stop} starts at byte {pointers[-1]}, beyond the {nbytes} "
                f"bytes of {self.tokens.path}"
            )
        return pointers


def _negative_length(path: str, sequence: int, length: int) -> CorruptionError:
    return CorruptionError(f"{path}: sequence {sequence} has the negative length {length}")


def _read_header(file: IO[bytes], path: str) -> tuple[np.dtype[Any], InFile, InFile, InFile]:
    """Returns the tokens' dtype, and the arrays of lengths, pointers and edges."""
    if not MAGIC.startswith(file.read(len(MAGIC))):
        check_not_tokens(path)
        raise FormatError(
            f"{path}: it is no index of Megatron's, which starts with MMIDIDX; if it has another "
            "format, name that with format="
        )
    _, version, code, sequences, edges = _HEADER.unpack(read_exactly(file, 0, _HEADER.size))
    if version != 1:
        raise FormatError(f"{path}: Megatron's index has version {version}, and only 1 is known")
    if code not in _DTYPES:
        raise FormatError(f"{path}: its tokens have the dtype number {code}, and 1 to 8 are known")
    if not edges:
        raise CorruptionError(f"{path}: its list of documents lacks even the start of the first")
    pointers_at = _HEADER.size + sequences * _INT32.itemsize
    edges_at = pointers_at + sequences * _INT64.itemsize
    end, stamp = edges_at + edges * _INT64.itemsize, Stamp.of(file)
    if stamp.nbytes != end + sequences:  # which is its size with modes
        counts = f"an index of {sequences} sequences in {edges - 1} documents, without modes,"
        check_size(path, stamp.nbytes, end, counts)
    return (
        np.dtype(_DTYPES[code]),
        InFile.packed(path, _INT32, (sequences,), stamp, _HEADER.size),
        InFile.packed(path, _INT64, (sequences,), stamp, pointers_at),
        InFile.packed(path, _INT64, (edges,), stamp, edges_at),
    )


def _ends(file: IO[bytes], array: InFile) -> tuple[int, int]:
    """The first and the last number of an array in the index, or zeros if it has none."""
    if not array.shape[0]:
        return 0, 0
    size = array.dtype.itemsize
    first, last = (
        int.from_bytes(read_exactly(file, array.offset + at * size, size), "little", signed=True)
        for at in (0, array.shape[0] - 1)
    )
    return first, last


def _open_tokens(index: str, dtype: np.dtype[Any], nbytes: int) -> InFile:
    path = _beside(index, ".bin")
    if path == index or not os.path.isfile(path):
        raise CorruptionError(
            f"{index}: its tokens are missing; it must end in .idx and lie in a local folder, "
            f"with {os.path.basename(path)} beside it"
        )
    with open(path, "rb") as file:
        stamp = Stamp.of(file)
    check_size(path, stamp.nbytes, nbytes, f"what {os.path.basename(index)} lists")
    return InFile.packed(path, dtype, (nbytes // dtype.itemsize,), stamp, 0)


def open_megatron(path: str) -> Contents:
    """Checks the header and the ends of each array. The rest is checked as it is read."""
    with open(path, "rb") as file:
        dtype, lengths, pointers, edges = _read_header(file, path)
        first_edge, last_edge = _ends(file, edges)
        first_pointer, last_pointer = _ends(file, pointers)
        _, last_length = _ends(file, lengths)
    if (first_edge, last_edge) != (0, sequences := lengths.shape[0]):
        raise CorruptionError(
            f"{path}: it has {sequences} sequences, but its documents run from sequence "
            f"{first_edge} to {last_edge}; its writer may not have ended the last document"
        )
    if first_pointer:
        raise CorruptionError(f"{path}: its first sequence starts at byte {first_pointer}, not 0")
    if last_pointer < 0:
        raise CorruptionError(f"{path}: its last sequence starts at byte {last_pointer}")
    if last_length < 0:
        raise _negative_length(path, sequences - 1, last_length)
    tokens = _open_tokens(path, dtype, last_pointer + last_length * dtype.itemsize)
    offsets = _DocumentOffsets(path, _INT64, edges.shape, lengths, pointers, edges, tokens)
    return Contents(path, {"data": InPlaceListMember.of(Lists(offsets, tokens))}, in_place=True)
