"""The plan of a loader: blocks for a rank's share of each epoch, one epoch after another."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from .. import linux
from ..devices import Device
from ..order.shares import Share
from ..sources.warming import Warmer
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.kept import KeptRows
from ..transfer.prefetch import Plan
from ..transfer.transport import Transport
from .assemble import Assembler, Assembly
from .checks import check_slot_fits
from .columns import Columns
from .fetch import Fetcher, Packer, SectorFetcher
from .in_order import InPages, InRuns
from .in_ram import check_ram, in_ram
from .route import Cut, Demand, Means, Route, choose_route
from .selection import Selection
from .shuffled import SingleRows, Windows


class Cutter(Protocol):
    """There is one for each `Cut`."""

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        """Yield the blocks of these positions of the share's order."""


def _demand(selection: Selection, share: Share, fresh: Share, full: bool, index: bool) -> Demand:
    """Describe what a reader needs for `share`, which may be resumed, and for `fresh` ones."""
    shuffles = filter(None, (share.shuffle, fresh.shuffle))
    shuffle = max(shuffles, key=lambda each: each.largest_window, default=None)
    reached = selection
    if not shuffle:
        positions = np.array(max(fresh, share, key=lambda each: each.rows).positions, np.int64)
        reached = selection.with_view(selection.view.take(*positions.reshape(-1, 2).T))
    return Demand(
        pass_rows=fresh.rows,
        reach_rows=reached.view.rows,
        shuffle=shuffle,
        full=full,
        numbered=index,
        compression=selection.compression,
        reach_compression=reached.compression,
    )


class BatchPlanner:
    def __init__(
        self,
        selection: Selection,
        share: Share,
        following: Callable[[Share], Share],
        device: Device,
        stats: Stats,
        *,
        full: bool,
        index: str | None,
        memory: int | None,
        transport: str,
        verify: bool,
    ) -> None:
        """Memory is sized for `share` and the one that is `following` it."""
        self._following, self._device = following, device
        selection = selection.in_storage_order() if share.shuffle else selection
        demand = _demand(selection, share, following(share), full, index is not None)
        means = Means(memory, device.prefetch_bytes, linux.decoding_threads())
        self._route = route = choose_route(selection, demand, means)
        if route.cut is Cut.SINGLE_ROWS:
            check_ram(selection)
        unit = "window" if route.cut is Cut.WINDOWS else "page"
        check_slot_fits(memory, route.budget.slot_bytes, unit)

        history, reach_bytes = selection.source.history, selection.nbytes(demand.reach_rows)
        self.transport = Transport(transport, device, history, demand.pass_rows, reach_bytes)
        selection = in_ram(selection) if route.via_ram else selection
        packer = Packer(selection, index, self.transport, verify)
        fetcher: Fetcher = packer
        if not route.packed:
            warmer = _warmer(selection, demand) if route.warms and transport == "auto" else None
            fetcher = SectorFetcher(selection, index, self.transport, verify, warmer)
        self._columns: Columns = fetcher.columns
        assembler = Assembler(fetcher, stats, uploads=device.ordinal is not None)
        self._cutter = _cutter(route, selection, assembler, packer, memory)

    def plan(self) -> Plan:
        slot_bytes, depth, kept_bytes = self._route.budget
        kept = KeptRows(self._device, kept_bytes, self._columns.vectors) if kept_bytes else None
        return Plan(self._blocks_from, slot_bytes, depth, kept, self._route.python_threads)

    def _blocks_from(self, share: Share, row: int, kept: KeptRows | None) -> Iterator[Block]:
        while share.positions:
            before = 0
            for start, stop in share.positions:
                position, before = start + row - before, before + stop - start
                if position >= stop:
                    continue
                for made in self._cutter.blocks(share, position, stop, kept):
                    first_row = None if share.shuffle else position
                    yield Block(share, row, made.rows, made.jobs, made.nbytes, made, first_row)
                    row, position = row + made.rows, position + made.rows
            if self._route.python_threads:  # too costly to spend on an epoch that may not come
                return
            share, row = self._following(share), 0


def _warmer(selection: Selection, demand: Demand) -> Warmer:
    source_bytes = max(selection.source_bytes(selection.source.rows), 1)
    pass_share = min(selection.nbytes(demand.pass_rows) / source_bytes, 1)
    return Warmer(pass_share, selection.traits.stored_bytes)


def _cutter(
    route: Route, selection: Selection, assembler: Assembler, packer: Packer, memory: int | None
) -> Cutter:
    if route.cut is Cut.PAGES:
        return InPages(selection, assembler)
    if route.cut is Cut.RUNS:
        return InRuns(selection, assembler, route)
    single_rows = SingleRows(selection.view, packer, assembler.with_fetcher(packer), route)
    return single_rows if route.cut is Cut.SINGLE_ROWS else Windows(assembler, memory, single_rows)
