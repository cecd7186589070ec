"""The plan of a loader: blocks for a rank's share of each epoch, one epoch after another."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from .. import linux
from ..devices import Device
from ..order.shares import Share
from ..sources.warming import Warmer
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.kept import KeptRows
from ..transfer.pinning import Pinning
from ..transfer.prefetch import Plan
from ..transfer.transport import Transport, cacheable_bytes
from .assemble import Assembler, Assembly
from .checks import check_slot_fits
from .columns import Columns
from .fetch import Fetcher, SectorFetcher
from .in_order import InPages, InRuns
from .in_ram import check_ram, in_ram
from .packer import Packer
from .route import Cut, Demand, Means, Route, choose_route
from .selection import Selection
from .shuffled import SingleRows, Windows

_RANKS_OF_A_MACHINE = 8


class Cutter(Protocol):
    """There is one for each `Cut`."""

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        """Yield the blocks of these positions of the share's order."""


def _demand(selection: Selection, share: Share, fresh: Share, **settings: Any) -> Demand:
    """Describe what a reader needs for `share`, which may be resumed, and for `fresh` ones."""
    shuffles = filter(None, (share.shuffle, fresh.shuffle))
    shuffle = max(shuffles, key=lambda each: each.largest_window, default=None)
    reach_rows, reached = selection.view.rows, selection
    if not shuffle:
        largest = max(fresh, share, key=lambda each: each.rows)
        reach_rows, positions = largest.rows, np.array(largest.positions, np.int64).reshape(-1, 2)
        if selection.traits.encoded:
            reached = selection.with_view(selection.view.take(*positions.T))
    return Demand(
        pass_rows=fresh.rows,
        reach_rows=reach_rows,
        shuffle=shuffle,
        compression=selection.compression,
        reach_compression=reached.compression,
        **settings,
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
        window_bytes: int,
        index: str | None,
        memory: int | None,
        transport: str,
        verify: bool,
    ) -> None:
        """Memory is sized for `share` and the one that is `following` it."""
        self._following, self._device = following, device
        selection = selection.in_storage_order() if share.shuffle else selection
        demand = _demand(
            selection,
            share,
            following(share),
            full=full,
            numbered=index is not None,
            window_bytes=window_bytes,
        )
        means = Means(
            memory,
            device.prefetch_bytes,
            linux.decoding_threads(),
            mappable_bytes=cacheable_bytes() if transport in ("auto", "mmap") else 0,
            pins=device.can_pin and transport == "auto",
        )
        self._route = route = choose_route(selection, demand, means)
        if route.cut is Cut.SINGLE_ROWS:
            check_ram(selection)
        unit = "window" if route.cut is Cut.WINDOWS else "page"
        check_slot_fits(memory, route.budget.slot_bytes, unit)

        history, reach_bytes = selection.source.history, selection.nbytes(demand.reach_rows)
        pinning = _pinning(selection, demand, device, stats) if means.pins else None
        self.transport = Transport(
            transport, device, history, demand.pass_rows, reach_bytes, pinning
        )
        self.transport.insists = route.cut is Cut.SINGLE_ROWS
        selection = in_ram(selection) if route.via_ram else selection
        ways = {"mapped": route.mapped, "picks": route.picks, "sorts": route.sorts}
        packer = Packer(selection, index, self.transport, verify, **ways)
        fetcher: Fetcher = packer
        if not route.packed:
            warmer = _warmer(selection, demand) if route.warms and transport == "auto" else None
            fetcher = SectorFetcher(
                selection, index, self.transport, verify, warmer, route.gap_rows
            )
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


def _pinning(selection: Selection, demand: Demand, device: Device, stats: Stats) -> Pinning:
    """Ranks that read other rows pin other pieces, and all of those must fit the machine's RAM."""
    share = min(_RANKS_OF_A_MACHINE * demand.reach_rows / max(selection.view.rows, 1), 1)
    first_rows = max(demand.pass_rows - selection.source.history.rows_read, 0)
    return Pinning(device, stats, int(selection.spanned_bytes * share), first_rows)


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
