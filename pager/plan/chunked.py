"""What a shuffle does about a source that is decoded by chunks, or cannot be mapped."""

import dataclasses
import os
import warnings
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BudgetError
from ..formats.outside.arrays import Array, InFile, Stamp
from ..formats.page import SECTOR_BYTES
from ..formats.schema import row_bytes
from ..formats.streams import align_up
from ..order.chunking import Chunking
from ..order.intervals import edges_of
from ..order.view import View
from ..sizes import format_size
from ..store.in_place import InPlace
from .selection import Selection
from .stored import read_batch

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


def in_ram(selection: Selection) -> Selection:
    """The same rows from a file in memory, which holds only the source rows under them."""
    view, fields = selection.view, selection.fields
    starts, stops = view.source_rows()
    edges = edges_of(stops - starts)
    rows = int(edges[-1])
    sizes = np.array([align_up(rows * row_bytes(field), SECTOR_BYTES) for field in fields.values()])
    *offsets, nbytes = edges_of(sizes).tolist()
    file = os.fdopen(os.memfd_create("gpu-pager"), "r+b")
    try:
        memory, unused = np.memmap(file, np.uint8, "w+", shape=nbytes + 1), iter(offsets)

        def place(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
            return np.ndarray(shape, dtype, memory, next(unused))

        read_batch(selection.with_view(View.of(starts, stops)), place)
    except BaseException:
        file.close()
        raise
    path, stamp = f"/proc/self/fd/{file.fileno()}", Stamp.of(file)
    shard: dict[str, Array] = {
        name: InFile.packed(path, field.dtype, (rows, *field.shape), stamp, offset)
        for (name, field), offset in zip(fields.items(), offsets, strict=True)
    }
    source = InPlace(selection.source.path, fields, {}, [shard])
    weakref.finalize(source, file.close)
    cells = starts.searchsorted(view.firsts, "right") - 1
    view = dataclasses.replace(view, firsts=view.firsts - starts[cells] + edges[cells])
    return Selection(source, fields, view)
