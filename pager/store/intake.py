"""Takes a user's batch, of any array library, as columns that can be fetched a slice at a time."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import SchemaError
from ..formats.dtypes import DTYPES, SUPPORTED
from ..formats.manifest import MAX_DIMENSIONS
from ..formats.schema import Field
from .dlpack import from_dlpack

Fetch = Callable[[int, int], NDArray[Any]]  # the rows from start up to stop, on the host


class Batch(NamedTuple):
    fields: dict[str, Field]
    columns: dict[str, Fetch]
    rows: int


def is_batch(data: object) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "shape") or hasattr(data, "__dlpack__")


def take_batch(data: Any) -> Batch:
    """Check a whole batch, copying nothing."""
    if not is_batch(data):
        raise TypeError(f"a batch is an array or a dict of arrays, not a {type(data).__name__}")
    values = data if isinstance(data, Mapping) else {"data": data}
    if not values:
        raise ValueError("a batch needs at least one field")
    fields, columns, lengths = {}, {}, {}
    for name, value in values.items():
        if not isinstance(name, str):
            raise TypeError(f"field names must be strings, not {name!r}")
        shape, dtype, columns[name] = _column(name, value)
        if dtype not in DTYPES:
            raise TypeError(f"field {name!r} has dtype {dtype}; supported are {SUPPORTED}")
        if not 0 < len(shape) <= MAX_DIMENSIONS + 1:
            raise ValueError(
                f"field {name!r} has {len(shape)} dimensions; it needs one for the rows, "
                f"and at most {MAX_DIMENSIONS} more"
            )
        fields[name], lengths[name] = Field("dense", DTYPES[dtype], tuple(shape[1:])), shape[0]
    if len(set(lengths.values())) > 1:
        raise SchemaError(f"the fields of a batch must have the same number of rows: {lengths}")
    return Batch(fields, columns, max(lengths.values()))


def _column(name: str, value: Any) -> tuple[tuple[int, ...], str, Fetch]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(value, torch.Tensor):
        return _torch_column(name, value, torch)
    if cupy and isinstance(value, cupy.ndarray):
        return value.shape, value.dtype.name, lambda a, b: _from_cupy(value[a:b])
    if np.ma.is_masked(value):
        raise ValueError(f"field {name!r} has masked values; fill them first, with .filled()")
    sliceable = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "__array__")
    if sliceable and hasattr(value, "__getitem__"):  # NumPy, JAX, HDF5 and the like
        return value.shape, value.dtype.name, lambda a, b: np.asarray(value[a:b])
    if hasattr(value, "__dlpack__"):
        return _column(name, from_dlpack(value))
    if isinstance(value, list | tuple | range) or hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype == np.float64 and isinstance(value, list | tuple):
            _check_unchanged(name, np.array(value, object), array)
        return _column(name, array)
    raise TypeError(f"field {name!r} must be a dense array, not a {type(value).__name__}")


def _check_unchanged(name: str, given: NDArray[Any], floats: NDArray[Any]) -> None:
    """NumPy turns a list into floats even where that rounds its large integers."""
    large = np.abs(floats) >= 2**53
    for number, rounded in zip(given[large], floats[large].tolist(), strict=True):
        if isinstance(number, int | np.integer) and int(number) != rounded:
            raise ValueError(f"field {name!r} would round {number}; give an array with its dtype")


def _from_cupy(array: Any) -> NDArray[Any]:
    """Copies on the current stream. bfloat16 and float8 go as integers, which CuPy fully knows."""
    plain = array.view(f"u{array.itemsize}") if array.itemsize <= 2 else array
    host: NDArray[Any] = plain.get().view(array.dtype)
    return host


def _torch_column(name: str, tensor: Any, torch: Any) -> tuple[tuple[int, ...], str, Fetch]:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise TypeError(f"field {name!r} must be a dense tensor that holds data")
    dtype = str(tensor.dtype).removeprefix("torch.")

    def fetch(start: int, stop: int) -> NDArray[Any]:
        part = tensor.detach()[start:stop].resolve_conj().resolve_neg()
        part = part.view({1: torch.uint8, 2: torch.int16}.get(part.element_size(), part.dtype))
        host: NDArray[Any] = part.cpu().numpy()  # copies on the current stream
        return host.view(DTYPES[dtype])

    return tuple(tensor.shape), dtype, fetch
