"""Takes an array of any library as a shape, a dtype and a way to fetch slices to the host."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import frameworks
from ..formats.dtypes import DTYPES, SUPPORTED
from ..formats.limits import MAX_DIMENSIONS
from .arrow_lists import is_arrow
from .dlpack import from_dlpack
from .rounding import check_not_rounded

Fetch = Callable[[int, int], NDArray[Any]]  # the entries from start up to stop, on the host

_RAGGED_ADVICE = "give rows of different lengths as a list of them, or as pager.Ragged"
_TEXT_ADVICE = "give text as one str for each row, or as integer codes"
_ADVICE = {  # by the start of the name of a dtype that cannot be stored
    ("str", "bytes", "String"): _TEXT_ADVICE,
    ("object",): f"put numbers or strings in the place of None; {_TEXT_ADVICE}; {_RAGGED_ADVICE}",
    ("datetime", "timedelta"): 'give times as integers, with np.asarray(times).astype("int64")',
    ("void", "record"): "give records as a dict with an array for each member",
}


def take_array(name: str, value: Any) -> tuple[tuple[int, ...], np.dtype[Any], Fetch]:
    """Gives an array's shape, its dtype and a way to fetch its rows.

    `name` is the field's, for messages.
    """
    shape, dtype, fetch = _column(name, value)
    if dtype not in DTYPES:
        advice = "".join(f". Instead, {a}" for key, a in _ADVICE.items() if dtype.startswith(key))
        raise TypeError(f"field {name!r} has dtype {dtype}; supported are {SUPPORTED}{advice}")
    if not 0 < len(shape) <= MAX_DIMENSIONS + 1:
        raise ValueError(
            f"field {name!r} has {len(shape)} dimensions; it needs one for the rows, "
            f"and at most {MAX_DIMENSIONS} more"
        )
    return tuple(shape), DTYPES[dtype], fetch


def _column(name: str, value: Any) -> tuple[tuple[int, ...], str, Fetch]:
    if frameworks.is_tensor(value):
        return _torch_column(name, value, sys.modules["torch"])
    if frameworks.is_cupy_array(value):
        return value.shape, value.dtype.name, lambda a, b: _from_cupy(value[a:b])
    value = _without_dictionaries(value)
    if np.ma.is_masked(value):
        method = "fillna(number)" if hasattr(value, "fillna") else "filled()"  # pandas or NumPy
        raise ValueError(f"field {name!r} has masked values; fill them first, with .{method}")
    sliceable = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "__array__")
    by_label = hasattr(type(value), "iloc")  # pandas may take a slice's ends for labels
    if sliceable and hasattr(value, "__getitem__") and not by_label:  # NumPy, JAX, HDF5 and so on
        return value.shape, value.dtype.name, lambda a, b: np.asarray(value[a:b])
    is_arrow_vector = is_arrow(value, "Array") and not is_arrow(value, "ExtensionArray")
    if hasattr(value, "__dlpack__") and not is_arrow_vector:  # which may have bools or nulls
        return _column(name, from_dlpack(value))
    if isinstance(value, list | tuple | range) or hasattr(value, "__array__"):
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(
                f"field {name!r} is no array, as its parts differ in shape; only the first axis "
                "of a row may vary in length"
            ) from None
        if not sliceable:
            check_not_rounded(name, value, array)
        return _column(name, array)
    raise TypeError(
        f"field {name!r} must be an array, Ragged or sparse, not a {type(value).__name__}"
    )


def _without_dictionaries(value: Any) -> Any:
    """Decodes Arrow's dictionaries. On the way to NumPy, their nulls would turn into values."""
    if is_arrow(value, "Table", "RecordBatch"):
        columns = list(map(_without_dictionaries, value.columns))
        return type(value).from_arrays(columns, names=value.column_names)
    if is_arrow(value, "Array", "ChunkedArray") and is_arrow(value.type, "DictionaryType"):
        return value.cast(value.type.value_type)
    return value


def _from_cupy(array: Any) -> NDArray[Any]:
    """Copies an array to the host, on the current stream.

    bfloat16 and float8 go as integers, which CuPy fully knows.
    """
    plain = array.view(f"u{array.itemsize}") if array.itemsize <= 2 else array
    host: NDArray[Any] = plain.get().view(array.dtype)
    return host


def _torch_column(name: str, tensor: Any, torch: Any) -> tuple[tuple[int, ...], str, Fetch]:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise TypeError(f"field {name!r} must be a dense tensor that holds data; {_RAGGED_ADVICE}")
    dtype = str(tensor.dtype).removeprefix("torch.")

    def fetch(start: int, stop: int) -> NDArray[Any]:
        part = tensor.detach()[start:stop].resolve_conj().resolve_neg()
        part = part.view({1: torch.uint8, 2: torch.int16}.get(part.element_size(), part.dtype))
        host: NDArray[Any] = part.cpu().numpy()  # copies on the current stream
        return host.view(DTYPES[dtype])

    return tuple(tensor.shape), dtype, fetch
