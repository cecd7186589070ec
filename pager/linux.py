"""What the project needs from Linux and the standard library lacks."""

import ctypes
import fcntl
import math
import os
from pathlib import Path

from . import cgroups

_libc = ctypes.CDLL(None, use_errno=True)
_address, _size, _offset, _int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64, ctypes.c_int
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [_address, _size, _int, _int, _int, _offset]
_libc.munmap.argtypes = [_address, _size]
_libc.madvise.argtypes = [_address, _size, _int]
_libc.sync_file_range.argtypes = [_int, _offset, _offset, ctypes.c_uint]

MADV_POPULATE_READ = 22  # from Linux 5.14 on
_SYNC_FILE_RANGE_WRITE = 2
_MFD_CLOEXEC = 1
_ROOT = Path("/")


def mmap(nbytes: int, protection: int, flags: int, fd: int = -1, offset: int = 0) -> int:
    """Unlike `mmap.mmap`, this gives the address and keeps no descriptor open."""
    address: int = _libc.mmap(None, nbytes, protection, flags, fd, offset)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def memfd_create(name: str) -> int:
    """Python that was built against an old C library, as conda's is, lacks `os.memfd_create`."""
    fd: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def above_standard_streams(fd: int) -> int:
    """Move a descriptor to 3 or higher, where a child process cannot take it for its output."""
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)


def munmap(address: int, nbytes: int) -> None:
    _libc.munmap(address, nbytes)


def advise(address: int, nbytes: int, advice: int) -> None:
    """Calls `madvise`, and ignores a refusal, since it is only advice."""
    _libc.madvise(address, nbytes, advice)


def start_writeback(fd: int, offset: int, nbytes: int) -> None:
    """Have the disk begin on a written range. This promises nothing; `fsync` reports errors."""
    _libc.sync_file_range(fd, offset, nbytes, _SYNC_FILE_RANGE_WRITE)


def usable_cores(root: Path = _ROOT) -> int:
    """Counts the cores that this process may run on, or fewer if its CPU quota is smaller."""
    return math.ceil(min(len(os.sched_getaffinity(0)), cgroups.cpu_quota(root)))


def helper_threads() -> int:
    """Returns how many threads may share work that the caller waits for."""
    return min(usable_cores(), 12)


def decoding_threads() -> int:
    """Decoding on the host is slower than any link, so it may take every core."""
    return min(max(usable_cores(), 2), 32)


def available_ram(root: Path = _ROOT) -> int:
    """Returns the bytes that this process could fill, counting the page cache as free."""
    meminfo = (root / "proc/meminfo").read_bytes()
    available = int(meminfo.partition(b"MemAvailable:")[2].split(maxsplit=1)[0]) * 1024
    return max(min([available, *cgroups.room_in_memory(root)]), 0)


def cached_share(address: int, nbytes: int) -> float:
    """Returns the share of a file mapping's pages that are in the page cache."""
    flags = (ctypes.c_uint8 * -(-nbytes // os.sysconf("SC_PAGESIZE")))()
    if _libc.mincore(_address(address), _size(nbytes), flags):
        return 0.0
    return 1 - bytes(flags).count(0) / len(flags)
