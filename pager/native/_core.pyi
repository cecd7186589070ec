"""Addresses are plain integers, and the caller keeps what they point to alive.

`gpu` is None for the CPU, or the packed `Gpu` of gpu.h. `files` and `extents` are buffers of int64
rows laid out as in file.h, which explains the routes and faults. `pack` is job.h's Pack, or empty.
Layouts and columns are those of layout.h, and are trusted. pump.h has the pump's contract.
"""

from typing import Any, TypeAlias

Fault: TypeAlias = tuple[int, int, int, int, int, int]  # kind, code, file, offset, expected, found
Outcome: TypeAlias = tuple[Fault | None, int, int, int, int, int, int]  # as in file.h

ROUTE_BUFFERED: int
ROUTE_DIRECT: int
ROUTE_DIRECT_IF_COLD: int
ROUTE_MAPPED: int
ROUTE_REGISTERED: int
ROUTE_CALLED: int
FAULT_NONE: int
FAULT_OS: int
FAULT_SHORT: int
FAULT_CHECKSUM: int
FAULT_OFFSETS: int
FAULT_CHANGED: int
FAULT_PREFIX: int
FAULT_RAISED: int
FAULT_FRAME: int
FAULT_DRIVER: int
FAULT_CANCELLED: int
FORM_PLAIN: int
FORM_PIECES: int
FORM_CHUNKS: int
FORM_CALLED: int
FORM_IMAGE: int
KIND_DENSE: int
KIND_NUMBERS: int
KIND_OFFSETS: int
KIND_ITEMS: int
KIND_BYTES: int
FAMILY_BOOL: int
FAMILY_INT: int
FAMILY_UINT: int
FAMILY_FLOAT: int
FAMILY_COMPLEX: int
FAMILY_SMALL: int
FAMILY_SMALL_FN: int
FAMILY_SMALL_FNUZ: int
FAMILY_POWER: int
INLINE_WORDS: int
PLACE_BITS: int
REGISTERS: int
REGISTER_BYTE: int
REGISTER_PART: int
REGISTER_ROW: int
FRAME_ENTRY_BYTES: int  # in the list of a decoding job
DRIVER_FUNCTIONS: tuple[tuple[str, int], ...]  # name and CUDA version, in the order of `Gpu`

class DriverFailure(Exception):
    """A driver call failed. The argument is its CUresult."""

class Fence:
    """The GPU work that may still read one slot. On the CPU it is always empty."""

    def __init__(self, gpu: bytes | None, /) -> None: ...
    def mark_context(self) -> None: ...
    def passed(self) -> bool: ...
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
        trial_bytes: int = 0,
    ) -> None: ...
    def submit(
        self,
        files: Any,
        extents: Any,
        pack: bytes,
        target: int,
        capacity: int,
        verify: bool,
        fence: Fence,
        /,
    ) -> None: ...
    def take(self, timeout_ms: int, /) -> Outcome | None:
        """The outcome of the oldest job, or None if it is not done in time."""

    def cancel(self) -> None: ...
    def stop(self) -> None: ...

def read(
    files: Any, extents: Any, pack: bytes, target: int, capacity: int, verify: bool, threads: int, /
) -> Outcome:
    """Run one job into host memory, and wait for it."""

def gather(
    layouts: bytes,
    columns: bytes,
    position: int,
    rows: int,
    targets: list[int],
    target_row: int,
    target_items: list[int],
    stream: int,
    fence: Fence,
    /,
) -> None:
    """Gather on the fence's device, and add that work to the fence.

    `layouts` is the layout twice: with the host's addresses, then with the GPU's. Each column goes
    to its target, after `target_row` rows and, for each ragged field, `target_items` items.
    """

def measure(
    files: bytes, bodies: int, verify: bool, layout: bytes, column: bytes, threads: int, /
) -> Outcome:
    """gather.h's gather_marks. `bodies` is 0 if the offsets are in memory."""

def load(addresses: Any, nbytes: int, /) -> None:
    """Replace int64 addresses, other than 0, by the uint32 or the int64 that each points to."""

def permute(numbers: Any, count: int, key: int, /) -> None:
    """Replace int64 numbers below `count` by their images under the bijection of permute.h."""
