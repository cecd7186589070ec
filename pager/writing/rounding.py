"""Finds integers that were rounded when a list, column or table became an array of floats."""

import datetime
import decimal
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The methods by which Arrow, Polars, pandas and NumPy give their values as Python's own.
_LISTINGS = ("to_pylist", "rows", "tolist", "to_list")


def _items(value: Any) -> Iterator[Any]:
    """Each single value within, in the type that its own library gives it."""
    if isinstance(value, numbers.Number | np.generic | str | bytes | None):
        yield value
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fc":
        return
    elif hasattr(type(value), "iloc"):  # a table as a whole would find one type for all columns
        yield from _items(np.asarray(value.astype(object)))
    elif listing := next((n for n in _LISTINGS if callable(getattr(value, n, None))), None):
        yield from _items(getattr(value, listing)())
    elif isinstance(value, Iterable):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _items(item)
    else:
        yield value


def check_not_rounded(name: str, value: Any, array: NDArray[Any]) -> None:
    """Raises if `array`, which NumPy has made of `value`, has rounded an integer.

    That happens to integers beside floats or gaps.
    """
    if array.dtype.kind not in "fc":
        return
    sizes = np.abs(array.real)
    if not ((sizes >= 2.0 ** (np.finfo(array.dtype).nmant + 1)) & np.isfinite(sizes)).any():
        return
    as_float = array.real.dtype.type
    for item in _items(value):
        is_exact = isinstance(item, int | np.integer | decimal.Decimal)
        is_time = isinstance(item, datetime.datetime | datetime.timedelta)
        if is_time or (is_exact and int(as_float(item)) != int(item)):
            raise ValueError(
                f"field {name!r} would round {item}, as gaps or other numbers make it "
                f"{array.dtype}; fill the gaps, or give an array of its own with its dtype"
            )
