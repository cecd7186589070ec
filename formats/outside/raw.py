"""Rows of one dtype and shape, end to end, after a header that is passed over."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..dtypes import DTYPES
from ..errors import CorruptionError
from . import llmc
from .arrays import InFile, Stamp
from .contents import Contents
from .members import array_members


def _llmc_advice(head: bytes) -> str | None:
    """How to read a file that starts with these bytes, if it is a shard of llm.c."""
    dtype = llmc.dtype_of(head)
    return dtype and (
        "it is an llm.c shard, which has its tokens behind a header; open it without dtype=, or "
        f"with {dtype=}, offset={llmc.HEADER_BYTES}"
    )


def _llmc_doubt(head: bytes, element: np.dtype[Any], offset: int) -> str | None:
    if (dtype := llmc.dtype_of(head)) is None:
        return None
    if offset >= llmc.HEADER_BYTES and element.itemsize == np.dtype(dtype).itemsize:
        return None
    return f"has values that are not the file's tokens: {_llmc_advice(head)}"


def open_raw(
    path: str, *, dtype: Any = None, shape: int | Iterable[int] = (), offset: int = 0
) -> Contents:
    if dtype is None:
        raise ValueError(f"{path}: a raw file needs dtype=")
    try:
        element = np.dtype(DTYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype)
    except (TypeError, SyntaxError):
        raise TypeError(
            f"dtype must be one of NumPy's, such as uint16 or '>f4', not {dtype!r}"
        ) from None
    row = (*map(operator.index, shape if isinstance(shape, Iterable) else [shape]), *element.shape)
    element = element.base
    if min(row, default=1) < 1 or element.hasobject or not element.itemsize:
        raise ValueError(f"a raw file cannot have rows of dtype {element} and shape {row}")
    with open(path, "rb") as file:
        stamp, head = Stamp.of(file), file.read(8)
    if offset > stamp.nbytes:
        raise CorruptionError(f"{path}: the file has {stamp.nbytes} bytes, and offset={offset}")
    row_bytes = math.prod(row) * element.itemsize
    rows, left_over = divmod(stamp.nbytes - offset, row_bytes)
    if left_over:
        hint = f"; {advice}" if (advice := _llmc_advice(head)) else ""
        raise CorruptionError(
            f"{path}: the file is cut short, or dtype, shape or offset is wrong: its "
            f"{stamp.nbytes - offset} bytes from offset {offset} are {rows} rows of {row_bytes} "
            f"bytes ({element}, shape {row}) and {left_over} more{hint}"
        )
    array = InFile.packed(path, element, (rows, *row), stamp, offset)
    members = array_members("", array, doubt=_llmc_doubt(head, element, offset))
    return Contents(path, members, in_place=True)
