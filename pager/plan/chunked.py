"""What a shuffle does about a source that is decoded a chunk at a time."""

import warnings

from ..errors import BudgetError
from ..order.chunking import Chunking
from ..sizes import format_size
from .selection import Selection

_FEWEST_BANDS = 16  # in a window that mixes well


def chunking_of(selection: Selection, shuffle_bytes: int, batch_size: int) -> Chunking | None:
    """Warns if windows would mix poorly, and raises if none could hold a band."""
    bands, rows = selection.source.bands(list(selection.fields)), selection.view.rows
    if bands is None or not rows:
        return None
    chunking = Chunking(selection.view.in_storage_order(), bands.edges, bands.heights)
    window = max(shuffle_bytes * rows // max(selection.nbytes(), 1), batch_size)
    if window >= rows or window >= _FEWEST_BANDS * chunking.band_rows:
        return chunking
    enough = selection.nbytes(min(_FEWEST_BANDS * chunking.band_rows, rows))
    facts = (
        f"{selection.source.path}: the chunks of field {bands.name!r} are {bands.heights.max():,} "
        f"rows tall, and a window of shuffle_bytes={format_size(shuffle_bytes)}"
    )
    remedy = (
        f"Raise shuffle_bytes to {format_size(enough)}, or make a dataset of it with pager.convert "
        "or `pager convert`"
    )
    if window < chunking.band_rows:
        raise BudgetError(f"{facts} cannot hold that many. {remedy}")
    warnings.warn(
        f"{facts} draws on only {window // chunking.band_rows} of them, so the shuffle mixes "
        f"poorly. {remedy}",
        RuntimeWarning,
        stacklevel=3,
    )
    return chunking
