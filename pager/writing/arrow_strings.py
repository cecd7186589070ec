"""Arrow's columns of strings in a writer's batch. Their buffers are taken as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from .arrow_lists import is_arrow


def string_kind(value: Any) -> str | None:
    """Tell whether it is an Arrow column of "text" or of "bytes"."""
    if not is_arrow(value, "Array", "ChunkedArray"):
        return None
    from ..formats.outside.arrow_strings import string_kind_of

    return string_kind_of(value.type)


def is_arrow_nulls(value: Any) -> bool:
    """Whether it has the type that Arrow infers where all values are missing."""
    return is_arrow(value, "Array", "ChunkedArray") and str(value.type) == "null"


def arrow_vectors(column: Any) -> tuple[NDArray[np.uint8], Int64s, Int64s]:
    """Give a column's values and offsets, and the numbers of its null rows, which become empty."""
    import pyarrow as pa

    from ..formats.outside.arrow_strings import arrow_strings, as_binary

    chunks = [as_binary(chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    chunks = chunks or [pa.array([], pa.large_binary())]
    cells = arrow_strings(chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks))
    assert cells.offsets is not None
    return cells.values, cells.offsets, np.flatnonzero([] if cells.absent is None else cells.absent)
