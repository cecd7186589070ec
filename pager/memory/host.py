"""Ordinary host memory and file mappings. Views are NumPy arrays."""

import ctypes
import mmap
import os
import sys
import weakref

from .. import linux
from ..errors import naming
from ..sizes import MiB, parse_size
from .resource import Allocation, ResizableResource, Resource


def _unmap(address: int, nbytes: int, only_in: int | None) -> None:
    if only_in in (None, os.getpid()):
        linux.munmap(address, nbytes)


def _mapping(address: int, nbytes: int, only_in: int | None = None) -> Allocation:
    allocation = Allocation(address)
    weakref.finalize(allocation, _unmap, address, nbytes, only_in).atexit = False
    return allocation


def allocate_host(nbytes: int, *, inherit: bool = True) -> Allocation:
    """Zeroed, page-aligned memory. With `inherit=False`, forked children do not get it."""
    if not nbytes:
        return Allocation()
    try:
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        address = linux.mmap(min(nbytes, sys.maxsize), protection, flags)
    except OSError as error:
        raise MemoryError(f"cannot allocate {nbytes} bytes of host memory: {error}") from None
    if nbytes >= 2 * MiB:
        linux.advise(address, nbytes, mmap.MADV_HUGEPAGE)
    if not inherit:
        linux.advise(address, nbytes, mmap.MADV_DONTFORK)
    return _mapping(address, nbytes, only_in=None if inherit else os.getpid())


def map_descriptor(fd: int, offset: int, length: int) -> Allocation:
    if not length:
        return Allocation()
    lead = offset % mmap.PAGESIZE
    address = linux.mmap(lead + length, mmap.PROT_READ, mmap.MAP_SHARED, fd, offset - lead)
    return Allocation(address + lead, _mapping(address, lead + length))


def map_file(
    path: str | os.PathLike[str], offset: int | str, length: int | str | None
) -> tuple[Allocation, int]:
    """Map a range of a file read-only. Returns it and its length."""
    offset = parse_size(offset, "offset")
    with open(path, "rb", buffering=0) as file, naming(os.fspath(path)):
        size = os.fstat(file.fileno()).st_size
        length = max(size - offset, 0) if length is None else parse_size(length, "length")
        if offset + length > size:
            raise ValueError(
                f"{file.name}: {length} bytes at offset {offset} pass the file's end at {size}"
            )
        return map_descriptor(file.fileno(), offset, length), length


class MallocResource(ResizableResource):
    """Host memory, page-aligned and zero at first. A GPU cannot copy from it at full speed."""

    def __init__(self, nbytes: int | str = 0) -> None:
        self.resize(nbytes)

    def _allocate(self, nbytes: int) -> Allocation:
        return allocate_host(nbytes)

    def _reallocate(self, nbytes: int, keep: int) -> Allocation:
        allocation = self._allocate(nbytes)
        ctypes.memmove(allocation.ptr, self.ptr, keep)
        return allocation


class MmapResource(Resource):
    """`length` bytes of a file from any `offset`, read-only; by default the rest of the file.

    Unfit for files that may be cut short or disks that may fail: reading then raises SIGBUS.
    """

    _writable = False

    def __init__(
        self, path: str | os.PathLike[str], offset: int | str = 0, length: int | str | None = None
    ) -> None:
        self._allocation, self._nbytes = map_file(path, offset, length)
