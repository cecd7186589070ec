"""The Python values of one member in some rows, as cells."""

import datetime
import functools
import io
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..casts import Changed, cast_exactly
from ..errors import FormatError, SchemaError
from ..formats.outside.contents import Cells, damage
from ..formats.outside.members import is_numeric
from ..formats.outside.strings import string_cells
from ..frameworks import imported, is_tensor
from ..writing.arrays import take_array
from ..writing.rounding import check_not_rounded

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class Unsupported(str):
    """Stands for a value that no field can hold, and says what it is."""


Value = str | bytes | NDArray[Any] | None


def _encoded(name: str, image: Any) -> bytes:
    """A picture's own file if Pillow has not touched it yet, or else a lossless encoding."""
    if getattr(image, "tile", None) and not image.fp:
        raise FormatError(f"the picture {name!r} was closed unread; call its load() before that")
    is_untouched = getattr(image, "tile", None) and not image.decoderconfig and not image.tell()
    if is_untouched and image.format in ("JPEG", "PNG"):
        image.fp.seek(0)
        return bytes(image.fp.read())
    out = io.BytesIO()
    with damage(f"the picture {name!r}", FormatError):
        image.save(out, "PNG" if image.mode in _PNG_MODES else "TIFF", compress_level=1)
    return out.getvalue()


def _time(value: Any) -> NDArray[Any]:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        return np.array(value.to_numpy())  # NumPy itself would stop at pandas' microseconds
    is_date = isinstance(value, datetime.date)
    return np.array(np.datetime64(value) if is_date else np.timedelta64(value))


def plain_value(name: str, value: Any) -> Value:
    """The value as a string or an array, which is a copy, as a dataset may reuse its buffers."""
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, imported("PIL.Image", "Image") or ()):
        return _encoded(name, value)
    if value is imported("pandas", "NA") or value is imported("pandas", "NaT"):
        return None
    if isinstance(value, float) and math.isnan(value):  # pandas' mark for a gap, even among texts
        return None
    if isinstance(value, datetime.date | datetime.timedelta) and not getattr(value, "tzinfo", None):
        return _time(value)
    if is_tensor(value) or (hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)):
        _, _, fetch = take_array(name, value[None])
        return np.array(fetch(0, 1)[0])
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return Unsupported("masked arrays")
    try:
        array = np.array(value)
    except ValueError:
        return Unsupported("lists whose items differ in shape")
    if isinstance(value, list | tuple) and array.dtype.kind == "f":
        check_not_rounded(name, list(value), array)
    if isinstance(value, list | tuple) and array.dtype.kind == "U":
        is_all_text = all(isinstance(item, str) for item in value)
        return np.array(value, object) if is_all_text else Unsupported("lists of mixed items")
    if array.dtype.kind == "U" and array.ndim == 1:
        return array.astype(object)
    return array if is_numeric(array.dtype) else Unsupported(f"{type(value).__name__} objects")


def nbytes_of(value: Value) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else len(value or "")


def _sort(value: Value) -> str:
    """Describes what all values of a member must have in common."""
    if not isinstance(value, np.ndarray):
        return "text" if isinstance(value, str) else "bytes"
    what = {"O": "texts", "M": "times", "m": "durations"}.get(value.dtype.kind, "numbers")
    if not value.ndim:
        return f"one of the {what}"
    return f"{what} of the shape ({', '.join(['n', *map(str, value.shape[1:])])})"


def _joined(arrays: list[NDArray[Any]], place: str) -> Cells:
    """Cells of the arrays end to end, in a dtype that changes no value."""
    if arrays[0].dtype.kind == "O":
        code_of: dict[str | None, int] = {}
        codes = [code_of.setdefault(text, len(code_of)) for array in arrays for text in array]
        return Cells(np.array(codes, np.int32), labels=list(code_of))
    dtypes = {array.dtype for array in arrays}
    try:
        if len(dtypes) > 1 and np.dtype(bool) in dtypes:
            raise TypeError  # as between two batches
        dtype = functools.reduce(np.promote_types, dtypes)
        if dtype.kind == "f" and all(each.kind in "iu" for each in dtypes):
            dtype = np.dtype(np.uint64)  # as for hashes, half of which fit no int64
        cast = arrays if len(dtypes) == 1 else [cast_exactly(array, dtype) for array in arrays]
    except (TypeError, Changed):
        names = " and ".join(sorted(dtype.name for dtype in dtypes))
        raise SchemaError(f"{place} mixes {names}; cast its values to one dtype") from None
    return Cells(np.concatenate(cast))


def cells_of_values(values: list[Any], place: str, first_row: int) -> Cells | str:
    """Makes cells of what `plain_value` has given, or says why they cannot be a field."""
    for at, value in enumerate(values):
        if isinstance(value, Unsupported):
            return f"it holds {value}, as in row {first_row + at}"
    absent = np.array([value is None for value in values], bool)
    present = [(at, value) for at, value in enumerate(values) if value is not None]
    if not present:
        return Cells(np.zeros(len(values)), absent, untyped=True)
    # An empty list has no type, as NumPy's float64 for it says nothing.
    typed = [(at, value) for at, value in present if not _is_empty_list(value)]
    first_at, first = (typed or present)[0]
    sort, are_lists = _sort(first), isinstance(first, np.ndarray) and first.ndim > 0
    for at, value in typed if are_lists else present:
        if _sort(value) != sort:
            raise SchemaError(
                f"{place} has {_sort(value)} in row {first_row + at}, but {sort} in row "
                f"{first_row + first_at}" + "; only the first axis may vary" * are_lists
            )
    if not isinstance(first, np.ndarray):
        return string_cells(values, sort)
    gaps = absent if absent.any() else None
    if not are_lists:
        found = _joined([value.reshape(1) for _, value in present], place).values
        spread = np.zeros(len(values), found.dtype)
        spread[~absent] = found
        return Cells(spread, gaps)
    items = _joined([value for _, value in typed], place) if typed else Cells(first, untyped=True)
    offsets = np.cumsum([0, *(0 if value is None else len(value) for value in values)])
    return Cells(items.values, None, items.labels, offsets, gaps, untyped=items.untyped)


def _is_empty_list(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.shape == (0,) and value.dtype == np.float64
