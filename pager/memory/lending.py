"""GPU arrays for a framework that reads them on streams that we never see."""

import collections
import contextlib
import math
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..native import _core
from ..sizes import MiB
from .views import device_view

if TYPE_CHECKING:
    from ..devices import Device

# A fence of the whole context is shared by so many arrays, or by so many bytes.
_FENCE_ARRAYS = 32
_FENCE_BYTES = 32 * MiB


class _Token:
    """Lives for as long as an array, or any export of it, does."""


class _Loan(weakref.ref[_Token]):
    """Its callback is a deque's `append`, which is safe in any thread and at any moment."""

    memory: Any = None


class Lender:
    """Memory comes from CuPy's pool, and goes back only when the array has been dropped and all
    that was queued on the GPU by then has finished."""

    def __init__(self, ordinal: int, native: bytes | None) -> None:
        import cupy

        self._cuda, self._ordinal, self._native = cupy.cuda, ordinal, native
        with cupy.cuda.Device(ordinal):
            self.stream = cupy.cuda.Stream(non_blocking=True)
        self._lock = threading.Lock()
        self._loans: dict[int, _Loan] = {}
        self._returned: collections.deque[_Loan] = collections.deque()
        self._waiting: list[Any] = []  # returned, and not yet behind a fence
        self._fenced: collections.deque[tuple[_core.Fence, list[Any]]] = collections.deque()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self._cuda.Device(self._ordinal), self.stream:
            yield

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An empty CuPy array, to be filled on `stream`."""
        with self._lock, self.current():
            self._collect()
            token = _Token()
            loan = _Loan(token, self._returned.append)
            loan.memory = self._cuda.alloc(max(math.prod(shape) * dtype.itemsize, 1))
            self._loans[id(loan)] = loan
            return device_view(loan.memory.ptr, shape, dtype, token, self._ordinal)

    def _collect(self) -> None:
        while self._fenced and self._fenced[0][0].passed():
            self._fenced.popleft()
        if not self._returned:
            return
        while self._returned:
            self._waiting.append(self._returned[0].memory)
            self._loans.pop(id(self._returned.popleft()), None)
        nbytes = sum(memory.mem.size for memory in self._waiting)
        if len(self._waiting) >= _FENCE_ARRAYS or nbytes >= _FENCE_BYTES:
            fence = _core.Fence(self._native)
            fence.mark_context()
            self._fenced.append((fence, self._waiting))
            self._waiting = []


_lenders: dict[int, Lender] = {}  # they outlive loaders, as their arrays may


def lender_for(device: "Device") -> Lender:
    ordinal = device.ordinal or 0
    return _lenders.get(ordinal) or _lenders.setdefault(ordinal, Lender(ordinal, device.native))
