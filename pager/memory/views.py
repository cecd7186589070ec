"""Arrays over raw addresses. Each keeps `owner` alive, and so does all that is made from it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native import _core


class _HostBytes:
    def __init__(self, ptr: int, nbytes: int, owner: object, writable: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (ptr, not writable),
        }


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def values_at(addresses: NDArray[np.int64], nbytes: int) -> NDArray[np.int64]:
    """Read the uint32 or the int64 at each of these host addresses. The address 0 gives 0."""
    numbers = np.array(addresses, order="C")
    _core.load(numbers, nbytes)
    return numbers


def host_view(
    ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object, writable: bool = True
) -> NDArray[Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if not nbytes:
        return np.empty(shape, dtype)
    return np.asarray(_HostBytes(ptr, nbytes, owner, writable)).view(dtype).reshape(shape)


def device_view(
    ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object, ordinal: int
) -> Any:
    import cupy

    memory = cupy.cuda.UnownedMemory(ptr, math.prod(shape) * dtype.itemsize, owner, ordinal)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
