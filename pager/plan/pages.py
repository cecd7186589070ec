"""The plan of `pages()`: blocks in which every vector is a plain, aligned array."""

from collections.abc import Iterator

import numpy as np

from ..native import _core
from ..order.intervals import interval
from ..sources.encoded import EncodedTable
from ..transfer.block import Block, Part
from ..transfer.transport import Transport
from .budget import Estimates
from .columns import Columns
from .cutting import cut_to_fit
from .decode import decoding, decoding_bytes
from .selection import Selection
from .stored import StoredRows
from .whole_pages import page_runs


class PagePlanner:
    """Whole pages travel as they are stored. Any other rows are packed.

    A block's contents are the offset and the count of entries of each column.
    """

    def __init__(self, selection: Selection, transport: Transport, verify: bool) -> None:
        self._selection, self._transport, self._verify = selection, transport, verify
        self.columns = Columns(selection.fields)
        view, source = selection.view, selection.source
        estimates = Estimates(selection, False, None, packed=bool(view.along))
        self._rows = estimates.block_rows
        self._follows_pages = view.is_plain and not estimates.packed
        self.slot_bytes = source.max_page_bytes(list(selection.fields))
        if selection.is_encoded and self._follows_pages:
            frames = source.max_encoded_bytes(list(selection.fields))
            self.slot_bytes = decoding_bytes(self.slot_bytes, len(self.columns)) + frames
        if not (self._follows_pages and len(view.firsts) == 1 and view.rows == source.rows):
            packed = Estimates(selection, False, None, packed=True)
            self.slot_bytes = max(self.slot_bytes, packed.block_bytes if view.rows else 0)
        self.blocks = source.pages if self._follows_pages else -(-view.rows // self._rows)

    def blocks_from(self, _share: None, row: int, _keep: object) -> Iterator[Block]:
        view = self._selection.view
        if not self._follows_pages:
            yield from self._packed(row, view.rows)
            return
        view = view.between(row, view.rows)
        for first, count in zip(view.firsts.tolist(), np.diff(view.edges).tolist(), strict=True):
            if self._selection.is_encoded:
                yield from self._decoded(first, first + count, row)
                row += count
                continue
            for run in page_runs(self._selection, self.columns, first, first + count):
                lists = (array.tolist() for array in (run.stops - run.starts, *run[3:]))
                for part, rows, places, sizes, whole in zip(run.parts, *lists, strict=True):
                    if whole:
                        entries = self._entries(rows, sizes)
                        yield Block(None, row, rows, [part], part.nbytes, (places, entries), row)
                    else:
                        yield from self._packed(row, row + rows)
                    row += rows

    def _entries(self, rows: int, sizes: list[int]) -> list[int]:
        pairs = zip(self.columns, sizes, strict=True)
        return [rows if c.kind == _core.KIND_DENSE else size // c.width for c, size in pairs]

    def _decoded(self, start: int, stop: int, row: int) -> Iterator[Block]:
        """For these source rows, the first of which is the view's `row`."""
        vectors, names = np.arange(len(self.columns)), list(self._selection.fields)
        while start < stop:
            table = self._selection.source.table(*interval(start, start + 1), names)
            assert isinstance(table, EncodedTable)
            page = table.stops.searchsorted([start], "right")
            rows, sizes = min(stop, table.stops[page].item()) - start, table.sizes[page]
            if rows < (table.stops - table.starts)[page].item():
                yield from self._packed(row, row + rows)
            else:
                extents, sources = table.cover_stored(page, vectors, 0 * sizes, sizes)
                part = Part(table.stored_files, int(extents[:, 2].sum()), extents)
                decoder, places, nbytes = decoding(
                    table,
                    page,
                    vectors,
                    (0 * sizes, sizes),
                    sources,
                    np.zeros(1, bool),
                    part.nbytes,
                )
                contents = places[0].tolist(), self._entries(rows, sizes[0].tolist())
                parts = [each for each in (part, decoder) if each and each.nbytes]
                yield Block(None, row, rows, parts, nbytes, contents, row)
            start, row = start + rows, row + rows

    def _packed(self, start: int, stop: int) -> Iterator[Block]:
        return cut_to_fit(self._packed_block, start, stop, self._rows, self.slot_bytes)

    def _packed_block(self, start: int, stop: int, limit: int | None) -> Block | None:
        view = self._selection.view.between(start, stop)
        stored = StoredRows(self._selection, self.columns, view)
        if self.columns.offsets:
            stored.measure(self._transport.routes(stored.files, register=False), self._verify)
        part, places = stored.pack(self.columns)
        if limit is not None and part.nbytes > limit:
            return None
        contents = places.tolist(), list(map(stored.entries, self.columns))
        return Block(None, start, stop - start, [part], part.nbytes, contents, start)
