"""GPU arrays for a framework that reads them on streams that we never see."""

import collections
import contextlib
import math
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..cuda.context import get_context
from ..forks import fork_safe
from ..memory.views import device_view
from ..native import _core
from ..sizes import MiB

if TYPE_CHECKING:
    from . import Device

# A fence of the whole context is shared by so many arrays, or by so many bytes.
_FENCE_ARRAYS = 32
_FENCE_BYTES = 32 * MiB


class _Token:
    """This object lives for as long as an array, or any export of it, does."""


class _Loan(weakref.ref[_Token]):
    """A weak reference whose callback is a deque's `append`, which is safe at any moment."""

    memory: Any = None


class Lender:
    """Memory comes from CuPy's pool, and goes back only when the array has been dropped and all
    that was queued on the GPU by then has finished."""

    def __init__(self, ordinal: int, native: bytes | None) -> None:
        import cupy

        self._cuda, self._context, self._native = cupy.cuda, get_context(ordinal), native
        with cupy.cuda.Device(ordinal):
            self.stream = cupy.cuda.Stream(non_blocking=True)
        self._lock = fork_safe(threading.Lock())
        self._loans: dict[int, _Loan] = {}
        self._returned: collections.deque[_Loan] = collections.deque()
        self._fenced: collections.deque[tuple[_core.Fence, list[Any]]] = collections.deque()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self._cuda.Device(self._context.ordinal), self.stream:
            yield

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An empty CuPy array, to be filled on `stream`."""
        nbytes = max(math.prod(shape) * dtype.itemsize, 1)
        with self._lock, self.current():
            self._collect()
            try:
                memory = self._cuda.alloc(nbytes)
            except MemoryError:
                self.drain()
                self._context.free_retired()
                memory = self._cuda.alloc(nbytes)
            loan = _Loan(token := _Token(), self._returned.append)
            loan.memory, self._loans[id(loan)] = memory, loan
            return device_view(memory.ptr, shape, dtype, token, self._context.ordinal)

    def drain(self) -> None:
        """Give back all that has been dropped. This takes no lock, so a finalizer may call it."""
        returned = self._take_returned()
        with contextlib.suppress(IndexError):
            while True:
                returned += self._fenced.popleft()[1]
        if returned:
            self._context.free_after(_Token(), returned.clear)

    def _take_returned(self) -> list[Any]:
        memories = []
        with contextlib.suppress(IndexError):
            while True:
                memories.append((loan := self._returned.popleft()).memory)
                self._loans.pop(id(loan), None)
        return memories

    def _collect(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                entry = self._fenced.popleft()
                if not entry[0].passed():
                    self._fenced.appendleft(entry)
                    break
        waiting = [
            loan.memory.mem.size for loan in self._returned.copy() if loan.memory is not None
        ]
        if len(waiting) >= _FENCE_ARRAYS or sum(waiting) >= _FENCE_BYTES:
            memories, fence = self._take_returned(), _core.Fence(self._native)
            fence.cover_context()
            self._fenced.append((fence, memories))


_lenders: dict[int, Lender] = {}  # they outlive loaders, as their arrays may


def lender_for(device: "Device") -> Lender:
    ordinal = device.ordinal or 0
    return _lenders.get(ordinal) or _lenders.setdefault(ordinal, Lender(ordinal, device.native))
