"""The plan of a `Lookup`: blocks of the rows that were just asked for, which may be kept."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from .. import linux
from ..devices import Device
from ..formats.index import Int64s
from ..order.intervals import interval
from ..order.view import View
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.kept import KeptRows, Segments
from ..transfer.pinning import Pinning
from ..transfer.streams import Plan
from ..transfer.transport import Transport, cacheable_bytes
from .assemble import Assembler, Assembly
from .budget import Means
from .cutting import cut_to_fit
from .packer import Packer
from .route import choose_lookup_route
from .selection import Selection


@dataclasses.dataclass(eq=False)
class Request:
    """It stands in for a loader's share."""

    rows: Int64s


class HotRows:
    """The rows that are to be kept, most wanted first. Each has its place in that order."""

    def __init__(self, rows: int, hot: Int64s | None, most: int) -> None:
        """Without `hot`, they are the first of so many `rows`. There are at `most` so many."""
        self.rows = None
        self.count = min(rows, most)
        if hot is not None:
            self.rows = hot[np.sort(np.unique(hot, return_index=True)[1])][:most]
            self.count = len(self.rows)
            self._places = np.zeros(rows, np.min_scalar_type(self.count))  # counted from the end
            self._places[self.rows] = np.arange(self.count, 0, -1)

    def view(self, view: View) -> View:
        return view.between(0, self.count) if self.rows is None else view.pick(self.rows)

    def places(self, rows: Int64s) -> Int64s:
        """Return each row's place, which is `count` or more if it is not hot."""
        return rows if self.rows is None else self.count - self._places[rows].astype(np.int64)


class LookupPlanner:
    def __init__(
        self,
        selection: Selection,
        device: Device,
        stats: Stats,
        *,
        memory: int | None,
        hot: Int64s | None,
        verify: bool,
    ) -> None:
        self._view, row_bytes = selection.view, max(selection.nbytes(1), 1)
        # Ragged rows may be shorter than the average, and the kept rows take as many as fit.
        most = (memory or 0) // row_bytes * (1 if selection.is_dense else 4)
        self.hot = HotRows(self._view.rows, hot, most)
        hot_selection = selection.with_view(self.hot.view(self._view))
        means = Means(
            memory,
            device.prefetch_bytes,
            linux.decoding_threads(),
            mappable_bytes=cacheable_bytes(),
            pins=device.can_pin,
        )
        self.route = route = choose_lookup_route(selection, self.hot.count, means)
        pinning = Pinning(device, stats, selection.spanned_bytes, 0) if route.picks else None
        if pinning:
            pinning.start_now()
        history, nbytes = selection.source.history, selection.nbytes()
        self.transport = Transport("auto", device, history, 0, nbytes, pinning)
        self.packer = Packer(selection, None, self.transport, verify, mapped=route.mapped)
        self._assembler = Assembler(self.packer, stats, uploads=device.ordinal is not None)
        self._hot_assembler = self._assembler.with_fetcher(
            Packer(hot_selection, None, self.transport, verify)
        )
        kept_bytes, vectors = route.budget.kept_bytes, self.packer.columns.vectors
        self.kept = KeptRows(device, kept_bytes, vectors) if kept_bytes else None

    def plan(self) -> Plan:
        slot_bytes, depth, _ = self.route.budget
        threads = self.route.python_threads
        return Plan(self._blocks_from, self.transport, slot_bytes, depth, None, self.kept, threads)

    def kept_segments(self) -> Segments | None:
        """Return the hot rows that are on the device, by their places, or None until they come."""
        if self.kept is None:
            return Segments(*interval(0, 0), np.empty((0, self.packer.columns.vectors), np.int64))
        held, (missing, _) = self.kept.split(*interval(0, self.hot.count))
        is_coming = self.kept.settled < self.kept.used or (len(missing) and self.kept.room)
        return None if is_coming else held

    def _blocks_from(self, request: Request, start: int, kept: KeptRows | None) -> Iterator[Block]:
        attempt, route = functools.partial(self._block, request.rows, kept), self.route
        for made in cut_to_fit(
            attempt, start, len(request.rows), route.block_rows, route.block_bytes
        ):
            yield Block(request, start, made.rows, made.jobs, made.nbytes, made)
            start += made.rows

    def _block(
        self, wanted: Int64s, kept: KeptRows | None, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        """Make a block of kept rows and others. The first block brings all that are to be kept."""
        rows, total = wanted[start:stop], self.hot.count
        if kept is None:
            labels = interval(0, len(rows))
            fetched = self.packer.pack(self.packer.stored_view(self._view.pick(rows)), labels)
            return self._assembler.finish(View.of(*labels), [], fetched, limit=limit)
        consulted = self._hot_assembler.consult(kept, interval(0, total))
        return self._assembler.beside_kept(
            consulted,
            self.hot.places(rows).copy(),
            total,
            lambda absent, labels: self.packer.pack(
                self.packer.stored_view(self._view.pick(rows[absent])), labels
            ),
            limit,
        )
