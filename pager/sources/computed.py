"""Arrays of other formats whose rows Python makes, for the pump or for the host itself.

The two readers call each other, since a computed array reads its parts through a `HostReader`.
"""

import contextlib
import functools
import math
import tempfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptionError
from ..formats.dtypes import as_bytes
from ..formats.outside.arrays import Array, Chunked, InChunkFiles, InFile
from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..memory.views import host_view
from ..native import _core
from ..native.abi import EXTENT, AdapterStruct
from ..remote.retries import giving_up_at
from ..sizes import MiB
from ..transfer.file_table import buffered
from ..transfer.files import SourceFile
from ..transfer.workspace import Workspace
from .array_files import ArrayFile, first_offset
from .chunks import ChunkCache

_SLICED_BAND_BYTES = 4 * MiB  # a GPU's ring must hold one for each core


def sliced_band_bytes(array: Array) -> int:
    """Return the size of the array's bands if the pump is to ask for whole ones, and otherwise 0.

    A whole band is decoded straight into the pump's buffer.
    """
    nbytes = array.band_bytes if isinstance(array, Chunked) else 0
    return nbytes if nbytes <= _SLICED_BAND_BYTES and nbytes % SECTOR_BYTES == 0 else 0


class FilledFile(SourceFile):
    """A file whose bytes all come from its filler, which leaves its exceptions in `failures`."""

    mappable = False

    def __init__(self, path: str, chunk_bytes: int = 0) -> None:
        super().__init__(path, 0, None)
        self.failures = dict[int, BaseException]()
        self.adapter = AdapterStruct(kind=_core.ADAPTER_FILLER, chunk_bytes=chunk_bytes)

    def explain(self, fault: _core.Fault) -> BaseException | None:
        if fault.kind != _core.FAULT_RAISED:
            return None
        failure = self.failures.pop(fault.offset, None)
        return failure or CorruptionError(f"{self.path}: a read failed")


class ComputedFile(FilledFile):
    """An array that is decoded or computed, as a file that starts with its first row."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.path, sliced_band_bytes(array))
        self.array = array

    def filler(self, workspace: Workspace) -> object:
        chunks = workspace.cache(ChunkCache.for_reader)
        fill = functools.partial(_fill, self.array, chunks)
        if any(isinstance(part, Chunked) and part.is_remote for part in self.array.parts()):
            return giving_up_at(workspace.unwanted)(fill), self.failures
        return fill, self.failures


def _fill(array: Array, chunks: ChunkCache, offset: int, nbytes: int, address: int) -> None:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    start, size = offset // dtype.itemsize, math.prod(array.shape[1:])
    out = host_view(address, (nbytes // dtype.itemsize,), dtype, None)
    if isinstance(array, Chunked):
        chunks.read_into(array, start, out)
    else:
        first, stop = start // size, -(-(start + len(out)) // size)
        rows = array.read(HostReader(chunks), first, stop)
        out[:] = rows.reshape(-1)[start - first * size :][: len(out)]


class HostReader:
    """The `Reader` that the formats ask for."""

    def __init__(self, chunks: ChunkCache | None = None, scratch_folder: str | None = None) -> None:
        self._chunks, self._folder = chunks or ChunkCache(self.scratch), scratch_folder
        self._files = contextlib.ExitStack()

    def stored(self, array: InFile | InChunkFiles, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, *array.shape[1:]), array.dtype)
        if out.nbytes:
            file = ArrayFile(array, swap=False)
            offset = start * array.row_bytes + first_offset(array)
            extent = EXTENT.array((), offset=offset, nbytes=out.nbytes)
            target = as_bytes(out).ctypes.data, align_up(out.nbytes, SECTOR_BYTES)
            buffered([file]).read(*target, extents=extent, verify=False, threads=1)
        return out

    def chunked(self, array: Chunked, start: int, stop: int) -> NDArray[Any]:
        out = np.empty((stop - start, *array.shape[1:]), array.dtype)
        if out.size:
            self._chunks.read_into(array, start * math.prod(array.shape[1:]), out.reshape(-1))
        return out

    def scratch(self) -> IO[bytes]:
        return self._files.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def close(self) -> None:
        self._chunks.clear()
        self._files.close()
