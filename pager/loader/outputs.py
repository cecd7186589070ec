"""What a loader's batches hold: each field's arrays, with the casts that were asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..formats.dtypes import DTYPES, SUPPORTED
from ..formats.schema import Field, Schema, field_vectors
from ..plan.columns import INDEX_FIELD
from ..sinks import Output

_SOURCE_FIELD = Field("dense", np.dtype(np.int32), ())


def batch_fields(given: Schema, index: str | None, source: str | None) -> dict[str, Field]:
    """Add the fields for the rows' numbers and for their datasets' places, if they have names."""
    fields = dict(given)
    if index is not None:
        if not isinstance(index, str):
            raise TypeError(f"index must be the name of a new field, not {index!r}")
        if index in (*fields, source):
            raise ValueError(f"index={index!r} is the name of a field; choose another")
        fields[index] = INDEX_FIELD
    return fields if source is None else fields | {source: _SOURCE_FIELD}


def _parse_dtype(name: str, given: Any, field: Field) -> np.dtype[Any]:
    """By name, or as any framework spells it."""
    spelled = str(given).removeprefix("torch.")
    try:
        dtype = DTYPES[spelled if spelled in DTYPES or given is None else np.dtype(given).name]
    except (KeyError, TypeError, ValueError):
        raise TypeError(
            f"dtypes asks for {given!r} for {name!r}; supported are {SUPPORTED}"
        ) from None
    if field.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"dtypes would drop the imaginary part of {name!r}, which is {field.dtype}")
    if dtype.name == "float8_e8m0fnu" and dtype != field.dtype:
        raise TypeError(f"dtypes cannot cast {name!r} to {dtype}, which has no zero and no sign")
    return dtype


def batch_outputs(
    fields: Schema, dtypes: Mapping[str, Any] | None, largest: Mapping[str, int]
) -> list[Output]:
    """Make one for each vector of `fields`. A cast applies to a field's values alone.

    `largest` has the highest value of each field that counts rows, datasets or items.
    """
    if dtypes is not None and not isinstance(dtypes, Mapping):
        raise TypeError(f"dtypes must map field names to dtypes, not be a {type(dtypes).__name__}")
    for name in (dtypes := dtypes or {}):
        if name not in fields:
            raise ValueError(f"dtypes names {name!r}, but the fields are {list(fields)}")
    outputs = []
    for name, field in fields.items():
        *structure, values = field_vectors(field)
        dtype = _parse_dtype(name, dtypes[name], field) if name in dtypes else values.dtype
        last = largest.get(name)
        if last is not None and not (dtype.kind in "iu" and last <= np.iinfo(dtype).max):
            raise ValueError(f"dtypes asks for {dtype} for {name!r}, which counts up to {last}")
        outputs += [
            Output(name, (), v.dtype, v.role == "offsets", castable=False) for v in structure
        ]
        outputs.append(Output(name, values.shape, dtype, last is not None and last < 1 << 31))
    return outputs
