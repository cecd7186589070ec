"""The plan of `pages()`: blocks in which every vector is a plain, aligned array."""

from collections.abc import Iterator

import numpy as np

from ..native import _core
from ..sizes import MiB
from ..transfer.block import Block
from ..transfer.streams import Plan
from ..transfer.transport import Transport
from .cutting import cut_to_fit
from .on_host import exact_nbytes
from .route import Cut, Route
from .selection import Selection
from .stored import StoredRows
from .whole_pages import page_runs

_STRING_BYTES = 64 * MiB  # that a block's rows may have beside it, however small their pages are


class PagePlanner:
    """Whole pages travel as they are stored. Any other rows are packed.

    A block's contents are the offset and the count of entries of each column.
    """

    def __init__(
        self,
        selection: Selection,
        route: Route,
        transport: Transport,
        verify: bool,
        beside: Selection | None = None,
    ) -> None:
        """Blocks are also kept short enough for the same rows of the fields `beside`."""
        self._beside = beside
        self._beside_bytes = max(beside.traits.max_page_bytes, _STRING_BYTES) if beside else 0
        self._selection, self._route = selection, route
        self._transport, self._verify = transport, verify
        self._columns = selection.columns()

    def plan(self, memory: int | None) -> Plan:
        slot_bytes, depth, _ = self._route.budget
        threads = self._route.python_threads
        return Plan(self._blocks_from, self._transport, slot_bytes, depth, memory, None, threads)

    def _blocks_from(self, _share: None, row: int, _kept: object) -> Iterator[Block]:
        view = self._selection.view
        if self._route.cut is Cut.RUNS:
            yield from self._packed(row, view.rows)
            return
        view = view.between(row, view.rows)
        for first, count in zip(view.firsts.tolist(), np.diff(view.edges).tolist(), strict=True):
            for run in page_runs(self._selection, self._columns, first, first + count):
                places, sizes = run.places.tolist(), run.sizes.tolist()
                for at, rows in enumerate((run.stops - run.starts).tolist()):
                    if run.whole[at] and self._fits_beside(row, row + rows):
                        contents = places[at], self._entries(rows, sizes[at])
                        jobs = [job for job in run.jobs[at] if job.nbytes]
                        yield Block(None, row, rows, jobs, run.slot_bytes[at], contents, row)
                    else:
                        yield from self._packed(row, row + rows)
                    row += rows

    def _fits_beside(self, start: int, stop: int) -> bool:
        if (beside := self._beside) is None:
            return True
        if (stop - start) * beside.longest_row_bytes <= self._beside_bytes:
            return True
        return exact_nbytes(beside.between(start, stop)) <= self._beside_bytes

    def _entries(self, rows: int, sizes: list[int]) -> list[int]:
        pairs = zip(self._columns, sizes, strict=True)
        return [rows if c.kind == _core.KIND_DENSE else size // c.width for c, size in pairs]

    def _packed(self, start: int, stop: int) -> Iterator[Block]:
        rows = self._route.block_rows
        if self._beside:
            rows = min(rows, max(self._beside_bytes // 2 // max(self._beside.nbytes(1), 1), 1))
        return cut_to_fit(self._packed_block, start, stop, rows, self._route.block_bytes)

    def _packed_block(self, start: int, stop: int, limit: int | None) -> Block | None:
        if limit is not None and not self._fits_beside(start, stop):
            return None
        view = self._selection.view.between(start, stop)
        stored = StoredRows(self._selection, self._columns, view)
        if self._columns.needs_item_index:
            stored.measure(self._transport.table(stored.files, register=False), self._verify)
        job, places = stored.pack(self._columns)
        if limit is not None and job.nbytes > limit:
            return None
        contents = places.tolist(), list(map(stored.entries, self._columns))
        return Block(None, start, stop - start, [job], job.nbytes, contents, start)
