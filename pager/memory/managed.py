"""Managed memory, which the driver moves to whoever touches it. The engine itself never uses it."""

from ..errors import DeviceError
from ..sizes import format_size
from .device import CudaMallocResource, free_bytes

_ATTACH_GLOBAL = 1


class CudaManagedResource(CudaMallocResource):
    """Memory that the host and GPUs reach at the same address. Views are CuPy arrays.

    Unfit for data that exceeds the GPU: paging it by faults is slow and can hang the card, so a
    size above the free memory is refused.
    """

    def _allocate(self, nbytes: int) -> int:
        context = self._context
        if nbytes > (free := free_bytes(context)):
            raise DeviceError(
                f"cannot allocate {format_size(nbytes)} of managed memory: GPU {context.ordinal} "
                f"has {format_size(free)} free. Stream such data with pages() or a Loader"
            )
        return int(context.call("cuMemAllocManaged", nbytes, _ATTACH_GLOBAL))
