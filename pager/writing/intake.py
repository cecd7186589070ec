"""Checks a user's batch, and turns each field into the vectors that are stored."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import frameworks
from ..errors import SchemaError
from ..formats.index import Int64s
from ..formats.limits import MAX_DIMENSIONS, MAX_FIELDS
from ..formats.schema import Field, Schema, field_vectors, string_field
from ..formats.utf8 import first_invalid_row
from ..values import Csr, Ragged, join_vectors
from .arrays import Fetch, take_array
from .arrow_lists import is_arrow_lists
from .arrow_strings import string_kind
from .lists import from_lists, is_list_of_lists
from .strings import GivenStrings, Strings, take_strings
from .tables import index_doubt, is_table, table_columns, through_arrow

_MORE_TYPES = "pager.convert(table, path) takes more kinds of tables, and columns of times"


class GivenField(NamedTuple):
    field: Field
    rows: int
    fetches: list[Fetch]  # of rows, or of items: one for each vector but the offsets
    offsets: Int64s | None = None
    first_missing: int | None = None  # the first row of strings that had no value, and is empty


class GivenBatch(NamedTuple):
    fields: dict[str, Field]
    columns: dict[str, GivenField]
    rows: int
    index_doubt: str | None = None  # what to warn of, if a table's index is left out


def is_batch(data: object) -> bool:
    if isinstance(data, Mapping | Ragged) or hasattr(data, "shape") or hasattr(data, "__dlpack__"):
        return True
    return is_list_of_lists(data) or is_arrow_lists(data) or bool(string_kind(data))


def take_batch(data: Any, known: Schema | None = None) -> GivenBatch:
    """Check a whole batch. Dense arrays and ragged values are not copied.

    Rows that are lists or strings take the kind of the `known` field of their name, if they can.
    """
    if not is_batch(data):
        raise TypeError(
            f"a batch is an array, a table or a dict of arrays, not a {type(data).__name__}; "
            'name each field, as in {"x": rows, "y": labels}'
        )
    if is_table(data):
        try:
            return take_batch(table_columns(data), known)._replace(index_doubt=index_doubt(data))
        except TypeError as error:
            raise TypeError(f"{error}. {_MORE_TYPES}") from None
    lone = not isinstance(data, Mapping) or hasattr(data, "tocsr")  # SciPy's DOK is a dict
    values = {"data": data} if lone else data
    if not values:
        raise ValueError("a batch needs at least one field")
    if len(values) > MAX_FIELDS:
        raise ValueError(f"the batch has {len(values)} fields; the limit is {MAX_FIELDS}")
    for name in values:
        if not isinstance(name, str):
            raise TypeError(f"field names must be strings, not {name!r}")
    columns = {
        name: _column(name, value, (known or {}).get(name)) for name, value in values.items()
    }
    lengths = {name: column.rows for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise SchemaError(f"the fields of a batch must have the same number of rows: {lengths}")
    return GivenBatch(
        {name: c.field for name, c in columns.items()}, columns, max(lengths.values())
    )


def _column(name: str, value: Any, known: Field | None) -> GivenField:
    value = through_arrow(value)
    if (given := take_strings(name, value, known)) is not None:
        column = _string_column(name, given, known)
        if isinstance(value, Strings) or not (known and _has_a_code_for_each_row(known)):
            return column
        value = _as_codes(name, given, known)
    value = from_lists(name, value, known)
    if isinstance(value, Ragged):
        return _ragged_column(name, value)
    if (csr := _as_csr(name, value)) is not None:
        return _sparse_column(name, csr)
    shape, dtype, fetch = take_array(name, value)
    return GivenField(Field("dense", dtype, shape[1:]), shape[0], [fetch])


def _string_column(name: str, given: GivenStrings, known: Field | None) -> GivenField:
    """Bytes count as text where the `known` field is text."""
    kind, values, offsets = given.strings
    kind = "text" if known and known.kind == "text" else kind
    column = _ragged_column(name, Ragged(values, offsets))
    if kind == "text" and (row := first_invalid_row(values, offsets)) is not None:
        start = int(offsets[row])
        raise ValueError(
            f"field {name!r} is text, but row {row} of the batch is not valid UTF-8: it starts "
            f"with {values[start : min(offsets[row + 1], start + 40)].tobytes()!r}. A field that "
            "is given as bytes from its first batch on holds any value"
        )
    first_missing = int(given.missing[0]) if len(given.missing) else None
    return column._replace(field=string_field(kind), first_missing=first_missing)


def _has_a_code_for_each_row(field: Field) -> bool:
    return field.categories is not None and not field.shape and field.dtype.kind == "i"


def _as_codes(name: str, given: GivenStrings, known: Field) -> Any:
    """Look texts up among the categories of a field. A missing one gets the code -1."""
    categories = enumerate(known.categories or ())
    codes = {text.encode(errors="surrogatepass"): code for code, text in categories}
    texts = join_vectors("bytes", (None,), [given.strings.offsets, given.strings.values])
    found = np.fromiter(map(codes.get, texts, itertools.repeat(-2)), known.dtype, len(texts))
    found[given.missing] = -1
    for row in np.flatnonzero(found == -2)[:1]:
        raise SchemaError(
            f"field {name!r} has {texts[row].decode(errors='replace')!r:.60} in row {row} of the "
            f"batch, which is none of its {len(codes)} categories; "
            'pager.convert(..., mode="append") adds new texts'
        )
    return found


def _whole(name: str, what: str, value: Any, kinds: str = "") -> NDArray[Any]:
    shape, dtype, fetch = take_array(name, value)
    if len(shape) != 1 or (kinds and shape[0] and dtype.kind not in kinds):
        raise ValueError(
            f"the {what} of field {name!r} must be a vector{' of integers' if kinds else ''}, "
            f"not {dtype} of shape {shape}"
        )
    return fetch(0, shape[0])


def _offsets(name: str, value: Any, items: int) -> Int64s:
    offsets = _whole(name, "offsets", value, "iu").astype(np.int64)
    if not len(offsets):
        raise ValueError(f"field {name!r} has no offsets; it needs one more than it has rows")
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1])):
        row = int(falls[0])
        raise ValueError(
            f"the offsets of field {name!r} fall from {offsets[row]} to {offsets[row + 1]} "
            f"at row {row}"
        )
    if offsets[0] < 0 or offsets[-1] > items:
        raise ValueError(
            f"the offsets of field {name!r} run from {offsets[0]} to {offsets[-1]}, "
            f"but there are {items} values"
        )
    return offsets


def _ragged_column(name: str, value: Ragged) -> GivenField:
    shape, dtype, fetch = take_array(name, value.values)
    if 0 in shape[1:] or len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"the values of the ragged field {name!r} cannot have the shape {shape}")
    offsets = _offsets(name, value.offsets, shape[0])
    return GivenField(
        Field("ragged", dtype, (None, *shape[1:])), len(offsets) - 1, [fetch], offsets
    )


def _as_csr(name: str, value: Any) -> Csr | None:
    tensor = frameworks.is_tensor(value) and "sparse" in str(value.layout)
    if not (tensor or isinstance(value, Csr) or hasattr(value, "tocsr")):
        return None
    if len(value.shape) != 2:
        raise ValueError(f"the sparse field {name!r} must be a matrix, not of shape {value.shape}")
    if tensor:
        value = value.detach().to_sparse_csr()
        return Csr(value.values(), value.col_indices(), value.crow_indices(), value.shape)
    value = value if isinstance(value, Csr) else value.tocsr()
    return Csr(value.data, value.indices, value.indptr, value.shape)


def _sparse_column(name: str, csr: Csr) -> GivenField:
    rows, width = csr.shape
    data, indices = _whole(name, "data", csr.data), _whole(name, "indices", csr.indices, "iu")
    offsets = _offsets(name, csr.indptr, len(data))
    if (len(offsets), len(indices)) != (rows + 1, len(data)):
        raise ValueError(
            f"field {name!r} has {rows} rows and {len(data)} values, which do not fit its "
            f"{len(offsets)} offsets and {len(indices)} indices"
        )
    data, indices = data[offsets[0] : offsets[-1]], indices[offsets[0] : offsets[-1]]
    for index in (int(indices.min()), int(indices.max())) if len(indices) else ():
        if not 0 <= index < width:
            raise ValueError(f"field {name!r} has an entry in column {index}, of {width} columns")
    field = Field("sparse", data.dtype.newbyteorder("="), (width,))
    indices = indices.astype(field_vectors(field)[1].dtype, copy=False)
    offsets, indices, data = _canonical(offsets - offsets[0], indices, data)
    return GivenField(field, rows, [lambda a, b: indices[a:b], lambda a, b: data[a:b]], offsets)


def _canonical(
    offsets: Int64s, indices: NDArray[Any], data: NDArray[Any]
) -> tuple[Int64s, NDArray[Any], NDArray[Any]]:
    """Sorts each row's columns and sums duplicates, as the frameworks' sparse types need."""
    opens_row = np.zeros(len(indices) + 1, bool)
    opens_row[offsets] = True
    if (opens_row[1:-1] | (indices[1:] > indices[:-1])).all():
        return offsets, indices, data
    order = np.lexsort((indices, opens_row[:-1].cumsum()))
    indices = indices[order]
    kept = np.flatnonzero(opens_row[:-1] | np.append(True, indices[1:] != indices[:-1]))
    summed = np.add.reduceat(data[order], kept).astype(data.dtype)
    return kept.searchsorted(offsets), indices[kept], summed
