"""Objects that give their rows through Arrow's C stream interface, such as DataFrames."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

from ..formats.outside.contents import Contents, require
from ..frameworks import imported
from ..writing.tables import index_doubt
from .data_frames import Problems, objects_of_polars, pandas_tables, readable_polars

_IN_MEMORY = (("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("polars", "DataFrame"))


def is_arrow_stream(value: Any) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, imported(module, name) or ())


def _contents(name: str, schema: Any, tables: Any, problems: Problems) -> Contents:
    """Such an object keeps all its strings: as categories if it can, or else as text or bytes."""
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
            contents = _contents(self._name, *pandas_tables(value, self._name))
            if doubt := index_doubt(value):
                contents.doubts.append(f"{self._name}: its {doubt}")
            return contents
        problems = Problems()
        if _is_a(value, "polars", "DataFrame"):
            value, problems = readable_polars(value)
        if any(_is_a(value, *kind) for kind in _IN_MEMORY):
            reader = _reader(value, self._name)
            schema, batches, rows = reader.schema, iter(reader), len(value)
        else:
            self._replay = self._replay or _Replay(_reader(value, self._name))
            schema, batches, rows = self._replay.schema, self._replay.batches(scratch), 0
        if type(value).__module__.partition(".")[0] == "polars":
            problems |= objects_of_polars(schema)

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
