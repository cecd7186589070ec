"""The two ways to bring intervals of rows to a device.

Whole sectors travel untouched and are verified where they land. That is the fast way, but it brings
along whatever shares a sector with the rows. Packing, which packer.py does, brings nothing else.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .. import linux
from ..formats.index import Int64s
from ..formats.schema import field_vectors
from ..memory.recycler import Recycler
from ..memory.views import address, values_at
from ..native import _core
from ..order.intervals import Intervals, cut, edges_of, union
from ..order.view import View
from ..sources.table import Cover, PageTable, landed_bytes
from ..sources.table_joins import cut_pages
from ..sources.warming import Warmer
from ..transfer.block import Job
from ..transfer.file_table import buffered
from ..transfer.kept import Segments
from ..transfer.transport import Transport
from .columns import Columns
from .layout import offsets_error
from .selection import Selection


class Fetched(NamedTuple):
    job: Job
    nbytes: int  # that the job takes from its target on
    segments: Segments  # their addresses on the device count from the start of the job
    offsets: object = None  # owns the host's copy of ragged offsets, which the segments point to
    bytes_read: int = 0  # for those


class Fetcher(Protocol):
    columns: Columns  # of the segments

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        """Say how these ascending rows of the view are made of the segments' rows, and of which."""

    def fetch(self, needed: Intervals, kept: bool = False) -> Fetched:
        """Make the job that brings these of the segments' rows, to a slot or to be `kept`."""

    def nbytes(self, count: int) -> int:
        """Estimate what so many of the segments' rows take, as they are fetched."""

    def decode(self, segments: Segments, nbytes: int) -> tuple[Job | None, int]:
        """Point the segments at plain rows. Returns the job that makes them, if one is needed, and
        what a slot takes that has `nbytes` without it."""


