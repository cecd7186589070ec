"""One small class per kind of memory, all with `.ptr`, `.nbytes` and `.view()`."""

from .device import CudaGrowOnlyResource, CudaMallocResource
from .host import MallocResource, MmapResource
from .pinned import CudaMmapResource, CudaPinnedResource

__all__ = [
    "CudaGrowOnlyResource",
    "CudaMallocResource",
    "CudaMmapResource",
    "CudaPinnedResource",
    "MallocResource",
    "MmapResource",
]
