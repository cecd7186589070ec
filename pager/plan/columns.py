"""Columns: the flat arrays that a gather makes, as layout.h describes them."""

import dataclasses
import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from ..formats.lazy import lazy
from ..formats.schema import OFFSET_DTYPE, Field, Schema, field_vectors
from ..native import _core
from ..native.abi import ColumnStruct, TypeStruct
from ..order.line import POSITION_IDS, SEGMENT_IDS, SEQ_LENGTHS, Line

INDEX_FIELD = Field("dense", OFFSET_DTYPE, ())  # each row's number

_KINDS = {"rows": _core.KIND_DENSE, "offsets": _core.KIND_OFFSETS, "items": _core.KIND_ITEMS}
_ID_KINDS = {SEGMENT_IDS: _core.KIND_SEGMENT_IDS, POSITION_IDS: _core.KIND_POSITION_IDS}
_DENSE_KINDS = _core.KIND_DENSE, _core.KIND_SNIPPETS, *_ID_KINDS.values()
_FAMILIES = {
    "bool": _core.FAMILY_BOOL,
    "int": _core.FAMILY_INT,
    "uint": _core.FAMILY_UINT,
    "float": _core.FAMILY_FLOAT,
    "complex": _core.FAMILY_COMPLEX,
}
_SMALL_FAMILIES = {
    "fn": _core.FAMILY_SMALL_FN,
    "fnuz": _core.FAMILY_SMALL_FNUZ,
    "fnu": _core.FAMILY_POWER,
}


@functools.cache
def _native_type(dtype: np.dtype[Any]) -> TypeStruct:
    if "float" not in dtype.name or dtype.itemsize > 2:
        return TypeStruct(family=_FAMILIES[dtype.name.rstrip("0123456789")], size=dtype.itemsize)
    ending = dtype.name[len(dtype.name.rstrip("fnuz")) :]
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return TypeStruct(
        family=_SMALL_FAMILIES.get(ending, _core.FAMILY_SMALL),
        size=dtype.itemsize,
        fraction_bits=info.nmant,
        bias=1 - info.minexp,
    )


@dataclasses.dataclass(frozen=True)
class Column:
    name: str  # of its field
    kind: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of a source row, or of an item
    vector: int  # the place of its address among a segment's; for a constant, its value
    ragged: int = 0  # the number of its field among the ragged and sparse ones

    @property
    def is_dense(self) -> bool:
        """Whether it has a whole row of its field for each position."""
        return self.kind in _DENSE_KINDS

    @property
    def is_items(self) -> bool:
        """Whether the item index counts its entries."""
        return self.kind in (_core.KIND_ITEMS, _core.KIND_SEQ_LENGTHS)

    @lazy
    def width(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def native(self, cast: np.dtype[Any] | None = None, target: int = 0, nbytes: int = 0) -> bytes:
        struct = ColumnStruct(
            kind=self.kind,
            vector=self.vector,
            field=self.ragged,
            width=self.width,
            from_type=_native_type(self.dtype),
            to_type=_native_type(self.dtype if cast is None else cast),
            target=target,
            nbytes=nbytes,
        )
        return bytes(struct)


def constant_column(name: str, value: int) -> Column:
    return Column(name, _core.KIND_CONSTANT, INDEX_FIELD.dtype, (), value)


def bytes_column(address: int, target: int, nbytes: int) -> bytes:
    """Make a native column that packs host memory as it is."""
    kind = _core.KIND_BYTES
    return bytes(ColumnStruct(kind=kind, vector=address, width=1, target=target, nbytes=nbytes))


class Columns(list[Column]):
    """A column for each vector of the fields, in their order, and one for the rows' numbers.

    With a `line`, they are those of its packed rows, and only `stored` has those of the fields.
    """

    def __init__(self, fields: Schema, index: str | None = None, line: Line | None = None) -> None:
        self.vectors = 1  # per segment
        self.offsets: list[Column] = []  # that are stored
        for name, field in fields.items():
            for role, dtype, shape in field_vectors(field):
                ragged = len(self.offsets) - (role == "items")
                self.append(Column(name, _KINDS[role], dtype, shape, self.vectors, ragged))
                self.vectors += 3 if role == "offsets" else 1
                if role == "offsets":
                    self.offsets.append(self[-1])
        self.stored = self[:]
        if line:
            self[:] = [column for stored in self.stored for column in _packed_columns(stored)]
        self.ragged_count = sum(column.kind == _core.KIND_OFFSETS for column in self)
        self.needs_item_index = bool(line or self.offsets)
        if index is not None:
            self.append(Column(index, _core.KIND_NUMBERS, INDEX_FIELD.dtype, (), 0))


def _packed_columns(stored: Column) -> list[Column]:
    name, dtype = stored.name, stored.dtype
    if name == SEQ_LENGTHS:
        offsets = Column(name, _core.KIND_OFFSETS, OFFSET_DTYPE, (), 0)
        return [offsets, Column(name, _core.KIND_SEQ_LENGTHS, dtype, (), 0)]
    if name in _ID_KINDS:
        return [Column(name, _ID_KINDS[name], dtype, (), 0)]
    return [dataclasses.replace(stored, kind=_core.KIND_SNIPPETS)]
