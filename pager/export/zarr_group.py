"""A Zarr group with a member for each field."""

from typing import Any

import numpy as np

from ..errors import FormatError
from ..formats.dtypes import ML_FLOATS
from ..formats.schema import STRING_KINDS, Field, field_vectors
from ..plan.on_host import exact_nbytes
from ..plan.selection import Selection
from ..progress import Advance, progress_bar
from ..values import Csr, Ragged
from .anndata import anndata_paths, encoding, write_frame, write_texts
from .target import PathLike, whole_or_absent
from .values import field_values
from .zarr_arrays import ZarrVector, for_xarray, row_dimension, stored_attrs
from .zarr_strings import strings_to_zarr


def _categorical_to_zarr(root: Any, path: str, field: Field, rows: int) -> ZarrVector:
    """Makes a column of AnnData's, and returns the array for its codes."""
    shown = field.attrs | {"ordered": bool(field.attrs.get("ordered"))}
    attrs = {"ordered": False} | stored_attrs(field.attrs, {}, shown) | encoding("categorical")
    group, categories = root.create_group(path, attributes=attrs), field.categories or ()
    write_texts(group, "categories", len(categories), iter([categories]))
    return ZarrVector(group, "codes", field.dtype, (rows,), "row", encoding("array"))


def _field_to_zarr(
    root: Any, path: str, selection: Selection, along: str, is_anndata: bool, advance: Advance
) -> None:
    """Writes the one field of `selection`. `along` is the name of the dimension of its rows."""
    (field,), rows = selection.viewed_fields.values(), selection.view.rows
    own: dict[str, Any] = {}
    own |= {"dtype": field.dtype.name} if field.dtype.name in ML_FLOATS else {}
    own |= {} if field.categories is None else {"categories": list(field.categories)}
    of_arrays = encoding("array") if is_anndata else {}
    if field.kind in STRING_KINDS:
        of_text = encoding("string-array") if is_anndata and field.kind == "text" else of_arrays
        attrs = stored_attrs(field.attrs, own) | of_text
        strings_to_zarr(root, path, selection, along, attrs, advance)
        return
    if field.kind == "dense":
        if is_anndata and path.startswith("obs/") and field.categories is not None:
            array = _categorical_to_zarr(root, path, field, rows)
        else:
            attrs = stored_attrs(field.attrs, own, for_xarray(field.attrs, field.dtype)) | of_arrays
            array = ZarrVector(root, path, field.dtype, (rows, *field.shape), along, attrs)
        for values in field_values(selection, advance):
            array.add(values)
        return
    _, *vectors = field_vectors(field)
    items = (exact_nbytes(selection) - 8 * rows) // sum(vector.width for vector in vectors)
    names, layout = ("offsets", "values"), dict[str, Any]({"encoding-type": "ragged"})
    if field.kind == "sparse":
        names = ("indptr", "indices", "data")  # type: ignore[assignment]
        layout = encoding("csr_matrix") | {"shape": [rows, *field.shape]}
    group = root.create_group(path, attributes=stored_attrs(field.attrs, own) | layout)
    offsets = ZarrVector(group, names[0], np.dtype(np.int64), (rows + 1,), "edge")
    arrays = [
        ZarrVector(group, n, v.dtype, (items, *v.shape), "item")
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
    paths, along = anndata_paths(selection.viewed_fields, selection.view.rows), row_dimension(names)
    own = {"fields": names} | ({"paths": paths} if paths else {})
    attrs = stored_attrs(selection.source.attrs, own) | (encoding("anndata") if paths else {})
    with (
        whole_or_absent(path) as draft,
        progress_bar(progress, "export", exact_nbytes(selection)) as advance,
    ):
        root = zarr.create_group(zarr.storage.LocalStore(draft), zarr_format=3, attributes=attrs)
        if paths:
            write_frame(root, selection, paths)
        for name in names:
            place, field = paths[name] if paths else name, selection.with_fields([name])
            _field_to_zarr(root, place, field, along, bool(paths), advance)
