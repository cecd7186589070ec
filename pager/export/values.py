"""What an export holds, in pieces of bounded size."""

from collections.abc import Iterator
from typing import Any

from ..plan.on_host import read_batch, rows_within
from ..plan.selection import Selection
from ..progress import Advance
from ..sizes import MiB

_BATCH_BYTES = 64 * MiB


def field_values(selection: Selection, advance: Advance) -> Iterator[Any]:
    """Yield the values of a selection that has one field, in the order of its rows."""
    start = 0
    while start < selection.view.rows:
        rows = rows_within(selection, start, _BATCH_BYTES)
        yield from read_batch(selection.between(start, start + rows)).values()
        advance(selection.nbytes(rows))
        start += rows
