"""Where the chosen vectors of some pages lie, and which sectors cover parts of them."""

import dataclasses
from collections.abc import Callable, Sequence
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

# Makes the notice for a job that reads these rows. A job that packs names its fields, and one that
# brings extents has all fields of the table.
Notify = Callable[[Int64s, Int64s, Sequence[str] | None], Notice]


class Cover(NamedTuple):
    """The extents under some ranges of bytes. The ranges have a row for each of some pages."""

    extents: Int64s
    places: Int64s  # where each range lies once the extents have landed
    owners: Int64s  # for each extent, the row of a range in it; these ascend as the pages do


class Decoded(NamedTuple):
    """What decoding adds to a block."""

    job: Job | None  # None if nothing has to be decoded or moved
    origins: Int64s  # where each plain vector would start in the slot, were all of it there
    slot_bytes: int


@dataclasses.dataclass(frozen=True, eq=False)
class PageTable:
    """Some pages of a source, in the order of their rows. Their vectors read as plain bytes."""

    files: Sequence[SourceFile]
    starts: Int64s  # each page's first row
    stops: Int64s
    bodies: Int64s  # the extent of each page; by vector, then by page, if its vectors lie apart
    payloads: Int64s  # by page, then by vector: its offset in the file
    sizes: Int64s  # by page, then by vector: its bytes
    _: dataclasses.KW_ONLY
    notify: Notify | None = None  # if work on the rows is worth starting early
    # Which pages have only some rows of a stored one. Their ragged offsets do not count from 0.
    is_cut: NDArray[np.bool_] | None = None

    @property
    def stored(self) -> "PageTable":
        """The same pages with their vectors as they are stored, which may be encoded."""
        return self

    @property
    def cut_ones(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.starts), bool) if self.is_cut is None else self.is_cut

    @property
    def vector_bodies(self) -> Int64s:
        """The bodies by vector, then by page."""
        return np.broadcast_to(self.bodies, (*self.sizes.T.shape, self.bodies.shape[-1]))

    @lazy
    def _homes(self) -> Int64s:
        """By page, then by vector: the place of its body among `_all_bodies`.

        The vectors of one page that have the same body share a place, so that their sectors join.
        """
        pages, vectors = self.sizes.shape
        homes = np.arange(pages)[:, None].repeat(vectors, 1)
        if self.bodies.ndim == 2:
            return homes
        is_new = np.ones((vectors, pages), bool)
        is_new[1:] = (self.bodies[1:] != self.bodies[:-1]).any(2)
        firsts = np.maximum.accumulate(np.arange(vectors)[:, None] * is_new)
        return np.asarray(homes * vectors + firsts.T)

    @lazy
    def _all_bodies(self) -> Int64s:
        bodies = self.bodies if self.bodies.ndim == 2 else self.bodies.swapaxes(0, 1)
        return bodies.reshape(-1, bodies.shape[-1])

    @lazy
    def _shifts(self) -> Int64s:
        """What moves each body into one range of addresses, where no two touch."""
        bodies = self._all_bodies
        places = edges_of(landed_bytes(bodies) + SECTOR_BYTES)[:-1]
        shifts: Int64s = places - bodies[:, EXTENT.offset]
        return shifts

    @lazy
    def _is_exact(self) -> NDArray[np.bool_]:
        """By page, then by vector: whether its file has no sectors, and is read to the byte."""
        has_adapter = np.array([file.adapter is not None for file in self.files])
        return np.asarray(has_adapter[self.vector_bodies[..., EXTENT.file].T])

    def cover(self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s) -> Cover:
        """Find the extents under ranges of bytes in these vectors.

        `lows` and `highs` are offsets in the files, and have a row for each of `pages`.
        """
        if self.bodies.ndim == 2 or not (is_exact := self._is_exact[pages][:, vectors]).any():
            rows = np.arange(len(pages)).repeat(len(vectors))
            homes = self._homes[pages][:, vectors].ravel()
            extents, places, firsts, _ = self._cover_sectors(homes, lows.ravel(), highs.ravel())
            return Cover(extents, places.reshape(lows.shape), rows[firsts])
        rows, columns = np.nonzero(is_exact)
        extents = EXTENT.array(
            rows.shape,
            file=self.bodies[vectors[columns], pages[rows], EXTENT.file],
            offset=lows[is_exact],
            nbytes=(highs - lows)[is_exact],
        )
        places = np.empty(lows.shape, np.int64)
        edges = edges_of(landed_bytes(extents))
        places[is_exact] = edges[:-1]
        if is_exact.all():
            return Cover(extents, places, rows)
        homes = self._homes[pages][:, vectors][~is_exact]
        others, their_places, firsts, their_holders = self._cover_sectors(
            homes, lows[~is_exact], highs[~is_exact]
        )
        places[~is_exact] = edges[-1] + their_places
        owners = np.concatenate([rows, np.nonzero(~is_exact)[0][firsts]])
        holders = np.empty(lows.shape, np.int64)  # the extent that each range lies in
        holders[is_exact] = np.arange(len(rows))
        holders[~is_exact] = len(rows) + their_holders
        return _by_owner(Cover(np.concatenate([extents, others]), places, owners), holders)

    def _cover_sectors(
        self, homes: Int64s, lows: Int64s, highs: Int64s
    ) -> tuple[Int64s, Int64s, Int64s, Int64s]:
        """Widen each range to whole sectors, and join those that touch.

        Returns the extents, each range's place, each extent's first range, and each range's extent.
        """
        shifts = self._shifts.take(homes)
        places, ends = lows + shifts, highs + shifts
        order = places.argsort(kind="stable")
        starts, stops, opens = joined(
            places.take(order) & -SECTOR_BYTES,
            (ends.take(order) + (SECTOR_BYTES - 1)) & -SECTOR_BYTES,
        )
        firsts = order[opens]
        extents, sizes = self._all_bodies.take(homes.take(firsts), 0), stops - starts
        offsets = starts - shifts.take(firsts)
        skipped = (offsets - extents[:, EXTENT.offset]) // SECTOR_BYTES
        extents[:, EXTENT.offset], extents[:, EXTENT.nbytes] = offsets, sizes
        extents[:, EXTENT.sums_offset] += skipped * SUM_BYTES
        extents[:, EXTENT.tag] += skipped
        holders = np.empty_like(order)
        holders[order] = opens.cumsum() - 1
        return extents, places + (sizes.cumsum() - stops).take(holders), firsts, holders

    def cover_stored(self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s) -> Cover:
        """Find the extents of `stored` that hold ranges of plain bytes within these vectors.

        Its places are the origins of the stored vectors: where each would start among the landed
        extents, were all of it there.
        """
        payloads = self.payloads[pages[:, None], vectors]
        extents, places, owners = self.cover(pages, vectors, payloads + lows, payloads + highs)
        return Cover(extents, places - lows, owners)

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


def _by_owner(cover: Cover, holders: Int64s) -> Cover:
    """Sort the extents by their owners, and move each range with the extent that holds it."""
    order, sizes = cover.owners.argsort(kind="stable"), landed_bytes(cover.extents)
    moves = -edges_of(sizes)[:-1]
    moves[order] += edges_of(sizes[order])[:-1]
    return Cover(cover.extents[order], cover.places + moves[holders], cover.owners[order])


def landed_bytes(extents: Int64s) -> Int64s:
    """Return what each extent takes in its target, where the next one starts on a new sector."""
    return align_up(extents[:, EXTENT.nbytes], SECTOR_BYTES)
