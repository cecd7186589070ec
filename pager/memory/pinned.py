"""Host memory that a GPU can reach. Pinning and unpinning hold up every launch in the process."""

import ctypes
import mmap
import os
import threading
from collections.abc import Callable

from .. import linux
from ..cuda import queries
from ..cuda.context import Context, get_context
from ..errors import DeviceError
from ..forks import fork_safe
from ..formats.streams import align_up
from ..sizes import format_size
from .host import MallocResource, allocate_host, map_file
from .resource import Allocation, Resource

_PORTABLE_AND_MAPPED = 0x01 | 0x02
_READ_ONLY = 0x08

_pinned: dict[int, int] = {}  # bytes, by address
_pinning = fork_safe(threading.Lock())  # never taken by a finalizer


def pinnable_bytes(*, read_only: bool = True) -> int:
    """Return the most that this process may pin. Mappings leave room for the staging rings."""
    limit = linux.available_ram() // 2
    return limit - limit // 8 if read_only else limit


def is_too_much_pinned() -> bool:
    """Whether RAM has run short since. The kernel counts pinned files as available, which they are
    not."""
    return sum(_pinned.copy().values()) > pinnable_bytes(read_only=False)


def register(context: Context, ptr: int, nbytes: int, *, read_only: bool) -> Callable[[], None]:
    """Pin memory, or raise `DeviceError`. Call the result once the GPU has finished with it."""
    if read_only and not queries.attribute(queries.READ_ONLY_REGISTER, context.ordinal):
        raise DeviceError(f"GPU {context.ordinal} cannot register read-only memory")
    start = ptr - ptr % mmap.PAGESIZE
    span = align_up(ptr + nbytes - start, mmap.PAGESIZE)
    with _pinning:
        already, limit = sum(_pinned.copy().values()), pinnable_bytes(read_only=read_only)
        if already + span > limit:
            raise DeviceError(
                f"cannot pin {format_size(span)} beside {format_size(already)} already pinned: "
                f"the limit is {format_size(limit)}, at most half of the available RAM"
            )
        flags = _PORTABLE_AND_MAPPED | (_READ_ONLY if read_only else 0)
        context.call("cuMemHostRegister", start, span, flags)
        _pinned[start] = span

    def unregister() -> None:
        _pinned.pop(start, None)
        context.call("cuMemHostUnregister", start)

    return unregister


def pin(
    context: Context, memory: Allocation, nbytes: int, *, read_only: bool = False
) -> Allocation:
    """Pin `memory` for as long as the result lives. Raises `DeviceError` if that is refused."""
    if not nbytes:
        return memory
    unregister = register(context, memory.ptr, nbytes, read_only=read_only)

    def unpin(still_mapped: Allocation = memory) -> None:
        unregister()

    pinned = Allocation(memory.ptr)
    context.free_after(pinned, unpin)
    return pinned


def device_address(context: Context, pinned: Allocation) -> int:
    """Where kernels find pinned memory."""
    return int(context.call("cuMemHostGetDevicePointer", pinned.ptr, 0)) if pinned.ptr else 0


class CudaPinnedResource(MallocResource):
    """Pinned host memory, zero at first, which copies to a GPU at the speed of the link.

    Views are NumPy arrays. Unfit for short-lived buffers: allocating is slow, and freeing waits for
    the GPU.
    """

    def __init__(self, nbytes: int | str = 0, *, device: int | None = None) -> None:
        self._context = get_context(device)
        super().__init__(nbytes)

    def _allocate(self, nbytes: int) -> Allocation:
        return pin(self._context, allocate_host(nbytes), nbytes)

    def _reallocate(self, nbytes: int, keep: int) -> Allocation:
        if keep:
            self._context.call("cuCtxSynchronize")  # a copy into it may still be on its way
        return super()._reallocate(nbytes, keep)


class CudaMmapResource(Resource):
    """`length` bytes of a file from any `offset`, which the GPU reads from the page cache.

    Views are CuPy arrays and must not be written to. The whole range is read and pinned at once, so
    it is unfit for more than half of the RAM. Where the GPU or the file system refuses to register
    a mapping, this holds a pinned copy instead.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        offset: int | str = 0,
        length: int | str | None = None,
        *,
        device: int | None = None,
    ) -> None:
        context = get_context(device)
        mapping, nbytes = map_file(path, offset, length)
        try:
            pinned = pin(context, mapping, nbytes, read_only=True)
        except DeviceError:
            lead = mapping.ptr % mmap.PAGESIZE  # kept, so that views are aligned as in the mapping
            copy = pin(context, allocate_host(lead + nbytes), lead + nbytes)
            pinned = Allocation(copy.ptr + lead, copy)
            ctypes.memmove(pinned.ptr, mapping.ptr, nbytes)
        self._allocation = Allocation(device_address(context, pinned), pinned)
        self._nbytes, self._ordinal = nbytes, context.ordinal
