"""Arrow's columns as members and cells. Import this only once pyarrow is known to exist."""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import FormatError
from .arrow_strings import arrow_strings, file_cells, is_embedded_file, string_kind_of
from .contents import Binary, Cells, Member, plain_attrs
from .tree import KIND, OWN

LIBRARIES_KEYS = ("ARROW:", "PARQUET:", "pandas", "org.apache.spark")  # their starts, in metadata
_is = pa.types
_TEXTS = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
_LISTS = (_is.is_list, _is.is_large_list, _is.is_list_view, _is.is_large_list_view)
_EXACT_DIGITS = 15  # that a float64 keeps
_EXACT_POWER = 22  # the highest power of ten that is a float64

Route = tuple[str | int, ...]  # a column's name, then the positions within structs


def attrs_of(metadata: Any) -> dict[str, Any]:
    """An export has put the attributes that are no strings together, as JSON."""
    pairs = ((key.decode(errors="replace"), value) for key, value in (metadata or {}).items())
    attrs = {key: value for key, value in pairs if not key.startswith(LIBRARIES_KEYS)}
    with contextlib.suppress(KeyError, ValueError, TypeError, RecursionError):
        texts = {key: value for key, value in attrs.items() if key != OWN}
        return plain_attrs(dict(**texts, **json.loads(attrs[OWN])))  # unless a key is in both
    return plain_attrs(attrs)


def _exported_kind(field: Any) -> str | None:
    """The kind that an export has noted of a column, unless its type has been changed since."""
    is_list = any(test(field.type) for test in _LISTS)
    kind = "ragged" if is_list else string_kind_of(field.type)
    return kind if kind and (field.metadata or {}).get(KIND.encode()) == kind.encode() else None


def _file_member(name: str) -> Member:
    why_not = f"holds files, and is no field unless kinds={{{name!r}: 'bytes'}} or fields= names it"
    return Member(by_default=False, why_not=why_not, string_kind="bytes", replaces=f"{name}/bytes")


def schema_members(schema: Any, path: str) -> tuple[dict[str, Member], dict[str, Route]]:
    members, routes = dict[str, Member](), dict[str, Route]()

    def add(name: str, field: Any, route: Route) -> None:
        if _is.is_struct(field.type):
            for at, inner in enumerate(field.type):
                add(f"{name}/{inner.name}", inner, (*route, at))
            if is_embedded_file(field.type) and name not in members:
                members[name], routes[name] = _file_member(name), route
            return
        if name in members:
            raise FormatError(f"{path}: it has more than one column named {name!r}")
        zone = {"timezone": field.type.tz} if getattr(field.type, "tz", None) else {}
        if isinstance(field.type, pa.ExtensionType):  # pandas has registered its own
            kind, stated = field.type.extension_name, field.type.__arrow_ext_serialize__()
        else:
            keys = b"ARROW:extension:name", b"ARROW:extension:metadata"
            named, stated = ((field.metadata or {}).get(key, b"") for key in keys)
            kind = named.decode(errors="replace")
        if kind == "pandas.period":
            zone = {"units": f"periods of {stated.decode(errors='replace')}"}
        exported = _exported_kind(field)
        metadata = {k: v for k, v in (field.metadata or {}).items() if k != KIND.encode()}
        members[name] = Member(
            attrs=attrs_of(metadata if exported else field.metadata) | zone,
            is_decimal="decimal" in str(field.type),
            is_binary=string_kind_of(field.type) == "bytes",
            string_kind=None if exported == "ragged" else exported,
            ragged=exported == "ragged",
        )
        routes[name] = route

    for field in schema:
        add(field.name, field, (field.name,))
    return members, routes


def batch_cells(
    batch: Any, names: Iterable[str], routes: dict[str, Route], strings: Collection[str] = ()
) -> dict[str, Cells | str]:
    """The cells of these members. Those in `strings` get no labels."""
    cells: dict[str, Cells | str] = {}
    for name in names:
        column, *inner = routes[name]
        array = batch.column(column)
        for at in inner:
            array = array.flatten()[at]
        if is_embedded_file(array.type):
            cells[name] = file_cells(array)
        elif name in strings and string_kind_of(array.type):
            cells[name] = arrow_strings(array)
        else:
            cells[name] = cells_of(array)
    return cells


