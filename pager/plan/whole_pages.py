"""Consecutive rows, a page to a block. Pages are planned many at a time, because planning one
alone costs the training loop nearly as much."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..native import _core
from ..order.intervals import cut, edges_of, interval
from ..sources.source import Traits
from ..sources.table import PageTable, landed_bytes
from ..transfer.block import Job
from .columns import Columns
from .selection import Selection

_PAGES_PER_PLAN = 128


class PageRun(NamedTuple):
    """The plans of some consecutive pages. Each member has an entry for each page."""

    starts: Int64s  # source rows
    stops: Int64s
    jobs: list[list[Job]]
    slot_bytes: list[int]
    places: Int64s  # by stored column: where its plain bytes will lie in the slot
    sizes: Int64s  # by stored column
    whole: NDArray[np.bool_]  # whether all rows of the page are wanted


def page_runs(selection: Selection, columns: Columns, start: int, stop: int) -> Iterator[PageRun]:
    """Plan the pages of these source rows. The vectors of ragged fields are taken whole."""
    # Decoding is planned for each page by itself, so planning those ahead would save nothing.
    at_once = 1 if selection.traits.encoded else _PAGES_PER_PLAN
    while start < stop:
        table = selection.table(*interval(start, start + 1))
        first = int(table.stops.searchsorted(start, "right"))
        end = min(stop, int(table.stops.take(first + at_once - 1, mode="clip")))
        yield _page_run(table, selection.traits, columns, start, end)
        start = end


def _page_run(table: PageTable, traits: Traits, columns: Columns, start: int, stop: int) -> PageRun:
    dense = np.array([column.kind == _core.KIND_DENSE for column in columns.stored])
    widths = np.array([column.width for column in columns.stored]) * dense
    vectors = np.arange(len(widths))
    starts, stops, pages = cut(*interval(start, stop), table.starts)
    lows = (starts - table.starts[pages])[:, None] * widths
    sizes = np.where(dense, (stops - starts)[:, None] * widths, table.sizes[pages])
    extents, origins, owners = table.cover_stored(pages, vectors, lows, lows + sizes)

    cuts = owners.searchsorted(np.arange(len(pages) + 1))
    bases = edges_of(landed_bytes(extents))[cuts]
    origins, slot_bytes = origins - bases[:-1, None], np.diff(bases).tolist()
    bounds = zip(itertools.pairwise(cuts.tolist()), slot_bytes, strict=True)
    jobs = [[Job(table.stored.files, nbytes, extents[low:high])] for (low, high), nbytes in bounds]
    if table.notify:
        for at, (job,) in enumerate(jobs):
            job.upcoming = table.notify(starts[at : at + 1], stops[at : at + 1], None)
    if traits.encoded:  # then there is just one page
        ranges = lows, lows + sizes
        decoded = table.decode(pages, vectors, ranges, origins, np.zeros(1, bool), slot_bytes[0])
        jobs[0] += [decoded.job] if decoded.job else []
        origins, slot_bytes = decoded.origins, [decoded.slot_bytes]
    whole = stops - starts == (table.stops - table.starts)[pages]
    if not dense.all():
        whole &= ~table.cut_ones[pages]
    return PageRun(starts, stops, jobs, slot_bytes, origins + lows, sizes, whole)
