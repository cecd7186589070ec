"""Members that are made of arrays: numbers, times, text, codes, and lists between offsets."""

import dataclasses
import math
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..dtypes import DTYPES
from ..errors import CorruptionError, FormatError, SchemaError
from ..index import Int64s
from ..limits import MAX_DIMENSIONS
from .arrays import Array, Chunked, InChunkFiles, InFile, Lists, Reader
from .contents import Binary, Cells, Member
from .strings import string_cells

_OBJECT_BYTES = 256  # a guess, for a string or a list
_FIRST_OBJECTS = 16  # are read before their size is known
_OFFSETS_AHEAD = 1 << 18


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.name in DTYPES or dtype.kind in "mM"


def element_bytes(dtype: np.dtype[Any], as_text: bool = False) -> int:
    """The bytes that one element takes while it is converted, roughly."""
    return dtype.itemsize + _OBJECT_BYTES * (as_text or dtype.kind in "SUOT")


def dimensions_problem(shape: tuple[int, ...]) -> str | None:
    if len(shape) > MAX_DIMENSIONS + 1:
        return f"it has {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS + 1}"
    return None


def size_problem(array: Array) -> str | None:
    """Names the limit that the array, or the records that it belongs to, exceed; or gives None."""
    if problem := dimensions_problem(array.shape):
        return problem
    for each in (array, *array.parts()):
        shape, size, most = each.shape, max(element_bytes(each.dtype), 1), limits.MAX_PIECE_BYTES
        sizes = [("bytes", math.prod(filter(None, shape)) * size, limits.MAX_ARRAY_BYTES)]
        if shape and not each.row_bytes:
            sizes.append(("empty rows", shape[0], limits.MAX_EMPTY_ROWS))
        if not (isinstance(each, InFile) and each.dtype.itemsize):  # else the file holds them
            sizes.append(("bytes in a row", math.prod(shape[1:]) * size, most))
        if isinstance(each, InChunkFiles):
            sizes.append(("bytes in a chunk", each.chunk_rows * each.row_bytes, most))
        if isinstance(each, Chunked):
            across = (-(-n // max(c, 1)) for n, c in zip(shape[1:], each.chunks[1:], strict=True))
            sizes.append(("chunks across a row", math.prod(across), limits.MAX_ROW_CHUNKS))
            nbytes = math.prod(each.chunks) * each.dtype.itemsize
            sizes.append(("bytes in a chunk", nbytes, most))
        for what, count, limit in sizes:
            if count > limit:
                return f"it has {min(count, 1 << 64)} {what}, and the limit is {limit}"
    return None


def check_piece(nbytes: int, what: str, path: str) -> None:
    if nbytes > limits.MAX_PIECE_BYTES:
        raise FormatError(
            f"{path}: {what} would take {nbytes} bytes, and the limit is {limits.MAX_PIECE_BYTES}"
        )


def array_problem(array: Array) -> str | None:
    if not array.shape:
        return "it is a scalar, which has no rows"
    if problem := size_problem(array):
        return problem
    if not is_numeric(array.dtype) and array.dtype.kind not in "SUOT":
        return f"its dtype, {array.dtype}, is not supported"
    return None


def array_members(name: str, array: Array, **more: Any) -> dict[str, Member]:
    """Makes one member of an array, or one for each member of its records.

    The name of a lone array is empty.
    """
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
    _object_bytes: int = 0  # of each in the last batch, for objects that may be of any size

    @classmethod
    def of(cls, values: Array, mask: Array | None = None, **more: Any) -> Member:
        if problem := array_problem(values) or (mask and size_problem(mask)):
            return Member(problem=problem)
        if more.get("categories") is not None and values.dtype.kind not in "iu":
            return Member(problem=f"its codes are {values.dtype}")
        if mask is not None and mask.shape != values.shape:
            return Member(problem=f"its values have shape {values.shape}, its mask {mask.shape}")
        array = values if is_numeric(values.dtype) and mask is None else None
        more["is_text"] = not is_numeric(values.dtype)
        return cls(rows=values.shape[0], array=array, values=values, mask=mask, **more)

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        size = element_bytes(self.values.dtype) + self._object_bytes
        rows = nbytes // max(size * math.prod(self.values.shape[1:]), 1)
        if self.values.dtype.kind in "OT":  # batches grow as they show the size of their objects
            rows = min(rows, max(4 * start, _FIRST_OBJECTS))
        return start + rows

    def read(self, reader: Reader, start: int, stop: int) -> Cells | str:
        values = self.values.read(reader, start, stop)
        if self.categories is not None:
            return coded_cells(values, self.categories, self.values.path)
        cells = Cells(values) if is_numeric(values.dtype) else _object_cells(values)
        if not isinstance(cells, str) and self.values.dtype.kind in "OT":
            nbytes = cells.values.nbytes + sum(len(label or "") for label in cells.labels or ())
            self._object_bytes = nbytes // max(values.size, 1)
        if self.mask is None or isinstance(cells, str):
            return cells
        mask = self.mask.read(reader, start, stop).astype(bool)
        return dataclasses.replace(cells, missing=mask) if mask.any() else cells

    def read_strings(self, reader: Reader, start: int, stop: int) -> Cells | str:
        has_lists = len(self.values.shape) > 1 or _list_items(self.values.dtype) is not None
        if has_lists or not self.is_text:
            return self.read(reader, start, stop)
        strings = _python_strings(self.values.read(reader, start, stop))
        if isinstance(strings, str):
            return strings
        for row in np.flatnonzero(self.mask.read(reader, start, stop)) if self.mask else ():
            strings[row] = None
        cells = string_cells(strings, "bytes")
        self._object_bytes = cells.values.nbytes // max(cells.rows, 1)
        return cells


def coded_cells(codes: NDArray[Any], categories: tuple[str, ...] | None, path: str) -> Cells:
    """Makes cells of codes into `categories`. Without any, the codes are just numbers."""
    if categories is None:
        return Cells(codes)
    if codes.size and (top := int(codes.max())) >= len(categories):
        raise CorruptionError(f"{path}: it has the code {top}, but {len(categories)} categories")
    missing = codes < 0
    return Cells(codes, missing if missing.any() else None, list(categories))


def _is_unicode(values: NDArray[Any]) -> bool:
    if values.dtype.kind != "U":
        return True
    points = np.frombuffer(values.tobytes(), f"{values.dtype.byteorder}u4")
    return bool(points.max(initial=0) <= sys.maxunicode)


def _list_items(dtype: np.dtype[Any]) -> Any:
    """The dtype of the items, if this is h5py's dtype for lists."""
    items = dict(dtype.metadata or ()).get("vlen")
    return None if items in (None, str, bytes) else items


def _python_strings(values: NDArray[Any]) -> list[str | bytes | None] | str:
    """All values of the array, or the reason why they are no strings."""
    if not _is_unicode(values):
        return "it holds numbers that are no Unicode characters"
    strings: list[Any] = values.ravel().tolist()
    is_plain = all(isinstance(string, str | bytes | None) for string in strings)
    return strings if is_plain else "it holds objects"


def _object_cells(values: NDArray[Any]) -> Cells | str:
    if (items := _list_items(values.dtype)) is not None:
        if values.ndim > 1 or not is_numeric(np.dtype(items)):
            return f"it holds lists of {items} in the shape {values.shape[1:]}"
        offsets = np.cumsum([0, *map(len, values)])
        return Cells(np.concatenate([np.empty(0, items), *values]), offsets=offsets)
    texts, codes = _python_strings(values), dict[Any, int]()
    if isinstance(texts, str):
        return texts
    numbers = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)
    try:
        labels = [text.decode() if isinstance(text, bytes) else text for text in codes]
    except UnicodeDecodeError:
        return (Binary if values.ndim == 1 else str)("it holds bytes that are not UTF-8 text")
    return Cells(numbers.reshape(values.shape), labels=labels)


class Offsets:
    """Reads an array of offsets once, from start to end, and checks it."""

    def __init__(self, array: Array, items: int) -> None:
        self._array, self._items = array, items
        self._first, self._held = 0, np.empty(0, np.int64)

    def ahead(self, reader: Reader, start: int) -> Int64s:
        """The offsets from that of row `start` on.

        There are at least two, unless that is the last.
        """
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
    """A member whose rows lie between offsets. It is ragged, or sparse if it has `indices`."""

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
        if stop - start == 1:
            check_piece((high - low) * self.values.row_bytes, f"row {start}", self.values.path)
        cells = coded_cells(self.values.read(reader, low, high), self.categories, self.values.path)
        indices = None
        if self.indices is not None:
            indices = self.indices.read(reader, low, high)
            check_indices(indices, self.width, self.indices.path)
        return dataclasses.replace(cells, offsets=offsets - low, indices=indices, width=self.width)


@dataclasses.dataclass(kw_only=True)
class InPlaceListMember(ListMember):
    """A ragged member that can also be read where it lies."""

    lists: Lists

    @classmethod
    def of(cls, lists: Lists) -> Self:
        offsets = Offsets(lists.offsets, lists.values.shape[0])
        return cls(rows=lists.rows, ragged=True, offsets=offsets, values=lists.values, lists=lists)

    def read(self, reader: Reader, start: int, stop: int) -> Cells:
        if start == stop:  # or else each shard would hold offsets, only to have told its type
            return Cells(self.values.read(reader, 0, 0), offsets=np.zeros(1, np.int64))
        return super().read(reader, start, stop)


def check_indices(indices: NDArray[Any], size: int, path: str) -> None:
    for index in (int(indices.min()), int(indices.max())) if len(indices) else ():
        if not 0 <= index < size:
            raise CorruptionError(f"{path}: it has the index {index}, for an axis of size {size}")


def stated_width(indices: NDArray[Any], n_features: int | None, path: str) -> int:
    """The count of columns of a sparse matrix whose file does not state it."""
    needed = int(indices.max()) + 1 if len(indices) else 0
    if n_features is not None and needed > n_features:
        raise SchemaError(f"{path}: it has an entry in column {needed - 1}, and {n_features=}")
    return needed if n_features is None else n_features
