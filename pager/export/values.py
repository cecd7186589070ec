"""What an export holds, in pieces of bounded size."""

from collections.abc import Iterator
from typing import Any

from ..plan.on_host import read_batch, rows_within
from ..plan.selection import Selection
from ..progress import Advance
from ..sizes import MiB

_BATCH_BYTES = 64 * MiB
_STRING_ROWS = 1 << 18  # at a time, since a short string takes far more memory than its bytes


def batches(selection: Selection, advance: Advance) -> Iterator[dict[str, Any]]:
    """Yield all rows of a selection, in their order."""
    start, has_strings = 0, selection.parted()[1] is not None
    while start < selection.view.rows:
        rows = rows_within(selection, start, _BATCH_BYTES)
        rows = min(rows, _STRING_ROWS) if has_strings else rows
        yield read_batch(selection.between(start, start + rows))
        advance(selection.nbytes(rows))
        start += rows


def field_values(selection: Selection, advance: Advance) -> Iterator[Any]:
    """Yield the values of a selection that has one field, in the order of its rows."""
    for batch in batches(selection, advance):
        yield batch.popitem()[1]
