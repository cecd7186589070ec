"""The TEXMEX files `.fvecs`, `.ivecs` and `.bvecs`: each vector follows its int32 dimension."""

from typing import IO, Any

import numpy as np

from ..errors import CorruptionError, FormatError
from .arrays import InFile, Stamp, read_exactly
from .contents import Contents
from .members import array_members

DTYPES: dict[str, np.dtype[Any]] = {
    "fvecs": np.dtype("<f4"),
    "ivecs": np.dtype("<i4"),
    "bvecs": np.dtype("u1"),
}
_PREFIX_BYTES = 4


def odd_vector(path: str, offset: int, stride: int, found: int, first: int) -> CorruptionError:
    return CorruptionError(
        f"{path}: vector {offset // stride}, at offset {offset}, has dimension {found}, but the "
        f"first has {first}"
    )


def _check_dimensions(file: IO[bytes], rows: int, stride: int, dimension: int) -> None:
    step = max((16 << 20) // stride, 1)
    for start in range(0, rows, step):
        count = min(step, rows - start)
        raw = read_exactly(file, start * stride, count * stride)
        dimensions = np.ndarray(count, "<i4", raw, strides=(stride,))
        for odd in np.flatnonzero(dimensions != dimension)[:1]:
            raise odd_vector(file.name, (start + odd) * stride, stride, dimensions[odd], dimension)


def open_vecs(dtype: np.dtype[Any], path: str) -> Contents:
    """Opens a file of vectors. The dimension of each is checked when it is read."""
    with open(path, "rb") as file:
        stamp = Stamp.of(file)
        if not stamp.nbytes:
            raise FormatError(f"{path}: the file is empty, so its dimension is unknown")
        dimension = int.from_bytes(read_exactly(file, 0, _PREFIX_BYTES), "little", signed=True)
        if dimension < 0:
            raise FormatError(f"{path}: the first vector has dimension {dimension}")
        stride = _PREFIX_BYTES + dimension * dtype.itemsize
        rows, left_over = divmod(stamp.nbytes, stride)
        if left_over or not dimension:
            _check_dimensions(file, rows, stride, dimension)
    if left_over:
        raise CorruptionError(
            f"{path}: the file is cut short, or ends in a vector of another dimension: vector "
            f"{rows}, at offset {rows * stride}, has {left_over} of {stride} bytes "
            f"(dimension {dimension}, {dtype})"
        )
    strides = stride, dtype.itemsize
    array = InFile(path, dtype, (rows, dimension), stamp, _PREFIX_BYTES, strides, dimension)
    return Contents(path, array_members("", array), in_place=True)
