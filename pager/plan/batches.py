"""The plan of a loader: blocks for a rank's share of each epoch, one epoch after another."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from .. import linux
from ..devices import Device
from ..errors import BudgetError
from ..order.intervals import interval
from ..order.shares import Share
from ..order.shuffle import Shuffle
from ..order.view import View
from ..sizes import format_size
from ..stats import Stats
from ..transfer.block import Block
from ..transfer.keep import Keep
from ..transfer.prefetch import Plan, depth_for
from ..transfer.transport import Transport
from .assemble import Assembler, Assembly, Positions
from .budget import Estimates, can_keep_all, check_minimum, share_out
from .fetch import Fetcher, Packer, SectorFetcher
from .layout import END, Layout
from .selection import Selection
from .stored import StoredRows
from .whole_pages import page_runs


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
        if share.shuffle:
            selection = selection.with_view(selection.view.in_storage_order())
        self._selection, self._following, self._device = selection, following, device
        fresh = following(share)
        shuffles = filter(None, (share.shuffle, fresh.shuffle))
        shuffle = max(shuffles, key=lambda each: each.largest_window, default=None)
        reach_rows = selection.view.rows if shuffle else max(share.rows, fresh.rows)
        history, reach = selection.source.history, selection.nbytes(reach_rows)
        self.transport = Transport(transport, device, history, fresh.rows, reach)

        estimates = Estimates(selection, index is not None, shuffle)
        # A full shuffle of data that the device can keep is one window like any other.
        self._by_row = full and not can_keep_all(memory, estimates, reach_rows)
        if self._by_row:
            _check_ram(selection)
            estimates, shuffle = Estimates(selection, index is not None, None, packed=True), None
        self._block_rows, self._block_bytes = estimates.block_rows, estimates.block_bytes
        blocks = max(-(-reach_rows // self._block_rows), selection.source.pages)
        self._depth = 2 if shuffle else depth_for(device, self._block_bytes, blocks)
        self._budget = share_out(
            None if self._by_row else memory, estimates, self._depth, reach_rows
        )
        check_minimum(memory, self._budget.slot_bytes, windows=shuffle is not None)

        fetcher: Fetcher = (Packer if estimates.packed else SectorFetcher)(
            selection, index, self.transport, verify
        )
        self._packer = fetcher if isinstance(fetcher, Packer) else None
        self._assembler = Assembler(fetcher, device.ordinal is not None, stats)
        self.columns = fetcher.columns

    def plan(self) -> Plan:
        slot_bytes, keep_bytes = self._budget
        keep = Keep(self._device, keep_bytes, self.columns.vectors) if keep_bytes else None
        return Plan(self._blocks_from, slot_bytes, self._depth, keep)

    def _blocks_from(self, share: Share, row: int, keep: Keep | None) -> Iterator[Block]:
        while share.positions:
            before = 0
            for start, stop in share.positions:
                position, before = start + row - before, before + stop - start
                for layout, parts, nbytes in self._blocks(share.shuffle, position, stop, keep):
                    first_row = None if share.shuffle else position
                    yield Block(share, row, layout.rows, parts, nbytes, layout, first_row)
                    row, position = row + layout.rows, position + layout.rows
            share, row = self._following(share), 0

    def _blocks(
        self, shuffle: Shuffle | None, start: int, stop: int, keep: Keep | None
    ) -> Iterator[Assembly]:
        if start >= stop:
            return iter(())
        if shuffle and not self._by_row:
            return self._windows(shuffle, start, stop, keep)
        if shuffle:
            return self._by_page(functools.partial(self._single_rows, shuffle), start, stop)
        if (
            self._selection.view.is_plain
            and self._selection.is_dense
            and not (self._packer or keep)
        ):
            return self._pages(start, stop)
        return self._by_page(functools.partial(self._in_order, keep), start, stop)

    def _windows(
        self, shuffle: Shuffle, start: int, stop: int, keep: Keep | None
    ) -> Iterator[Assembly]:
        while start < stop:
            first, last = shuffle.window_at(start)
            positions = Positions(shuffle.window_key(first), start - first, min(stop, last) - first)
            yield from filter(
                None, [self._assembler.assemble(shuffle.rows_of(first, last), keep, positions)]
            )
            start = last

    def _by_page(
        self, attempt: Callable[[int, int, int | None], Assembly | None], start: int, stop: int
    ) -> Iterator[Assembly]:
        """About a page at a time, and less where the rows are larger than most."""
        while start < stop:
            rows = min(self._block_rows, stop - start)
            while not (
                made := attempt(start, start + rows, self._block_bytes if rows > 1 else None)
            ):
                rows = rows * 2 // 3
            yield made
            start += made.layout.rows

    def _in_order(
        self, keep: Keep | None, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        view = self._selection.view
        if view.is_plain and not self._packer:  # end with the run, or with the page
            run = int(view.edges.searchsorted(start, "right")) - 1
            row = int(view.firsts[run] + (start - view.edges[run]))
            table = self._selection.source.table(
                *interval(row, row + 1), list(self._selection.fields)
            )
            page_stop = int(table.stops[table.stops.searchsorted(row, "right")])
            stop = min(stop, int(view.edges[run + 1]), start + page_stop - row)
        return self._assembler.assemble(interval(start, stop), keep, limit=limit)

    @functools.cached_property
    def _all_rows(self) -> StoredRows:
        assert self._packer
        return self._packer.stored_rows(interval(0, self._selection.view.rows))

    def _single_rows(
        self, shuffle: Shuffle, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        assert self._packer
        stored, labels = (
            self._all_rows.shuffled(shuffle.window_key(0), start, stop),
            interval(0, stop - start),
        )
        made = self._assembler.finish(
            View.of(*labels), [], [self._packer.pack(stored, labels, mapped=True)]
        )
        return made if limit is None or made.nbytes <= limit else None

    def _pages(self, start: int, stop: int) -> Iterator[Assembly]:
        """What `_in_order` gives for plain dense rows, for less of the loop's time."""
        view, columns = self._selection.view.between(start, stop), self.columns
        widths = np.array([column.width for column in columns.stored])
        counts = (1, 1, 1, 1, 1, columns.vectors)
        runs = zip(
            view.firsts.tolist(), view.numbers.tolist(), np.diff(view.edges).tolist(), strict=True
        )
        for first, number, rows in runs:
            for run in page_runs(self._selection, columns, first, first + rows):
                starts, sizes = run.starts, run.stops - run.starts
                words = np.broadcast_arrays(
                    0, sizes, starts, starts + (number - first), 0, starts, END, -1
                )
                tables = np.column_stack([*words, run.places - starts[:, None] * widths])
                for table, size, part in zip(
                    np.ascontiguousarray(tables), sizes.tolist(), run.parts, strict=True
                ):
                    yield self._assembler.with_tables(
                        Layout(size, table, counts), [part], part.nbytes
                    )


def _check_ram(selection: Selection) -> None:
    starts, stops = selection.view.source_rows()
    nbytes, ram = selection.source_bytes(int((stops - starts).sum())), linux.available_ram()
    if nbytes > ram:
        raise BudgetError(
            f'shuffle="full" needs the data in RAM, but it takes {format_size(nbytes)} and '
            f"{format_size(ram)} is available. Use shuffle=True, which works at any size"
        )
