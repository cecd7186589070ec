"""The size of an average row. It sets the rows in a window, so saved states depend on it."""

from typing import NamedTuple

import numpy as np

from .view import View

_MOST_EXACT_ROWS = 1 << 20
_SAMPLES, _SAMPLE_ROWS = 1024, 64


class RowSize(NamedTuple):
    """So many source rows take `nbytes` when they are decoded."""

    nbytes: int
    rows: int
    added_bytes: int  # what a row of the view has more than a source row; it may be negative

    def of_source_rows(self, count: int) -> int:
        return -(-self.nbytes * count // self.rows)

    def of_rows(self, count: int) -> int:
        return self.of_source_rows(count) + count * self.added_bytes


def rows_to_measure(view: View) -> View:
    """Choose the rows that stand for a subset of ragged rows: all, or even samples of very many."""
    view = view.in_storage_order()
    if view.rows <= _MOST_EXACT_ROWS:
        return view
    starts = np.arange(_SAMPLES) * (view.rows // _SAMPLES)
    return view.take(starts, starts + _SAMPLE_ROWS)
