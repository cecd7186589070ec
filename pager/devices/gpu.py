"""A GPU as a device: a grow-only arena, fed through a ring of pinned memory."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..cuda import queries
from ..cuda.context import Context
from ..cuda.kernels import native_gpu
from ..formats.page import SUM_BYTES
from ..formats.streams import align_up
from ..memory.device import CudaGrowOnlyResource, CudaMallocResource, growth_step
from ..memory.host import allocate_host
from ..memory.pinned import device_address, pin, register
from ..memory.resource import Allocation
from ..memory.views import address, device_view
from ..native import _core
from ..sizes import KiB, MiB
from .base import SHORT_READERS, Grow, count_readers, stopping


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The settings of pump.h. docs/benchmarks.md has the sweep that chose them."""

    readers: int | None = None  # by default up to 12, leaving a quarter of the cores to others
    slice_bytes: int = 2 * MiB
    disk_readers: int = 6
    disk_slice_bytes: int = 16 * MiB
    short_readers: int = SHORT_READERS
    copy_bytes: int = 16 * MiB
    pinned_copy_bytes: int = 64 * MiB
    copies: int = 3
    copy_streams: int = 2
    short_bytes: int = 256 * KiB  # the driver copies 64 KiB or less on the CPU, which is unsafe
    ring_bytes: int = 96 * MiB
    trial_bytes: int = 192 * MiB
    sums_count: int = 65536
    prefetch_bytes: int = 256 * MiB


TUNING = Tuning()

# Pinning a ring takes as long as moving gigabytes, so one is kept for the next pump.
_idle_rings: dict[tuple[int, int], Allocation] = {}


class GpuDevice:
    def __init__(self, context: Context) -> None:
        self._context, self._tuning = context, TUNING
        self.name = f"cuda:{context.ordinal}"
        self.ordinal: int | None = context.ordinal
        self.native: bytes | None = native_gpu(context)
        self.prefetch_bytes = TUNING.prefetch_bytes
        self.staging_bytes = TUNING.ring_bytes + TUNING.sums_count * SUM_BYTES
        needed = queries.READ_ONLY_REGISTER, queries.REGISTERED_AT_HOST_ADDRESS
        self.can_pin = all(queries.attribute(each, context.ordinal) for each in needed)

    def slots(self, slot_bytes: int, limit_bytes: int | None) -> Grow:
        step = growth_step(self._context)
        limit = math.inf if limit_bytes is None else limit_bytes
        arena = CudaGrowOnlyResource(device=self.ordinal)

        def mapped() -> Allocation | None:
            used = arena.nbytes
            if align_up(used + slot_bytes, step or 1) > limit:
                return None
            arena.resize(used + slot_bytes)
            return Allocation(arena.ptr + used, arena)

        # A limit may be too tight for the steps in which virtual memory grows.
        if step and align_up(2 * slot_bytes, step) <= limit:
            return mapped
        return functools.partial(self.allocate, slot_bytes)

    def allocate(self, nbytes: int) -> Allocation:
        memory = CudaMallocResource(nbytes, device=self.ordinal)
        return Allocation(memory.ptr, memory)

    def allocate_pinned(self, nbytes: int) -> Allocation:
        return pin(self._context, allocate_host(nbytes, inherit=False), nbytes)

    def upload(self, array: NDArray[Any]) -> Allocation:
        memory = self.allocate(array.nbytes)
        self._context.call("cuMemcpyHtoD", memory.ptr, address(array), array.nbytes)
        self._context.call("cuStreamSynchronize", 0)  # that call returns once it has staged them
        return memory

    def capturing(self) -> bool:
        return self._context.capturing()

    def retire(self, free: Callable[[], object]) -> None:
        self._context.retire(free)

    @contextlib.contextmanager
    def pump(self, fewest_readers: int = 0) -> Iterator[_core.Pump]:
        context, tuning, nbytes = self._context, self._tuning, self.staging_bytes
        key = (context.ordinal, nbytes)
        ring = _idle_rings.pop(key, None) or self.allocate_pinned(nbytes)
        for_cores = tuning.readers or max(min(linux.usable_cores() * 3 // 4, 12), 4)
        readers, extra_readers = count_readers(for_cores, fewest_readers, tuning.short_readers)
        pump = _core.Pump(
            self.native,
            readers=readers,
            extra_readers=extra_readers,
            slice_bytes=tuning.slice_bytes,
            disk_readers=tuning.disk_readers,
            disk_slice_bytes=tuning.disk_slice_bytes,
            copy_bytes=tuning.copy_bytes,
            copies=tuning.copies,
            pinned_copy_bytes=tuning.pinned_copy_bytes,
            copy_streams=tuning.copy_streams,
            short_bytes=tuning.short_bytes,
            ring=ring.ptr,
            ring_bytes=tuning.ring_bytes,
            sums=ring.ptr + tuning.ring_bytes,
            sums_on_gpu=device_address(context, ring) + tuning.ring_bytes,
            sums_count=tuning.sums_count,
            trial_bytes=tuning.trial_bytes,
        )
        with stopping(pump):
            yield pump
        _idle_rings.setdefault(key, ring)

    def view(self, ptr: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> Any:
        return device_view(ptr, shape, dtype, owner, self._context.ordinal)

    def register(self, mapping: Allocation, nbytes: int) -> Allocation | None:
        return pin(self._context, mapping, nbytes, read_only=True)

    def address_of(self, registered: Allocation) -> int:
        return device_address(self._context, registered)

    def pin_piece(self, address: int, nbytes: int) -> Callable[[], None]:
        return register(self._context, address, nbytes, read_only=True)
