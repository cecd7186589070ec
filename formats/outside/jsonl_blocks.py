"""Has pyarrow read blocks of JSON Lines. Import this only once pyarrow is known to exist."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ..errors import FormatError, SchemaError, reason_of
from .ahead import map_ahead
from .arrow_cells import batch_cells, schema_members
from .contents import CellBatch, Cells, Member, Request
from .jsonl_keys import Keys, object_in
from .text import Lines, Text, last_line_end

_SURVEY_BYTES, _SURVEY_THREADS = 1 << 20, 4
MAX_CELLS = 1 << 24  # of one piece: pyarrow gives every object a place for each of the file's keys
_STRING_OR_LONG_INTEGER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"|(?<![\w.+-])(-?\d{16,308}+)(?![\w.])', re.DOTALL
)


def open_zstd(file: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))


def _halves(lines: Lines) -> list[Lines]:
    """Two parts of whole lines, or none if there is only one line."""
    text = lines.text
    first_end = re.compile(rb"\r\n?|\n|\Z").search(text)
    assert first_end
    middle = max(last_line_end(text, len(text) // 2), first_end.end())
    if middle == len(text):
        return []
    second = Lines(text[middle:], lines.offset + middle, lines.done)
    return [lines._replace(text=text[:middle]), second]


def _has_too_many_cells(text: bytes, keys: int) -> bool:
    if len(text) * keys <= MAX_CELLS:
        return False
    return (text.count(b"{") + text.count(b"null")) * keys > MAX_CELLS


def pieces_of(text: Text, nbytes: int, keys: Keys) -> Iterator[Lines]:
    """Yields blocks of about `nbytes`, or less where many objects have few of many keys."""
    for block in text.blocks(nbytes):
        waiting = [block]
        while waiting:
            lines = waiting.pop()
            if not _has_too_many_cells(lines.text, keys.count):
                yield lines
            elif halves := _halves(lines):
                waiting += halves[::-1]
            else:
                raise FormatError(
                    f"{text.at(lines.offset)}: its objects times the file's {keys.count} keys "
                    f"exceed the limit of {MAX_CELLS}"
                )


def _read(text: bytes, schema: Any, other_keys: str) -> Any:
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_keys),
    )
    table.validate()
    return table


def _fits(lines: list[bytes], text: bytes, schema: Any) -> bool:
    """Whether each line is blank or one object, whose keys and types the schema has."""
    starts = [line.lstrip()[:1] for line in lines]
    objects = starts.count(b"{")
    if objects + starts.count(b"") < len(lines):  # some versions of pyarrow crash at a null
        return False
    try:
        return bool(_read(text, schema, "error").num_rows == objects)
    except pa.ArrowInvalid:
        return False


def find_keys(text: Text) -> Keys:
    """Reads the whole file. Only blocks that bring something new are looked at line by line."""
    keys, line = Keys(text.path), 1

    def try_schema(piece: tuple[bytes, Any]) -> tuple[bytes, int, bool]:
        lines = piece[0].splitlines()
        return piece[0], len(lines), _fits(lines, *piece)

    pieces = ((lines.text, keys.schema) for lines in pieces_of(text, _SURVEY_BYTES, keys))
    for block, count, fits in map_ahead(try_schema, pieces, _SURVEY_THREADS):
        if not fits:
            keys.learn(block, line)
        line += count
    if not keys.count:
        raise FormatError(f"{text.path}: it is empty, or none of its lines has a key")
    return keys


class Parser:
    def __init__(self, text: Text, keys: Keys) -> None:
        self._text, self._schema = text, keys.schema
        self.members, self._routes = schema_members(keys.schema, text.path)
        self.members |= {name: Member(problem=why) for name, why in keys.problems().items()}

    def parse(self, lines: Lines, request: Request) -> CellBatch:
        """Any thread may call this."""
        names = request.names
        wanted = {self._routes[name][0] for name in names}
        table = self._table(lines, pa.schema([f for f in self._schema if f.name in wanted]))
        columns = [column.combine_chunks() for column in table.columns]
        batch = pa.RecordBatch.from_arrays(columns, schema=table.schema)
        cells = batch_cells(batch, names, self._routes, request.strings)
        for name, found in cells.items():
            if isinstance(found, str) or found.string_kind:
                continue
            if found.labels is None and not found.untyped:
                if name in request.texts - request.spelled_out:
                    raise SchemaError(
                        f"{name!r} is {found.values.dtype} in {self._text.path}, but text in "
                        "another file or in the dataset"
                    )
                cells[name] = self._rounding(found, lines) or found
        return CellBatch(cells, lines.done)

    def _table(self, lines: Lines, schema: Any) -> Any:
        """Python reads what pyarrow refuses: its version 27 takes no NaN, and no line over 1 MB."""
        with contextlib.suppress(pa.ArrowInvalid):
            return _read(lines.text, schema, "ignore")
        try:
            rows = [object_in(line) for line in lines.text.splitlines() if line.strip()]
            return pa.Table.from_pylist(rows, schema)
        except (ValueError, TypeError, OverflowError) as error:
            reason = reason_of(error)
        if halves := _halves(lines):  # the half with the fault raises, and so in the end its line
            return pa.concat_tables([self._table(half, schema) for half in halves])
        raise FormatError(
            f"{self._text.at(lines.offset)}: a value does not fit the type of its key: {reason}"
        )

    def _rounding(self, cells: Cells, lines: Lines) -> str | None:
        """Names an integer that has changed by becoming a float, as the reason to refuse these."""
        if cells.values.dtype.kind != "f":
            return None
        values = cells.present_values()
        large = set(values[np.abs(values) >= 2**53].tolist())
        for match in _STRING_OR_LONG_INTEGER.finditer(lines.text) if large else ():
            if match[1] and (rounded := float(match[1])) in large and rounded != int(match[1]):
                line = self._text.line_at(lines.offset + match.start())
                return f"it has fractions, and float64 would change {int(match[1])}, in line {line}"
        return None
