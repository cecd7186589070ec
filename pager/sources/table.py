"""Where the chosen vectors of some pages lie, and which sectors cover parts of them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..formats.page import SECTOR_BYTES, SUM_BYTES
from ..formats.streams import align_up
from ..native.abi import EXTENT
from ..order.intervals import edges_of, joined
from ..transfer.block import Job
from ..transfer.files import SourceFile
from ..transfer.workspace import Notice


class Decoded(NamedTuple):
    """What decoding adds to a block."""

    job: Job | None  # None if nothing has to be decoded or moved
    origins: Int64s  # where each plain vector would start in the slot, were all of it there
    slot_bytes: int


@dataclasses.dataclass(frozen=True, eq=False)
class PageTable:
    """All pages of some files, in the order of their rows. Their vectors read as plain bytes."""

    files: Sequence[SourceFile]
    starts: Int64s  # each page's first row
    stops: Int64s
    bodies: Int64s  # the extent of each page
    payloads: Int64s  # by page, then by vector: its offset in the file
    sizes: Int64s  # by page, then by vector: its bytes
    takes_notices: bool = dataclasses.field(default=False, kw_only=True)  # see `upcoming`

    @property
    def stored(self) -> "PageTable":
        """The same pages with their vectors as they are stored, which may be encoded."""
        return self

    @lazy
    def _shifts(self) -> Int64s:
        """What moves each page's body into one range of addresses, where no two touch."""
        places = edges_of(self.bodies[:, EXTENT.nbytes] + SECTOR_BYTES)[:-1]
        shifts: Int64s = places - self.bodies[:, EXTENT.offset]
        return shifts

    def cover(self, pages: Int64s, lows: Int64s, highs: Int64s) -> tuple[Int64s, Int64s]:
        """Find the extents under ranges of bytes, and where each range lies once those have landed.

        `lows` and `highs` are offsets in the files, and have a row for each of `pages`.
        """
        shifts = self._shifts[pages][:, None]
        places, ends = (lows + shifts).ravel(), (highs + shifts).ravel()
        # Widen each range to whole sectors, and join those that touch.
        order = places.argsort(kind="stable")
        firsts, lasts, opens = joined(
            places.take(order) & -SECTOR_BYTES,
            (ends.take(order) + (SECTOR_BYTES - 1)) & -SECTOR_BYTES,
        )
        owners = pages[order[opens] // lows.shape[1]]

        extents, sizes = self.bodies.take(owners, 0), lasts - firsts
        offsets = firsts - self._shifts.take(owners)
        skipped = (offsets - extents[:, EXTENT.offset]) // SECTOR_BYTES
        extents[:, EXTENT.offset], extents[:, EXTENT.nbytes] = offsets, sizes
        extents[:, EXTENT.sums_offset] += skipped * SUM_BYTES
        extents[:, EXTENT.tag] += skipped
        places[order] += (sizes.cumsum() - lasts).take(opens.cumsum() - 1)
        return extents, places.reshape(lows.shape)

    def cover_stored(
        self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s
    ) -> tuple[Int64s, Int64s]:
        """Find the extents of `stored` that hold ranges of plain bytes within these vectors.

        Also returns the origin of each stored vector: where it would start among the landed
        extents, were all of it there.
        """
        payloads = self.payloads[pages[:, None], vectors]
        extents, places = self.cover(pages, payloads + lows, payloads + highs)
        return extents, places - lows

    def decode(
        self,
        pages: Int64s,
        vectors: Int64s,
        ranges: tuple[Int64s, Int64s],
        origins: Int64s,
        kept: NDArray[np.bool_],
        slot_bytes: int,
    ) -> Decoded:
        """Plan how the ranges that `cover_stored` has brought become plain bytes in the slot.

        The `origins` of the stored vectors count from the slot, or are addresses for the pages
        that are `kept`. The slot is free from `slot_bytes` on.
        """
        return Decoded(None, origins, slot_bytes)

    def first_extents(self, pages: Int64s, extents: Int64s) -> Int64s:
        """Find where each page begins among the extents that `cover` gave for pages of one file."""
        offsets = extents[:, EXTENT.offset]
        return np.asarray(offsets.searchsorted(self.bodies[pages, EXTENT.offset]))

    def upcoming(
        self, starts: Int64s, stops: Int64s, names: Sequence[str] | None = None
    ) -> Notice | None:
        """Make the notice for a job that reads these rows, if the table takes notices.

        A job that packs names its fields. One that brings extents has all fields of the table.
        """
        return None


def landed_bytes(extents: Int64s) -> Int64s:
    """Return what each extent takes in its target, where the next one starts on a new sector."""
    return align_up(extents[:, EXTENT.nbytes], SECTOR_BYTES)
