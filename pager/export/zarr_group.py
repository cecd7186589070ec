"""A Zarr group with a member for each field."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..formats.dtypes import ML_FLOATS
from ..formats.outside.tree import OWN, RESERVED_ATTRS
from ..formats.schema import field_vectors
from ..plan.on_host import exact_nbytes
from ..plan.selection import Selection
from ..progress import Advance, progress_bar
from ..sizes import MiB
from ..values import Csr, Ragged
from .target import PathLike, whole_or_absent
from .values import field_values

_CHUNK_BYTES = 2 * MiB


class _ZarrVector:
    """An array that is written from its start on, in whole chunks."""

    def __init__(
        self, group: Any, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], **more: Any
    ) -> None:
        self._dtype = np.dtype(f"u{dtype.itemsize}") if dtype.name in ML_FLOATS else dtype
        rows = max(_CHUNK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)
        chunks = tuple(max(size, 1) for size in (min(rows, shape[0]), *shape[1:]))
        config = {"write_empty_chunks": True}  # -0.0 counts as empty in some releases
        self._array = group.create_array(
            name, shape=shape, dtype=self._dtype, chunks=chunks, config=config, **more
        )
        self._held, self._done = np.empty((0, *shape[1:]), self._dtype), 0

    def add(self, values: NDArray[Any]) -> None:
        held = np.concatenate([self._held, values.view(self._dtype)])
        is_last = self._done + len(held) == self._array.shape[0]
        count = len(held) - (0 if is_last else len(held) % self._array.chunks[0])
        if held[:count].size:
            self._array[self._done : self._done + count] = held[:count]
        self._held, self._done = held[count:], self._done + count


def _attributes(attrs: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    if any(key in attrs for key in RESERVED_ATTRS):
        attrs, own = {}, own | {"attrs": attrs}
    return attrs | ({OWN: own} if own else {})


def _field_to_zarr(root: Any, name: str, selection: Selection, advance: Advance) -> None:
    field, rows = selection.viewed_fields[name], selection.view.rows
    own: dict[str, Any] = {}
    own |= {"dtype": field.dtype.name} if field.dtype.name in ML_FLOATS else {}
    own |= {} if field.categories is None else {"categories": list(field.categories)}
    attrs = _attributes(field.attrs, own)
    if field.kind == "dense":
        array = _ZarrVector(root, name, field.dtype, (rows, *field.shape), attributes=attrs)
        for values in field_values(selection, advance):
            array.add(values)
        return
    _, *vectors = field_vectors(field)
    items = (exact_nbytes(selection) - 8 * rows) // sum(vector.width for vector in vectors)
    names, encoding = ("offsets", "values"), dict[str, Any]({"encoding-type": "ragged"})
    if field.kind == "sparse":
        names = ("indptr", "indices", "data")  # type: ignore[assignment]
        shape = [rows, *field.shape]
        encoding = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
    group = root.create_group(name, attributes=attrs | encoding)
    offsets = _ZarrVector(group, names[0], np.dtype(np.int64), (rows + 1,))
    arrays = [
        _ZarrVector(group, n, v.dtype, (items, *v.shape))
        for n, v in zip(names[1:], vectors, strict=True)
    ]
    offsets.add(np.zeros(1, np.int64))
    before = 0
    for value in field_values(selection, advance):
        assert isinstance(value, Ragged | Csr)
        ends, *parts = (getattr(value, each) for each in names)
        offsets.add(ends[1:] + before)
        before += int(ends[-1])
        for array, part in zip(arrays, parts, strict=True):
            array.add(part)


def _check_zarr_names(names: list[str]) -> None:
    for name in names:
        parts = name.split("/")
        odd = any(p.strip(".") == "" or p == "zarr.json" or p.startswith("__") for p in parts)
        if odd or "\\" in name or "\0" in name or any(o.startswith(f"{name}/") for o in names):
            raise FormatError(
                f"Zarr cannot have a member named {name!r} here; rename it with "
                "pager.open(..., fields={new: old})"
            )


def to_zarr(selection: Selection, path: PathLike, progress: bool | None = None) -> None:
    import zarr

    _check_zarr_names(names := list(selection.viewed_fields))
    with (
        whole_or_absent(path) as draft,
        progress_bar(progress, "export", exact_nbytes(selection)) as advance,
    ):
        attrs = _attributes(selection.source.attrs, {"fields": names})
        root = zarr.create_group(zarr.storage.LocalStore(draft), zarr_format=3, attributes=attrs)
        for name in names:
            _field_to_zarr(root, name, selection.with_fields([name]), advance)
