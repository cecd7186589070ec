"""Arrays of other formats, as files that the pump reads by itself. adapter.h explains how."""

import ctypes
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptionError
from ..formats.outside.arrays import Array, InChunkFiles, InFile, Stamp, changed_error
from ..formats.outside.vecs import odd_vector
from ..native import _core
from ..native.abi import AdapterStruct
from ..transfer.files import SourceFile
from ..transfer.open_files import OpenFile, OpenFiles

Opener = Callable[[str], OpenFile]


def opener_of(arrays: Iterable[Array], kind: type[OpenFile] = OpenFile) -> Opener:
    """Make the opener of one source's files. It refuses those that have changed."""
    parts = (part for array in arrays for part in array.parts())
    stamps = {part.path: part.stamp for part in parts if isinstance(part, InFile)}
    return functools.partial(OpenFiles().get, open=functools.partial(_open_file, kind, stamps))


def _open_file(kind: type[OpenFile], stamps: dict[str, Stamp], path: str) -> OpenFile:
    file = kind(path)
    if (file.nbytes, os.fstat(file.fd).st_mtime_ns) != stamps[path]:
        raise changed_error(path)
    return file


def _pieces(array: InFile) -> tuple[int, NDArray[np.int64]]:
    """Return how many bytes of a row lie together, and where the first row's pieces start."""
    axes = [(n, step) for n, step in zip(array.shape[1:], array.strides[1:], strict=True) if n > 1]
    nbytes = array.dtype.itemsize
    while axes and axes[-1][1] == nbytes:
        nbytes *= axes.pop()[0]
    offsets = np.full(1, array.offset, np.int64)
    for count, step in axes if array.row_bytes else ():
        offsets = (offsets[:, None] + np.arange(count) * step).ravel()
    return nbytes, offsets


def is_plain(array: Array) -> bool:
    """Whether its rows are bytes of a file as they stand."""
    return (
        isinstance(array, InFile)
        and array.dtype.isnative
        and array.prefix is None
        and _pieces(array)[0] >= array.row_bytes
        and (array.shape[0] < 2 or array.strides[0] == array.row_bytes or not array.row_bytes)
    )


class ArrayFile(SourceFile):
    """An array that C reads through an adapter.

    A plain array has the offsets of its file, and so stands for all plain arrays in that file. Any
    other array starts at offset 0.
    """

    def __init__(
        self, array: InFile | InChunkFiles, opener: Opener | None = None, swap: bool = True
    ) -> None:
        """Without an `opener`, it holds no descriptor. Without `swap`, it keeps its byte order."""
        self.array, self.mappable = array, is_plain(array)
        self._owned: list[Any] = []
        if isinstance(array, InFile):
            path, nbytes = array.path, array.stamp.nbytes
            self.adapter = self._pieces_adapter(array)
        else:
            path, nbytes, opener = array.witness.path, 0, None
            self.adapter = self._chunks_adapter(array)
        if swap and not array.dtype.isnative:
            self.adapter.swap_bytes = array.dtype.itemsize // (2 if array.dtype.kind == "c" else 1)
        super().__init__(path, nbytes, opener and functools.partial(opener, path))
        self.path = array.path

    def _pieces_adapter(self, array: InFile) -> AdapterStruct:
        piece_bytes, offsets = _pieces(array)
        return AdapterStruct(
            kind=_core.ADAPTER_PLAIN if self.mappable else _core.ADAPTER_PIECES,
            modified_ns=array.stamp.modified_ns,
            stride=array.strides[0],
            piece_bytes=piece_bytes,
            pieces=len(offsets),
            offsets=self._own(offsets.tobytes()),
            prefix=-1 if array.prefix is None else array.prefix,
        )

    def _chunks_adapter(self, array: InChunkFiles) -> AdapterStruct:
        before, after = map(os.fsencode, array.around)
        return AdapterStruct(
            kind=_core.ADAPTER_CHUNKS,
            chunk_bytes=array.chunk_rows * array.row_bytes,
            before=self._own(before),
            after=self._own(after),
            fill=self._own(array.fill),
            fill_bytes=len(array.fill),
        )

    def _own(self, data: bytes) -> int:
        self._owned.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(self._owned[-1])

    def explain(self, fault: _core.Fault) -> BaseException | None:
        kind, offset, array = fault.kind, fault.offset, self.array
        if kind == _core.FAULT_CHANGED:
            return changed_error(self.path)
        if kind == _core.FAULT_PREFIX and isinstance(array, InFile):
            signed = ctypes.c_int32(fault.found).value
            return odd_vector(self.path, offset, array.strides[0], signed, fault.expected)
        if isinstance(array, InChunkFiles):
            nbytes = array.chunk_rows * array.row_bytes
            path = str(offset // nbytes).join(array.around)
            if kind == _core.FAULT_OS:
                return OSError(fault.code, os.strerror(fault.code), path)
            if kind == _core.FAULT_SHORT:
                return CorruptionError(f"{path}: the chunk does not have its {nbytes} bytes")
        return None


def first_offset(array: Array) -> int:
    """Return the offset of the array's first row in its `ArrayFile` or `ComputedFile`."""
    return array.offset if isinstance(array, InFile) and is_plain(array) else 0
