"""How a CSV file is laid out, judged by its first rows: the separator, titles, the header."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import FormatError
from ..contents import check_member_count

MISSING = (
    *("", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "-NaN", "NULL", "null", "<NA>"),
    *("#N/A", "#NA", "\\N"),
)
# These are missing only among numbers, in any case. In a column of text they could be values.
MISSING_NUMBERS = (
    *("na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "#n/a"),
    *("?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "1.#qnan", "-1.#ind"),
)
NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;|, "  # the earlier wins a tie
_ROWS, _PREAMBLE_ROWS = 200, 40
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(([0-9][0-9.,' ]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|inf(inity)?)", re.I
)
_OTHER_VALUE = re.compile(r"true|false|[0-9]{1,4}([-/.:][0-9]{1,4}){1,2}([ T][-+0-9:.Z]+)?", re.I)


@dataclasses.dataclass(frozen=True)
class CsvLayout:
    sep: str  # a space stands for any run of blanks
    start: int  # the offset of the first row of values
    names: list[str]
    spare: int  # the last columns that only a trailing separator makes
    quoting: bool
    padded_quotes: bool
    doubts: list[str]


class _Row(NamedTuple):
    cells: list[str]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def _rows(lines: list[bytes], first: int, sep: str, quoting: bool = True) -> list[_Row]:
    edges = [0, *itertools.accumulate(map(len, lines))]
    texts = (line.decode() for line in lines[first:])
    if sep == " ":
        texts = (re.sub(r"[ \t]+", " ", text.strip(" \t\r\n")) + "\n" for text in texts)
    quotechar = '"' if quoting else None
    reader = csv.reader(texts, delimiter=sep, quotechar=quotechar, skipinitialspace=sep != " ")
    rows, line = [], first
    try:
        for cells in itertools.islice(reader, _ROWS):
            stop = first + reader.line_num
            rows.append(_Row([cell.strip() for cell in cells], edges[line], edges[stop]))
            line = stop
    except csv.Error:  # a very long cell; the rows before it must do
        pass
    return rows


def _width(rows: list[_Row]) -> tuple[int, int]:
    """The usual count of cells, and how many rows have it."""
    rows = [row for row in rows if row.filled]
    rows = [row for row in rows if not row.cells[0].startswith("#")] or rows
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _separator(lines: list[bytes], first: int, quoting: bool) -> str:
    scores: dict[str, tuple[int, float]] = {}
    for sep in _SEPARATORS:
        rows = _rows(lines, first, sep, quoting)
        width, count = _width(rows)
        last = [r for r in rows[1:][-20:] or rows if r.filled and not r.cells[0].startswith("#")]
        cells = [cell for row in last for cell in row.cells if cell]
        numbers = sum(map(_is_value, cells)) / max(len(cells), 1)
        are_times = any(
            _OTHER_VALUE.fullmatch(" ".join(r.cells)) and ":" in r.cells[-1] for r in last
        )
        beats_others = all(count > other for other, _ in scores.values())
        if width > 1 and (sep != " " or (beats_others and numbers > 0.6 and not are_times)):
            scores[sep] = count, numbers
    return max(scores, key=scores.__getitem__, default=NO_SEPARATOR)


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _OTHER_VALUE.fullmatch(cell))


class _Judge:
    def __init__(self, path: str, rows: list[_Row], missing: tuple[str, ...]) -> None:
        check_member_count(max((len(row.cells) for row in rows), default=0), path)
        self._path, self._missing = path, missing
        self.doubts: list[str] = []
        self.rows = [row for row in rows if row.filled]
        self._before_blank = {a.start for a, b in itertools.pairwise(rows) if not b.filled}
        self.width = _width(rows)[0]
        full = [row for row in self.rows if len(row.cells) == self.width]
        self._body = full[max(min(len(full) // 2, _PREAMBLE_ROWS), 1) :]
        self._typed = [at for at in range(self.width) if self._is_typed(at)]

    def _is_word(self, cell: str) -> bool:
        return not (cell in self._missing or cell.lower() in MISSING_NUMBERS or _is_value(cell))

    def _is_typed(self, at: int) -> bool:
        cells = [row.cells[at] for row in self._body]
        return sum(map(_is_value, cells)) > sum(map(self._is_word, cells))

    @property
    def spare(self) -> int:
        columns = reversed(range(1, self.width))
        empty = (self._body and not any(row.cells[at] for row in self._body) for at in columns)
        return len(list(itertools.takewhile(bool, empty)))

    def names(self, row: _Row) -> list[str] | None:
        """The row's cells as names of columns, or None unless it has as many as a header could."""
        cells = list(row.cells)
        if cells[0] == "#" and len(cells) == self.width + 1:  # as np.savetxt has it
            del cells[0]
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) == self.width - 1 > 1 and all(map(self._is_word, cells)):
            cells.insert(len(cells) if self.spare else 0, "")  # R names no column of row names
        return cells if len(cells) == self.width else None

    def _words(self, row: _Row) -> int:
        """Counts the row's words in those columns in which the rows below have values."""
        cells = self.names(row)
        return sum(self._is_word(cells[at]) for at in self._typed) if cells else 0

    def _is_title(self, row: _Row, above_header: bool) -> bool:
        """Whether the row is a title.

        Without a header below it, only a row with no values at all is taken for one.
        """
        first = row.cells[0]
        words = [word for cell in row.cells for word in cell.split() if self._is_word(word)]
        if first.startswith("#") and (above_header or len(row.cells) != self.width):
            return True
        if not words or (not above_header and any(map(_is_value, row.cells))):
            return False
        lone = self.width > 1 and row.filled == 1 and first
        apart = 0 in self._typed or row.start in self._before_blank
        return len(row.cells) != self.width or bool(lone and apart)

    def first_row(self) -> int:
        """The header, or else the first row of values."""
        rows = self.rows[:_PREAMBLE_ROWS]
        headers = [at for at, row in enumerate(rows) if self._words(row)]
        for at in headers:
            row, later = rows[at], [rows[other] for other in headers if other > at]
            if later and later[0] is rows[at + 1] and self._gives_way(row, later[0]):
                continue
            if all(self._is_title(r, True) or self._gives_way(r, row) for r in rows[:at]):
                return at
        for at, row in enumerate(rows):
            fills_in = not self._typed and self.names(row) and row.filled > 1
            if fills_in or not (self._is_title(row, not self._typed) or self._is_lone_title(row)):
                return at
        return 0

    def _is_lone_title(self, row: _Row) -> bool:
        """Whether the row is a title of one cell, above a table that has only text."""
        lone = row.filled == 1 < self.width - self.spare and bool(row.cells[0])
        return lone and not self._typed and any(map(self._is_word, row.cells[0].split()))

    def _gives_way(self, row: _Row, header: _Row) -> bool:
        if not self._is_word(row.cells[0]):
            return False
        apart = row.start in self._before_blank and (row.filled == 1 or not self._words(row))
        if row.filled > 1 and header.filled > self._words(header) < self._words(row):
            return False  # the other is more like a row of values with a word in it
        return (
            apart
            or row.cells[0].startswith("#")
            or row.filled < header.filled
            or len(row.cells) < len(header.cells)
        )

    def is_header(self, row: _Row) -> bool:
        cells = self.names(row) or row.cells
        values = [cell for cell in cells if _is_value(cell)]
        below = [other.cells for other in self.rows if other.start > row.start]
        recurs = any(
            self._is_word(cell) and cell == other
            for others in below
            for cell, other in zip(cells, others, strict=False)
        )
        if words := self._words(row):
            if len(values) > words and not all(cell.isdigit() for cell in values):
                raise self._doubt(row)
            return True
        if not self._typed and (not values or (below and not recurs)):
            if recurs:
                raise self._doubt(row)
            return True
        return not recurs and bool(below) and self._is_header_of_numbers(row, cells, below)

    def _is_header_of_numbers(self, row: _Row, cells: list[str], below: list[list[str]]) -> bool:
        """Whether a row with numbers is the header.

        pandas heads columns with 0, 1, 2 and so on, or years; and its index with nothing.
        """
        columns = list(zip(*(each for each in below if len(each) == len(cells)), strict=True))
        pairs = list(zip(cells, columns, strict=False))
        if pairs and not cells[0] and all(cells[1:]) and all(columns[0]):
            return True
        values = [cell for cell in cells if _is_value(cell)]
        numbers = [int(cell) for cell in values if re.fullmatch("-?[0-9]{1,9}", cell)]
        steps = {b - a for a, b in itertools.pairwise(numbers)}
        counts = len(numbers) == len(values) and len(steps) == 1 and 0 not in steps
        under = [each for cell, column in pairs if _is_value(cell) for each in column]
        fractions = bool(under) and not any(each.lstrip("-").isdigit() for each in under)
        if texts := [column for cell, column in pairs if self._is_word(cell)]:
            if counts and fractions:
                return True
            if counts or _are_headings(values):
                raise self._doubt(row)
            if all(len(column) >= max(10 * len(set(column)), 50) for column in texts):
                self._note("has words that no row below has", False)
            return False
        if (counts and (fractions or (numbers[0], *steps) == (0, 1))) or (
            cells == ["0"] and fractions
        ):
            self._note("counts upwards", fractions)
            return fractions
        return False

    def _note(self, reason: str, is_header: bool) -> None:
        self.doubts.append(
            f"{self._path}: its first row {reason}, and is taken for "
            f"{'the header' if is_header else 'values'}; settle it with header=True or header=False"
        )

    def has_values(self, row: _Row) -> bool:
        return bool(self._typed) and not self._words(row)

    def check_titles(self, at: int) -> None:
        """Raises if a row before `at`, the first with values, has several cells and so may be the
        header.
        """
        for row in self.rows[:at]:
            if row.filled > 1 and not row.cells[0].startswith("#"):
                raise FormatError(
                    f"{self._path}: the row {row.cells!s:.200} has {len(row.cells)} cells, and "
                    f"those below have {self.width}; if it is a title, pass over it with skiprows="
                )

    def _doubt(self, row: _Row) -> FormatError:
        return FormatError(
            f"{self._path}: its first row, {row.cells!s:.200}, could be the header or values; "
            "say which with header=True or header=False"
        )


