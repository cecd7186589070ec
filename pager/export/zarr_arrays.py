"""The arrays of an exported Zarr group, and their attributes."""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.dtypes import ML_FLOATS
from ..formats.outside.packing import MARKS, numbers_in
from ..formats.outside.tree import OWN, RESERVED_ATTRS
from ..formats.schema import SCALING
from ..sizes import MiB

_CHUNK_BYTES = 2 * MiB


class ZarrVector:
    """An array that is written from its start on, in whole chunks.

    xarray needs a name for each axis. `along` is that of the first, and the others are its own.
    """

    def __init__(
        self,
        group: Any,
        name: str,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        along: str,
        attributes: dict[str, Any] | None = None,
        chunk_rows: int | None = None,
    ) -> None:
        """Text has NumPy's `StringDType`, and bytes have the dtype `object`."""
        self._dtype = np.dtype(f"u{dtype.itemsize}") if dtype.name in ML_FLOATS else dtype
        rows = chunk_rows or max(_CHUNK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)
        self._array = group.create_array(
            name,
            shape=shape,
            dtype={"T": str, "O": "variable_length_bytes"}.get(dtype.kind, self._dtype),
            chunks=tuple(max(size, 1) for size in (min(rows, shape[0]), *shape[1:])),
            config={"write_empty_chunks": True},  # -0.0 counts as empty in some releases
            dimension_names=[
                along,
                *(f"{along}_{name.replace('/', '_')}_{axis}" for axis in range(1, len(shape))),
            ],
            attributes=attributes,
        )
        self._held, self._done = np.empty((0, *shape[1:]), self._dtype), 0

    def add(self, values: NDArray[Any]) -> None:
        values = values if values.dtype == self._dtype else values.view(self._dtype)
        held = np.concatenate([self._held, values])
        is_last = self._done + len(held) == self._array.shape[0]
        count = len(held) - (0 if is_last else len(held) % self._array.chunks[0])
        if held[:count].size:
            self._array[self._done : self._done + count] = held[:count]
        self._held, self._done = held[count:], self._done + count


def row_dimension(names: Sequence[str]) -> str:
    """A name for the dimension of rows that no field has, as xarray would take that field for
    coordinates.
    """
    dimension = "row"
    while any(name.rpartition("/")[2].partition("_")[0] == dimension for name in names):
        dimension += "s"
    return dimension


def stored_attrs(
    attrs: dict[str, Any], own: dict[str, Any], shown: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The attributes to store.

    Other libraries see `shown`, or else `attrs`; `pager.open` gets `attrs` and `own` back.
    """
    shown = attrs if shown is None else shown
    if any(key in attrs for key in RESERVED_ATTRS):
        shown = {}
    if shown != attrs:
        own = own | {"attrs": attrs}
    return shown | ({OWN: own} if own else {})


def for_xarray(attrs: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """The attributes of an array, with those that xarray applies in the form that it needs."""
    shown = dict(attrs)
    for key in shown.keys() & {*MARKS, *SCALING}:
        numbers = numbers_in(shown.pop(key)) or []
        if key == "_FillValue" and len(numbers) == 1 and dtype.kind == "f":
            shown[key] = base64.b64encode(struct.pack("<d", numbers[0])).decode()
        elif key == "_FillValue" and (len(numbers) != 1 or dtype.kind not in "iu"):
            continue
        elif finite := list(filter(math.isfinite, numbers)):
            shown[key] = finite if len(finite) > 1 else finite[0]
    return shown
