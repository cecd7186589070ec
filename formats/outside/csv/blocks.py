"""Blocks of CSV rows as cells. Each infers its own types, so that threads can share a file."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...errors import FormatError
from ..arrow_cells import cells_of
from ..arrow_strings import arrow_strings
from ..contents import CellBatch, Cells, Request
from ..text import Lines, Text
from .cells import Doubt, Spelling, first_padded, note_mark, read_words
from .layout import CsvLayout
from .rows import Rows

_SCAN_BYTES = 1 << 18
_UNQUOTED = "if quotes mean nothing in this file, say so with quoting=False"
_TOTAL = re.compile(rb'[\r\n][ "]*((?:grand )?totals?|sum|summe|gesamt)\b[^\r\n]*[\s,;]*\Z', re.I)
_DAY, _MONTH, _YEAR = "[0-3]?[0-9]", "([01]?[0-9]|[A-Z][a-z]{2,8})", "(19|20)[0-9][0-9]"
_DATE = re.compile(
    rf"({_DAY}[-/. ]{_MONTH}[-/. ]{_YEAR}|{_MONTH}[-/. ]{_DAY},?[-/. ]{_YEAR}"
    rf"|{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}/{_DAY}/[0-9][0-9])\b"
)


class Parser:
    def __init__(
        self,
        text: Text,
        sample: bytes,
        layout: CsvLayout,
        spelling: Spelling,
        request: Request,
        doubts: list[str],
    ) -> None:
        self._doubts = doubts
        self._padded: set[str] = set()
        self._text, self._layout, self._spelling, self._request = text, layout, spelling, request
        self.rows = Rows(layout)
        # Only strings need this, as all other cells lose their blanks one by one.
        self._unpads = bool(request.strings) and self.rows.has_padded_separators(sample)
        sep = re.escape(layout.sep.encode())
        self._empty_cells = rb"(?<![^\r\n])%b+[\r\n]+[^\r\n%b]" % (sep, sep)  # above other rows
        self._spare = layout.names[len(layout.names) - layout.spare :]

    def parse(self, block: Lines) -> CellBatch:
        quote = self.rows.open_quote(block.text, len(block.text)) if block.done == 1 else None
        if quote is not None:
            raise FormatError(
                f"{self._text.at(block.offset + quote)}: a quote is never closed; {_UNQUOTED}"
            )
        text = self.rows.tidy(block.text)
        text = self.rows.without_padding(text) if self._unpads else text
        cells = self._cells(text, block)
        skips = self._spelling.skips_blank_rows and _has_empty_rows(cells)
        if skips and (rest := self.rows.without_blank(text)) != text:
            cells = self._cells(rest, block)
            has_gaps = any(_missing_cells(each) is not None for each in cells.values())
            if has_gaps and re.search(self._empty_cells, text):
                self._doubts.append(
                    f"{self._text.path}: rows whose cells are all empty were dropped; if they are "
                    "rows of missing values, keep them with skip_blank_lines=False"
                )
        if block.done == 1 and (total := _TOTAL.search(text[-4096:])):
            self._doubts.append(
                f"{self._text.path}: its last row, which starts with {total[1].decode()!r}, is "
                "read as values; if it sums up the others, drop it with subset(slice(-1))"
            )
        return CellBatch(cells, block.done)

    def _table(self, text: bytes, block: Lines, names: list[str], texts: Iterable[str]) -> Any:
        layout, spelling, wrong = self._layout, self._spelling, []

        def odd_row(row: Any) -> str:
            line = row.text.strip()
            if not line.strip(f'{layout.sep} \t"') or (
                line[0] == "#" and (row.actual_columns == 1 or layout.sep == " ")
            ):
                return "skip"
            wrong.append(row)
            return "error"

        mark = spelling.decimal or ("," if "," in spelling.marks else ".")
        types = dict.fromkeys(texts, pa.dictionary(pa.int32(), pa.string()))
        types |= dict.fromkeys(self._request.strings, pa.string())
        try:
            table = csv.read_csv(
                pa.BufferReader(text or b"\n"),
                csv.ReadOptions(
                    use_threads=False, block_size=len(text) + 2, column_names=layout.names
                ),
                csv.ParseOptions(
                    delimiter=layout.sep,
                    quote_char=layout.quoting and '"',
                    ignore_empty_lines=spelling.skips_blank_rows or len(layout.names) > 1,
                    invalid_row_handler=odd_row,
                ),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=names,
                    null_values=spelling.missing,
                    true_values=["true", "True", "TRUE"],
                    false_values=["false", "False", "FALSE"],
                    decimal_point=mark,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if not wrong:
                raise FormatError(f"{self._text.path}: {error}") from None
            row = wrong[0]
            raise FormatError(
                f"{self._at(block, row.text)}: the row {row.text!r:.100} has {row.actual_columns} "
                f"cells between {layout.sep!r}, and the first has {row.expected_columns}. If that "
                "is not how the file is laid out, say so with sep= or skiprows="
            ) from None
        return table.combine_chunks(), mark

    def _at(self, block: Lines, cell: str) -> str:
        bounds = re.escape(self._layout.sep.encode()) + rb'\r\n" \t+'
        pattern = rb"(?<![^%b])%b(?![^%b])" % (bounds, re.escape(cell.encode()), bounds)
        found = re.search(pattern, block.text)
        return self._text.at(block.offset + found.start()) if found else self._text.path

    def _cells(self, text: bytes, block: Lines) -> dict[str, Cells | str]:
        names, texts = list(self._request.names), set(self._request.texts)
        spare = [name for name in self._spare if name not in names]
        dates = self._spelling.date_formats
        table, mark = self._table(text, block, names + spare, (texts | dates.keys()) & set(names))
        has_hex = any(map(pa.types.is_integer, table.schema.types)) and _has_hex(text)
        for name in spare:
            if table[name].null_count < len(table) and any(
                str(cell or "").strip() for cell in table[name].to_pylist()
            ):
                problem = (
                    f"{self._text.path}: column {name!r} has no name and starts empty, but has "
                    "values further down"
                )
                if not self._request.is_picked:
                    raise FormatError(f"{problem}; list the columns that you want in fields=")
                self._doubts.append(f"{problem}; see that no cell before it holds a separator")
        cells: dict[str, Cells | str] = {}
        for name in names:
            if name in self._request.strings:
                cells[name] = self._strings(table[name].combine_chunks(), name)
                continue
            try:
                found = self._column(table[name], mark, name in texts, dates.get(name))
                if found is None or (has_hex and pa.types.is_integer(table[name].type)):
                    again = self._table(text, block, [name], [name])[0][name]
                    found = self._column(again, mark, False)
                cells[name] = found = self._without_missing_numbers(found or "")
                if not isinstance(found, str) and found.labels is not None:
                    self._found_text(name, found.labels)
            except Doubt as doubt:
                cell, matter = doubt.args
                raise FormatError(
                    f"{self._at(block, cell)}: in column {name!r}, {cell!r} {matter}. To keep the "
                    f"column as text, name it in text="
                ) from None
        self._check_zeros(text, block, cells)
        return cells

    def _strings(self, column: Any, name: str) -> Cells:
        """The cells as they are written. Only those that the user has listed are missing."""
        if listed := self._spelling.listed_missing:
            is_missing = pc.is_in(column, pa.array(listed, column.type))
            column = pc.if_else(is_missing, pa.scalar(None, column.type), column)
        if self._layout.sep == "\t":
            has_both = pc.and_(pc.match_substring(column, "\t"), pc.match_substring(column, "\n"))
            if pc.any(has_both).as_py():
                self._doubt_quotes(name)
        return arrow_strings(column)

    def _doubt_quotes(self, name: str) -> None:
        self._doubts.append(
            f"{self._text.path}: a quoted cell of column {name!r} spans what look like "
            f"several rows; {_UNQUOTED}"
        )

    def _check_zeros(self, text: bytes, block: Lines, cells: dict[str, Cells | str]) -> None:
        """Warn once of each column of numbers in which some are written like 007."""
        numbers = [
            name
            for name, each in cells.items()
            if not (isinstance(each, str) or name in self._padded or each.labels is not None)
            and each.values.dtype.kind in "iuf"
            and not each.string_kind
        ]
        if not (numbers and _may_have_padding(text, self._layout.sep)):
            return
        table = self._table(text, block, numbers, numbers)[0]
        for name in numbers:
            if (cell := first_padded(table[name], self._spelling)) and name not in self._padded:
                self._padded.add(name)
                self._doubts.append(
                    f"{self._text.path}: column {name!r} is read as numbers, so {cell!r} loses its "
                    f"leading zeros; if it holds codes, keep them with text={[name]}"
                )

    def _found_text(self, name: str, labels: list[str | None]) -> None:
        words = list(filter(None, labels[:100]))
        if name not in self._request.texts and words and all(map(_DATE.match, words)):
            self._doubts.append(
                f"{self._text.path}: column {name!r} has dates such as {words[0]!r}, and is read "
                "as text; give their layout with date_format=, or name it in text="
            )
        if self._layout.sep == "\t" and any("\t" in w and "\n" in w for w in filter(None, labels)):
            self._doubt_quotes(name)
        self._request.texts.add(name)

    def _without_missing_numbers(self, cells: Cells | str) -> Cells | str:
        if (
            isinstance(cells, str)
            or cells.labels is not None
            or cells.values.dtype.kind not in "iuf"
        ):
            return cells
        for number in self._spelling.missing_numbers:
            if (found := cells.values == number).any():
                missing = found if cells.missing is None else found | cells.missing
                cells = dataclasses.replace(cells, missing=missing)
        return cells

    def _column(
        self, chunks: Any, mark: str, is_text: bool, date_format: str | None = None
    ) -> Cells | str | None:
        """The cells of a column that pyarrow has parsed, or None if it must be read as text."""
        column = chunks.chunk(0) if chunks.num_chunks else pa.array([], chunks.type)
        if pa.types.is_string(column.type) or pa.types.is_dictionary(column.type):
            return read_words(column, self._spelling, is_text, date_format)
        if self._spelling.date_format and pa.types.is_temporal(column.type):
            return None
        cells = cells_of(column)
        if isinstance(cells, str) or not pa.types.is_floating(column.type):
            return cells
        values = cells.present_values()
        if self._spelling.thousands or not -(2**53) < values.min() <= values.max() < 2**53:
            return None
        if mark not in self._spelling.marks:
            if not len(fractions := values[values != np.floor(values)]):
                return None  # 1.000 may be a thousand
            note_mark(self._spelling, mark, str(fractions[0]).replace(".", mark))
        return cells


def _has_hex(text: bytes) -> bool:
    """Whether the text has 0x, which pyarrow takes for an integer and lets wrap around."""
    if b"x" not in text and b"X" not in text:
        return False
    letters = np.frombuffer(text, np.uint8)
    return bool(((letters[1:] | 0x20 == ord("x")) & (letters[:-1] == ord("0"))).any())


def _may_have_padding(text: bytes, sep: str) -> bool:
    """Whether any cell looks like 007 or 007.5. This spares parsing most blocks twice."""
    if re.match(rb"0[0-9]", text):
        return True
    letters = np.frombuffer(text, np.uint8)

    def is_bound(some: Any) -> Any:
        return (some == ord(sep)) | (some <= ord('"'))  # line ends, blanks and quotes

    for start in range(0, len(letters), _SCAN_BYTES):  # a piece stays in the CPU's cache
        piece = letters[start : start + _SCAN_BYTES + 2]
        found = (piece[1:-1] == ord("0")) & (piece[2:] - ord("0") < 10) & is_bound(piece[:-2])
        places = np.flatnonzero(found) + start + 3  # behind the first two digits
        while len(places):
            after = letters[places.clip(max=len(letters) - 1)]
            if (is_bound(after) | (after == ord(".")) | (places >= len(letters))).any():
                return True
            places = places[after - ord("0") < 10] + 1
    return False


def _has_empty_rows(cells: dict[str, Cells | str]) -> bool:
    empty = np.True_
    for each in cells.values():
        if (missing := _missing_cells(each)) is None or not (empty := empty & missing).any():
            return False
    return True


def _missing_cells(cells: Cells | str) -> Any:
    if isinstance(cells, str):
        return None
    if cells.offsets is not None:  # strings, which may be blank if they start with no letter
        is_blank = np.diff(cells.offsets) == 0
        is_blank[~is_blank] = cells.values[cells.offsets[:-1][~is_blank]] <= ord(" ")
        return is_blank if is_blank.any() else None
    if not cells.labels or None not in cells.labels:
        return cells.missing
    return np.array([label is None for label in cells.labels])[cells.values]
