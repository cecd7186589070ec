"""Estimates of the rows in a block, and of the device memory that blocks and kept rows take."""

from ..formats.frames import FRAME_BYTES
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.schema import STRING_KINDS
from ..formats.streams import align_up
from ..native import _core
from ..order.line import SNIPPET_BYTES, Line
from ..order.shuffle import Shuffle
from ..sizes import KiB, MiB
from ..sources.encoded import decoding_bytes
from .columns import Columns
from .footprints import Footprint, bridged_footprint, sampled_footprint
from .selection import Compression, Selection

RUN_BYTES = 32  # at most, in a layout's tables
_MANY_FILES = 64
LINE_BYTES = 32 * MiB  # of packed rows in a block that is no window, unless a group is more


class Estimates:
    """Sizes the blocks of a view's rows: the windows of a shuffle, or else about a page each.

    Rows are packed if whole sectors would bring along more than a quarter of their size. The host
    is slow to pack strided sub-tensors, so those may bring along three times their size. Runs that
    are read across gaps may bring along their own size, since packing single rows is slow too. So
    may text and bytes, which cross no link, and which the loop would have to measure for packing.
    """

    def __init__(
        self,
        selection: Selection,
        compression: Compression,
        *,
        index: bool = False,
        shuffle: Shuffle | None = None,
        packed: bool = False,
        least_bytes: int = 0,
        most_bytes: int = 0,
        gap_rows: int = 0,
        sorts: bool = False,
    ) -> None:
        """With `packed`, rows are packed in any case. A block has `least_bytes` or more, but if
        it is no window, at most about `most_bytes`.

        `Route` explains `gap_rows` and `sorts`.
        """
        view, self._traits, self._compression = selection.view, selection.traits, compression
        self._selection, self._index_bytes, self._shuffle = selection, 8 * index, shuffle
        self._gathered = selection.columns()
        self._columns = Columns(selection.fields) if view.line else self._gathered  # as stored
        self._travelling = len(self._columns)  # the vectors that have bytes
        if view.line:
            self._travelling = max(sum(column.width > 0 for column in self._columns), 1)
        self._page_bytes = self._traits.max_page_bytes
        self._padding = (len(self._gathered) + 1) * VECTOR_ALIGNMENT + SECTOR_BYTES
        self.cuts_pages = 0 < most_bytes < self._page_bytes
        in_pages = view.is_plain and len(view.firsts) == 1
        in_pages &= not (shuffle or packed or self.cuts_pages)
        self._footprint = bridged_footprint(view, gap_rows) if gap_rows else selection.footprint
        self._gap_rows, self._sorts = gap_rows, sorts
        self.gap_rows = gap_rows  # across which sectors are to be read on
        if view.line and not packed:
            self.gap_rows = 2 * SECTOR_BYTES // max(selection.source_bytes(1), 1)
            self._footprint = self._sampled_footprint(view.line, most_bytes)
        rows = shuffle.largest_window if shuffle else self._page_rows(in_pages, packed)
        rows = max(rows, least_bytes // max(selection.nbytes(1), 1))
        if most_bytes and not (shuffle or in_pages):
            rows = min(rows, most_bytes // max(selection.nbytes(1), 1))
        self.block_rows = rows = max(min(rows, view.rows), 1)
        self.packed = packed or not (in_pages or self._sectors_pay(rows))

    def _sampled_footprint(self, line: Line, most_bytes: int) -> Footprint:
        selection, shuffle = self._selection, self._shuffle
        rows, in_groups = 2 * line.shape.group_rows, True
        if shuffle and shuffle.largest_window < shuffle.rows and not shuffle.chunking:
            rows, in_groups = min(shuffle.block_rows, rows), False
        elif shuffle or most_bytes:
            most = shuffle.largest_window if shuffle else most_bytes // max(selection.nbytes(1), 1)
            rows, in_groups = max(min(most, rows), 1), most >= rows
        return sampled_footprint(selection.view, rows, self.gap_rows, in_groups)

    def _sectors_pay(self, rows: int) -> bool:
        """Whether the sectors under so many rows bring along little enough."""
        nbytes = self._selection.nbytes(rows)
        if self._gap_rows:
            return self._sector_bytes(rows) + 24 * self._view_runs(rows) <= 2.25 * nbytes
        brought = self._covered(rows) + self._runs(rows) * self._run_waste(SECTOR_BYTES)
        stays_on_host = all(field.kind in STRING_KINDS for field in self._selection.fields.values())
        most = 4 if self._selection.is_strided else 2 if stays_on_host else 1.25
        return brought <= most * nbytes + 64 * KiB

    def _page_rows(self, in_pages: bool, packed: bool) -> int:
        selection, view, footprint = self._selection, self._selection.view, self._footprint
        rows = self._traits.max_page_rows
        if in_pages:
            return rows
        # The pages with the most rows may have the shortest ones.
        fitting = self._page_bytes // max(selection.nbytes(1), 1)
        if packed and (files := len(self._traits.file_edges) - 1) > _MANY_FILES:
            # Such a block may draw on all files, and each of those costs it time.
            nbytes = max(self._page_bytes, min(files * SECTOR_BYTES, 32 * MiB))
            return nbytes // max(selection.nbytes(1), 1)
        if line := view.line:  # its rows can be cut out of a page of any size
            fitting = min(self._page_bytes, LINE_BYTES) // max(selection.nbytes(1), 1)
            return max(fitting, (line.shape.group_rows + 1) * (line.is_reordered and not packed))
        if self._gap_rows:
            return min(rows, fitting) * footprint.rows // footprint.source_rows
        if not view.along:
            return min(rows // (view.span * len(view.pieces)), fitting)
        rows = min(rows, self._page_bytes // max(selection.source_bytes(1), 1))
        of_one = 0 if packed else -(-footprint.rows // footprint.source_rows)
        return max(min(rows * footprint.rows // footprint.source_rows, fitting), of_one)

    @property
    def _in_pages(self) -> bool:
        """Whether no block reaches beyond one page."""
        is_plain = self._selection.view.is_plain
        return is_plain and not (self._shuffle or self.packed or self._gap_rows or self.cuts_pages)

    @property
    def _plain_bytes(self) -> int:
        selection, rows = self._selection, self.block_rows
        nbytes = self._data_bytes(rows)
        if self._in_pages:
            nbytes = self._page_bytes
        elif self._gap_rows:  # some stretches of the view have more gaps than others
            nbytes += nbytes // 16 + selection.longest_row_bytes * bool(self._shuffle)
        elif self._shuffle and not selection.is_dense:  # windows vary
            roomy = nbytes * 9 // 8 + min(rows, 4) * selection.longest_row_bytes
            nbytes = min(roomy, self._data_bytes(selection.view.rows))
        elif not selection.is_dense:  # so that few blocks must be cut short
            nbytes += nbytes // 16
        if not selection.is_dense:
            nbytes = max(nbytes, selection.longest_row_bytes + 8 + 2 * self._padding)
        return nbytes

    @property
    def _decodes(self) -> bool:
        return self._traits.encoded and not self.packed

    @property
    def block_bytes(self) -> int:
        """What a block takes in its slot, with its tables."""
        if not self._decodes:
            return align_up(self._plain_bytes, SECTOR_BYTES) + self.table_bytes
        rows = self.block_rows
        frames = self._stored_bytes(rows, self._compression.in_frames * 9 / 8)
        if self._in_pages:
            frames = self._traits.max_encoded_bytes
        return self.kept_block_bytes + align_up(frames, SECTOR_BYTES)

    @property
    def kept_block_bytes(self) -> int:
        """What a block takes in its slot if all its rows are kept elsewhere."""
        if not self._decodes:
            return max(self.table_bytes, SECTOR_BYTES)
        stretches = len(self._columns) * self._segments(self.block_rows)
        return decoding_bytes(self._plain_bytes, stretches) + self.table_bytes

    def _segments(self, rows: int) -> int:
        if self._sorts:
            return self._view_runs(rows) * 9 // 8 + 2
        if self._in_pages or (self.packed and not self._shuffle):
            return 1
        return 2 * (self._blocks(rows) if self.packed else self._runs(rows) + self._pages(rows))

    def _stored_bytes(self, rows: int, share: float) -> int:
        """Estimate what travels for so many rows. Each stretch adds about a frame and a sector."""
        plain, stretches = self._data_bytes(rows), self._travelling * self._runs(rows)
        ends = stretches * (min(2 * share, 1) * FRAME_BYTES + 2 * SECTOR_BYTES)
        return int(plain * share + ends) + self._pages(rows) * len(self._columns) * SECTOR_BYTES

    @property
    def table_bytes(self) -> int:
        view, rows = self._selection.view, self.block_rows
        segments = self._segments(rows)
        words = (
            segments * (self._columns.vectors + 5) + (1 if self.packed else len(view.pieces)) + 2
        )
        if self._gap_rows:
            words += 3 * (self._view_runs(rows) * 9 // 8 + self._blocks(rows))
        if view.along and not self.packed:
            terms = sum(
                len(view.parts(c.name).terms) for c in self._columns if c.kind == _core.KIND_DENSE
            )
            runs = rows * len(view.firsts) // max(view.rows, 1)
            words += self._columns.vectors * 7 + 5 * terms + 4 * runs
        if self._selection.is_dense and words <= _core.INLINE_WORDS:
            return 0
        item_index = 16 * (rows + 1) * self._gathered.ragged_count
        if view.line and not self.packed:
            words += 2 * self._columns.vectors + 3 * (self._view_runs(rows) + self._blocks(rows))
            item_index = 8 * (rows + 1) + SNIPPET_BYTES * rows * view.line.row_snippets * 9 // 8
        return align_up(align_up(8 * words, VECTOR_ALIGNMENT) + item_index, SECTOR_BYTES)

    def reach_bytes(self, rows: int, compression: Compression) -> int:
        """Estimate what it takes to keep so many rows, which arrive a block at a time."""
        each = self._padding if self.packed else self._run_waste(2 * SECTOR_BYTES)
        nbytes = self._data_bytes(rows)
        if self._decodes:
            nbytes = self._stored_bytes(rows, compression.overall * 33 / 32)
            each += len(self._columns) * FRAME_BYTES
        return nbytes + (1 if self._in_pages else rows // self.block_rows) * each

    def _data_bytes(self, rows: int) -> int:
        if self.packed:
            return self._selection.nbytes(rows) + rows * self._index_bytes + self._padding
        return self._sector_bytes(rows)

    def _sector_bytes(self, rows: int) -> int:
        selection = self._selection
        page_waste = len(self._columns) * 2 * SECTOR_BYTES
        if self._traits.adjoining and selection.is_dense:
            page_waste = self._padding  # a page's vectors follow each other
        runs = self._runs(rows) * self._run_waste(2 * SECTOR_BYTES)
        return self._covered(rows) + runs + self._pages(rows) * page_waste

    def _advance(self, rows: int) -> int:
        """Count the source rows from the start of so many rows to the start of the next one."""
        footprint, shuffle = self._footprint, self._shuffle
        advance = -(-rows * footprint.source_rows // footprint.rows)
        if shuffle and self._selection.view.along:  # windows end within source rows; blocks may too
            advance += 2 if shuffle.chunking else self._blocks(rows)
        if (line := self._selection.view.line) and shuffle and shuffle.chunking:  # or within groups
            advance += 2 * line.shape.group_rows * line.shape.length
        return advance

    def _covered(self, rows: int) -> int:
        selection = self._selection
        return selection.source_bytes(min(self._advance(rows), selection.source.rows))

    def _run_waste(self, per_vector: int) -> int:
        overhang = self._selection.source_bytes(self._footprint.overhang)
        return self._travelling * per_vector + overhang

    def _blocks(self, rows: int) -> int:
        """Count the stretches of the view that so many rows of a shuffle lie in."""
        shuffle = self._shuffle
        return (
            rows // shuffle.mean_block_rows + 3
            if shuffle and shuffle.largest_window < shuffle.rows
            else 1
        )

    def _view_runs(self, rows: int) -> int:
        """Estimate how many runs of the view so many rows have."""
        view = self._selection.view
        return rows * len(view.firsts) // max(view.rows, 1) + 1

    def _runs(self, rows: int) -> int:
        """Estimate how many stretches of the source so many rows lie in."""
        jumps = rows * self._footprint.jumps // max(self._selection.view.rows, 1)
        return self._blocks(rows) + jumps

    def _pages(self, rows: int) -> int:
        """Estimate how many ends of pages fall among so many rows."""
        source = self._selection.source
        spanned = self._advance(rows) + self._runs(rows) * self._footprint.overhang
        return self._traits.pages * min(spanned, source.rows) // max(source.rows, 1) + 1
