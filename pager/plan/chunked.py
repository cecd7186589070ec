"""What a shuffle does about rows that travel together: a chunk's, or those of `along`."""

import warnings

import numpy as np

from ..errors import BudgetError
from ..order.chunking import Chunking
from ..order.shuffle import BLOCKS
from ..sizes import KiB, format_size
from .selection import Selection

_FEWEST_BANDS = 16  # in a window that mixes well


def _follows_source_rows(selection: Selection, shuffle_bytes: int) -> bool:
    """Whether blocks of sub-tensors are to be whole source rows.

    Beside much larger blocks their ends do not matter. Where they are larger than a block, the host
    picks out sub-tensors that lie in one stretch, so that those mix as well as any rows.
    """
    if not selection.view.along:
        return False
    row_bytes, block_bytes = selection.source_bytes(1), max(shuffle_bytes // BLOCKS, 64 * KiB)
    if row_bytes > block_bytes:
        return selection.is_strided or selection.is_decoded
    return row_bytes > shuffle_bytes // BLOCKS // 16


def chunking_of(selection: Selection, shuffle_bytes: int, batch_size: int) -> Chunking | None:
    """Warns if windows would mix poorly, and raises if none could hold a band of chunks."""
    source, rows = selection.source, selection.view.rows
    bands = source.bands(list(selection.fields))
    if not rows or not (bands or _follows_source_rows(selection, shuffle_bytes)):
        return None
    edges, heights = bands[:2] if bands else (np.array([0, source.rows]), np.ones(1, np.int64))
    chunking = Chunking(selection.view.in_storage_order(), edges, heights)
    window = max(shuffle_bytes * rows // max(selection.nbytes(), 1), batch_size)
    if window >= rows or window >= _FEWEST_BANDS * chunking.band_rows:
        return chunking
    enough = selection.nbytes(min(_FEWEST_BANDS * chunking.band_rows, rows))
    cause = f"its rows travel whole, with about {chunking.band_rows:,} sub-tensors each"
    if bands:
        cause = f"the chunks of field {bands.name!r} are {heights.max():,} rows tall"
    facts = f"{source.path}: {cause}, and a window of shuffle_bytes={format_size(shuffle_bytes)}"
    remedy = (
        f"Raise shuffle_bytes to {format_size(enough)}, or make a dataset of it with pager.convert "
        "or `pager convert`"
    )
    if bands and window < chunking.band_rows:
        raise BudgetError(f"{facts} cannot hold that many. {remedy}")
    warnings.warn(
        f"{facts} draws on only {max(window // chunking.band_rows, 1)} of them, so the shuffle "
        f"mixes poorly. {remedy}",
        RuntimeWarning,
        stacklevel=3,
    )
    return chunking