def no_rows(schema: Any) -> Any:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _missing(array: Any) -> NDArray[np.bool_] | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _fixed(array: Any, dtype: Any) -> NDArray[Any]:
    """The array's own memory, with anything at all where values are missing."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def cells_of(array: Any) -> Cells | str:
    kind = array.type
    if _is.is_integer(kind) or _is.is_floating(kind):
        letter = "f" if _is.is_floating(kind) else "i" if _is.is_signed_integer(kind) else "u"
        return Cells(_fixed(array, f"{letter}{kind.byte_width}"), _missing(array))
    if _is.is_boolean(kind):
        return Cells(array.fill_null(False).to_numpy(zero_copy_only=False), _missing(array))
    if _is.is_null(kind):
        return Cells(np.zeros(len(array)), np.ones(len(array), bool), untyped=True)
    if _is.is_dictionary(kind):
        return (
            _coded(array) if str(kind.value_type) in _TEXTS else cells_of(array.dictionary_decode())
        )
    if str(kind) in _TEXTS:
        plain = array.cast(pa.large_binary()) if str(kind).endswith("view") else array
        return _coded(plain.dictionary_encode())
    if _is.is_temporal(kind) and not _is.is_interval(kind):
        unit = getattr(kind, "unit", "D" if _is.is_date32(kind) else "ms")
        letter = "M" if _is.is_timestamp(kind) or _is.is_date(kind) else "m"
        counts = _fixed(array, f"i{kind.byte_width}").astype(np.int64, copy=False)
        return Cells(counts.view(f"{letter}8[{unit}]"), _missing(array))
    if _is.is_decimal(kind):
        return _decimals(array)
    if _is.is_fixed_size_list(kind) or any(test(kind) for test in _LISTS):
        return _lists(array)
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(array)
    if isinstance(kind, pa.BaseExtensionType):
        return cells_of(array.storage)
    if _is.is_run_end_encoded(kind):
        return cells_of(pc.run_end_decode(array))
    if _is.is_fixed_size_binary(kind):
        return Binary(f"it holds {kind}")
    return f"its type, {kind}, is not supported"


def _coded(array: Any) -> Cells | str:
    try:
        labels = array.dictionary.cast(pa.large_binary()).cast(pa.large_string()).to_pylist()
    except pa.ArrowInvalid:
        return Binary("it holds bytes that are not UTF-8 text")
    codes = array.indices.cast(pa.int32()).fill_null(0).to_numpy()
    return Cells(codes, _missing(array.indices), labels)


def _decimals(array: Any) -> Cells | str:
    """Decimals are judged by their values, so that the width of their type does not matter."""
    scale, missing = array.type.scale, _missing(array)
    if array.type.byte_width < 16:
        array = array.cast(pa.decimal128(array.type.precision, scale))
    if scale <= 0:
        try:
            return Cells(array.cast(pa.int64()).fill_null(0).to_numpy(), missing)
        except pa.ArrowInvalid:
            return "it has decimals with more digits than int64 keeps"
    if scale <= _EXACT_POWER:
        words = _fixed(array, np.dtype((np.int64, (array.type.byte_width // 8,))))
        digits = words[:, 0] if missing is None else np.where(missing, 0, words[:, 0])
        is_short = (words[:, 1:] == words[:, :1] >> 63).all(axis=1)
        is_short &= (digits > -(10**_EXACT_DIGITS)) & (digits < 10**_EXACT_DIGITS)
        if (is_short if missing is None else is_short | missing).all():
            return Cells(digits / 10.0**scale, missing)
    written = array.cast(pa.string())
    mantissas = pc.replace_substring_regex(written, r"E.*", "")
    significant = pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")
    if len(long := written.filter(pc.greater(pc.binary_length(significant), _EXACT_DIGITS))):
        return f"it has decimals with more digits than float64 keeps, such as {long[0]}"
    return Cells(written.cast(pa.float64()).fill_null(0).to_numpy(), missing)


def _lists(array: Any) -> Cells | str:
    items = cells_of(array.flatten())
    if isinstance(items, str):
        return str(items)  # and no `Binary`, since a field of bytes takes no lists
    if items.offsets is not None:  # the inner lists must make further axes
        lengths = np.diff(items.offsets)
        if items.absent is not None or (lengths != lengths[:1]).any():
            return "its inner lists differ in length"
        if not len(lengths):
            items = Cells(np.zeros(0), untyped=True)
        else:
            items = items.as_rows(int(lengths[0]))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = np.append(0, lengths.cumsum(dtype=np.int64))
    cells = dataclasses.replace(items, offsets=offsets, absent=_missing(array))
    if not _is.is_fixed_size_list(array.type):
        return cells
    return dataclasses.replace(cells.as_rows(array.type.list_size), absent=cells.absent)


def _tensors(array: Any) -> Cells | str:
    cells, kind = cells_of(array.storage), array.type
    if isinstance(cells, str):
        return cells
    axes = (0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape))))

    def shaped(values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(len(array), *kind.shape).transpose(axes)

    missing = None if cells.missing is None else shaped(cells.missing)
    return dataclasses.replace(cells, values=shaped(cells.values), missing=missing)
