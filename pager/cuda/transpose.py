"""Copies between CuPy matrices, by a tiled kernel where their axes are in different order."""

from typing import Any

import numpy as np

from .context import get_context
from .kernels import load_kernel

_THREADS, _TILE_BYTES, _TILE_COLUMNS = 256, 256, 64  # as in transpose.cu


def copy_matrix(target: Any, source: Any) -> None:
    """Copies a matrix on the current stream and GPU.

    Rows of `target` start on 128 bytes, and may be written up to the next such boundary.
    """
    size, (down, across) = source.itemsize, source.strides
    if not source.size:
        return
    if abs(across) <= abs(down) or 1 in source.shape:
        plain = f"u{size}" if size < 16 else source.dtype  # CuPy has no kernels for float8
        target.view(plain)[...] = source.view(plain)
        return
    columns, rows = source.shape  # of the matrix that the kernel transposes
    tiles = -(-rows * size // _TILE_BYTES) * -(-columns // _TILE_COLUMNS)
    numbers = source.data.ptr, rows, columns, across, down, target.data.ptr, target.strides[0]
    kernel = load_kernel(get_context(), "transpose", f"transpose{size}")
    kernel((tiles,), (_THREADS,), tuple(map(np.int64, numbers)))
