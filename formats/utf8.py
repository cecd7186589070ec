"""The rule of a text field: each row is UTF-8 by itself."""

import codecs

import numpy as np
from numpy.typing import NDArray

from .index import Int64s

_STEP_BYTES = 1 << 20  # are decoded at a time


def first_invalid_row(values: NDArray[np.uint8], offsets: Int64s) -> int | None:
    """Find the first row that is not UTF-8. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    All rows are valid if their bytes are so end to end, and no row ends within a character.
    """
    if values[offsets[0] : offsets[-1]].max(initial=0) < 0x80:  # ASCII, which needs no copy
        return None
    fault = _first_invalid_byte(values, int(offsets[0]), int(offsets[-1]))
    edges = offsets[offsets < fault]
    splitting = edges[values[edges] & 0xC0 == 0x80]  # such a byte continues a character
    if len(splitting):
        fault = int(splitting[0]) - 1
    return None if fault == offsets[-1] else int(offsets.searchsorted(fault, "right")) - 1


def _first_invalid_byte(values: NDArray[np.uint8], start: int, stop: int) -> int:
    """Return `stop` if there is none."""
    while start < stop:
        end = min(start + _STEP_BYTES, stop)
        try:
            start += codecs.utf_8_decode(values[start:end].tobytes(), "strict", end == stop)[1]
        except UnicodeDecodeError as error:
            return start + error.start
    return stop
