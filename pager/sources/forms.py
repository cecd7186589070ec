"""Arrays of other formats, as files that the pump reads by itself. form.h explains how."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptionError
from ..formats.outside.arrays import Array, InChunkFiles, InFile, changed_error
from ..formats.outside.vecs import odd_vector
from ..native import _core
from ..transfer.files import OpenFile, SourceFile, native_form

Opener = Callable[[str], OpenFile]


def _pieces(array: InFile) -> tuple[int, NDArray[np.int64]]:
    """How many bytes of a row lie together, and where those of the first row start."""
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
    """A plain array has the offsets of its file, and so stands for all plain arrays in that file.
    Any other starts at offset 0."""

    def __init__(
        self, array: InFile | InChunkFiles, opener: Opener | None = None, swap: bool = True
    ) -> None:
        """Without an `opener`, it holds no descriptor. Without `swap`, it keeps its byte order."""
        self.array, self.mappable = array, is_plain(array)
        self._owned: list[Any] = []
        dtype, path, nbytes, modified_ns = array.dtype, array.path, 0, 0
        swap_bytes = (swap and not dtype.isnative) * dtype.itemsize // (1 + (dtype.kind == "c"))
        pieces, chunks = [0] * 5, [0] * 5
        if isinstance(array, InFile):
            kind = _core.FORM_PLAIN if self.mappable else _core.FORM_PIECES
            (piece_bytes, offsets), (nbytes, modified_ns) = _pieces(array), array.stamp
            prefix = -1 if array.prefix is None else array.prefix
            table = self._own(offsets.tobytes())
            pieces = [array.strides[0], piece_bytes, len(offsets), table, prefix]
        else:
            kind, path, opener = _core.FORM_CHUNKS, array.witness.path, None
            texts = map(self._own, (*map(os.fsencode, array.around), array.fill))
            chunks = [array.chunk_rows * array.row_bytes, *texts, len(array.fill)]
        super().__init__(path, nbytes, opener and functools.partial(opener, path))
        self.path = array.path
        self._form = native_form(kind, modified_ns, swap_bytes, pieces, chunks)
        self.form = ctypes.addressof(self._form)

    def _own(self, data: bytes) -> int:
        self._owned.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(self._owned[-1])

    def explain(self, fault: "_core.Fault") -> BaseException | None:
        kind, code, _, offset, expected, found = fault
        array = self.array
        if kind == _core.FAULT_CHANGED:
            return changed_error(self.path)
        if kind == _core.FAULT_PREFIX and isinstance(array, InFile):
            signed = found - (found >> 31 << 32)
            return odd_vector(self.path, offset, array.strides[0], signed, expected)
        if isinstance(array, InChunkFiles):
            nbytes = array.chunk_rows * array.row_bytes
            path = str(offset // nbytes).join(array.around)
            if kind == _core.FAULT_OS:
                return OSError(code, os.strerror(code), path)
            if kind == _core.FAULT_SHORT:
                return CorruptionError(f"{path}: the chunk does not have its {nbytes} bytes")
        return None


def first_offset(array: Array) -> int:
    """Of its first row, in its `ArrayFile` or `CalledFile`."""
    return array.offset if isinstance(array, InFile) and is_plain(array) else 0
