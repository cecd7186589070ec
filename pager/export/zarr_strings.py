"""Text and bytes fields as Zarr's arrays of variable length."""

import warnings
from typing import Any

import numpy as np

from ..errors import FormatError
from ..formats.index import Int64s
from ..formats.outside.tree import KIND
from ..order.runs import portions
from ..plan.on_host import exact_nbytes, ragged_offsets
from ..plan.selection import Selection
from ..progress import Advance
from ..sizes import GiB, MiB, format_size
from .values import field_values
from .zarr_arrays import ZarrVector

_USUAL_CHUNK_BYTES = 2 * MiB
_MOST_CHUNK_BYTES = 64 * MiB  # beside its longest value
_MOST_CHUNK_ROWS = 1 << 16
_LONGEST_VALUE = 2 * GiB - 2 * _MOST_CHUNK_BYTES  # since the codec's buffers stay below 2 GiB


def _chunks_fit(lengths: Int64s, rows: int) -> bool:
    starts = np.arange(0, len(lengths), rows)
    others = np.add.reduceat(lengths, starts) - np.maximum.reduceat(lengths, starts)
    return bool(others.max() <= _MOST_CHUNK_BYTES)


def _chunk_rows(selection: Selection, name: str) -> int:
    """Choose a power of two, so that chunks are small also where long values lie together."""
    count = selection.view.rows
    usual = _USUAL_CHUNK_BYTES * count // max(exact_nbytes(selection), 1)
    rows = min(1 << max(usual.bit_length() - 1, 0), _MOST_CHUNK_ROWS)
    for part in portions(count, 16 * _MOST_CHUNK_ROWS):
        lengths = np.diff(ragged_offsets(selection.between(part.start, part.stop))[0])
        if (longest := int(lengths.max())) > _LONGEST_VALUE:
            raise FormatError(
                f"field {name!r} has {format_size(longest)} in row "
                f"{part.start + lengths.argmax()}, which is more than a chunk of Zarr holds"
            )
        while not _chunks_fit(lengths, rows):
            rows //= 2
    return rows


def strings_to_zarr(
    root: Any, path: str, selection: Selection, along: str, attrs: dict[str, Any], advance: Advance
) -> None:
    """Write the one field of `selection`. `along` is the name of the dimension of its rows."""
    ((name, field),) = selection.viewed_fields.items()
    dtype: np.dtype[Any] = np.dtypes.StringDType() if field.kind == "text" else np.dtype(object)
    shape, attrs = (selection.view.rows,), attrs | {KIND: field.kind}
    with warnings.catch_warnings():  # zarr has only this dtype for bytes, so nobody could act on it
        warnings.filterwarnings("ignore", ".*does not have a Zarr V3 specification")
        array = ZarrVector(root, path, dtype, shape, along, attrs, _chunk_rows(selection, name))
    for values in field_values(selection, advance):
        array.add(np.array(values, dtype))
