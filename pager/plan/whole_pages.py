"""Consecutive rows, a page to a block. Pages are planned many at a time, because planning one
alone costs the training loop nearly as much."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..native import _core
from ..order.intervals import cut, edges_of, interval
from ..sources.table import landed_bytes
from ..transfer.block import Part
from .columns import Columns
from .selection import Selection

_PAGES_PER_PLAN = 128


class PageRun(NamedTuple):
    """Each member has an entry for each page."""

    starts: Int64s  # source rows
    stops: Int64s
    parts: list[Part]
    places: Int64s  # by stored column: where its bytes will lie in the part
    sizes: Int64s
    whole: np.ndarray  # whether all rows of the page are wanted


def page_runs(selection: Selection, columns: Columns, start: int, stop: int) -> Iterator[PageRun]:
    """For these source rows. The vectors of ragged fields are taken whole."""
    dense = np.array([column.kind == _core.KIND_DENSE for column in columns.stored])
    widths = np.array([column.width for column in columns.stored]) * dense
    while start < stop:
        table = selection.source.table(*interval(start, start + 1), list(selection.fields))
        last = int(table.starts.searchsorted(start)) + _PAGES_PER_PLAN
        end = min(stop, int(table.stops.take(last, mode="clip")))
        starts, stops, pages = cut(*interval(start, end), table.starts)
        lows = table.payloads[pages] + (starts - table.starts[pages])[:, None] * widths
        sizes = np.where(dense, (stops - starts)[:, None] * widths, table.sizes[pages])
        extents, places = table.cover(pages, lows, lows + sizes)
        cuts = np.append(table.first_extents(pages, extents), len(extents))
        bases = edges_of(landed_bytes(extents))[cuts]
        bounds = zip(cuts[:-1].tolist(), cuts[1:].tolist(), np.diff(bases).tolist(), strict=True)
        parts = [Part(table.files, nbytes, extents[low:high]) for low, high, nbytes in bounds]
        for at, part in enumerate(parts if selection.is_decoded else ()):
            part.upcoming = table.upcoming(starts[at : at + 1], stops[at : at + 1])
        whole = stops - starts == (table.stops - table.starts)[pages]
        yield PageRun(starts, stops, parts, places - bases[:-1, None], sizes, whole)
        start = end
