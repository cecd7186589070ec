"""Brings rows alone to a device: the host gathers them, or the GPU picks them from pinned files."""

import numpy as np

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..memory.views import address
from ..native import _core
from ..order.intervals import Intervals, cut, edges_of
from ..order.runs import stable_order
from ..order.view import View
from ..sources.table import PageTable
from ..transfer.block import Job
from ..transfer.kept import Segments
from ..transfer.transport import Transport
from .columns import INDEX_FIELD, Columns
from .fetch import Fetched
from .picking import Picker
from .selection import Selection
from .stored import StoredRows


class Packer:
    """A `Fetcher` whose segments count the view's rows."""

    def __init__(
        self,
        selection: Selection,
        index: str | None,
        transport: Transport,
        verify: bool,
        *,
        mapped: bool = False,
        picks: bool = False,
        sorts: bool = False,
    ) -> None:
        """`Route` explains `mapped`, `picks` and `sorts`."""
        self._selection, self._transport, self._verify = selection, transport, verify
        self._mapped, self._picks, self._sorts = mapped, picks, sorts
        self._stored_columns = selection.columns(index)
        numbers = {} if index is None else {index: INDEX_FIELD}
        self.columns = Columns(selection.viewed_fields | numbers)
        self._number_bytes = 8 * len(numbers)

    @lazy
    def table(self) -> PageTable:
        """The pages under the whole view. Mapped rows are all read through this one table."""
        view, edges = self._selection.view, self._selection.traits.file_edges
        is_reached = np.zeros(len(edges) - 1, bool)
        for portion in view.portions():
            is_reached[cut(*portion.source_spans, edges)[2]] = True
        low, high = view.source_bounds
        starts, stops = edges[:-1][is_reached].clip(low), edges[1:][is_reached].clip(None, high)
        return self._selection.table(starts, stops)

    @lazy
    def all_rows(self) -> StoredRows:
        return StoredRows(self._selection, self._stored_columns, self._selection.view, self.table)

    @lazy
    def _picker(self) -> Picker:
        view, columns = self._selection.view, self._stored_columns
        return Picker(view, self.table, columns, self._transport, self._verify)

    def nbytes(self, count: int) -> int:
        return self._selection.nbytes(count) + count * self._number_bytes

    def locate(self, rows: Intervals) -> tuple[View, Intervals]:
        return View.of(*rows), rows

    def decode(self, segments: Segments, nbytes: int) -> tuple[Job | None, int]:
        return None, nbytes  # the host has done that

    def stored_view(self, view: View) -> StoredRows:
        """Find the rows of a view that lies within the selection's."""
        if self._mapped:
            return self.all_rows.some(view)
        return StoredRows(self._selection, self._stored_columns, view)

    def stored_rows(self, rows: Intervals) -> StoredRows:
        return self.stored_view(self._selection.view.take(*rows))

    def fetch(self, needed: Intervals, kept: bool = False) -> Fetched:
        (starts, stops), view = needed, self._selection.view
        if self._sorts:
            starts, stops, _ = cut(starts, stops, view.edges)
            order = stable_order(view.source_starts(starts))
            needed = starts[order], stops[order]
            fetched = self.pack(self.stored_rows(needed), needed)
            return fetched._replace(segments=fetched.segments.where(stable_order(needed[0])))
        if self._mapped and len(starts) == 1:
            stored = self.all_rows.between(int(starts[0]), int(stops[0]))
        else:
            stored = self.stored_rows(needed)
        return self.pack(stored, needed, may_pick=not kept)

    def pack(self, stored: StoredRows, labels: Intervals, may_pick: bool = True) -> Fetched:
        """Make the job that brings these rows. Its segments number them as `labels` does."""
        bytes_read = self._measure(stored)
        some = [at for at, c in enumerate(self.columns) if c.kind != _core.KIND_OFFSETS]
        job, targets, nbytes = self._job(stored, some, may_pick)
        starts, stops = labels
        shifts = edges_of(stops - starts)[:-1] - starts
        vectors = np.zeros((len(starts), self.columns.vectors), np.int64)
        for at, target in zip(some, targets.tolist(), strict=True):
            column = self.columns[at]
            width = column.width if column.kind == _core.KIND_DENSE else 0
            vectors[:, column.vector] = target + shifts * width
        item_index = stored.layout.item_index
        for column, before in zip(self.columns.offsets, stored.layout.before, strict=True):
            vectors[:, column.vector] = address(before) + 8 * shifts
            vectors[:, column.vector + 2] = before[-1]
        return Fetched(job, nbytes, Segments(starts, stops, vectors), item_index, bytes_read)

    def _measure(self, stored: StoredRows) -> int:
        if not self._stored_columns.needs_item_index:
            return 0
        transport, files = self._transport, stored.files
        table = transport.by_row(files) if self._mapped else transport.table(files, register=False)
        return stored.measure(table, self._verify)

    def _job(self, stored: StoredRows, some: list[int], may_pick: bool) -> tuple[Job, Int64s, int]:
        """Return a job for `some` columns, their offsets, and what it takes from its target on."""
        if self._picks and may_pick:
            in_order = stored.is_ascending
            if picked := self._picker.job(stored, in_order):
                return picked
        job, targets = stored.pack([self._stored_columns[at] for at in some])
        job.mapped = self._mapped
        return job, targets, job.nbytes
