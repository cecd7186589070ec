"""Batches as Arrow tables for Parquet. Import this only once pyarrow is known to exist."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import FormatError
from ..formats.dtypes import ML_FLOATS
from ..formats.outside.arrow_cells import LIBRARIES_KEYS
from ..formats.outside.tree import KIND, OWN
from ..formats.schema import STRING_KINDS, TIME_DTYPE, Field, time_dtype
from ..plan.on_host import read_batch
from ..plan.selection import Selection

_ARROW_UNITS = ("s", "ms", "us", "ns")
_MOST_DAYS = np.iinfo(np.int32).max


def _metadata(attrs: dict[str, Any], kind: str | None = None) -> dict[bytes, bytes] | None:
    """Arrow's metadata holds text, so any other attributes go together as JSON.

    So do those that a reader would take for its own.
    """
    texts = {
        key: value
        for key, value in attrs.items()
        if isinstance(value, str) and key not in (OWN, KIND) and not key.startswith(LIBRARIES_KEYS)
    }
    if others := {key: value for key, value in attrs.items() if key not in texts}:
        texts[OWN] = json.dumps(others)
    if kind in ("ragged", *STRING_KINDS):
        texts[KIND] = kind
    encoded = ([part.encode(errors="backslashreplace") for part in pair] for pair in texts.items())
    return {key: value for key, value in encoded} or None


def _time_type(field: Field) -> Any:
    """Return Arrow's type for a field of times, or None if it has none for that unit."""
    if (dtype := time_dtype(field)) is None:
        return None
    unit, step = np.datetime_data(dtype)
    if step == 1 and unit in _ARROW_UNITS:
        zone = field.attrs.get("timezone")
        zone = zone if isinstance(zone, str) else None
        return pa.timestamp(unit, zone) if dtype.kind == "M" else pa.duration(unit)
    return pa.date32() if (dtype.kind, unit, step) == ("M", "D", 1) else None


class _Column:
    def __init__(self, name: str, field: Field) -> None:
        self._name, self._field, self._time_type = name, field, _time_type(field)
        self._categories = None
        if field.categories is not None:
            self._categories = pa.array(field.categories, pa.string())

    def metadata(self) -> dict[bytes, bytes] | None:
        """Give what the column's type does not state."""
        stated = (TIME_DTYPE, "unit", "timezone") if self._time_type else ()
        attrs = {key: value for key, value in self._field.attrs.items() if key not in stated}
        width = {"width": self._field.shape[0]} if self._field.kind == "sparse" else {}
        return _metadata(attrs | width, self._field.kind)

    def array(self, value: Any) -> Any:
        kind = self._field.kind
        if kind == "dense":
            return self._nested(value)
        if kind == "ragged":
            return pa.LargeListArray.from_arrays(value.offsets, self._nested(value.values))
        if kind == "sparse":
            parts = pa.array(value.indices), self._elements(value.data)
            lists = [pa.LargeListArray.from_arrays(value.indptr, part) for part in parts]
            return pa.StructArray.from_arrays(lists, ["indices", "data"])
        return pa.array(value, pa.large_string() if kind == "text" else pa.large_binary())

    def _nested(self, values: NDArray[Any]) -> Any:
        """Make a list of each axis after the first."""
        array = self._elements(values.reshape(-1))
        for axis in range(values.ndim - 1, 0, -1):
            if size := values.shape[axis]:
                array = pa.FixedSizeListArray.from_arrays(array, size)
            else:  # Parquet's readers cannot count lists of the fixed size 0
                offsets = np.zeros(math.prod(values.shape[:axis]) + 1, np.int64)
                array = pa.LargeListArray.from_arrays(offsets, array)
        return array

    def _elements(self, values: NDArray[Any]) -> Any:
        if values.dtype.name in ML_FLOATS:
            values = values.astype(np.float32)
        if values.dtype.kind == "c":
            return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imag"])
        if self._categories is not None:
            return self._coded(values, self._categories)
        if self._time_type is None:
            return pa.array(values)
        is_missing = np.isnat(values.view("m8"))
        if self._time_type == pa.date32():
            self._refuse(values[~is_missing & (abs(values) > _MOST_DAYS)], "too far for a date")
            values = values.astype(np.int32)
        return pa.array(values, self._time_type, mask=is_missing)

    def _coded(self, values: NDArray[Any], categories: Any) -> Any:
        codes = values.astype(np.float64)
        is_missing = (codes == -1) | np.isnan(codes)
        is_code = (codes >= 0) & (codes < len(categories)) & (codes == np.trunc(codes))
        self._refuse(values[~(is_code | is_missing)], "the code of none of its categories")
        indices = pa.array(np.where(is_code, codes, 0).astype(np.int32), mask=is_missing)
        return pa.DictionaryArray.from_arrays(indices, categories)

    def _refuse(self, values: NDArray[Any], reason: str) -> None:
        for value in values[:1]:
            raise FormatError(
                f"field {self._name!r} has {value}, which is {reason}, so Parquet cannot hold it; "
                "Zarr can"
            )


class TableMaker:
    def __init__(self, selection: Selection) -> None:
        self._columns = {n: _Column(n, field) for n, field in selection.viewed_fields.items()}
        empty = read_batch(selection.between(0, 0))
        fields = [
            pa.field(name, column.array(empty[name]).type, metadata=column.metadata())
            for name, column in self._columns.items()
        ]
        self.schema = pa.schema(fields, _metadata(selection.source.attrs))

    def table(self, batch: dict[str, Any]) -> Any:
        arrays = [column.array(batch[name]) for name, column in self._columns.items()]
        return pa.Table.from_arrays(arrays, schema=self.schema)
