"""Where the chosen vectors of some pages lie, and which sectors cover parts of them."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES, SUM_BYTES
from ..formats.streams import align_up
from ..order.intervals import edges_of, joined
from ..transfer.files import SourceFile
from .chunks import Upcoming


@dataclasses.dataclass(frozen=True, eq=False)
class PageTable:
    """All pages of some files, in the order of their rows."""

    files: Sequence[SourceFile]
    starts: Int64s  # each page's first row
    stops: Int64s
    bodies: Int64s  # each page's Extent, as in file.h
    payloads: Int64s  # by page, then by vector: its offset in the file
    sizes: Int64s  # and its bytes

    @functools.cached_property
    def _shifts(self) -> Int64s:
        """What moves each page's body into one range of addresses, where no two touch."""
        shifts: Int64s = edges_of(self.bodies[:, 2] + SECTOR_BYTES)[:-1] - self.bodies[:, 1]
        return shifts

    def cover(self, pages: Int64s, lows: Int64s, highs: Int64s) -> tuple[Int64s, Int64s]:
        """The extents under ranges of bytes, and where each range lies once they are end to end.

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
        skipped = (offsets - extents[:, 1]) // SECTOR_BYTES
        extents[:, 1], extents[:, 2] = offsets, sizes
        extents[:, 3] += skipped * SUM_BYTES
        extents[:, 4] += skipped
        places[order] += (sizes.cumsum() - lasts).take(opens.cumsum() - 1)
        return extents, places.reshape(lows.shape)

    def cover_stored(
        self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s
    ) -> tuple[Int64s, Int64s]:
        """The extents that hold these plain bytes of each vector, as it is stored. Also gives where
        each stored vector would start, once those lie end to end."""
        payloads = self.payloads[pages[:, None], vectors]
        extents, places = self.cover(pages, payloads + lows, payloads + highs)
        return extents, places - lows

    @property
    def stored_files(self) -> Sequence[SourceFile]:
        """Those that `cover_stored` refers to."""
        return self.files

    def first_extents(self, pages: Int64s, extents: Int64s) -> Int64s:
        """Where each page begins among the extents that `cover` gave for pages of one file."""
        return np.asarray(extents[:, 1].searchsorted(self.bodies[pages, 1]))

    def upcoming(
        self, starts: Int64s, stops: Int64s, names: Sequence[str] | None = None
    ) -> Upcoming | None:
        """The chunks to decode early for these rows: of all its fields as they travel, or of the
        `names` that are packed."""
        return None


def landed_bytes(extents: Int64s) -> Int64s:
    """What each takes in its target."""
    return align_up(extents[:, 2], SECTOR_BYTES)