def _are_headings(values: list[str]) -> bool:
    """Whether these numbers could head columns, as years, dates or wavelengths do."""
    if len(values) < 2 or len(set(values)) < len(values) or len(set(map(len, values))) > 1:
        return False
    years = all(re.match(r"(19|20)[0-9][0-9]\b", value) for value in values)
    return (years or len(values) > 5) and sorted(values) in (values, values[::-1])


def _unique(names: list[str]) -> list[str]:
    """As in pandas, a name that comes again gets a number."""
    taken, result = set(names), dict[str, None]()
    numbers = collections.defaultdict[str, Iterator[int]](lambda: itertools.count(1))
    for name in names:
        numbered = (f"{name}.{number}" for number in numbers[name])
        name = next(n for n in numbered if n not in taken) if name in result else name
        taken.add(name)
        result[name] = None
    return list(result)


def find_layout(
    path: str,
    sample: bytes,
    sep: str | None = None,
    header: bool | None = None,
    skiprows: int = 0,
    missing: tuple[str, ...] = MISSING,
    quoting: bool = True,
) -> CsvLayout:
    lines = sample.splitlines(keepends=True)
    if skiprows < len(lines) and (hint := re.fullmatch(rb'"?sep=(.)"?\s*', lines[skiprows])):
        sep, skiprows = sep or hint[1].decode(), skiprows + 1  # a line that Excel obeys
    stated, sep = sep is not None, sep or _separator(lines, skiprows, quoting)
    judge = _Judge(path, _rows(lines, skiprows, sep, quoting), missing)
    if not judge.rows:
        raise FormatError(f"{path}: the file is empty: it has neither a header nor rows")
    at = judge.first_row()
    row = judge.rows[at]
    has_header = judge.is_header(row) if header is None else header
    if judge.has_values(row) and sep != " ":
        judge.check_titles(at)
    if at and not has_header and not stated and header is None:
        _check_not_one_column(path, judge.rows[at - 1 :], sep)
    cells = (judge.names(row) or row.cells) if has_header else [""] * judge.width
    if has_header and cells[0].startswith("# "):  # as np.savetxt has it
        cells[0] = cells[0][2:]
    spare = len(list(itertools.takewhile(lambda cell: not cell, reversed(cells))))
    spare = min(spare, judge.spare, 1 if not has_header else spare)
    names = _unique([cell or str(at) for at, cell in enumerate(cells)])
    escaped = re.escape(sep).encode()
    padded = sep != " " and re.search(rb'(^|%b) +"|" +(%b|\r?$)' % (escaped, escaped), sample, re.M)
    return CsvLayout(
        sep,
        row.stop if has_header else row.start,
        names,
        spare,
        quoting,
        bool(quoting and padded),
        judge.doubts,
    )


def _check_not_one_column(path: str, rows: list[_Row], sep: str) -> None:
    pairs = (re.fullmatch(r"-?[0-9]+(,[0-9]+)?", sep.join(row.cells)) for row in rows[1:])
    if (
        sep == ","
        and len(rows[0].cells) == 1
        and not rows[0].cells[0].startswith("#")
        and all(pairs)
    ):
        raise FormatError(
            f"{path}: it could be one column with decimal commas, or two columns under a title; "
            "say which with sep=';' or sep=','"
        )
