"""Turns a column of strings into the vectors of a text or bytes field."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.schema import STRING_KINDS, Field
from ..frameworks import imported
from .arrow_strings import arrow_vectors, is_arrow_nulls, string_kind

_TYPES: dict[str, tuple[type, ...]] = {"text": (str,), "bytes": (bytes, bytearray, memoryview)}
_KINDS_OF_DTYPES = {"U": "text", "T": "text", "S": "bytes"}


class Strings(NamedTuple):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. A writer takes it as a field's value."""

    kind: str  # "text" or "bytes"
    values: NDArray[np.uint8]
    offsets: Int64s


class GivenStrings(NamedTuple):
    strings: Strings  # its text has not been checked
    missing: Int64s  # the rows that had no value, and are empty


def take_strings(name: str, value: Any, known: Field | None) -> GivenStrings | None:
    """Return None unless the value is a column of strings.

    `known` is what the dataset, or else `like`, has as the field of this name. It settles the kind
    of a column that has no value to tell by.
    """
    expected = known.kind if known and known.kind in STRING_KINDS else None
    if isinstance(value, Strings):
        return GivenStrings(value, np.empty(0, np.int64))
    if kind := string_kind(value) or (expected if is_arrow_nulls(value) else None):
        values, offsets, missing = arrow_vectors(value)
        return GivenStrings(Strings(kind, values, offsets), missing)
    if isinstance(value, list | tuple):
        return _from_objects(name, value, expected)
    if (array := _as_vector(value, expected)) is None:
        return None
    is_typed_as_text = value.dtype.type is str  # as pandas' "string" is, whose array has objects
    stated = "text" if is_typed_as_text else _KINDS_OF_DTYPES.get(array.dtype.kind)
    return _from_objects(name, array.tolist(), stated or expected)


def _as_vector(value: Any, expected: str | None) -> NDArray[Any] | None:
    """Give a column as a NumPy vector, if its dtype allows for strings."""
    shape, dtype = getattr(value, "shape", None), getattr(value, "dtype", None)
    if not (isinstance(shape, tuple) and len(shape) == 1 and hasattr(value, "__array__")):
        return None
    # pandas and NumPy give the dtype float64 to a column that has nothing, or nothing but gaps.
    if getattr(dtype, "kind", None) not in ("O", *_KINDS_OF_DTYPES, "f" if expected else "O"):
        return None
    vector: NDArray[Any] = np.asanyarray(value)
    return vector


def _is_missing(row: object) -> bool:
    if isinstance(row, float | np.floating):
        return bool(row != row)
    return row is None or row is imported("pandas", "NA")


def _kind_of_objects(rows: Sequence[Any], types: set[type], expected: str | None) -> str | None:
    if any(issubclass(each, str) for each in types):
        return "text"
    # By themselves, buffers are rows of numbers, as they are to NumPy.
    if any(issubclass(each, _TYPES["bytes"] if expected else bytes) for each in types):
        return "bytes"
    return expected if expected and all(map(_is_missing, rows)) else None


def _from_objects(name: str, rows: Sequence[Any], expected: str | None) -> GivenStrings | None:
    types, missing = set(map(type, rows)), []
    if (kind := _kind_of_objects(rows, types, expected)) is None:
        return None
    fitting = _TYPES[kind]
    if not all(issubclass(each, fitting) for each in types):
        missing = [at for at, row in enumerate(rows) if not isinstance(row, fitting)]
        rows = list(rows)
        for at in missing:
            if not _is_missing(rows[at]):
                raise TypeError(
                    f"field {name!r} has {rows[at]!r:.60} in row {at}, and {fitting[0].__name__} "
                    "in others; its rows must all be str, or all be bytes"
                )
            rows[at] = "" if kind == "text" else b""
    if kind == "text":  # lone surrogates pass, to be refused with all other invalid text
        options = itertools.repeat("utf-8"), itertools.repeat("surrogatepass")
        rows = list(map(str.encode, rows, *options))
    elif memoryview in types:  # whose length need not count bytes
        rows = list(map(bytes, rows))
    offsets = np.append(0, np.fromiter(map(len, rows), np.int64, len(rows)).cumsum())
    values = np.frombuffer(b"".join(rows), np.uint8)
    return GivenStrings(Strings(kind, values, offsets), np.array(missing, np.int64))
