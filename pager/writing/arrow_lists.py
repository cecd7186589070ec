"""Arrow's list columns in a writer's batch. Only a caller who has imported pyarrow can have one."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..frameworks import imported

_LIST_TYPES = ("ListType", "LargeListType", "ListViewType", "LargeListViewType")
_FIXED_SIZE = "FixedSizeListType"


def is_arrow(value: object, *class_names: str) -> bool:
    """Whether it is of one of these classes of pyarrow."""
    return any(isinstance(value, imported("pyarrow", name) or ()) for name in class_names)


def _is_list_type(kind: Any) -> bool:
    return is_arrow(kind, *_LIST_TYPES, _FIXED_SIZE) and not is_arrow(kind, "MapType")


def is_arrow_lists(value: Any) -> bool:
    return is_arrow(value, "Array", "ChunkedArray") and _is_list_type(value.type)


def is_fixed_size(column: Any) -> bool:
    return is_arrow(column.type, _FIXED_SIZE)


def arrow_parts(name: str, column: Any) -> tuple[list[NDArray[Any]], Int64s]:
    """Gives the items of each chunk, of which there is at least one, and the length of each row."""
    pa = sys.modules["pyarrow"]
    chunks = getattr(column, "chunks", [column]) or [pa.array([], column.type)]
    parts, lengths, first_row = [], [], 0
    for chunk in chunks:
        items, own_lengths = _unnested(name, chunk, first_row)
        parts.append(items)
        lengths.append(own_lengths)
        first_row += len(chunk)
    return parts, np.concatenate(lengths)


def _lengths(lists: Any) -> Int64s:
    if is_fixed_size(lists):
        return np.full(len(lists), lists.type.list_size, np.int64)
    lengths: Int64s = lists.value_lengths().to_numpy().astype(np.int64)
    return lengths


def _first_null(array: Any) -> int:
    return int(array.is_null().to_numpy(zero_copy_only=False).argmax())


def _unnested(name: str, lists: Any, first_row: int) -> tuple[NDArray[Any], Int64s]:
    """Gives the items, in which inner lists make further axes, and the lengths of the rows."""
    if lists.null_count:
        raise _null(name, first_row + _first_null(lists))
    lengths, items = _lengths(lists), lists.flatten()
    shape = [len(items)]
    while _is_list_type(items.type) and not items.null_count:
        inner = _lengths(items)
        if (inner != inner[:1]).any():
            raise ValueError(
                f"field {name!r} has inner lists of different lengths; only the first axis of a "
                "row may vary"
            )
        shape.append(items.type.list_size if is_fixed_size(items) else int(inner.max(initial=0)))
        items = items.flatten()
    if items.null_count:
        item = _first_null(items) // (len(items) // shape[0])
        raise _null(name, first_row + int(lengths.cumsum().searchsorted(item, "right")))
    types = sys.modules["pyarrow"].types
    if types.is_null(items.type):  # as Arrow infers for lists that are all empty
        return np.empty(shape), lengths
    if not any(
        test(items.type) for test in (types.is_integer, types.is_floating, types.is_boolean)
    ):
        raise TypeError(
            f"field {name!r} has lists of {items.type}, and needs numbers; cast them, or convert "
            "a Parquet file, which makes codes of text and integers of times"
        )
    return items.to_numpy(zero_copy_only=False).reshape(shape), lengths


def _null(name: str, row: int) -> ValueError:
    return ValueError(
        f"field {name!r} has a null in row {row}; fill the nulls first, or convert a Parquet "
        "file, which takes fill="
    )
