"""The plan of a loader: blocks for a rank's share of each epoch, one epoch after another."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from ..devices import Device
from ..order.shares import Share
from ..sources.snapshot import Snapshot
from ..sources.warming import Warmer
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.keep import Keep
from ..transfer.prefetch import Plan, depth_for
from ..transfer.transport import Transport
from .assemble import Assembler, Assembly
from .budget import Estimates, check_minimum, keep_all, share_out
from .fetch import Fetcher, Packer, SectorFetcher
from .in_order import InOrder
from .in_ram import check_ram, in_ram
from .selection import Selection
from .shuffled import SingleRows, Windows


class Strategy(Protocol):
    def blocks(self, share: Share, start: int, stop: int, keep: Keep | None) -> Iterator[Assembly]:
        """For these positions of the share's order."""


def _warmer(selection: Selection, pass_rows: int) -> Warmer | None:
    if selection.calling_threads or not isinstance(source := selection.source, Snapshot):
        return None
    pass_share = selection.nbytes(pass_rows) / max(selection.source_bytes(source.rows), 1)
    return Warmer(min(pass_share, 1), source.storage()["stored_bytes"])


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
        self._following, self._device, fresh = following, device, following(share)
        shuffles = filter(None, (share.shuffle, fresh.shuffle))
        shuffle = max(shuffles, key=lambda each: each.largest_window, default=None)
        selection = selection.in_storage_order() if shuffle else selection
        source, reached = selection.source, selection
        if not shuffle:
            positions = np.array(max(fresh, share, key=lambda each: each.rows).positions, np.int64)
            reached = selection.with_view(selection.view.take(*positions.reshape(-1, 2).T))
        reach = reached.view.rows
        self.transport = Transport(
            transport, device, source.history, fresh.rows, selection.nbytes(reach)
        )

        ahead = selection.ahead_bytes(device.prefetch_bytes)

        def depth(estimates: Estimates) -> int:
            blocks = max(-(-reach // estimates.block_rows), 0 if full else source.pages)
            return depth_for(device, estimates.block_bytes, blocks, ahead)

        estimates = Estimates(selection, index is not None, shuffle, full and selection.is_encoded)
        budget = keep_all(memory, estimates, 2 if shuffle else depth(estimates), reached)
        by_row = full and not budget  # if the device keeps all rows, they are one window
        if by_row:
            starts, stops = selection.view.source_rows()
            check_ram(selection.source_bytes(int((stops - starts).sum())))
            if not source.is_mappable(list(selection.fields)):
                selection = in_ram(selection)
            # Planning a block costs the loop the same time whatever its size.
            least = min(device.prefetch_bytes // 4, selection.nbytes(fresh.rows) // 64)
            least = least if memory is None else min(least, memory // 8)
            estimates = Estimates(selection, index is not None, None, True, least)
        windows = shuffle is not None and not by_row
        budget = budget or share_out(memory, estimates, 2 if windows else depth(estimates), reached)
        if by_row and budget.keep_bytes < selection.nbytes() * SingleRows.WORTH_KEEPING:
            budget = budget._replace(keep_bytes=0)
        check_minimum(memory, budget.slot_bytes, "window" if windows else "page")

        packer, uploads = (
            Packer(selection, index, self.transport, verify),
            device.ordinal is not None,
        )
        fetcher: Fetcher = packer
        if not estimates.packed:
            revisits = shuffle and shuffle.largest_window < reach and transport == "auto"
            warmer = _warmer(selection, fresh.rows) if revisits else None
            fetcher = SectorFetcher(selection, index, self.transport, verify, warmer)
        assembler, sizes = (
            Assembler(fetcher, uploads, stats),
            (estimates.block_rows, estimates.block_bytes),
        )
        self._callers = selection.calling_threads
        self._budget, self._vectors = budget, fetcher.columns.vectors
        self._strategy: Strategy = InOrder(selection, assembler, estimates.packed, *sizes)
        if shuffle:
            single_rows = SingleRows(selection, packer, Assembler(packer, uploads, stats), *sizes)
            self._strategy = single_rows if by_row else Windows(assembler, memory, single_rows)

    def plan(self) -> Plan:
        slot_bytes, depth, keep_bytes = self._budget
        keep = Keep(self._device, keep_bytes, self._vectors) if keep_bytes else None
        return Plan(self._blocks_from, slot_bytes, depth, keep, self._callers)

    def _blocks_from(self, share: Share, row: int, keep: Keep | None) -> Iterator[Block]:
        while share.positions:
            before = 0
            for start, stop in share.positions:
                position, before = start + row - before, before + stop - start
                for made in (
                    self._strategy.blocks(share, position, stop, keep) if position < stop else ()
                ):
                    rows, first_row = made.layout.rows, None if share.shuffle else position
                    yield Block(share, row, rows, made.parts, made.nbytes, made, first_row)
                    row, position = row + rows, position + rows
            if self._callers:  # too costly to spend on an epoch that may not come
                return
            share, row = self._following(share), 0
