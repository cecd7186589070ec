"""Makes a ragged or dense value of rows that are lists: Python's own, arrays, or Arrow's."""

import itertools
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..casts import Changed, cast_exactly
from ..errors import SchemaError
from ..formats.index import Int64s
from ..formats.schema import Field
from ..values import Ragged
from .arrays import take_array
from .arrow_lists import arrow_parts, is_arrow_lists, is_fixed_size
from .rounding import check_not_rounded

_SEQUENCES = (list, tuple, range)
_NO_ROWS = (str, bytes, Mapping, Set)  # though they have a length
_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


def is_list_of_lists(data: object) -> bool:
    """Whether it is a list of lists of numbers. A list of arrays may be batches, or fields."""
    if not isinstance(data, list) or not data or not isinstance(data[0], list):
        return False
    first: Any = next((row for row in data if not isinstance(row, list) or row), None)
    while isinstance(first, list):
        first = first[0] if first else None
    return first is None or isinstance(first, int | float | complex | str | np.generic)


def from_lists(name: str, value: Any, known: Field | None) -> Any:
    """Gives a `Ragged` or an array for rows that are lists, and any other value as it is.

    `known` is what the dataset, or else `like`, has as the field of this name.
    """
    is_ragged = known is not None and known.kind == "ragged"
    if is_arrow_lists(value):
        parts, lengths = arrow_parts(name, value)
        values = _joined(name, parts, known)
        if is_fixed_size(value) and not is_ragged:
            return values.reshape(len(lengths), value.type.list_size, *values.shape[1:])
        if known and known.kind == "dense" and known.shape and (lengths == known.shape[0]).all():
            return values.reshape(len(lengths), known.shape[0], *values.shape[1:])
        return _ragged(values, lengths)
    rows = list(value) if _holds_objects(value) else value
    if not isinstance(rows, list | tuple) or (found := _lengths(name, rows)) is None:
        return value
    if not is_ragged and (found == found[:1]).all():
        return rows if len(rows) else value
    return _ragged(_joined(name, _parts(name, rows, known if is_ragged else None), known), found)


def _ragged(values: NDArray[Any], lengths: Int64s) -> Ragged:
    return Ragged(values, np.append(0, lengths.cumsum()))


def _holds_objects(value: Any) -> bool:
    """Whether it is a vector of objects, which is how NumPy and pandas keep lists."""
    dtype = getattr(value, "dtype", None)
    is_object = isinstance(dtype, np.dtype) and dtype.kind == "O"
    return (
        is_object and (isinstance(value, np.ndarray) or hasattr(value, "iloc")) and value.ndim == 1
    )


def _length(row: Any) -> int:
    """The length of a list or an array, and -1 for anything else."""
    try:
        return len(row) if type(row) is list or not isinstance(row, _NO_ROWS) else -1
    except TypeError:
        return -1


def _lengths(name: str, rows: Sequence[Any]) -> Int64s | None:
    """The length of each row, or None if they are single values."""
    if rows and not any(hasattr(kind, "__len__") for kind in set(map(type, rows))):
        return None
    lengths = np.fromiter(map(_length, rows), np.int64, len(rows))
    if len(others := np.flatnonzero(lengths < 0)) == len(rows) > 0:
        return None
    for row in others[:1]:
        raise ValueError(
            f"field {name!r} has {rows[row]!r:.60} in row {row}, and lists in others; a row "
            "without items is []"
        )
    return lengths


def _parts(name: str, rows: Sequence[Any], known: Field | None) -> list[NDArray[Any]]:
    """The items of the rows, in arrays that follow each other.

    Python's numbers have no dtype, so they take that of arrays beside them, or else of `known`.
    """
    parts, untyped = list[NDArray[Any]](), set[int]()
    for are_sequences, run in itertools.groupby(rows, lambda row: isinstance(row, _SEQUENCES)):
        if are_sequences:
            items, has_dtype = _array_of_items(name, list(itertools.chain.from_iterable(run)))
            if not has_dtype:
                untyped.add(len(parts))
            parts.append(items)
        else:
            parts += (_on_host(name, row) for row in run)
    typed = (part for at, part in enumerate(parts) if len(part) and at not in untyped)
    if (model := next(typed, known)) is not None:
        for at in untyped:
            parts[at] = _cast(name, parts[at], model.dtype)
    return parts


def _cast(name: str, numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        return cast_exactly(numbers, dtype)
    except Changed as changed:
        raise SchemaError(
            f"field {name!r} is {dtype}, which would change {changed.args[0]}; give its rows as "
            "arrays of the dtype that they are to have"
        ) from None


def _on_host(name: str, row: Any) -> NDArray[Any]:
    if type(row) is np.ndarray:
        return row
    shape, _, fetch = take_array(name, row)
    return fetch(0, shape[0])


def _array_of_items(name: str, items: list[Any]) -> tuple[NDArray[Any], bool]:
    """Makes an array of the items of some rows, and tells whether they had a dtype of their own."""
    leaves, kinds = items, set(map(type, items))
    while kinds and all(issubclass(kind, _SEQUENCES) for kind in kinds):
        if len(set(map(len, leaves))) > 1:
            raise _uneven(name)
        leaves = list(itertools.chain.from_iterable(leaves))
        kinds = set(map(type, leaves))
    if type(None) in kinds:
        raise ValueError(f"field {name!r} has None in a list; put a number in its place")
    if len(kinds) > 1 and any(
        issubclass(k, (bool, np.bool_, *_SEQUENCES, *_NO_ROWS)) for k in kinds
    ):
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"the lists of field {name!r} mix {names}; they need items of one type")
    try:
        array = np.asarray(items)
    except ValueError:
        raise _uneven(name) from None
    if kinds == {int} and array.dtype.kind != "i":  # NumPy makes floats or objects of large ones
        try:
            array = np.array(items, np.uint64)
        except OverflowError:
            raise ValueError(f"field {name!r} has integers that no 64-bit type holds") from None
    check_not_rounded(name, items, array)
    return array, not kinds <= _PYTHON_NUMBERS


def _uneven(name: str) -> ValueError:
    return ValueError(
        f"the items in the rows of field {name!r} differ in shape; only the first axis of a row "
        "may vary in length"
    )


def _joined(name: str, parts: list[NDArray[Any]], known: Field | None) -> NDArray[Any]:
    """The parts as one array. Empty ones count only where nothing else tells the type."""
    if not (filled := [part for part in parts if len(part)]):
        if known and known.shape:
            return np.empty((0, *known.shape[1:]), known.dtype)
        return parts[0]
    if len({part.shape[1:] for part in filled}) > 1:
        raise _uneven(name)
    if len(names := {dtype.name for dtype in {part.dtype for part in filled}}) > 1:
        raise TypeError(
            f"the rows of field {name!r} mix {' and '.join(sorted(names))}; cast them to one dtype"
        )
    return filled[0] if len(filled) == 1 else np.concatenate(filled)
