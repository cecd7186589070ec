"""Estimates of device memory, and how `memory` is shared between slots and the keep."""

from typing import NamedTuple

from ..errors import BudgetError
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..native import _core
from ..order.shuffle import Shuffle
from ..sizes import KiB, MiB
from .columns import Columns
from .selection import Selection


class Estimates:
    """For blocks of a view's rows: the windows of a shuffle, or else about a page.

    Rows are packed if whole sectors would bring along more than a quarter of their size.
    """

    def __init__(
        self, selection: Selection, index: bool, shuffle: Shuffle | None, packed: bool = False
    ) -> None:
        view, source = selection.view, selection.source
        self._selection, self._index_bytes, self._shuffle = selection, 8 * index, shuffle
        self._columns = Columns(selection.fields)
        self._page_bytes = source.max_page_bytes(list(selection.fields))
        self._padding = (len(self._columns) + 1) * VECTOR_ALIGNMENT + SECTOR_BYTES
        page_rows = min(source.max_page_rows // (view.span * len(view.pieces)), view.rows)
        self.block_rows = rows = max(shuffle.largest_window if shuffle else page_rows, 1)
        brought = self._covered(rows) + self._runs(rows) * self._run_waste(SECTOR_BYTES)
        in_pages = not shuffle and view.is_plain and len(view.firsts) == 1
        self.packed = packed or not (
            in_pages or brought <= 1.25 * selection.nbytes(rows) + 64 * KiB
        )

    @property
    def block_bytes(self) -> int:
        """For a slot, tables included."""
        selection, rows = self._selection, self.block_rows
        nbytes = self._data_bytes(rows)
        if not self._shuffle and selection.view.is_plain and not self.packed:
            nbytes = self._page_bytes
        elif not selection.is_dense and not self._shuffle:  # blocks are cut short to fit
            nbytes = max(nbytes, selection.longest_row_bytes + self._data_bytes(1))
        elif not selection.is_dense and rows < selection.source.rows:  # windows vary
            roomy = nbytes * 9 // 8 + min(rows, 4) * selection.longest_row_bytes
            nbytes = min(roomy, self._data_bytes(selection.source.rows))
        return align_up(nbytes, SECTOR_BYTES) + self.table_bytes

    @property
    def table_bytes(self) -> int:
        view, rows = self._selection.view, self.block_rows
        segments = 1
        if self._shuffle or not (self.packed or view.is_plain):
            segments = 2 * (
                self._blocks(rows) if self.packed else self._runs(rows) + self._pages(rows)
            )
        words = (
            segments * (self._columns.vectors + 5) + (1 if self.packed else len(view.pieces)) + 2
        )
        if self._selection.is_dense and words <= _core.INLINE_WORDS:
            return 0
        marks = 16 * (rows + 1) * len(self._columns.offsets)
        return align_up(align_up(8 * words, VECTOR_ALIGNMENT) + marks, SECTOR_BYTES)

    def reach_bytes(self, rows: int) -> int:
        """For keeping so many rows, which arrive a block at a time."""
        each = self._padding if self.packed else self._run_waste(2 * SECTOR_BYTES)
        in_pages = not (self._shuffle or self.packed) and self._selection.view.is_plain
        return self._data_bytes(rows) + (1 if in_pages else rows // self.block_rows) * each

    def _data_bytes(self, rows: int) -> int:
        selection = self._selection
        if self.packed:
            return selection.nbytes(rows) + rows * self._index_bytes + self._padding
        page_waste = len(self._columns) * 2 * SECTOR_BYTES
        if len(selection.fields) == len(selection.source.manifest.fields) and selection.is_dense:
            page_waste = self._padding  # a page's vectors follow each other
        runs = self._runs(rows) * self._run_waste(2 * SECTOR_BYTES)
        return self._covered(rows) + runs + self._pages(rows) * page_waste

    def _covered(self, rows: int) -> int:
        """The bytes from the start of so many rows to that of the next."""
        selection = self._selection
        return selection.source_bytes(min(rows * selection.view.step, selection.source.rows))

    def _run_waste(self, per_vector: int) -> int:
        view = self._selection.view
        overhang = self._selection.source_bytes(max(view.reach - view.step, 0))
        return len(self._columns) * per_vector + overhang

    def _blocks(self, rows: int) -> int:
        """The stretches of the view that so many rows lie in."""
        shuffle = self._shuffle
        return (
            rows // shuffle.block_rows + 3
            if shuffle and shuffle.largest_window < shuffle.rows
            else 1
        )

    def _runs(self, rows: int) -> int:
        """And the stretches of the source that they are likely to lie in."""
        view = self._selection.view
        return self._blocks(rows) + rows * max(len(view.firsts) - 1, 0) // max(view.rows, 1)

    def _pages(self, rows: int) -> int:
        """The ends of pages that are likely to fall among them."""
        view, source = self._selection.view, self._selection.source
        overhang = self._runs(rows) * max(view.reach - view.step, 0)
        return (
            source.pages * min(rows * view.step + overhang, source.rows) // max(source.rows, 1) + 1
        )


class Budget(NamedTuple):
    slot_bytes: int
    keep_bytes: int


def check_minimum(memory: int | None, slot_bytes: int, windows: bool = False) -> None:
    if memory is None or memory >= slot_bytes:
        return
    if windows:
        raise BudgetError(
            f"memory={memory} cannot hold a window: the minimum is {slot_bytes} bytes, and full "
            f"speed needs {2 * slot_bytes}. Raise memory, or lower shuffle_bytes"
        )
    raise BudgetError(
        f"memory={memory} cannot hold a page: the minimum is {slot_bytes} bytes, and "
        f"a loop over pages() needs {2 * slot_bytes}, as it holds one while taking the "
        "next. Raise memory, select fewer fields, or write with a smaller page_bytes"
    )


def can_keep_all(memory: int | None, estimates: Estimates, reach_rows: int) -> bool:
    """Whether all that a rank can reach fits beside two slots, which then hold only tables."""
    slots = 2 * max(estimates.table_bytes, SECTOR_BYTES)
    return memory is not None and memory >= estimates.reach_bytes(reach_rows) + slots


def share_out(memory: int | None, estimates: Estimates, depth: int, reach_rows: int) -> Budget:
    block_bytes, reach = estimates.block_bytes, estimates.reach_bytes(reach_rows)
    if memory is None:
        return Budget(block_bytes, 0)
    if can_keep_all(memory, estimates, reach_rows):
        return Budget(max(estimates.table_bytes, SECTOR_BYTES), reach)
    # A GPU's arena grows in steps of 2 MiB.
    slots = align_up(depth * block_bytes, 2 * MiB if block_bytes >= MiB else SECTOR_BYTES)
    return Budget(block_bytes, min(max(memory - slots, 0), reach))
