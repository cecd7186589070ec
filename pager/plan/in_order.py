"""Blocks of a view's rows in their own order."""

import functools
from collections.abc import Iterator

import numpy as np

from ..order.intervals import interval
from ..order.shares import Share
from ..transfer.kept import KeptRows
from .assemble import Assembler, Assembly
from .cutting import cut_to_fit
from .footprints import clean_stop
from .layout import Layout
from .route import Route
from .selection import Selection
from .whole_pages import page_runs


class InPages:
    """Gives the blocks that `InRuns` would for plain dense rows, in less of the loop's time."""

    def __init__(self, selection: Selection, assembler: Assembler) -> None:
        self._selection, self._assembler = selection, assembler

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        view, columns = self._selection.view.between(start, stop), self._assembler.columns
        widths = np.array([column.width for column in columns.stored])
        firsts, numbers, counts = view.firsts, view.numbers, np.diff(view.edges)
        for first, number, count in np.column_stack([firsts, numbers, counts]).tolist():
            for run in page_runs(self._selection, columns, first, first + count):
                origins = run.places - run.starts[:, None] * widths
                layouts = Layout.of_each(run.starts, run.stops, number - first, origins)
                yield from map(self._assembler.with_tables, layouts, run.jobs, run.slot_bytes)


class InRuns:
    def __init__(self, selection: Selection, assembler: Assembler, route: Route) -> None:
        self._selection, self._assembler, self._route = selection, assembler, route

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        attempt = functools.partial(self._block, kept)
        return cut_to_fit(attempt, start, stop, self._route.block_rows, self._route.block_bytes)

    def _block(
        self, kept: KeptRows | None, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        view = self._selection.view
        if view.is_plain and not (self._route.packed or self._route.gap_rows):
            stop = min(stop, self._end_of_page(start))
        elif not (view.counts_source_rows or self._route.packed):
            stop = clean_stop(view, start, stop)
        return self._assembler.assemble(interval(start, stop), kept, limit=limit)

    def _end_of_page(self, start: int) -> int:
        """Find the view's row at which the page of the row `start` ends, or else its run does."""
        view = self._selection.view
        run = int(view.edges.searchsorted(start, "right")) - 1
        row = int(view.firsts[run] + (start - view.edges[run]))
        stops = self._selection.table(*interval(row, row + 1)).stops
        page_stop = int(stops[stops.searchsorted(row, "right")])
        return min(int(view.edges[run + 1]), start + page_stop - row)
