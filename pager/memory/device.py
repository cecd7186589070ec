"""GPU memory. Views are CuPy arrays, and new bytes have no defined value."""

import functools

from ..cuda import queries
from ..cuda.context import Context, get_context
from ..errors import DeviceError
from ..formats.streams import align_up
from ..sizes import format_size, parse_size
from .resource import Allocation, ResizableResource


def free_bytes(context: Context) -> int:
    context.free_retired()
    return int(context.call("cuMemGetInfo"))


def _out_of_memory(context: Context, nbytes: int, cause: DeviceError) -> DeviceError:
    return DeviceError(
        f"cannot allocate {format_size(nbytes)} on GPU {context.ordinal}, which has "
        f"{format_size(free_bytes(context))} free; drop arrays or empty the framework's cache. "
        f"{cause}"
    )


class CudaMallocResource(ResizableResource):
    """A plain allocation. Unfit for frequent resizing, which copies and waits for the GPU."""

    def __init__(self, nbytes: int | str = 0, *, device: int | None = None) -> None:
        self._context = get_context(device)
        self._ordinal = self._context.ordinal
        self.resize(nbytes)

    def _allocate(self, nbytes: int) -> int:
        try:
            return int(self._context.call("cuMemAlloc", nbytes))
        except DeviceError as error:
            raise _out_of_memory(self._context, nbytes, error) from None

    def _reallocate(self, nbytes: int, keep: int) -> Allocation:
        if not nbytes:
            return Allocation()
        context = self._context
        context.free_retired()
        allocation = Allocation(self._allocate(nbytes))
        context.free_after(allocation, functools.partial(context.call, "cuMemFree", allocation.ptr))
        if keep:  # the contents may be written on any stream before, and read on any after
            self._context.call("cuCtxSynchronize")
            self._context.call("cuMemcpyDtoD", allocation.ptr, self.ptr, keep)
            self._context.call("cuCtxSynchronize")
        return allocation


def _properties(context: Context) -> object:
    api = context.api
    properties = api.CUmemAllocationProp()
    properties.type = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = context.ordinal
    return properties


def growth_step(context: Context) -> int | None:
    """The unit in which reserved addresses get memory. None if the GPU has no virtual memory."""
    if not queries.attribute(queries.VIRTUAL_MEMORY, context.ordinal):
        return None
    minimum = context.api.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    return int(context.call("cuMemGetAllocationGranularity", _properties(context), minimum))


class _Reservation(Allocation):
    """A range of addresses whose beginning has memory behind it."""

    def __init__(self, context: Context, capacity: int, step: int) -> None:
        capacity = align_up(capacity, step)
        ptr = int(context.call("cuMemAddressReserve", capacity, 0, 0, 0))
        super().__init__(ptr)
        pieces: list[tuple[int, int]] = []
        self._context, self._step, self._pieces, self._mapped = context, step, pieces, 0

        def free() -> None:
            for piece in pieces:
                context.call("cuMemUnmap", *piece)
            context.call("cuMemAddressFree", ptr, capacity)

        context.free_after(self, free)

    def grow(self, nbytes: int) -> None:
        context, api = self._context, self._context.api
        end, more = self.ptr + self._mapped, align_up(nbytes, self._step) - self._mapped
        if more <= 0:
            return
        context.free_retired()
        try:
            handle = context.call("cuMemCreate", more, _properties(context), 0)
        except DeviceError as error:
            raise _out_of_memory(context, more, error) from None
        try:
            context.call("cuMemMap", end, more, 0, handle, 0)
        finally:
            context.call("cuMemRelease", handle)  # the mapping keeps the memory
        access = api.CUmemAccessDesc()
        access.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = context.ordinal
        access.flags = api.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        try:
            context.call("cuMemSetAccess", end, more, [access], 1)
        except BaseException:
            context.call("cuMemUnmap", end, more)
            raise
        self._pieces.append((end, more))
        self._mapped += more


class CudaGrowOnlyResource(CudaMallocResource):
    """Reserves addresses once and maps memory as it grows, so `ptr` and the contents never move.

    `capacity` is the most it can grow to, by default the GPU's whole memory. Unfit for many small
    buffers: it grows in steps of 2 MiB or so, and only `clear` gives memory back.

    A GPU without virtual memory allocates `capacity` at once if it is given. Otherwise growing
    copies, as with `CudaMallocResource`.
    """

    _held = 0  # without virtual memory: the size of the allocation

    def __init__(
        self,
        nbytes: int | str = 0,
        *,
        capacity: int | str | None = None,
        device: int | None = None,
    ) -> None:
        self._capacity = None if capacity is None else parse_size(capacity, "capacity")
        super().__init__(nbytes, device=device)

    def _reallocate(self, nbytes: int, keep: int) -> Allocation:
        context, allocation = self._context, self._allocation
        if self._capacity is not None and nbytes > self._capacity:
            raise ValueError(f"cannot grow to {nbytes} bytes: the capacity is {self._capacity}")
        if nbytes > (total := queries.total_memory(context.ordinal)):
            raise DeviceError(f"cannot grow to {nbytes} bytes: GPU {context.ordinal} has {total}")
        if not allocation.ptr and (step := growth_step(context)):
            allocation = _Reservation(context, min(self._capacity or total, total), step)
        if isinstance(allocation, _Reservation):
            allocation.grow(nbytes)
        elif not allocation.ptr or nbytes > self._held:
            allocation = super()._reallocate(self._capacity or nbytes, keep)
            self._held = self._capacity or nbytes
        return allocation
