"""Blocks of a shuffle: windows that the device mixes, or rows that the host picks one by one."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import PagerError
from ..formats.index import Int64s
from ..order.intervals import Intervals, interval
from ..order.keys import permuted
from ..order.runs import stable_order
from ..order.shares import Share
from ..order.shuffle import Shuffle
from ..order.view import View
from ..transfer.kept import KeptRows
from .assemble import Assembler, Assembly, Positions
from .cutting import cut_to_fit
from .estimates import RUN_BYTES
from .fetch import Fetched, SectorFetcher
from .packer import Packer
from .route import Route
from .stored import StoredRows


class SingleRows:
    """The pump packs rows in their final order."""

    def __init__(self, view: View, packer: Packer, assembler: Assembler, route: Route) -> None:
        self._view, self._packer, self._assembler = view, packer, assembler
        self._sizes, self._sorts = (route.block_rows, route.block_bytes), route.sorts

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        """Yield the blocks of these positions of a full shuffle."""
        assert share.shuffle
        shuffle, (rows, nbytes) = share.shuffle, self._sizes
        key = shuffle.window_key(0)
        attempt = functools.partial(self._block, self._packer.all_rows, key)
        if kept or shuffle.weights:
            line = shuffle.drawn if shuffle.weights else None
            attempt = functools.partial(self._permuted_block, line, key, kept)
        if kept:
            rows = max(rows * nbytes // (nbytes + rows * RUN_BYTES), 1)
        return cut_to_fit(attempt, start, stop, rows, nbytes)

    def of_window(self, rows: Intervals, positions: Positions) -> Iterator[Assembly]:
        """Yield blocks for these positions of a window that has these rows."""
        attempt = functools.partial(self._block, self._packer.stored_rows(rows), positions.key)
        return cut_to_fit(attempt, positions.start, positions.stop, *self._sizes)

    def of_listed(
        self, rows: Int64s, positions: Positions, kept: KeptRows | None, limit: int | None
    ) -> Iterator[Assembly]:
        """Do likewise for a window's list of rows, in one block if that fits."""
        if made := self._listed_block(rows, kept, limit, positions):
            return iter([made])
        attempt = functools.partial(self._permuted_block, rows, positions.key, kept)
        return cut_to_fit(attempt, positions.start, positions.stop, *self._sizes)

    def _block(
        self, stored: StoredRows, key: int, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        labels = interval(0, stop - start)
        fetched = self._packer.pack(stored.between(start, stop, key), labels)
        return self._assembler.finish(View.of(*labels), [], fetched, limit=limit)

    def _permuted_block(
        self,
        line: NDArray[Any] | None,
        key: int,
        kept: KeptRows | None,
        start: int,
        stop: int,
        limit: int | None,
    ) -> Assembly | None:
        """Make a block of some positions of a permutation of the rows in `line`, or of all."""
        rows = permuted(start, stop, self._view.rows if line is None else len(line), key)
        return self._listed_block(
            rows if line is None else line[rows].astype(np.int64), kept, limit
        )

    def _listed_block(
        self,
        rows: Int64s,
        kept: KeptRows | None,
        limit: int | None,
        positions: Positions | None = None,
    ) -> Assembly | None:
        """Make a block of kept rows and others. The first block brings all that are to be kept."""

        def fetch(absent: Int64s | slice, labels: Intervals) -> Fetched:
            stored = self._packer.stored_view(self._view.listed(rows[absent]))
            return self._packer.pack(stored, labels)

        if kept is None:
            labels, order = interval(0, len(rows)), stable_order(rows) if self._sorts else None
            view, fetched = View.of(*labels), fetch(slice(None) if order is None else order, labels)
            view = view if order is None else view.listed(stable_order(order))
            return self._assembler.finish(view, [], fetched, None, positions, limit)
        total = self._view.rows
        consulted = self._assembler.consult(kept, interval(0, total))
        return self._assembler.beside_kept(consulted, rows.copy(), total, fetch, limit, positions)


class Windows:
    """A window of ragged rows can be far larger than most. If `memory` cannot hold it, it comes as
    single rows instead, which is slow but keeps the order."""

    def __init__(
        self,
        assembler: Assembler,
        slot_limit: Callable[[KeptRows | None], int | None],
        single_rows: SingleRows,
    ) -> None:
        self._assembler, self.slot_limit, self._single_rows = assembler, slot_limit, single_rows

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        shuffle, limit = share.shuffle, self.slot_limit(kept)
        assert shuffle
        while start < stop:
            first, last = shuffle.window_at(start)
            positions = Positions(shuffle.window_key(first), start - first, min(stop, last) - first)
            if shuffle.weights:
                listed = shuffle.drawn_rows_of(first, last)
                yield from self._single_rows.of_listed(listed, positions, kept, limit)
            else:
                rows = shuffle.rows_of(first, last)
                made = self._assembler.assemble(rows, kept, positions, limit)
                yield from [made] if made else self._single_rows.of_window(rows, positions)
            start = last


class SmallWindows:
    """Gives the blocks that `Windows` would, but plans several at a time.

    Planning a window takes the loop as long as the link needs for tens of megabytes.
    """

    def __init__(
        self, fetcher: SectorFetcher, assembler: Assembler, windows: Windows, at_once: int
    ) -> None:
        self._fetcher, self._assembler = fetcher, assembler
        self._windows, self._at_once = windows, at_once

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        shuffle, limit = share.shuffle, self._windows.slot_limit(kept)
        assert shuffle and not kept
        while start < stop:
            edges = list(shuffle.window_at(start))
            while edges[-1] < stop and len(edges) <= self._at_once:
                edges.append(shuffle.window_at(edges[-1])[1])
            for (first, last), planned in itertools.zip_longest(
                itertools.pairwise(edges), self._fetch(shuffle, np.array(edges))
            ):
                end, made = min(stop, last), None
                if planned:
                    positions = Positions(shuffle.window_key(first), start - first, end - first)
                    made = self._assembler.finish(
                        planned[0], [], planned[1], None, positions, limit
                    )
                yield from [made] if made else self._windows.blocks(share, start, end, kept)
                start = end

    def _fetch(self, shuffle: Shuffle, edges: Int64s) -> list[tuple[View, Fetched]]:
        """Return nothing after an error, which is left to the window that it belongs to."""
        with contextlib.suppress(PagerError, OSError):
            if len(edges) > 2:
                return list(self._fetcher.fetch_each(shuffle.rows_of_each(edges), edges - edges[0]))
        return []
