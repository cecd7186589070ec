"""The plan of one dataset of a loader: blocks for each lane's share of one epoch after another."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .. import linux
from ..devices import Device
from ..order.overlap import laid_out
from ..order.shares import Share
from ..sources.warming import Warmer
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.kept import KeptRows
from ..transfer.streams import Plan
from ..transfer.transport import Transport, cacheable_bytes
from .assemble import Assembler, Assembly
from .budget import Demand, Means
from .fetch import Fetcher, SectorFetcher
from .in_order import InPages, InRuns
from .in_ram import check_ram, in_ram
from .packer import Packer
from .route import Cut, Route
from .selection import Selection
from .shuffled import SingleRows, SmallWindows, Windows

_REMOTE_AHEAD = 0.26  # of an epoch, so that one pass costs little more than its own requests


class Cutter(Protocol):
    """There is one for each `Cut`."""

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        """Yield the blocks of these positions of the share's order."""


@dataclasses.dataclass(frozen=True)
class Options:
    """Those of a loader that its plans depend on."""

    full: bool
    shuffle_bytes: int
    index: str | None
    transport: str
    verify: bool


class Want(NamedTuple):
    """What a rank wants of one dataset."""

    selection: Selection  # for a shuffle, it is laid out
    demand: Demand

    @classmethod
    def of(
        cls, selection: Selection, shares: list[Share], part: float, options: Options, alone: bool
    ) -> "Want":
        """Describe the lanes' `shares`, which may be resumed, and those that follow them.

        Each lane has `part` of `shuffle_bytes`. Unless it is `alone`, it has to keep within that.
        """
        fresh = [share.following() for share in shares]
        shuffles = filter(None, (share.shuffle for share in (*shares, *fresh)))
        shuffle = max(shuffles, key=lambda each: each.largest_window, default=None)
        if shuffle:
            selection = dataclasses.replace(
                selection, view=laid_out(selection.view, shuffle.overlap)
            )
        reach_rows, reached = selection.view.rows, selection
        if not shuffle:
            largest = max(fresh, shares, key=lambda some: sum(share.rows for share in some))
            positions = np.array([p for s in largest for p in s.positions], np.int64).reshape(-1, 2)
            if fresh[0].turn is None or fresh[0].positions == shares[0].positions:
                reach_rows = sum(share.rows for share in largest)
                if selection.traits.encoded:
                    reached = selection.with_view(selection.view.take(*positions.T))
        demand = Demand(
            pass_rows=sum(share.rows for share in fresh),
            reach_rows=reach_rows,
            shuffle=shuffle,
            full=options.full,
            numbered=options.index is not None,
            compression=selection.compression,
            reach_compression=reached.compression,
            window_bytes=int(options.shuffle_bytes * part),
            streams=len(shares),
            is_shared=not alone,
        )
        return cls(selection, demand)


def means_for(device: Device, transport: str) -> Means:
    """Describe a loader's means, apart from `memory`."""
    return Means(
        None,
        device.prefetch_bytes,
        linux.decoding_threads(),
        mappable_bytes=cacheable_bytes() if transport in ("auto", "mmap") else 0,
        pins=device.can_pin and transport == "auto",
    )


class BatchPlanner:
    def __init__(
        self,
        want: Want,
        route: Route,
        memory: int | None,
        transport: Transport,
        device: Device,
        stats: Stats,
        options: Options,
    ) -> None:
        selection, self._demand = want
        self._route, self._memory, self._device = route, memory, device
        self._transport, index, verify = transport, options.index, options.verify
        if route.cut is Cut.SINGLE_ROWS:
            check_ram(selection)
        transport.insists = route.cut is Cut.SINGLE_ROWS
        selection = in_ram(selection) if route.via_ram else selection
        self._traits = selection.traits
        ways = {"mapped": route.mapped, "picks": route.picks, "sorts": route.sorts}
        packer = Packer(selection, index, transport, verify, **ways)
        fetcher: Fetcher = packer
        if not route.packed:
            warms = route.warms and options.transport == "auto"
            warmer = _warmer(selection, want.demand) if warms else None
            fetcher = SectorFetcher(selection, index, transport, verify, warmer, route.gap_rows)
        self._vectors = fetcher.columns.vectors
        assembler = Assembler(fetcher, stats, uploads=device.ordinal is not None)
        limit = _SlotLimit(memory, route.budget.slot_bytes if want.demand.is_shared else None)
        self._cutter = _cutter(route, selection, fetcher, assembler, packer, limit)

    def plan(self) -> Plan:
        slot_bytes, depth, kept_bytes = self._route.budget
        return Plan(
            self._blocks_from,
            self._transport,
            slot_bytes,
            depth,
            self._memory,
            KeptRows(self._device, kept_bytes, self._vectors) if kept_bytes else None,
            self._route.python_threads,
            self._demand.streams,
            most_ahead=_REMOTE_AHEAD if self._traits.remote else math.inf,
        )

    def _blocks_from(self, share: Share, row: int, kept: KeptRows | None) -> Iterator[Block]:
        ahead, is_next_epoch = 0.0, False
        while share.positions:
            before, share_rows = 0, share.rows
            for start, stop in share.positions:
                position, before = start + row - before, before + stop - start
                if position >= stop:
                    continue
                for made in self._cutter.blocks(share, position, stop, kept):
                    first_row = None if share.shuffle else position
                    ahead += is_next_epoch * made.rows / share_rows
                    contents = made.jobs, made.nbytes, made
                    yield Block(share, row, made.rows, *contents, first_row, ahead, made.wait)
                    row, position = row + made.rows, position + made.rows
            if (is_next_epoch := share.turn is None) and self._traits.computed:
                return  # too costly to spend on an epoch that may not come
            share, row = share.following(), 0


@dataclasses.dataclass(frozen=True)
class _SlotLimit:
    """Gives the most that a window may take. A slot that is part of a shared arena cannot grow."""

    memory: int | None
    shared_slot_bytes: int | None

    def __call__(self, kept: KeptRows | None) -> int | None:
        if self.memory is None:
            return None
        return self.shared_slot_bytes or self.memory - (kept.capacity if kept else 0)


def _warmer(selection: Selection, demand: Demand) -> Warmer:
    source_bytes = max(selection.source_bytes(selection.source.rows), 1)
    pass_share = min(selection.nbytes(demand.pass_rows) / source_bytes, 1)
    return Warmer(pass_share, selection.traits.stored_bytes)


def _cutter(
    route: Route,
    selection: Selection,
    fetcher: Fetcher,
    assembler: Assembler,
    packer: Packer,
    limit: _SlotLimit,
) -> Cutter:
    if route.cut is Cut.PAGES:
        return InPages(selection, assembler)
    if route.cut is Cut.RUNS:
        return InRuns(selection, assembler, route)
    single_rows = SingleRows(selection.view, packer, assembler.with_fetcher(packer), route)
    if route.cut is Cut.SINGLE_ROWS:
        return single_rows
    windows = Windows(assembler, limit, single_rows)
    if route.windows_at_once == 1:
        return windows
    assert isinstance(fetcher, SectorFetcher)
    return SmallWindows(fetcher, assembler, windows, route.windows_at_once)
