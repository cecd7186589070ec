"""Arrow's columns of strings in a writer's batch. Their buffers are taken as they are."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from .arrow_lists import is_arrow

_TEXTS = ("string", "large_string", "string_view")
_BINARIES = ("binary", "large_binary", "binary_view", "fixed_size_binary")


def _kind_of_type(arrow_type: Any) -> str | None:
    """Tell whether an Arrow type holds "text" or "bytes", be it through a dictionary."""
    if sys.modules["pyarrow"].types.is_dictionary(arrow_type):
        return _kind_of_type(arrow_type.value_type)
    name = str(arrow_type).partition("[")[0]
    return "text" if name in _TEXTS else "bytes" if name in _BINARIES else None


def string_kind(value: Any) -> str | None:
    return _kind_of_type(value.type) if is_arrow(value, "Array", "ChunkedArray") else None


def is_arrow_nulls(value: Any) -> bool:
    """Whether it has the type that Arrow infers where all values are missing."""
    return is_arrow(value, "Array", "ChunkedArray") and str(value.type) == "null"


def arrow_vectors(column: Any) -> tuple[NDArray[np.uint8], Int64s, Int64s]:
    """Give a column's values and offsets, and the numbers of its null rows, which become empty."""
    pa = sys.modules["pyarrow"]
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64), np.empty(0, np.int64)
    chunks = [_as_binary(chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    missing = np.empty(0, np.int64)
    if array.null_count:
        missing = np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))
        array = array.fill_null(b"")  # a null may have bytes under it
    _, offsets, values = array.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(values or b"", np.uint8), offsets, missing


def _as_binary(chunk: Any) -> Any:
    binary = sys.modules["pyarrow"].large_binary()
    if is_arrow(chunk, "DictionaryArray"):
        return chunk.dictionary.cast(binary).take(chunk.indices)
    return chunk.cast(binary)
