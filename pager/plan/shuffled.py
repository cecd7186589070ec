"""Blocks of a shuffle: windows that the device mixes, or rows that the host picks one by one."""

import functools
from collections.abc import Iterator

import numpy as np

from ..formats.index import Int64s
from ..native import _core
from ..order.intervals import Intervals, interval
from ..order.shares import Share
from ..order.view import View
from ..transfer.kept import KeptRows
from .assemble import Assembler, Assembly, Positions
from .cutting import cut_to_fit
from .estimates import RUN_BYTES
from .fetch import Fetched
from .packer import Packer
from .route import Route
from .stored import StoredRows


class SingleRows:
    """The pump packs rows in their final order."""

    def __init__(self, view: View, packer: Packer, assembler: Assembler, route: Route) -> None:
        self._view, self._packer, self._assembler = view, packer, assembler
        self._sizes = route.block_rows, route.block_bytes

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        """Yield the blocks of these positions of a full shuffle."""
        assert share.shuffle
        key, (rows, nbytes) = share.shuffle.window_key(0), self._sizes
        attempt = functools.partial(self._block, self._packer.all_rows, key)
        if kept:
            attempt = functools.partial(self._block_beside, kept, key)
            rows = max(rows * nbytes // (nbytes + rows * RUN_BYTES), 1)
        return cut_to_fit(attempt, start, stop, rows, nbytes)

    def of_window(self, rows: Intervals, positions: Positions) -> Iterator[Assembly]:
        """Yield blocks for these positions of a window that has these rows."""
        attempt = functools.partial(self._block, self._packer.stored_rows(rows), positions.key)
        return cut_to_fit(attempt, positions.start, positions.stop, *self._sizes)

    def _block(
        self, stored: StoredRows, key: int, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        labels = interval(0, stop - start)
        fetched = self._packer.pack(stored.between(start, stop, key), labels)
        return self._assembler.finish(View.of(*labels), [], fetched, limit=limit)

    def _block_beside(
        self, kept: KeptRows, key: int, start: int, stop: int, limit: int | None
    ) -> Assembly | None:
        """Make a block of kept rows and others. The first block brings all that are to be kept."""
        total, rows = self._view.rows, np.arange(start, stop)
        _core.permute(rows, total, key)

        def fetch(absent: Int64s, labels: Intervals) -> Fetched:
            stored = self._packer.stored_view(self._view.pick(rows[absent]))
            return self._packer.pack(stored, labels)

        consulted = self._assembler.consult(kept, interval(0, total))
        return self._assembler.beside_kept(consulted, rows, total, fetch, limit)


class Windows:
    """A window of ragged rows can be far larger than most. If `memory` cannot hold it, it comes as
    single rows instead, which is slow but keeps the order."""

    def __init__(self, assembler: Assembler, memory: int | None, fallback: SingleRows) -> None:
        self._assembler, self._memory, self._fallback = assembler, memory, fallback

    def blocks(
        self, share: Share, start: int, stop: int, kept: KeptRows | None
    ) -> Iterator[Assembly]:
        assert share.shuffle
        limit = self._memory and self._memory - (kept.capacity if kept else 0)
        while start < stop:
            first, last = share.shuffle.window_at(start)
            rows = share.shuffle.rows_of(first, last)
            positions = Positions(
                share.shuffle.window_key(first), start - first, min(stop, last) - first
            )
            made = self._assembler.assemble(rows, kept, positions, limit)
            yield from [made] if made else self._fallback.of_window(rows, positions)
            start = last
