"""The columns of pandas and Polars in Arrow's types, unless that would change their values."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import FormatError
from ..formats.outside.contents import damage
from ..frameworks import imported
from ..sizes import MiB
from ..writing.tables import index_columns

_FIRST_ROWS, _TABLE_BYTES = 64, 16 * MiB  # of a slice of a DataFrame
_TIME_TYPES = re.compile("time|date|duration")  # as Arrow spells them

Problems = dict[str, str]  # why some columns cannot be fields, by their names


def objects_of_polars(schema: Any) -> Problems:
    """Polars gives Python's objects as their addresses, and nothing else as bytes of one size."""
    found = (field.name for field in schema if str(field.type).startswith("fixed_size_binary"))
    return dict.fromkeys(found, "it holds Python's objects")


def readable_polars(frame: Any) -> tuple[Any, Problems]:
    """Empties the columns that Arrow has no type for, and that would spoil the frame's stream."""
    import pyarrow as pa

    problems = {}
    for column in frame.head(0):
        try:
            pa.chunked_array(column)
        except pa.ArrowInvalid:
            problems[column.name] = f"Arrow has no type for Polars' {column.dtype}"
    nothing = imported("polars", "lit")(None)
    return frame.with_columns(map(nothing.alias, problems)), problems


def _sort_of_time(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return "times with a zone" if value.tzinfo else "times without a zone"
    if isinstance(value, datetime.timedelta):
        return "durations"
    return f"{type(value).__name__} objects"


def _mixed_times(values: Iterable[Any], kind: Any) -> str | None:
    """Says what is mixed, where Arrow would cut times to dates, or take integers for times."""
    import pyarrow as pa

    if not _TIME_TYPES.search(str(kind)):  # which spares most columns the walk
        return None
    is_missing = imported("pandas", "isna")
    present = (value for value in values if is_missing(value) is not True)
    if pa.types.is_list(kind):
        return _mixed_times(itertools.chain.from_iterable(present), kind.value_type)
    if pa.types.is_struct(kind):
        rows = list(present)
        found = (_mixed_times((row.get(key.name) for row in rows), key.type) for key in kind)
        return next(filter(None, found), None)
    if pa.types.is_temporal(kind) and len(sorts := set(map(_sort_of_time, present))) > 1:
        return f"it mixes {' and '.join(sorted(sorts))}; pandas.to_datetime gives one type"
    return None


def pandas_tables(frame: Any, name: str) -> tuple[Any, Any, Problems]:
    """Gives a schema, and a function for its tables, as `open_tables` takes them.

    That converts a slice at a time, whereas pandas' own stream would first copy the whole frame.
    Levels of the index that have a name are columns too.
    """
    import pyarrow as pa

    named = [(str(label), column.array) for label, column in frame.items()]
    named += [(label, level.array) for label, level in index_columns(frame)]
    fields, problems = [], {}
    for label, column in named:
        try:
            if column.dtype.kind == "O" and str(column.dtype) == "object":
                kind = pa.infer_type(column.to_numpy(), from_pandas=True)
                if problem := _mixed_times(column.to_numpy(), kind):
                    kind, problems[label] = pa.null(), problem
            else:
                kind = pa.array(column[:0], from_pandas=True).type
        except (pa.ArrowException, TypeError, ValueError) as error:
            kind, problems[label] = pa.null(), f"Arrow has no type for it: {error}"
        fields.append((label, kind))
    schema, by_name = pa.schema(fields), dict(named)

    def array_of(label: str, rows: range) -> Any:
        """An error names the first row that fails by itself."""
        values, kind = by_name[label][rows.start : rows.stop], schema.field(label).type
        place = f"row {rows.start} of " * (len(values) == 1)
        if not place:
            with contextlib.suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
                return pa.array(values, kind, from_pandas=True)
            array_of(label, rows[: len(rows) // 2]), array_of(label, rows[len(rows) // 2 :])
        with damage(f"{name}: {place}column {label!r}", FormatError):
            return pa.array(values, kind, from_pandas=True)

    def tables(columns: list[str], members: list[str]) -> Iterator[tuple[Any, float]]:
        start, step = 0, _FIRST_ROWS
        while start < len(frame):
            rows = range(start, min(start + step, len(frame)))
            table = pa.table({column: array_of(column, rows) for column in columns})
            start += len(table)
            yield table, start / len(frame)
            step = min(max(step * _TABLE_BYTES // max(table.nbytes, 1), 1), 8 * step)

    return schema, tables, problems
