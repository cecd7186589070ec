"""NumPy's `.npz` files, and the sparse matrices that SciPy saves in them. Nothing is unpickled."""

import contextlib
import dataclasses
import math
import os
import shutil
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptionError, check_size
from . import npy
from .arrays import Array, InFile, Reader, Stamp
from .contents import Contents, Member, damage
from .members import array_members, check_piece
from .sparse import sparse_member
from .unsupported import check_zip_entries

_SPARSE_PARTS = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets"}


@dataclasses.dataclass(frozen=True, eq=False)
class _Zipped(Array):
    """An array in a zip file.

    Reading it from start to end is fast, and checks the entry's CRC. Going back starts it anew.
    """

    archive: zipfile.ZipFile
    streams: contextlib.ExitStack
    entry: zipfile.ZipInfo
    offset: int
    fortran: bool
    state: dict[str, Any] = dataclasses.field(default_factory=dict)

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        shape = (stop - start, *self.shape[1:])
        if not math.prod(shape) * self.dtype.itemsize:
            return np.empty(shape, self.dtype)
        with damage(self.path, CorruptionError):
            if self.fortran:
                return self._unpacked(reader).read(reader, start, stop)
            return np.frombuffer(self.bytes_at(start * self.row_bytes, shape), self.dtype).reshape(
                shape
            )

    def bytes_at(self, offset: int, shape: tuple[int, ...]) -> bytes:
        if "stream" not in self.state or self.state["stream"].tell() > self.offset + offset:
            self.state["stream"] = self.streams.enter_context(self.archive.open(self.entry))
        stream: IO[bytes] = self.state["stream"]
        while stream.read(min(self.offset + offset - stream.tell(), 1 << 24)):
            pass  # `seek` would switch the check off
        return stream.read(math.prod(shape) * self.dtype.itemsize)

    def _unpacked(self, reader: Reader) -> Array:
        """A copy of the array in a scratch file, as a row in Fortran order is scattered over the
        whole entry.
        """
        if "unpacked" not in self.state:
            file = reader.scratch()
            with self.archive.open(self.entry) as stream:
                shutil.copyfileobj(stream, file, 1 << 22)
            file.flush()
            path, stamp = f"/proc/self/fd/{file.fileno()}", Stamp.of(file)
            array = InFile.packed(path, self.dtype, self.shape, stamp, self.offset, True)
            self.state["unpacked"] = array
        unpacked: Array = self.state["unpacked"]
        return unpacked

    def member(self, name: str) -> Array:
        """One member of the records.

        It gets a stream of its own, since all members read the same bytes.
        """
        return Array.member(dataclasses.replace(self, state={}), name)

    def whole(self) -> Any:
        """All of the array, as Python's values."""
        check_piece(self.entry.file_size, "it", self.path)
        with damage(self.path, CorruptionError):
            values = np.frombuffer(self.bytes_at(0, self.shape), self.dtype)
            return values.reshape(self.shape).tolist()


def _open_entry(
    archive: zipfile.ZipFile, streams: contextlib.ExitStack, entry: zipfile.ZipInfo, path: str
) -> _Zipped | str:
    if not 0 <= entry.header_offset <= os.path.getsize(str(archive.filename)) - entry.compress_size:
        raise CorruptionError(f"{path}: the entry lies outside the zip file")
    with damage(path, CorruptionError), archive.open(entry) as stream:
        if not entry.filename.endswith(".npy"):
            return "it is no .npy file; unpack the zip file to read it"
        shape, fortran, dtype = npy.read_header(stream, path)
        offset = stream.tell()
    if dtype.hasobject:
        return npy.OBJECTS
    expected = offset + math.prod(shape) * dtype.itemsize
    check_size(path, entry.file_size, expected, f"{dtype} of shape {shape}")
    return _Zipped(path, dtype, shape, archive, streams, entry, offset, fortran and len(shape) > 1)


def _sparse(path: str, arrays: dict[str, _Zipped]) -> Member:
    layout, sizes = arrays.pop("format").whole(), arrays.pop("shape")
    shape = sizes.whole() if sizes.shape == (2,) else f"{sizes.dtype}{list(sizes.shape)}"
    if (coords := arrays.get("coords")) and len(coords.shape) == 2 == coords.shape[0]:
        for at, name in enumerate(("row", "col")):
            offset = coords.offset + at * coords.row_bytes
            arrays[name] = dataclasses.replace(
                coords, shape=coords.shape[1:], offset=offset, state={}
            )
    return sparse_member(
        path, layout.decode("latin-1") if isinstance(layout, bytes) else layout, shape, arrays
    )


def open_npz(path: str) -> Contents:
    with contextlib.ExitStack() as resources:
        with damage(f"{path}: the zip file", CorruptionError):
            archive = resources.enter_context(zipfile.ZipFile(path))
        if not any(name.endswith(".npy") for name in archive.namelist()):
            check_zip_entries(path, archive.namelist())
        streams = resources.enter_context(contextlib.ExitStack())
        found = {
            entry.filename.removesuffix(".npy"): _open_entry(
                archive, streams, entry, f"{path}:{entry.filename}"
            )
            for entry in archive.infolist()
            if not entry.filename.endswith("/")
        }
        arrays = {name: array for name, array in found.items() if not isinstance(array, str)}
        members: dict[str, Member] = {}
        if {"format", "shape", "data"} <= arrays.keys() and _names_a_layout(arrays["format"]):
            members["data"] = _sparse(path, {n: a for n, a in arrays.items() if n in _SPARSE_PARTS})
            found = {n: a for n, a in found.items() if n not in _SPARSE_PARTS | {"_is_array"}}
        for name, array in found.items():
            if isinstance(array, str):
                members[name] = Member(problem=array)
            else:
                members |= array_members(name, array)
        return Contents(path, members, resources=resources.pop_all())


def _names_a_layout(array: Array) -> bool:
    return array.dtype.kind in "SU" and not array.shape
