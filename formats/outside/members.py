"""Members that are made of arrays: numbers, times, text, codes, and lists between offsets."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DTYPES
from ..errors import CorruptionError, SchemaError
from ..index import Int64s
from ..manifest import MAX_DIMENSIONS
from .arrays import Array, Reader
from .contents import Cells, Member

_OBJECT_BYTES = 256  # a guess, for a string or a list
_OFFSETS_AHEAD = 1 << 18


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.name in DTYPES or dtype.kind in "mM"


def array_problem(array: Array) -> str | None:
    if not array.shape:
        return "it is a scalar, which has no rows"
    if len(array.shape) > MAX_DIMENSIONS + 1:
        return f"it has {len(array.shape)} dimensions, and the limit is {MAX_DIMENSIONS + 1}"
    if not is_numeric(array.dtype) and array.dtype.kind not in "SUOT":
        return f"its dtype, {array.dtype}, is not supported"
    return None


def array_members(name: str, array: Array, **more: Any) -> dict[str, Member]:
    """One, or one for each member of its records. The name of a lone array is empty."""
    if not array.dtype.names:
        return {name or "data": ArrayMember.of(array, **more)}
    members: dict[str, Member] = {}
    for key in array.dtype.names:
        members |= array_members(f"{name}/{key}" if name else key, array.member(key), **more)
    return members


@dataclasses.dataclass(kw_only=True)
class ArrayMember(Member):
    values: Array
    mask: Array | None = None  # true where a value is missing

    @classmethod
    def of(cls, values: Array, mask: Array | None = None, **more: Any) -> Member:
        if problem := array_problem(values):
            return Member(problem=problem)
        if more.get("categories") is not None and values.dtype.kind not in "iu":
            return Member(problem=f"its codes are {values.dtype}")
        if mask is not None and mask.shape != values.shape:
            return Member(problem=f"its values have shape {values.shape}, its mask {mask.shape}")
        array = values if is_numeric(values.dtype) and mask is None else None
        more["is_text"] = not is_numeric(values.dtype)
        return cls(rows=values.shape[0], array=array, values=values, mask=mask, **more)

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        dtype = self.values.dtype
        size = dtype.itemsize + (0 if is_numeric(dtype) else _OBJECT_BYTES)
        return start + nbytes // max(size * math.prod(self.values.shape[1:]), 1)

    def read(self, reader: Reader, start: int, stop: int) -> Cells | str:
        values = self.values.read(reader, start, stop)
        if self.categories is not None:
            return coded_cells(values, self.categories, self.values.path)
        cells = Cells(values) if is_numeric(values.dtype) else _object_cells(values)
        if self.mask is None or isinstance(cells, str):
            return cells
        mask = self.mask.read(reader, start, stop).astype(bool)
        return dataclasses.replace(cells, missing=mask) if mask.any() else cells


def coded_cells(codes: NDArray[Any], categories: tuple[str, ...], path: str) -> Cells:
    if codes.size and (top := int(codes.max())) >= len(categories):
        raise CorruptionError(f"{path}: it has the code {top}, but {len(categories)} categories")
    missing = codes < 0
    return Cells(codes, missing if missing.any() else None, list(categories))


def _object_cells(values: NDArray[Any]) -> Cells | str:
    if (items := dict(values.dtype.metadata or ()).get("vlen")) not in (None, str, bytes):
        if values.ndim > 1 or not is_numeric(np.dtype(items)):
            return f"it holds lists of {items} in the shape {values.shape[1:]}"
        offsets = np.cumsum([0, *map(len, values)])
        return Cells(np.concatenate([np.empty(0, items), *values]), offsets=offsets)
    texts, codes = values.ravel().tolist(), dict[Any, int]()
    if not all(isinstance(text, str | bytes | None) for text in texts):
        return "it holds objects"
    numbers = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)
    try:
        labels = [text.decode() if isinstance(text, bytes) else text for text in codes]
    except UnicodeDecodeError:
        return "it holds bytes that are not UTF-8 text"
    return Cells(numbers.reshape(values.shape), labels=labels)


class Offsets:
    """Reads an array of offsets once, from start to end, and checks it."""

    def __init__(self, array: Array, items: int) -> None:
        self._array, self._items = array, items
        self._first, self._held = 0, np.empty(0, np.int64)

    def ahead(self, reader: Reader, start: int) -> Int64s:
        """From that of row `start` on: at least two, unless it is the last."""
        if not self._first <= start <= self._first + len(self._held):
            self._first, self._held = start, self._held[:0]
        held, count = self._held[start - self._first :], self._array.shape[0]
        if len(held) < _OFFSETS_AHEAD // 2 and (end := start + len(held)) < count:
            more = self._array.read(reader, end, min(end + _OFFSETS_AHEAD, count))
            held = np.append(held, more.astype(np.int64))
            wrong = (held < np.append(0, held[:-1])) | (held > self._items)
            for at in np.flatnonzero(wrong)[:1]:
                raise CorruptionError(
                    f"{self._array.path}: offset {start + at} is {held[at]}, which is out of order "
                    f"or beyond the {self._items} values"
                )
        self._first, self._held = start, held
        return held


@dataclasses.dataclass(kw_only=True)
class ListMember(Member):
    """Ragged, or with `indices` sparse."""

    offsets: Offsets
    values: Array
    indices: Array | None = None
    width: int = 0

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        offsets = self.offsets.ahead(reader, start)
        items = nbytes // max(self.values.row_bytes + 4 * (self.indices is not None), 1)
        return start + int(offsets.searchsorted(offsets[0] + items, "right")) - 1

    def read(self, reader: Reader, start: int, stop: int) -> Cells:
        offsets = self.offsets.ahead(reader, start)[: stop - start + 1]
        low, high = int(offsets[0]), int(offsets[-1])
        values = self.values.read(reader, low, high)
        cells = Cells(values)
        if self.categories is not None:
            cells = coded_cells(values, self.categories, self.values.path)
        indices = None
        if self.indices is not None:
            indices = self.indices.read(reader, low, high)
            check_indices(indices, self.width, self.indices.path)
        return dataclasses.replace(cells, offsets=offsets - low, indices=indices, width=self.width)


def check_indices(indices: NDArray[Any], size: int, path: str) -> None:
    for index in (int(indices.min()), int(indices.max())) if len(indices) else ():
        if not 0 <= index < size:
            raise CorruptionError(f"{path}: it has the index {index}, for an axis of size {size}")


def stated_width(indices: NDArray[Any], n_features: int | None, path: str) -> int:
    """For files that do not say how many columns they have."""
    needed = int(indices.max()) + 1 if len(indices) else 0
    if n_features is not None and needed > n_features:
        raise SchemaError(f"{path}: it has an entry in column {needed - 1}, and {n_features=}")
    return needed if n_features is None else n_features
