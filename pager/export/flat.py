"""One dense field in one file: `.npy`, or `.fvecs` and its kin."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..casts import Changed, cast_exactly
from ..errors import FormatError
from ..formats.dtypes import ML_FLOATS, as_bytes
from ..formats.outside import vecs
from ..formats.schema import Field, describe
from ..plan.on_host import exact_nbytes
from ..plan.selection import Selection
from ..progress import progress_bar
from .target import PathLike, extension, new_file
from .values import field_values


def _only_field(selection: Selection, format: str) -> tuple[str, Field]:
    fields = selection.viewed_fields
    if len(fields) != 1:
        raise FormatError(
            f".{format} holds one field, and there are {list(fields)}; pick one with --fields"
        )
    ((name, field),) = fields.items()
    has_width = len(field.shape) == 1 and field.shape[0] is not None and field.shape[0] < 1 << 31
    if field.kind != "dense" or (
        field.dtype.name in ML_FLOATS if format == "npy" else not has_width
    ):
        raise FormatError(
            f".{format} cannot hold field {name!r}, which is {describe(field)}; Zarr can"
        )
    return name, field


def to_flat_file(selection: Selection, path: PathLike, format: str, progress: bool | None) -> None:
    name, field = _only_field(selection, format)
    with (
        new_file(path) as file,
        progress_bar(progress, "export", exact_nbytes(selection)) as advance,
    ):
        if format == "npy":
            shape = (selection.view.rows, *field.shape)
            header = {"descr": field.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        for values in field_values(selection, advance):
            values = values if format == "npy" else _vectors(values, format, f"field {name!r}")
            file.write(as_bytes(values).data)


def vecs_format(path: PathLike) -> str:
    return extension(path) if extension(path) in vecs.DTYPES else "fvecs"


def save_vectors(blocks: Iterable[NDArray[Any]], path: PathLike) -> None:
    with new_file(path, replace=True) as file:
        for values in blocks:
            file.write(as_bytes(_vectors(values, vecs_format(path), "the matrix")).data)


def _vectors(values: NDArray[Any], format: str, source: str) -> NDArray[Any]:
    dtype = vecs.DTYPES[format]
    records = np.empty(len(values), [("dimension", "<i4"), ("values", dtype, values.shape[1:])])
    try:
        records["dimension"], records["values"] = values.shape[1], cast_exactly(values, dtype)
    except Changed as changed:
        raise FormatError(
            f".{format} holds {dtype}, which would change {changed.args[0]} in {source}"
        ) from None
    return records
