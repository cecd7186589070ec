"""Turns a column of strings into the vectors of a text or bytes field."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s


class Strings(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. A writer takes it as a field's value."""

    kind: str  # "text" or "bytes"
    values: NDArray[np.uint8]
    offsets: Int64s


def as_strings(value: Any) -> Strings | None:
    """Return None unless the value is a column of strings."""
    if isinstance(value, Strings):
        return value
    if not (isinstance(value, list) and value and isinstance(value[0], str | bytes)):
        return None
    is_text = isinstance(value[0], str)
    rows = [row.encode() for row in value] if is_text else value
    offsets = np.append(0, np.fromiter(map(len, rows), np.int64).cumsum())
    return Strings("text" if is_text else "bytes", np.frombuffer(b"".join(rows), np.uint8), offsets)
