"""NumPy's `.npy` files: any byte order, C or Fortran order. Nothing is unpickled."""

import math
import os
import tokenize
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .arrayfile import ArrayFile, read_exactly
from .dtypes import DTYPES, SUPPORTED
from .errors import CorruptionError, FormatError
from .schema import Field

MAGIC = b"\x93NUMPY"


def _read_header(file: BinaryIO, path: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        major, _ = np.lib.format.read_magic(file)
        if major not in (1, 2, 3):
            raise ValueError(f"its version, {major}, is unknown")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2, which parse correctly
            if major == 1:
                return np.lib.format.read_array_header_1_0(file)
            # Version 3 differs from 2 only in how it spells the members of records.
            return np.lib.format.read_array_header_2_0(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"{path}: this is not a readable .npy file: {error}") from None


def open_npy(path: str) -> ArrayFile:
    with open(path, "rb") as file:
        shape, fortran, dtype = _read_header(file, path)
        offset, size = file.tell(), os.fstat(file.fileno()).st_size
    if dtype.name not in DTYPES:
        raise FormatError(f"{path}: dtype {dtype} is not supported; use one of {SUPPORTED}")
    if not shape or min(shape) < 0:
        raise FormatError(f"{path}: an array of shape {shape} has no rows")
    expected = offset + math.prod(shape) * dtype.itemsize
    if size != expected:
        problem = "is cut short" if size < expected else "has more after its array"
        raise CorruptionError(
            f"{path}: the file {problem}: {dtype} of shape {shape} needs {expected} bytes, "
            f"and it has {size}"
        )
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> dict[str, NDArray[Any]]:
        if fortran and row_bytes:
            # A row is scattered over the whole file. A fresh mapping per call keeps memory flat.
            return {"data": np.memmap(path, dtype, "r", offset, shape, order="F")[start:stop]}
        with open(path, "rb") as file:
            raw = read_exactly(file, offset + start * row_bytes, (stop - start) * row_bytes)
        return {"data": raw.view(dtype).reshape(stop - start, *shape[1:])}

    return ArrayFile(path, {"data": Field("dense", DTYPES[dtype.name], shape[1:])}, shape[0], read)
