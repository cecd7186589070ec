"""One small class per kind of memory, all with `.ptr`, `.nbytes` and `.view()`."""

from .device import CudaGrowOnlyResource, CudaMallocResource
from .host import MallocResource, MmapResource
from .managed import CudaManagedResource
from .pinned import CudaMmapResource, CudaPinnedResource
from .vector import ReallocVector

__all__ = [
    "CudaGrowOnlyResource",
    "CudaMallocResource",
    "CudaManagedResource",
    "CudaMmapResource",
    "CudaPinnedResource",
    "MallocResource",
    "MmapResource",
    "ReallocVector",
]
