"""The part of a block that decodes: it follows the parts that bring the frames."""

import struct

import numpy as np

from ..formats.frames import FRAME_BYTES, frame_count
from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..memory.views import address
from ..native import _core
from ..order.intervals import edges_of
from ..sources.encoded import FIRST_FRAME, FROM, IN_SLOT, MARKS, SOURCE, TARGET, TO, EncodedTable
from ..transfer.block import Part
from .stored import native_pack


def decoding(
    table: EncodedTable,
    pages: Int64s,
    vectors: Int64s,
    ranges: tuple[Int64s, Int64s],
    sources: Int64s,
    kept: np.ndarray,
    start: int,
) -> tuple[Part | None, Int64s, int]:
    """Makes these ranges of plain bytes, which have a row for each of `pages`, lie in the slot.

    `sources` say where each stored vector would start: in the slot, or for the `kept` rows at an
    address. The slot is free from `start` on. Returns the part, where each plain vector would start
    in the slot, and the slot's new size.
    """
    lows, highs = ranges
    stretches = table.stretches[pages[:, None], vectors]
    stretches[..., SOURCE], stretches[..., IN_SLOT] = sources, kept[:, None] - 1
    stretches[..., FROM], stretches[..., TO] = lows, highs
    moved = (stretches[..., MARKS] != 0) | kept[:, None]  # raw rows from a file stay where they are
    sizes = align_up(highs - lows, VECTOR_ALIGNMENT) * moved
    targets = start + edges_of(sizes.ravel())
    stretches[..., TARGET] = places = targets[:-1].reshape(sizes.shape)
    starts, end = np.where(moved, places - lows, sources), align_up(int(targets[-1]), SECTOR_BYTES)
    if not len(stretches := stretches[sizes > 0]):
        return None, starts, start
    frames = edges_of(frame_count(stretches[:, TO]) - stretches[:, FROM] // FRAME_BYTES)
    stretches[:, FIRST_FRAME] = frames[:-1]
    nbytes = align_up(int(frames[-1]) * _core.FRAME_ENTRY_BYTES, SECTOR_BYTES)
    native = struct.pack("4q", address(stretches), len(stretches), frames[-1], end)
    pack = native_pack(None, None, nbytes, [], native)
    part = Part(table.stored.files, nbytes, pack=pack, owner=(stretches, table), target=end)
    return part, starts, end + nbytes


def decoding_bytes(plain_bytes: int, stretches: int) -> int:
    """The most that `decoding` adds to a slot."""
    frames = plain_bytes // FRAME_BYTES + 2 * stretches
    table = align_up(frames * _core.FRAME_ENTRY_BYTES, SECTOR_BYTES)
    return align_up(plain_bytes + stretches * VECTOR_ALIGNMENT, SECTOR_BYTES) + table
