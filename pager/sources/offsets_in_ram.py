"""Offsets that have been worked out and are held in RAM, as a file that the pump can read."""

import dataclasses
import io
import os
import resource
import weakref
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..formats.outside.arrays import Array, InFile, Reader, Stamp
from ..formats.schema import OFFSET_DTYPE
from ..transfer.files import SourceFile
from ..transfer.open_files import OpenFile
from .array_files import ArrayFile, opener_of
from .computed import ComputedFile

_SHARE_OF_DESCRIPTORS = 1 / 4  # of those that the process may have

_with_descriptors: weakref.WeakSet["_MemoryFile"] = weakref.WeakSet()


class _OpenMemory(OpenFile):
    def direct_fd(self) -> int:
        """Memory has no cache to go past, and older kernels refuse it `O_DIRECT`."""
        return self.fd


class _MemoryFile(ArrayFile):
    """It keeps the memory alive for as long as a table or a job refers to it."""

    def __init__(self, name: str, written: IO[bytes]) -> None:
        fd, stamp = linux.above_standard_streams(os.dup(written.fileno())), Stamp.of(written)
        weakref.finalize(self, os.close, fd).atexit = False
        shape = (stamp.nbytes // OFFSET_DTYPE.itemsize,)
        array = InFile.packed(f"/proc/self/fd/{fd}", OFFSET_DTYPE, shape, stamp, 0)
        super().__init__(array, opener_of([array], _OpenMemory))
        self.path = f"{name} (its offsets, in {array.path})"  # mappings are found by it
        _with_descriptors.add(self)


@dataclasses.dataclass(frozen=True, eq=False)
class _Held(Array):
    values: NDArray[Any]

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return self.values[start:stop]


def room_for_offsets() -> IO[bytes]:
    """Open a file in memory, or else a plain buffer once too many hold a descriptor each."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(_with_descriptors) >= allowed * _SHARE_OF_DESCRIPTORS:
        return io.BytesIO()
    return open(linux.memfd_create("gpu-pager"), "wb")


def offsets_file(name: str, written: IO[bytes]) -> SourceFile:
    """Make a file of what has been written there. Only Python can read a plain buffer."""
    if isinstance(written, io.BytesIO):
        values = np.frombuffer(written.getvalue(), OFFSET_DTYPE)
        return ComputedFile(_Held(name, OFFSET_DTYPE, values.shape, values))
    written.flush()
    return _MemoryFile(name, written)
