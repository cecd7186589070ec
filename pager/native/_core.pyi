"""Addresses are plain integers, and the caller keeps what they point to alive.

`gpu` is None for the CPU, or the packed `Gpu` of gpu.h. `files` and `extents` are buffers of int64
rows laid out as in job.h, which explains the routes and faults. pump.h has the pump's contract.
"""

from typing import Any, TypeAlias

Fault: TypeAlias = tuple[int, int, int, int, int, int]  # kind, code, file, offset, expected, found
Outcome: TypeAlias = tuple[Fault | None, int]  # and the bytes read with O_DIRECT

ROUTE_BUFFERED: int
ROUTE_DIRECT: int
ROUTE_DIRECT_IF_COLD: int
ROUTE_MAPPED: int
ROUTE_REGISTERED: int
FAULT_NONE: int
FAULT_OS: int
FAULT_SHORT: int
FAULT_CHECKSUM: int
FAULT_DRIVER: int
FAULT_CANCELLED: int
DRIVER_FUNCTIONS: tuple[tuple[str, int], ...]  # name and CUDA version, in the order of `Gpu`

class DriverFailure(Exception):
    """A driver call failed. The argument is its CUresult."""

class Fence:
    """The GPU work that may still read one slot. On the CPU it is always empty."""

    def __init__(self, gpu: bytes | None, /) -> None: ...
    def mark_context(self) -> None: ...
    def clear(self) -> None: ...

class Pump:
    def __init__(
        self,
        gpu: bytes | None,
        readers: int,
        slice_bytes: int,
        disk_readers: int,
        disk_slice_bytes: int,
        copy_bytes: int = 0,
        copies: int = 0,
        ring: int = 0,
        ring_bytes: int = 0,
        sums: int = 0,
        sums_on_gpu: int = 0,
        sums_count: int = 0,
    ) -> None: ...
    def submit(
        self, files: Any, extents: Any, target: int, capacity: int, verify: bool, fence: Fence, /
    ) -> None: ...
    def take(self, timeout_ms: int, /) -> Outcome | None:
        """The outcome of the oldest job, or None if it is not done in time."""

    def cancel(self) -> None: ...
    def stop(self) -> None: ...

def read(files: Any, extents: Any, target: int, capacity: int, verify: bool, /) -> Outcome:
    """Run one job into host memory, in the calling thread."""

def gather(
    sources: list[int],
    source_row: int,
    targets: list[int],
    target_row: int,
    row_bytes: list[int],
    rows: int,
    stream: int,
    fence: Fence,
    /,
) -> None:
    """Copy rows of each field on the fence's device, and add that work to the fence."""
