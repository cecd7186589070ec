"""Objects that give their rows through Arrow's C stream interface, such as DataFrames."""

import datetime
import tempfile
from collections.abc import Iterable, Iterator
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


def _contents(name: str, schema: Any, tables: Any) -> Contents:
    """Such an object keeps all its strings: as categories if it can, or else as text or bytes."""
    from ..formats.outside.arrow_tables import open_tables

    contents = open_tables(name, schema, tables)
    contents.keeps_strings = True
    for member in contents.members.values():
        member.string_kind = "bytes" if member.is_binary else member.string_kind
        if member.replaces:
            member.by_default, contents.members[member.replaces].by_default = True, False
    return contents


def _reader(value: Any, name: str) -> Any:
    pa = require("pyarrow", "arrow", name)
    try:
        return pa.RecordBatchReader.from_stream(value)
    except pa.ArrowInvalid as error:
        raise TypeError(f"{name} is no table ({error}); single columns go to pager.write") from None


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

        return _contents(self._name, schema, tables)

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

    while pa.types.is_list(kind):
        kind = kind.value_type
        values = (item for row in values if row is not None for item in row if item is not None)
    if pa.types.is_temporal(kind) and len(sorts := set(map(_sort_of_time, values))) > 1:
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
                if problem := _mixed_times(column.dropna().to_numpy(), kind):
                    problems[label] = problem
            else:
                kind = pa.array(column[:0], from_pandas=True).type
        except (pa.ArrowException, TypeError, ValueError) as error:
            kind, problems[label] = pa.null(), f"Arrow has no type for it: {error}"
        fields.append((label, kind))
    schema, by_name = pa.schema(fields), dict(named)

    def array_of(label: str, rows: slice) -> Any:
        with damage(f"{name}: column {label!r}", FormatError):
            return pa.array(by_name[label][rows], schema.field(label).type, from_pandas=True)

    def tables(columns: list[str], members: list[str]) -> Iterator[tuple[Any, float]]:
        start, step = 0, _FIRST_ROWS
        while start < len(frame):
            table = pa.table({c: array_of(c, slice(start, start + step)) for c in columns})
            start += len(table)
            yield table, start / len(frame)
            step = min(max(step * _TABLE_BYTES // max(table.nbytes, 1), 1), 8 * step)

    contents = _contents(name, schema, tables)
    for label, problem in problems.items():
        contents.members[label].problem = problem
    if doubt := index_doubt(frame):
        contents.doubts.append(f"{name}: its {doubt}")
    return contents