class SectorFetcher:
    """Brings the sectors under the rows, untouched. Its segments count source rows."""

    def __init__(
        self,
        selection: Selection,
        index: str | None,
        transport: Transport,
        verify: bool,
        warmer: Warmer | None,
        gap_rows: int = 0,
    ) -> None:
        """It reads on across gaps of up to `gap_rows`, whose rows the gather then passes over."""
        self._gap_rows = gap_rows
        self._selection, self._transport, self._verify = selection, transport, verify
        self.columns = selection.columns(index)
        self._recycler, self._warmer = Recycler(), warmer
        stored = self.columns.stored
        self._widths = np.array([column.width for column in stored])
        self._vectors = np.array([column.vector for column in stored])
        kinds = np.array([column.kind for column in stored])
        self._offsets = np.flatnonzero(kinds == _core.KIND_OFFSETS)
        has_bytes = (self._widths > 0) | (not self._widths.any())
        self._travelling = np.flatnonzero((kinds != _core.KIND_OFFSETS) & has_bytes)

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        view = self._selection.view.take(*rows)
        return view, view.source_rows(self._gap_rows)

    def nbytes(self, count: int) -> int:
        return int(self._selection.source_bytes(count) * self._selection.compression.overall)

    def fetch(self, needed: Intervals, kept: bool = False) -> Fetched:
        table, starts, stops, pages = self._pages_under(needed)
        segments, cover, offsets, bytes_read = self._cover(table, starts, stops, pages)
        job = Job(table.stored.files, int(landed_bytes(cover.extents).sum()), cover.extents)
        job.upcoming = table.notify and table.notify(*needed, None)
        return Fetched(job, job.nbytes, segments, offsets, bytes_read)

    def fetch_each(self, rows: Intervals, edges: Int64s) -> Iterator[tuple[View, Fetched]]:
        """Locate and fetch the rows of several blocks, for little more than the cost of one.

        The rows are dense, and need no notice. With all of them end to end, `edges` divide them,
        and each edge is the start or the stop of an interval.
        """
        view = self._selection.view.take_apart(*rows)
        first_runs = view.edges.searchsorted(edges)
        needed, needed_edges = _source_rows_between(view, first_runs, self._gap_rows)
        table, starts, stops, pages = self._pages_under(needed)
        # Each segment gets a copy of its page, so that no two blocks share an extent.
        vectors = [v for field in self._selection.fields.values() for v in field_vectors(field)]
        table = cut_pages(table, (table.starts[pages], table.stops[pages]), vectors)
        segments, cover, _, _ = self._cover(table, starts, stops, np.arange(len(pages)))
        bounds = edges_of(stops - starts).searchsorted(needed_edges)
        cuts = cover.owners.searchsorted(bounds)
        places = edges_of(landed_bytes(cover.extents))[cuts]
        segments.vectors[:, self._vectors] -= places[:-1].repeat(np.diff(bounds))[:, None]
        slices = (itertools.starmap(slice, itertools.pairwise(e.tolist())) for e in (bounds, cuts))
        blocks = zip(view.cut_at(first_runs), *slices, np.diff(places).tolist(), strict=True)
        for own_view, own_segments, own_extents, nbytes in blocks:
            job = Job(table.stored.files, nbytes, cover.extents[own_extents])
            yield own_view, Fetched(job, nbytes, segments.where(own_segments))

    def _pages_under(self, needed: Intervals) -> tuple[PageTable, Int64s, Int64s, Int64s]:
        """Return a table, and the starts, the stops and the pages of the rows' segments."""
        table = self._selection.table(*needed)
        starts, stops, pages = cut(*needed, table.starts)
        if self._warmer:
            self._warmer.warm(table.stored, pages)
        return table, starts, stops, pages

    def _cover(
        self, table: PageTable, starts: Int64s, stops: Int64s, pages: Int64s
    ) -> tuple[Segments, Cover, object, int]:
        """Cover segments with extents. Also returns their ragged offsets, and the bytes read."""
        vectors = np.zeros((len(pages), self.columns.vectors), np.int64)
        segments, offsets, bytes_read = Segments(starts, stops, vectors), None, 0
        if len(self._offsets):
            offsets, places, bytes_read = self._read_offsets(table, pages, starts, stops)
            for at, place in zip(self._offsets.tolist(), places.T, strict=True):
                column, first = self.columns[at], place // 8
                low, high = offsets[first], offsets[first + (stops - starts)]
                items = table.sizes[pages, at + 1] // self._widths[at + 1]
                if len(wrong := np.flatnonzero((low < 0) | (low > high) | (high > items))):
                    raise offsets_error(table.files, column.name, int(starts[wrong[0]]))
                found = address(offsets) + place - 8 * starts, low, high
                vectors[:, column.vector : column.vector + 3] = np.column_stack(found)
        before, lows, highs = self._ranges(table, pages, segments)
        cover = table.cover_stored(pages, self._travelling, lows, highs)
        vectors[:, self._vectors[self._travelling]] = cover.places - before
        return segments, cover, offsets, bytes_read

    def _ranges(
        self, table: PageTable, pages: Int64s, segments: Segments
    ) -> tuple[Int64s, Int64s, Int64s]:
        """Locate each segment in each vector that travels, in plain bytes.

        Returns what would come before the page's vector if rows counted from 0, and the start and
        the stop of the segment within that vector.
        """
        starts, stops, vectors = segments
        firsts = table.starts[pages]
        entries = np.stack([firsts, starts - firsts, stops - firsts])[:, :, None]
        entries = entries.repeat(len(self._widths), axis=2)
        for column in self.columns.offsets:
            low, high = values_at(vectors[:, column.vector] + 8 * np.stack([starts, stops]), 8)
            least, most = vectors[:, column.vector + 1], vectors[:, column.vector + 2]
            if len(wrong := np.flatnonzero((low < least) | (low > high) | (high > most))):
                raise offsets_error(table.files, column.name, int(starts[wrong[0]]))
            ours = [at for at, c in enumerate(self.columns) if c.name == column.name][1:]
            entries[:, :, ours] = np.stack([0 * low, low, high])[:, :, None]
            vectors[:, column.vector + 1], vectors[:, column.vector + 2] = low, high
        before, lows, highs = (entries * self._widths)[:, :, self._travelling]
        return before, lows, highs

    def decode(self, segments: Segments, nbytes: int) -> tuple[Job | None, int]:
        if not self._selection.traits.encoded:
            return None, nbytes
        starts, stops, vectors = segments
        table, ours = self._selection.table(starts, stops), self._vectors[self._travelling]
        pages = table.starts.searchsorted(starts, "right") - 1
        before, lows, highs = self._ranges(table, pages, segments)
        origins, kept = vectors[:, ours] + before, vectors[:, 0] == 0
        decoded = table.decode(pages, self._travelling, (lows, highs), origins, kept, nbytes)
        vectors[:, ours], vectors[:, 0] = decoded.origins - before, -1
        return decoded.job, decoded.slot_bytes

    def _read_offsets(
        self, table: PageTable, pages: Int64s, starts: Int64s, stops: Int64s
    ) -> tuple[Int64s, Int64s, int]:
        """Read ragged offsets to the host, which must know a batch's size before it is made."""
        origins = table.payloads[pages][:, self._offsets] - 8 * table.starts[pages, None]
        lows, highs = origins + 8 * starts[:, None], origins + 8 * (stops[:, None] + 1)
        extents, places, _ = table.cover(pages, self._offsets, lows, highs)
        offsets = self._recycler.empty((int(landed_bytes(extents).sum()) // 8,))
        # Offsets that are being warmed are waited for in the cache, and not read a second time.
        files = (
            buffered(table.files)
            if self._warmer
            else self._transport.table(table.files, register=False)
        )
        target, threads = (address(offsets), offsets.nbytes), linux.helper_threads()
        outcome = files.read(*target, extents=extents, verify=self._verify, threads=threads)
        return offsets, places, outcome.read_bytes


def _source_rows_between(view: View, runs: Int64s, gap: int) -> tuple[Intervals, Int64s]:
    """Give the view's `source_rows` between each two of these runs, one part after another.

    Also returns the edges of the parts, as they are with all those source rows end to end.
    """
    lows, highs = view.source_spans
    apart = int(highs.max()) + gap + 1  # moves the rows of each part clear of the others
    origins = np.arange(len(runs)) * apart
    shifts = origins[:-1].repeat(runs[1:] - runs[:-1])
    lows, highs = union(lows + shifts, highs + shifts + gap)
    starts, counts = lows % apart, highs - gap - lows
    return (starts, starts + counts), edges_of(counts)[lows.searchsorted(origins)]
