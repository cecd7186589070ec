"""A full shuffle takes single rows from mappings. What cannot be mapped is first put in memory."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..errors import BudgetError
from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..native import _core
from ..order.intervals import cut, edges_of
from ..order.view import View
from ..sizes import format_size
from ..sources.in_memory import InMemory, MemoryFile
from .columns import Columns
from .on_host import exact_nbytes, read_vectors
from .selection import Selection


def check_ram(selection: Selection) -> None:
    """Raise unless the source rows under the view fit in RAM."""
    starts, stops = selection.view.source_rows()
    _check_fits(selection.source_bytes(int((stops - starts).sum())))


def _check_fits(nbytes: int) -> None:
    if nbytes > (ram := linux.available_ram()):
        raise BudgetError(
            f'shuffle="full" needs the data in RAM, but it takes {format_size(nbytes)} and '
            f"{format_size(ram)} is available. Use shuffle=True, which works at any size"
        )


def in_ram(selection: Selection) -> Selection:
    """Copy the source rows under the view into memory, and select the same rows from there."""
    starts, stops = selection.view.source_rows()
    table = selection.table(starts, stops)  # this also proves that the files have the rows
    if not selection.is_dense:  # a layout of ragged rows can only have so many segments
        pages = np.unique(cut(starts, stops, table.starts)[2])
        starts, stops = table.starts[pages], table.stops[pages]
    copied, columns = selection.with_view(View.of(starts, stops)), Columns(selection.fields)
    _check_fits(nbytes := exact_nbytes(copied))
    memory, places = MemoryFile(nbytes + len(columns) * (8 + SECTOR_BYTES)), [0]

    def next_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        places.append(align_up(places[-1] + math.prod(shape) * dtype.itemsize, SECTOR_BYTES))
        return np.ndarray(shape, dtype, memory.bytes, places[-2])

    arrays = read_vectors(copied, next_array)
    # Each interval is a page. Its ragged offsets count within the items of all, which it shares.
    edges = edges_of(stops - starts)
    widths = np.array([c.width * (c.kind != _core.KIND_ITEMS) for c in columns])
    payloads = places[:-1] + edges[:-1, None] * widths
    sizes = np.where(widths, np.diff(edges)[:, None] * widths, [array.nbytes for array in arrays])
    source = InMemory(selection.source, memory, (starts, stops), payloads, sizes)
    return dataclasses.replace(selection, source=source)
