"""Large host buffers that are needed again and again. Fresh pages cost more than filling them."""

import collections
import math
import weakref

import numpy as np

from ..formats.index import Int64s
from ..sizes import KiB
from .host import allocate_host
from .resource import Allocation
from .views import host_view

_INT64 = np.dtype(np.int64)


class Recycler:
    def __init__(self) -> None:
        self._free: collections.deque[tuple[int, Allocation]] = collections.deque(maxlen=4)

    def empty(self, shape: tuple[int, ...]) -> Int64s:
        """Page-aligned. Its memory serves a later one once nothing refers to it."""
        nbytes = 8 * math.prod(shape)
        if nbytes < 64 * KiB:
            return host_view((memory := allocate_host(nbytes)).ptr, shape, _INT64, memory)
        for _ in range(len(self._free)):
            size, memory = self._free.popleft()
            if nbytes <= size <= nbytes * 5 // 4:
                break
            self._free.append((size, memory))
        else:
            memory = allocate_host(size := nbytes * 9 // 8)
        loan = Allocation(memory.ptr)
        weakref.finalize(loan, self._free.append, (size, memory)).atexit = False
        return host_view(loan.ptr, shape, _INT64, loan)
