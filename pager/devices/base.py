"""What the engine asks of a device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..memory.resource import Allocation
from ..native import _core

Grow = Callable[[], Allocation | None]

SHORT_READERS = 32  # in all, while short reads come from a disk


class Device(Protocol):
    name: str  # "cpu" or "cuda:N"
    ordinal: int | None
    native: bytes | None  # the `gpu` argument of native code
    prefetch_bytes: int  # how far ahead reading must be for full speed
    staging_bytes: int  # pinned memory that a pump takes
    can_pin: bool  # its kernels can read pinned pieces of files, at the host's addresses

    def slots(self, slot_bytes: int, limit_bytes: int | None) -> Grow:
        """A function that gives one more slot with each call, at an address that never changes.

        It gives None if the device's own rounding would take the slots past the limit.
        """

    def allocate(self, nbytes: int) -> Allocation: ...

    def allocate_pinned(self, nbytes: int) -> Allocation:
        """Take host memory that the device copies from by itself, or raise `DeviceError`."""

    def upload(self, array: NDArray[Any]) -> Allocation:
        """Copy a contiguous array to new memory, and wait until it is there."""

    def capturing(self) -> bool:
        """Whether this thread is capturing a graph, which a fence of the context would break."""

    def retire(self, free: Callable[[], object]) -> None:
        """Call what frees device memory, at once or else when it cannot break a capture."""

    def pump(self, fewest_readers: int = 0) -> contextlib.AbstractContextManager[_core.Pump]:
        """A running pump, stopped on exit."""

    def view(self, ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> Any:
        """An array over device memory that keeps `owner` alive."""

    def register(self, mapping: Allocation, nbytes: int) -> Allocation | None:
        """Let the device copy from a file mapping by itself, while the result lives.

        None if the device has no use for that. Raises `DeviceError` if it is refused.
        """

    def address_of(self, registered: Allocation) -> int:
        """Return where kernels find what `register` has pinned."""

    def pin_piece(self, address: int, nbytes: int) -> Callable[[], None]:
        """Pin part of a file mapping until the result is called, or raise `DeviceError`."""


def count_readers(
    for_cores: int, fewest_readers: int, for_short_reads: int = SHORT_READERS
) -> tuple[int, int]:
    """Return a pump's `readers` and `extra_readers`.

    Readers that call Python have memory of their own, so the budget allows no extra ones.
    """
    readers = max(for_cores, fewest_readers)
    return readers, 0 if fewest_readers else max(for_short_reads - readers, 0)


@contextlib.contextmanager
def stopping(pump: _core.Pump) -> Iterator[_core.Pump]:
    try:
        yield pump
    finally:
        pump.stop()
