"""A typed vector that grows."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..errors import DeviceError
from ..sizes import parse_count
from .host import MallocResource
from .resource import ResizableResource


class ReallocVector:
    """Elements of one dtype in a resource, by default of host memory. It starts with its contents.

    Its room doubles as it grows. A view that was taken earlier stays valid, and shares the
    vector's memory until that moves. On a GPU, writes go on CuPy's current stream.
    """

    def __init__(self, dtype: DTypeLike, resource: ResizableResource | None = None) -> None:
        self._resource = MallocResource() if resource is None else resource
        if not isinstance(self._resource, ResizableResource):
            raise TypeError(f"resource must be one that can be resized, not {resource!r}")
        self._dtype = np.dtype(dtype)
        self._size = len(self._resource.view(self._dtype))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ptr(self) -> int:
        return self._resource.ptr

    @property
    def nbytes(self) -> int:
        return self._size * self._dtype.itemsize

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<ReallocVector of {self._size} {self._dtype} in {self._resource!r}>"

    def view(self) -> Any:
        """All elements, as the resource's kind of array. Nothing is copied."""
        return self._resource.view(self._dtype, 0, self._size)

    def resize(self, size: int) -> None:
        """New elements are zero."""
        added = parse_count(size, "size") - self._size
        if added > 0:
            self._room_for(added).view(np.uint8).fill(0)
        self._size += added

    def extend(self, values: Any) -> None:
        """Append an array's elements in C order. A dtype that could lose values is a TypeError."""
        on_gpu = self._resource._ordinal is not None
        if not hasattr(values, "dtype"):
            values = np.array(values, self._dtype)
        if not np.can_cast(values.dtype, self._dtype):
            raise TypeError(f"a vector of {self._dtype} cannot take {values.dtype}; cast it first")
        room, values = (
            self._room_for(values.size),
            values.reshape(-1).astype(self._dtype, copy=False),
        )
        if isinstance(values, np.ndarray) and on_gpu:
            room.set(values)
        else:
            room[:] = values if on_gpu or isinstance(values, np.ndarray) else values.get()
        self._size += len(room)

    def clear(self) -> None:
        """Give up the memory. It is freed once no view refers to it."""
        self._size = 0
        self._resource.clear()

    def _room_for(self, count: int) -> Any:
        resource, needed = self._resource, self.nbytes + count * self._dtype.itemsize
        if needed > resource.nbytes:
            try:
                resource.resize(max(needed, 2 * resource.nbytes))
            except (MemoryError, ValueError, DeviceError):  # there may still be room for less
                resource.resize(needed)
        return resource.view(self._dtype, self.nbytes, count)
