"""Reads the start of each row of a field, and spells it out in a few printable characters."""

import codecs
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.brief import cut_to
from ..formats.schema import STRING_KINDS, Field, coded_columns, row_bytes, time_dtype
from ..order.along import MAX_LEVELS
from ..order.reshaping import sub_tensors_of
from ..plan.host_fields import string_error
from ..plan.on_host import ragged_offsets, read_vectors
from ..plan.selection import Selection
from ..sizes import KiB, format_size
from ..values import NOT_UTF8

MOST_CHARACTERS = 40  # of a text or a name
_MOST_VALUES = 4  # of an array
_MOST_BYTES = 8
_WHOLE_ROW_BYTES = 64 * KiB  # a dense row of up to this size is read whole


def cells_of(selection: Selection) -> list[str]:
    """Give a cell for each row of a selection that has one field."""
    (field,) = selection.viewed_fields.values()
    if not selection.view.rows:
        return []
    if field.kind == "dense":
        rows, size = _dense_starts(selection, field), math.prod(field.shape)
        cells = (_spelled(row[:_MOST_VALUES], field) for row in rows)
        return [f"[{_series(cell, size)}]" if field.shape else cell[0] for cell in cells]
    lengths, item_size = np.diff(ragged_offsets(selection)[0]).tolist(), math.prod(field.shape[1:])
    items = {"text": 4 * MOST_CHARACTERS, "bytes": _MOST_BYTES}.get(field.kind)
    items = items or -(-_MOST_VALUES // item_size)
    offsets, *vectors = read_vectors(selection, np.zeros, range(items))
    starts = [[vector[a:b] for vector in vectors] for a, b in itertools.pairwise(offsets)]
    if field.kind not in STRING_KINDS:
        return list(map(_items_cell, itertools.repeat(field), starts, lengths))
    raw = [values.tobytes() for (values,) in starts]
    if field.kind == "bytes":
        return list(map(_bytes_cell, raw, lengths))
    return list(map(_text_cell, itertools.repeat(selection), itertools.count(), raw, lengths))


def _dense_starts(selection: Selection, field: Field) -> NDArray[Any]:
    """Read a matrix with at least the first few elements of each row."""
    view, (name,) = selection.view, selection.fields
    has_level_left = not view.along or len(view.along.levels) < MAX_LEVELS
    size = math.prod(field.shape)
    if row_bytes(field) > _WHOLE_ROW_BYTES and has_level_left and not view.line:
        elements = sub_tensors_of(view, selection.fields, name, [])
        firsts, size = np.arange(view.rows) * size, _MOST_VALUES
        selection = selection.with_view(elements.take(firsts, firsts + size))
    return read_vectors(selection, np.zeros)[0].reshape(view.rows, size)


def _quoted(text: str) -> str:
    return cut_to(repr(text[:MOST_CHARACTERS]), MOST_CHARACTERS)


def _spelled(values: NDArray[Any], field: Field) -> list[str]:
    """Spell out the first elements of a row."""
    if (times := time_dtype(field)) is not None:
        return list(map(str, values.view(times)))
    coded = dict(coded_columns(field))
    return [_value(value, coded.get(at, coded.get(None))) for at, value in enumerate(values)]


def _value(value: Any, categories: Sequence[str] | None) -> str:
    number = value.item()
    if categories is not None and isinstance(number, int | float):
        if number == -1 or math.isnan(number):
            return "missing"
        if 0 <= number < len(categories) and number == int(number):
            return _quoted(categories[int(number)])
    return str(number) if isinstance(number, int) else f"{number:.6g}"


def _series(shown: list[str], count: int) -> str:
    """Join the first of `count` elements, as far as they fit in a cell."""
    while len(shown) > 1 and len(", ".join(shown)) > MOST_CHARACTERS:
        shown = shown[:-1]
    return ", ".join(shown + ["..."] * (count > len(shown)))


def _items_cell(field: Field, start: list[NDArray[Any]], length: int) -> str:
    shown = _spelled(start[-1].ravel()[:_MOST_VALUES], field)
    if field.kind == "sparse":
        entries = [f"{column}: {value}" for column, value in zip(start[0], shown, strict=True)]
        cell = f"{{{_series(entries, length)}}}"
    else:
        cell = f"[{_series(shown, length * math.prod(field.shape[1:]))}]"
    return f"{cell} ({length:,})" if cell[-4:-1] == "..." else cell


def _bytes_cell(start: bytes, length: int) -> str:
    return repr(start) if len(start) == length else f"{start!r}... ({format_size(length)})"


def _text_cell(selection: Selection, row: int, start: bytes, length: int) -> str:
    try:
        text = codecs.utf_8_decode(start, "strict", len(start) == length)[0]
    except UnicodeDecodeError:
        raise string_error(selection, next(iter(selection.fields)), row, NOT_UTF8) from None
    cell = _quoted(text)
    return f"{cell} ({format_size(length)})" if cell.endswith("...") else cell
