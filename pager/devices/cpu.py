"""The CPU as a device: readers fill the arena directly, and sum each slice while it is in cache."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..errors import DeviceError
from ..memory.host import allocate_host
from ..memory.resource import Allocation
from ..memory.views import address, host_view
from ..native import _core
from ..sizes import MiB
from .base import Grow, count_readers, stopping


class CpuDevice:
    name = "cpu"
    ordinal: int | None = None
    native: bytes | None = None
    prefetch_bytes = 128 * MiB
    staging_bytes = 0
    can_pin = False

    def slots(self, slot_bytes: int, limit_bytes: int | None) -> Grow:
        return lambda: allocate_host(slot_bytes)

    def allocate(self, nbytes: int) -> Allocation:
        return allocate_host(nbytes)

    def allocate_pinned(self, nbytes: int) -> Allocation:
        return allocate_host(nbytes)

    def upload(self, array: NDArray[Any]) -> Allocation:
        return Allocation(address(copy := array.copy()), copy)

    def capturing(self) -> bool:
        return False

    def retire(self, free: Callable[[], object]) -> None:
        free()

    def pump(self, fewest_readers: int = 0) -> contextlib.AbstractContextManager[_core.Pump]:
        readers, extra = count_readers(max(min(linux.usable_cores(), 12), 4), fewest_readers)
        on_disk = {"disk_readers": 4, "disk_slice_bytes": 16 * MiB, "extra_readers": extra}
        return stopping(_core.Pump(None, readers, 2 * MiB, **on_disk))

    def view(self, ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> Any:
        return host_view(ptr, shape, dtype, owner)

    def register(self, mapping: Allocation, nbytes: int) -> Allocation | None:
        return None

    def address_of(self, registered: Allocation) -> int:
        return registered.ptr

    def pin_piece(self, address: int, nbytes: int) -> Callable[[], None]:
        raise DeviceError("the CPU has no use for pinned memory")
