"""Objects with `__len__` and `__getitem__` whose rows are dicts or tuples, as torch's datasets."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import FormatError, PagerError, SchemaError
from ..formats.limits import MAX_NESTING
from ..formats.outside.contents import CellBatch, Cells, Contents, Member, Request
from .hugging_face import is_hugging_face
from .row_values import Value, cells_of_values, nbytes_of, plain_value

_OF_ARRAYS = ("__array__", "__dlpack__", "tocsr")
_VALUE_BYTES = 160  # about what Python adds to a value


def is_map_style(value: Any) -> bool:
    """Whether it is such an object. This reads its first row, as a list may also hold sources."""
    kind = type(value)
    if not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return False
    if isinstance(value, str | bytes | os.PathLike | Mapping):
        return False
    if any(hasattr(kind, name) for name in _OF_ARRAYS) or not len(value):
        return False
    first = value[0]
    is_row_of_values = isinstance(first, list) and not isinstance(value, list | tuple)
    return not is_hugging_face(first) and (isinstance(first, Mapping | tuple) or is_row_of_values)


def _leaves(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        yield name, value
    elif depth > MAX_NESTING:
        raise FormatError(f"{name!r:.60} nests beyond the limit of {MAX_NESTING} levels")
    else:
        for key, inner in value.items():
            yield from _leaves(f"{name}/{key}", inner, depth + 1)


class _Row(NamedTuple):
    values: dict[str, Any]  # by member; those of a plain tuple are "0", "1" and so on
    width: int | None  # of a tuple


def _row(dataset: Any, number: int, name: str) -> _Row:
    try:
        row = dataset[number]
    except Exception as error:
        error.add_note(f"This was row {number} of {name}.")
        raise
    if isinstance(row, Mapping):
        pairs: Any = row.items()
    elif isinstance(row, tuple | list):
        pairs = zip(getattr(row, "_fields", range(len(row))), row, strict=True)
    else:
        raise SchemaError(f"{name}: row {number} is {row!r:.60}, and not a dict or a tuple")
    leaves = [leaf for key, value in pairs for leaf in _leaves(str(key), value)]
    if len(values := dict(leaves)) < len(leaves):
        raise SchemaError(f"{name}: two values of row {number} have the same name")
    return _Row(values, None if isinstance(row, Mapping) else len(row))


def open_map_style(dataset: Any, name: str, rows: range) -> Contents:
    """Gives these rows. The first tells the members, and later ones may add to them."""
    first = _row(dataset, rows.start, name)
    # None may stand for a whole dict, so only in the very first row does it tell of a member.
    told = (key for key, value in first.values.items() if value is not None or not rows.start)
    members = {member: Member() for member in told}

    def batch_of(columns: dict[str, list[Value]], start: int, stop: int) -> CellBatch:
        cells: dict[str, Cells | str] = {
            member: cells_of_values(values, f"{name}: {member!r}", start)
            for member, values in columns.items()
        }
        return CellBatch(cells, (stop - rows.start) / len(rows))

    def stream(request: Request) -> Iterator[CellBatch]:
        columns, start, nbytes = dict[str, list[Value]](), rows.start, 0
        for number in rows:
            row, width = first if number == rows.start else _row(dataset, number, name)
            if None not in (width, first.width) and width != first.width:
                raise SchemaError(
                    f"{name}: row {number} has {width} values, but row {rows.start} has "
                    f"{first.width}"
                )
            late = [key for key, value in row.items() if key not in members and value is not None]
            members.update((member, Member()) for member in late)
            for member in request.names:
                try:
                    value = plain_value(member, row.get(member))
                except PagerError as error:
                    raise type(error)(f"{name}: row {number}: {error}") from error.__cause__
                columns.setdefault(member, []).append(value)
                nbytes += nbytes_of(value) + _VALUE_BYTES
            if nbytes >= request.batch_bytes or number == rows[-1]:
                yield batch_of(columns, start, number + 1)
                columns, start, nbytes = {}, number + 1, 0

    return Contents(
        name,
        members,
        inferred=True,
        stream=stream,
        make_member=lambda member: Member(),
        first_row=rows.start,
    )
