"""The TEXMEX files `.fvecs`, `.ivecs` and `.bvecs`: each vector follows its int32 dimension."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrayfile import ArrayFile, read_exactly
from .errors import CorruptionError, FormatError
from .schema import Field

_PREFIX_BYTES = 4


def open_vecs(path: str, dtype: np.dtype[Any]) -> ArrayFile:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            raise FormatError(f"{path}: the file is empty, so its dimension is unknown")
        dimension = int(read_exactly(file, 0, _PREFIX_BYTES).view("<i4")[0])
    if dimension < 0:
        raise FormatError(f"{path}: the first vector has dimension {dimension}")
    stride = _PREFIX_BYTES + dimension * dtype.itemsize
    rows, left_over = divmod(size, stride)

    def read(start: int, stop: int) -> dict[str, NDArray[Any]]:
        with open(path, "rb") as file:
            records = read_exactly(file, start * stride, (stop - start) * stride)
        records = records.reshape(stop - start, stride)
        dimensions = records[:, :_PREFIX_BYTES].view("<i4")[:, 0]
        for odd in np.flatnonzero(dimensions != dimension)[:1]:
            raise CorruptionError(
                f"{path}: vector {start + odd}, at offset {(start + odd) * stride}, has dimension "
                f"{dimensions[odd]}, but the first has {dimension}"
            )
        return {"data": records[:, _PREFIX_BYTES:].view(dtype)}

    if left_over:
        step = max(1, (16 << 20) // stride)
        for start in range(0, rows, step):  # name the odd vector, if that is the cause
            read(start, min(start + step, rows))
        raise CorruptionError(
            f"{path}: the file is cut short, or ends in a vector of another dimension: vector "
            f"{rows}, at offset {rows * stride}, has {left_over} of {stride} bytes "
            f"(dimension {dimension}, {dtype})"
        )
    return ArrayFile(path, {"data": Field("dense", dtype, (dimension,))}, rows, read)
