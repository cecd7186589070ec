"""Changes of dtype that change no value."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .formats.dtypes import is_float

NOT_A_TIME = np.iinfo(np.int64).min


class Changed(Exception):
    """A cast would change a value, which is the argument."""


def cast_exactly(
    values: NDArray[Any], dtype: np.dtype[Any], rounding: bool = False
) -> NDArray[Any]:
    """Casts the values, or raises `Changed`.

    With `rounding`, floats may become the nearest of a narrower kind.
    """
    if values.dtype == dtype or (values.dtype.name == dtype.name and not values.dtype.isnative):
        return values
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c" != dtype.kind:
            raise Changed(values.dtype)
        result = values.astype(dtype)
        if _always_fits(values.dtype, dtype):
            return result
        if rounding and is_float(values.dtype) and is_float(dtype):
            same = np.isfinite(result) == np.isfinite(values)
        else:
            back = (result.real if dtype.kind == "c" != values.dtype.kind else result).astype(
                values.dtype
            )
            same = (back == values) | ((back != back) & (values != values) & (result != result))
            if dtype.kind in "iu" or values.dtype.kind in "iu":  # both casts may wrap or saturate
                same &= result.astype(np.complex128) == values.astype(np.complex128)
                same &= ~_at_the_top(values, result)
    for value in values[~same][:1]:
        raise Changed(value)
    return result


def _always_fits(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    if source.kind in "iu" and is_float(target):
        return bool(8 * source.itemsize <= ml_dtypes.finfo(target).nmant + 1)  # type: ignore[no-untyped-call]
    return (
        source.kind in "biufc"
        and source.itemsize <= target.itemsize
        and (target.kind in "biufc" and np.can_cast(source, target))
        and "float8" not in source.name + target.name
    )


def _at_the_top(a: NDArray[Any], b: NDArray[Any]) -> Any:
    """Tells where a cast has met the largest 64-bit integers, which are no floats though they
    compare equal to one.
    """
    if is_float(a.dtype) == is_float(b.dtype):
        return np.False_
    integers = b if is_float(a.dtype) else a
    return integers == np.iinfo(integers.dtype).max if integers.itemsize == 8 else np.False_
