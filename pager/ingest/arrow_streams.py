"""Objects that give their rows through Arrow's C stream interface, such as DataFrames."""

import contextlib
import datetime
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from ..errors import FormatError
from ..formats.outside.contents import Contents, damage, require
from ..frameworks import imported
from ..sizes import MiB
from ..writing.tables import index_columns, index_doubt

_IN_MEMORY = (("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("polars", "DataFrame"))
_FIRST_ROWS, _TABLE_BYTES = 64, 16 * MiB  # of a slice of a DataFrame


def is_arrow_stream(value: Any) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, imported(module, name) or ())


def _contents(name: str, schema: Any, tables: Any, problems: Mapping[str, str]) -> Contents:
    """Such an object keeps all its strings: as categories if it can, or else as text or bytes.

    `problems` say why some columns cannot be fields.
    """
    from ..formats.outside.arrow_tables import open_tables

    contents = open_tables(name, schema, tables)
    contents.keeps_strings = True
    for member in contents.members.values():
        member.string_kind = "bytes" if member.is_binary else member.string_kind
        if member.replaces:
            member.by_default, contents.members[member.replaces].by_default = True, False
    for label, problem in problems.items():
        contents.members[label].problem = problem
    return contents


def _reader(value: Any, name: str) -> Any:
    pa = require("pyarrow", "arrow", name)
    try:
        return pa.RecordBatchReader.from_stream(value)
    except pa.ArrowInvalid as error:
        raise TypeError(f"{name} is no table ({error}); single columns go to pager.write") from None


def _readable_polars(frame: Any) -> tuple[Any, dict[str, str]]:
    """Empties the columns that Arrow has no type for, and says why by their names.

    Polars would give Python's objects as their addresses.
    """
    import pyarrow as pa

    problems = {}
    for column in frame.head(0):
        with contextlib.suppress(pa.ArrowInvalid):
            if not column.dtype.is_object() and pa.chunked_array(column).type:
                continue
        problems[column.name] = f"Arrow has no type for Polars' {column.dtype}"
    return frame.with_columns(**dict.fromkeys(problems)), problems


class _Replay:
    """A stream that may give its rows only once. A file without a name keeps what has been read."""

    def __init__(self, reader: Any) -> None:
        self._reader, self.schema = reader, reader.schema
        self._file: IO[bytes] | None = None
        self._ends: list[int] = []  # of each batch, in the file

    def batches(self, folder: str | None) -> Iterator[Any]:
        """Yields all batches from the first on. Only one such iterator may be in use at a time."""
        import pyarrow as pa

        file = self._file = self._file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        file.seek(0)
        for end in self._ends:
            yield pa.ipc.open_stream(file.read(end - file.tell())).read_next_batch()
        for batch in self._reader:
            with pa.ipc.new_stream(file, self.schema) as writer:  # with its own dictionaries
                writer.write_batch(batch)
            self._ends.append(file.tell())
            yield batch
        self._reader = ()

    @property
    def has_given_a_batch(self) -> bool:
        return bool(self._ends)

    def close(self) -> None:
        if self._file:
            self._file.close()


class ArrowStream:
    """Opens such an object for each pass of one conversion."""

    def __init__(self, value: Any, name: str) -> None:
        self._value, self._name = value, name
        self._replay: _Replay | None = None

    def open(self, scratch: str | None) -> Contents:
        pa, value = require("pyarrow", "arrow", self._name), self._value
        if _is_a(value, "pandas", "DataFrame"):
            return _open_pandas(value, self._name)
        problems = dict[str, str]()
        if _is_a(value, "polars", "DataFrame"):
            value, problems = _readable_polars(value)
        if any(_is_a(value, *kind) for kind in _IN_MEMORY):
            reader = _reader(value, self._name)
            schema, batches, rows = reader.schema, iter(reader), len(value)
        else:
            self._replay = self._replay or _Replay(_reader(value, self._name))
            schema, batches, rows = self._replay.schema, self._replay.batches(scratch), 0

        def tables(columns: list[str], members: list[str]) -> Iterator[tuple[Any, float]]:
            count = 0
            for batch in batches:
                count += len(batch)
                yield pa.Table.from_batches([batch]), count / rows if rows else 0.0

        return _contents(self._name, schema, tables, problems)

    @property
    def may_be_used_up(self) -> bool:
        return self._replay is not None and not self._replay.has_given_a_batch

    @property
    def may_have_lost_rows(self) -> bool:
        return self._replay is not None and self._replay.has_given_a_batch

    def close(self) -> None:
        if self._replay:
            self._replay.close()


def _sort_of_time(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return "times with a zone" if value.tzinfo else "times without a zone"
    if isinstance(value, datetime.timedelta):
        return "durations"
    return f"{type(value).__name__} objects"


def _mixed_times(values: Iterable[Any], kind: Any) -> str | None:
    """Says what is mixed, where Arrow would cut times to dates, or take integers for times."""
    import pyarrow as pa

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


def _open_pandas(frame: Any, name: str) -> Contents:
    """Converts a slice at a time, whereas pandas' own stream would first copy the whole frame.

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

    contents = _contents(name, schema, tables, problems)
    if doubt := index_doubt(frame):
        contents.doubts.append(f"{name}: its {doubt}")
    return contents
