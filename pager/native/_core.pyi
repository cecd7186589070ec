"""Addresses are plain integers, and the caller keeps what they point to alive.

Structs arrive as buffers, laid out as in abi.py. `gpu` is a Gpu, or None for the CPU. `files` and
`extents` hold any number of their structs, and `pack` is a Pack with its columns, or empty. Layouts
and columns are trusted. file.h explains accesses and faults, and pump.h has the pump's contract.
"""

from typing import Any, NamedTuple

class Fault(NamedTuple):
    kind: int
    code: int
    file: int
    offset: int
    expected: int
    found: int

class Outcome(NamedTuple):
    fault: Fault | None
    read_bytes: int
    direct_bytes: int
    pinned_bytes: int
    disk_bytes: int
    link_ns: int
    starved_ns: int
    behind_fence: int

ACCESS_BUFFERED: int
ACCESS_DIRECT: int
ACCESS_DIRECT_IF_COLD: int
ACCESS_MAPPED: int
ACCESS_REQUESTS: int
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
FAULT_UNPINNED: int
FAULT_CANCELLED: int
ADAPTER_PLAIN: int
ADAPTER_PIECES: int
ADAPTER_CHUNKS: int
ADAPTER_FILLER: int
ADAPTER_DECODED: int
KIND_DENSE: int
KIND_NUMBERS: int
KIND_CONSTANT: int
KIND_ROWS: int
KIND_OFFSETS: int
KIND_ITEMS: int
KIND_BYTES: int
KIND_SNIPPETS: int
KIND_SEGMENT_IDS: int
KIND_POSITION_IDS: int
KIND_SEQ_LENGTHS: int
FAMILY_BOOL: int
FAMILY_INT: int
FAMILY_UINT: int
FAMILY_FLOAT: int
FAMILY_COMPLEX: int
FAMILY_SMALL: int
FAMILY_SMALL_FN: int
FAMILY_SMALL_FNUZ: int
FAMILY_POWER: int
PIECE_UNUSED: int
PIECE_WANTED: int
PIECE_PINNED: int
POSITION_BITS: int
PICK_BUCKETS: int
CHANCE_BITS: int
MARK_ENTRIES: int
FILL: int
FILL_BYTES: int
INLINE_ROWS: int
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
    def cover_context(self) -> None: ...
    def passed(self) -> bool: ...
    def wait(self) -> None: ...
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
        copy_streams: int = 1,
        short_bytes: int = 0,
        pinned_copy_bytes: int = 0,
        extra_readers: int = 0,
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
    excerpts: list[tuple[bytes, bytes, int, int, int, list[int]]],
    targets: list[int],
    stream: int,
    fences: tuple[Fence, ...],
    cores: int = 1,
    /,
) -> None:
    """Gather on the device of the fences, of which there are some, and add that work to each.

    An excerpt is `(layouts, columns, position, rows, target_row, target_items)`. `layouts` is its
    layout twice: with the host's addresses, then with the GPU's. Each column goes to its target,
    after `target_row` rows and, for each ragged field, `target_items` items.
    """

def read_rows(
    files: bytes,
    bodies: int,
    bodies_stride: int,
    verify: bool,
    layout: bytes,
    columns: bytes,
    targets: list[int],
    rows: Any,
    cores: int,
    /,
) -> Outcome:
    """Gather dense columns out of files, for a buffer of int64 `rows` within the layout."""

def verify(files: bytes, bodies: int, segment: int, offset: int, nbytes: int, /) -> bool:
    """Whether a range of a mapped segment passes its checksums. Its file's bits remember that."""

def list_rows(listing: Any, stream: int, fence: Fence, /) -> None:
    """Launch a Listing, and add that work to the fence."""

def pick(picking: Any, rows: Any, stream: int, fence: Fence, /) -> bool:
    """Upload a Picking's rows from pageable memory, launch it, and add that work to the fence.

    Its places are addresses, and up to INLINE_ROWS rows need none. Returns False, and does nothing,
    if one of its pins is closed.
    """

def check_files(files: bytes, /) -> Outcome:
    """Look for a file that has been cut short or, if it has no checksums, changed."""

def want_pins(pins: int, offset: int, nbytes: int, /) -> None:
    """Ask for the pieces under a range of a file to be pinned."""

def close_pins(pins: int, /) -> bool:
    """Refuse new users of these Pins, and return whether all earlier ones have let go."""

def measure(
    files: bytes,
    bodies: int,
    bodies_stride: int,
    verify: bool,
    layout: bytes,
    column: bytes,
    threads: int,
    /,
) -> Outcome:
    """Fill in the layout's item index. `bodies` is 0 if the offsets are in memory."""

def longest(before: Any, start: int, stop: int, /) -> int:
    """Find the most items that one of these positions has, given the int64 counts before each."""

def load(addresses: Any, nbytes: int, /) -> None:
    """Replace int64 addresses, other than 0, by the uint32 or the int64 that each points to."""

def permute(numbers: Any, count: int, key: int, /) -> None:
    """Replace int64 numbers below `count` by their images under the bijection of permute.h."""

def draw(chances: Any, key: int, drawn: Any, /) -> None:
    """Fill all but the last of `drawn` with rows, as draw.h does. Both arrays are uint32."""

def seek_line(line: tuple[Any, Any, Any], places: Any, cursors: Any, /) -> None:
    """Fill `cursors`, which has two int64s for each place, as line.h's `seek_line` does."""

def cut_line(line: tuple[Any, Any, Any], starts: Any, length: int, index: Any, /) -> None:
    """Fill `index` with the counts of line.h's `cut_line`, and then as many snippets as fit.

    `line` has the firsts, the lengths and the marks.
    """

def cover_line(
    line: tuple[Any, Any, Any], starts: Any, lengths: Any, groups: Any, out: Any, /
) -> int:
    """Count the intervals of line.h's `cover_line`, and put as many into `out` as fit."""

def best_fit(sizes: Any, bin_size: int, bins: Any, /) -> None:
    """Fill `bins` as line.h does. Both arrays are int64, and no size exceeds `bin_size`."""

def split_strings(values: Any, offsets: Any, is_text: bool, /) -> list[Any]:
    """Make a `str` or a `bytes` of the uint8 values between each two int64 offsets."""

CODEC_FUNCTIONS: tuple[str, ...]  # those of nvImageCodec, as they lie in a Codec
PIXELS_ALIGNMENT: int

def jpeg_sizes(values: int, offsets: int, rows: int, sizes: int, /) -> None:
    """Write the int64 width and height of each row that is a plain JPEG, and 0 for the others."""

def open_codec(gpu: bytes | None, codec: int, /) -> int:
    """Open the Codec at that address, and return the status of nvImageCodec. 0 is success."""

def close_codec(gpu: bytes | None, codec: int, /) -> None: ...
def run_codec(codec: int, job: int, fence: Fence, /) -> None:
    """Run a CodecJob as codec.h says."""

def resize(
    pixels: bytes, size: tuple[int, int], box: Any, flip: bool, shape: tuple[int, int], /
) -> bytes:
    """Make planes of a height and a width from RGBX pixels. `size` and `box` are as in Pillow."""

def upload(target: int, source: int, ranges: Any, fence: Fence, /) -> None:
    """Copy ranges, each an int64 offset and a length, after the fence. Returns when it is done."""
