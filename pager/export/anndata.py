"""What makes an exported group one of AnnData's, if its fields came from there."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.dtypes import ML_FLOATS
from ..formats.outside.tree import OWN
from ..formats.schema import Field
from ..plan.selection import Selection
from .values import field_values
from .zarr_arrays import ZarrVector

_INDEX = "_index"
_ELSEWHERE = f"uns/{OWN}"  # holds the fields that AnnData has no place for
_TEXT = np.dtypes.StringDType()
_NUMBERED_ROWS = 1 << 16  # get their names at a time


def encoding(kind: str) -> dict[str, Any]:
    """The attributes by which AnnData knows an element of this kind."""
    is_later = kind in ("array", "string-array", "categorical", "dataframe")
    return {"encoding-type": kind, "encoding-version": "0.2.0" if is_later else "0.1.0"}


def write_texts(group: Any, name: str, count: int, parts: Iterator[Any]) -> None:
    array = ZarrVector(group, name, _TEXT, (count,), f"{name}_row", encoding("string-array"))
    for part in parts:
        array.add(np.asarray(part).astype(_TEXT))


def _genes(field: Field) -> list[str] | None:
    names = field.attrs.get("var_names")
    return names if isinstance(names, list) and field.shape == (len(names),) else None


def _genes_of_x(fields: Mapping[str, Field]) -> list[str] | None:
    matrices = (fields[name] for name in sorted(fields) if name == "X" or name[:7] == "layers/")
    return next(filter(None, map(_genes, matrices)), None)


def anndata_paths(fields: Mapping[str, Field], rows: int) -> dict[str, str] | None:
    """Where AnnData has each field. None if they are not its own, or it could not read one."""
    genes = _genes_of_x(fields)
    is_from_anndata = genes or any(_genes(fields[n]) for n in fields.keys() & {"raw/X", "raw.X"})
    if not is_from_anndata or any(
        field.kind == "ragged" or field.dtype.name in ML_FLOATS for field in fields.values()
    ):
        return None

    def path_of(name: str, field: Field) -> str:
        table, _, column = name.partition("/")
        if name == "raw/X" or (name == "raw.X" and "raw/X" not in fields):
            fits, name = bool(_genes(field)), "raw/X" if _genes(field) else name
        elif name == "X" or (table == "layers" and column):
            fits = bool(genes) and _genes(field) == genes
        elif table == "obs":
            fits = (field.kind == "text" or not field.shape) and column not in ("", _INDEX)
        elif table == "obsp":
            fits = bool(column) and field.shape == (rows,)
        else:
            fits = table == "obsm" and bool(column and field.shape) and None not in field.shape
        return name if fits and "/" not in column else f"{_ELSEWHERE}/{name}"

    return {name: path_of(name, field) for name, field in fields.items()}


def _cell_names(selection: Selection) -> Iterator[NDArray[Any]]:
    """Yields the names of the cells.

    They come from the index, the barcodes or a column with another category for each row. Without
    those, they are the rows' numbers.
    """
    fields, index = selection.viewed_fields, f"obs/{_INDEX}"
    for name in [index] if index in fields else fields:
        field = fields[name]
        if field.kind == "text" and (name == index or name.endswith("/barcodes")):
            for names in field_values(selection.with_fields([name]), lambda _: None):
                yield np.array(names, _TEXT)
            return
        is_unique = len(field.categories or ()) == selection.source.rows and field.dtype == np.int32
        is_column = name.startswith("obs/") or name.endswith("/barcodes")
        if field.categories and not field.shape and is_column and (is_unique or name == index):
            texts = np.array([*field.categories, ""], _TEXT)
            for codes in field_values(selection.with_fields([name]), lambda _: None):
                yield texts[codes.clip(-1, len(texts) - 1)]
            return
    rows = selection.view.rows
    for start in range(0, rows, _NUMBERED_ROWS):
        yield np.arange(start, min(start + _NUMBERED_ROWS, rows))


def _write_table(root: Any, path: str, columns: list[str], rows: int, index: Iterator[Any]) -> None:
    attrs = encoding("dataframe") | {"_index": _INDEX, "column-order": columns}
    write_texts(root.create_group(path, attributes=attrs), _INDEX, rows, index)


def write_frame(root: Any, selection: Selection, paths: dict[str, str]) -> None:
    """Write all that AnnData needs around the fields: the groups, and the names of both axes."""
    fields = {paths[name]: field for name, field in selection.viewed_fields.items()}
    groups = {path[:at] for path in fields for at, letter in enumerate(path) if letter == "/"}
    for group in sorted(groups - {"obs"}):
        root.create_group(group, attributes=encoding("raw" if group == "raw" else "dict"))
    columns = [path.removeprefix("obs/") for path in fields if path.startswith("obs/")]
    _write_table(root, "obs", columns, selection.view.rows, _cell_names(selection))
    genes = _genes_of_x(fields) or []
    _write_table(root, "var", [], len(genes), iter([genes]))
    if "raw/X" in fields:
        genes = _genes(fields["raw/X"]) or []
        _write_table(root, "raw/var", [], len(genes), iter([genes]))
