"""Turns a member's cells into the value of a field, unless that would change any of them."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..casts import NOT_A_TIME, Changed, cast_exactly
from ..errors import SchemaError
from ..formats.dtypes import is_float
from ..formats.outside.contents import Cells
from ..formats.schema import STRING_KINDS, TIME_DTYPE, Field
from ..values import Csr, Ragged
from ..writing.strings import Strings
from .kinds import spelled
from .survey import MemberSurvey


def _counts(times: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.int64]:
    if times.dtype.kind != dtype.kind:
        raise Changed(times.dtype)
    return cast_exactly(times, dtype).astype(dtype, copy=False).view(np.int64)


@dataclasses.dataclass(slots=True)
class Renderer:
    """Makes a field's value of cells that the column has observed."""

    column: MemberSurvey
    field: Field
    path: str  # of the file, for messages
    rounding: bool  # as for `cast_exactly`

    def render(self, cells: Cells) -> Any:
        field = self.field
        if field.kind in STRING_KINDS:
            if cells.offsets is None:  # all are missing, and had no type when they were read
                return Strings(
                    field.kind, np.zeros(0, np.uint8), np.zeros(cells.rows + 1, np.int64)
                )
            return Strings(field.kind, cells.values, cells.offsets)
        if cells.offsets is None and field.kind == "sparse":
            cells = self._compressed(cells)
        elif cells.indices is not None and field.kind == "dense":
            cells = self._expanded(cells)
        if (cells.indices is not None) != (field.kind == "sparse"):
            raise self._misfit()
        if cells.offsets is not None and not len(cells.values) and self._is_blank(cells):
            cells = dataclasses.replace(cells, values=np.zeros((0, *field.shape[1:])), missing=None)
        if cells.offsets is not None and field.kind == "dense":
            cells = self._dense(cells)
        elif cells.offsets is None and field.kind == "ragged":
            cells = self._ragged(cells)
        elif cells.offsets is None and not cells.values.shape[1:] and self._is_blank(cells):
            shape = (len(cells.values), *field.shape)
            cells = Cells(np.zeros(shape), np.ones(shape, bool), untyped=True)
        if field.kind == "sparse":
            width = field.shape[0]
            if cells.width > width or (cells.width < width and not self.column.inferred):
                raise self._misfit()
        elif cells.values.shape[1:] != field.shape[field.kind == "ragged" :]:
            raise self._misfit(by_shape=True)
        values = self._values(cells)
        if cells.offsets is None:
            return values
        if cells.indices is None:
            return Ragged(values, cells.offsets)
        return Csr(values, cells.indices, cells.offsets, (len(cells.offsets) - 1, *field.shape))

    def _compressed(self, cells: Cells) -> Cells:
        """Makes sparse rows of dense ones, for a matrix whose other shards are sparse."""
        if cells.values.shape[1:] != self.field.shape or self.column.is_text:
            raise self._misfit()
        is_entry = cells.values != 0
        if is_float(cells.values.dtype):
            is_entry |= np.signbit(cells.values)
        if cells.missing is not None:
            is_entry |= cells.missing
        return Cells(
            cells.values[is_entry],
            None if cells.missing is None else cells.missing[is_entry],
            offsets=np.append(0, is_entry.sum(axis=1).cumsum()),
            indices=is_entry.nonzero()[1],
            width=self.field.shape[0],
        )

    def _expanded(self, cells: Cells) -> Cells:
        """Makes dense rows of sparse ones, for a dataset in which the matrix is dense.

        Duplicate entries are summed.
        """
        assert cells.offsets is not None and cells.indices is not None
        if (cells.width,) != self.field.shape or self.column.inferred:
            raise self._misfit()
        places = np.arange(cells.rows).repeat(np.diff(cells.offsets)), cells.indices
        values = np.zeros((cells.rows, cells.width), cells.values.dtype)
        np.add.at(values, places, cells.values)
        if cells.missing is None:
            return Cells(values)
        missing = np.zeros(values.shape, bool)
        missing[places] = cells.missing
        return Cells(values, missing)

    def _is_blank(self, cells: Cells) -> bool:
        return cells.untyped or (self.column.is_text and cells.labels is None)

    def _dense(self, cells: Cells) -> Cells:
        field = self.field
        length = field.shape[0] if field.shape else 1
        lengths = cells.present_lengths()
        if (lengths != length).any() or not (field.shape or self.column.member.single):
            raise self._misfit(by_shape=True)
        cells = cells.as_rows(length)
        return cells if field.shape else dataclasses.replace(cells, values=cells.values[:, 0])

    def _ragged(self, cells: Cells) -> Cells:
        rows, *shape = cells.values.shape
        if not shape and self._is_blank(cells):
            values = np.zeros((0, *self.field.shape[1:]))
            return Cells(values, offsets=np.zeros(rows + 1, np.int64), untyped=True)
        if not shape:
            raise self._misfit()
        items = (rows * shape[0], *shape[1:])
        missing = None if cells.missing is None else cells.missing.reshape(items)
        return Cells(cells.values.reshape(items), missing, offsets=np.arange(rows + 1) * shape[0])

    def _misfit(self, by_shape: bool = False) -> SchemaError:
        column, field = self.column, self.field
        assert column.type
        may_be_lists = by_shape and field.kind == "dense" and field.shape
        remedy = ""
        if may_be_lists and column.type.item_shape == field.shape[1:]:
            remedy = (
                "; for rows of any length, first convert the dataset that has this field into a "
                f"new one, with {spelled(column.field_name, 'ragged')}"
            )
        return SchemaError(
            f"{column.name!r} is {column.type} in {self.path}, which does not fit a {field.kind} "
            f"field of {field.dtype} with rows of shape {field.shape}{remedy}"
        )

    def _values(self, cells: Cells) -> NDArray[Any]:
        column, field = self.column, self.field
        values, missing, dtype = cells.values, cells.missing, field.dtype
        blank: Any = -1 if column.is_text else np.nan if column.fill is None else column.fill
        if missing is not None:
            values = np.where(missing, np.zeros((), values.dtype), values)
        try:
            if TIME_DTYPE in field.attrs and (values.dtype.kind in "mM" or cells.untyped):
                blank = NOT_A_TIME if column.fill is None else blank
                if not cells.untyped:
                    values = _counts(values, np.dtype(field.attrs[TIME_DTYPE]))
            elif values.dtype.kind in "mM":
                raise self._misfit()
            values = cast_exactly(values, dtype, self.rounding)
        except Changed as changed:
            raise self._change(changed.args[0]) from None
        if missing is not None and missing.any():
            try:
                values[missing] = cast_exactly(np.array([blank]), dtype, rounding=True)
            except Changed:
                raise SchemaError(
                    f"{self.path}: {column.name!r} has missing values, and {blank} is no {dtype}; "
                    f"give a value for them with fill={{{column.name!r}: ...}}"
                ) from None
        return values

    def _change(self, value: Any) -> SchemaError:
        column, dtype = self.column, self.field.dtype
        place = f"{self.path}: {column.name!r}"
        assert column.type
        if column.is_text:
            return SchemaError(
                f"{place} has more categories than the dataset's {dtype} codes can "
                "tell apart; convert the dataset and this file together, into a new one"
            )
        if column.has_missing and column.fill is None and np.float64 == dtype != column.type.dtype:
            return SchemaError(
                f"{place} has missing values, which makes it float64, but that would "
                f"change {value}; give a value for them with fill={{{column.name!r}: ...}}"
            )
        remedy = "; to take it as text, name it in text=" * column.may_be_text
        return SchemaError(f"{place} is to be {dtype}, which would change {value}{remedy}")
