"""The axes of a tensor: which of them its sub-tensors span, and their strides."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any


def integers(given: Any, name: str) -> tuple[int, ...]:
    """One integer, or any number of them."""
    try:
        items = list(given) if isinstance(given, Iterable) else [given]
        if isinstance(given, str | bytes) or any(isinstance(item, bool) for item in items):
            raise TypeError
        return tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(f"{name} must be integers, not {given!r}") from None


def spanned_axes(shape: Sequence[int], dims: Any) -> tuple[int, ...]:
    """Ascending, and each once. Negative `dims` count from the end."""
    dims = integers(dims, "dims")
    for axis in dims:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"dims has axis {axis}, which is out of range for the shape {shape}")
    return tuple(sorted({axis % len(shape) for axis in dims}))


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """In elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
