"""The cells of a CSV column that pyarrow could not read as numbers by itself."""

import contextlib
import dataclasses
import datetime
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...lazy import lazy
from ..arrow_cells import cells_of
from ..contents import Cells
from .layout import MISSING_NUMBERS

_INTEGER = r"^-?[0-9]+$"
_FLOAT = r"(?i)^-?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
_COMMA_FLOAT = r"(?i)^-?[0-9]*,[0-9]+(e[-+]?[0-9]+)?$"
_GROUPED = r"^-?[1-9][0-9]{0,2}([,.' \x{a0}\x{202f}\x{2019}][0-9]{3})+([.,][0-9]+)?$"
_WITH_UNIT = r"^(-?[$€£¥] ?-?[0-9][0-9., ]*|-?[0-9][0-9., ]*[\x{a0}\x{202f}]?[%$€£¥]|\([0-9.,]+\))$"
_FEW_WORDS = 3
_TIMES = (pa.date32(), pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))


class Doubt(Exception):
    """A cell, and what is the matter with it."""


@dataclasses.dataclass
class Spelling:
    """How one file writes its numbers. Threads share it."""

    sep: str
    decimal: str | None
    thousands: str | None
    missing: tuple[str, ...]
    own_missing: bool  # the user has listed them all
    date_format: str | None  # for any column that fits it
    date_formats: dict[str, str]  # by column
    skips_blank_rows: bool
    listed_missing: tuple[str, ...]  # those among `missing` that the user has named
    marks: dict[str, str] = dataclasses.field(default_factory=dict)  # a cell with each mark

    @lazy
    def missing_numbers(self) -> list[int | float]:
        """The missing values that are numbers, so that -999 is missing however it is written."""
        spelled = [word for word in self.missing if re.fullmatch(_FLOAT, word)]
        return [int(word) if re.fullmatch(_INTEGER, word) else float(word) for word in spelled]


def _matches(words: Any, pattern: str) -> Any:
    return pc.match_substring_regex(words, pattern)


def _first(words: Any, mask: Any) -> str | None:
    found = words.filter(mask)
    return found[0].as_py() if len(found) else None


def _blanked(words: Any, mask: Any) -> Any:
    return pc.if_else(mask, pa.scalar(None, words.type), words)


def read_words(
    column: Any, spelling: Spelling, is_text: bool, date_format: str | None = None
) -> Cells | str:
    """The cells of a column of strings, or why it cannot be a field.

    Each distinct cell is looked at once.
    """
    coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    words = pc.utf8_trim_whitespace(coded.dictionary)
    words = _blanked(words, pc.is_in(words, pa.array(spelling.missing, words.type)))
    values = None if is_text or date_format else _values(words, coded.indices, spelling)
    if date_format and not is_text and (values := _formatted(words, date_format)) is None:
        raise Doubt(words.drop_null()[0].as_py(), f"does not fit {date_format=}")
    if values is None:
        return cells_of(pa.DictionaryArray.from_arrays(coded.indices, words))
    return values if isinstance(values, str) else cells_of(values.take(coded.indices))


def first_padded(column: Any, spelling: Spelling) -> str | None:
    """A cell of a column of dictionaries that is a number with leading zeros, if it has any."""
    for chunk in column.chunks:
        words = pc.utf8_trim_whitespace(chunk.dictionary)
        words = _blanked(words, pc.is_in(words, pa.array(spelling.missing, words.type)))
        if cell := _first(words, _matches(words, r"^0[0-9]+(\.[0-9]+)?$")):
            return cell
    return None


def _values(words: Any, indices: Any, spelling: Spelling) -> Any:
    """The words as an array of their type. None if they are text, or why they are neither."""
    if not spelling.own_missing:
        words = _blanked(words, pc.is_in(pc.utf8_lower(words), pa.array(MISSING_NUMBERS)))
    if words.null_count == len(words):
        return pa.nulls(len(words))
    plain = pc.replace_substring_regex(words, r"^\+", "")
    plain = pc.replace_substring(plain, "\N{MINUS SIGN}", "-")
    if spelling.thousands:
        mark = r"[ \x{a0}\x{202f}]" if spelling.thousands.isspace() else f"[{spelling.thousands}]"
        grouped = _matches(plain, rf"^-?[0-9]{{1,3}}({mark}[0-9]{{2,3}})*{mark}[0-9]{{3}}([.,]|$)")
        plain = pc.if_else(grouped, pc.replace_substring_regex(plain, mark, ""), plain)
    dotted, commas = _matches(plain, _FLOAT), _matches(plain, _COMMA_FLOAT)
    numbers = pc.or_(dotted, commas)
    if pc.all(numbers).as_py():
        return _numbers(plain, commas, spelling)
    lower = pc.utf8_lower(words)
    if pc.all(_matches(lower, "^(true|false)$")).as_py():
        return pc.equal(lower, "true")
    if spelling.date_format and (times := _formatted(words, spelling.date_format)) is not None:
        return times
    for kind in _TIMES:
        with contextlib.suppress(pa.ArrowInvalid):
            return words.cast(kind)
    _check_text(words, indices, numbers, _matches(plain, _GROUPED))
    return None


def _formatted(words: Any, date_format: str) -> Any:
    """The words as times, or None if none fits the format.

    pyarrow's own strptime would take the 31st of February for a day in March.
    """
    times, wrong = list[Any](), list[str]()
    for word in words.to_pylist():
        try:
            times.append(word and datetime.datetime.strptime(word, date_format))
        except ValueError:
            if len(wrong := [*wrong[:_FEW_WORDS], word]) > _FEW_WORDS and not any(times):
                return None
    if wrong and any(times):
        raise Doubt(wrong[0], f"does not fit {date_format=}")
    return (
        None
        if wrong
        else pa.array(times, pa.timestamp("us", "UTC" if "%z" in date_format else None))
    )


def _check_text(words: Any, indices: Any, numbers: Any, grouped: Any) -> None:
    others = pc.invert(numbers)
    odd = _first(words, others)
    if pc.all(pc.or_(numbers, grouped)).as_py() and not _are_addresses(words):
        raise Doubt(odd, "seems to have separators between thousands; name them with thousands=")
    if pc.all(pc.or_(numbers, _matches(words, _WITH_UNIT))).as_py():
        raise Doubt(odd, "is a number with a unit or a sign; take that out of the file")
    count, total = pc.sum(numbers.take(indices)).as_py(), pc.count(words.take(indices)).as_py()
    if pc.sum(others).as_py() <= _FEW_WORDS and 2 * count > total:
        raise Doubt(
            odd,
            "stands among numbers; if it means a missing value, list it in na_values=, and if its "
            "row belongs to the heading, pass over that with skiprows=",
        )


def _are_addresses(words: Any) -> bool:
    return bool(pc.all(_matches(words, r"^([0-9]+\.){3}[0-9]+$")).as_py())


def note_mark(spelling: Spelling, mark: str, cell: str) -> None:
    spelling.marks.setdefault(mark, cell)
    if spelling.decimal not in (None, mark):
        raise Doubt(
            cell,
            f"does not go with decimal={spelling.decimal!r}; if {mark!r} separates thousands, "
            "say so with thousands=",
        )
    if len(marks := dict(spelling.marks)) > 1:
        raise Doubt(
            cell,
            f"leaves the decimal mark in doubt, as the file has both {marks['.']!r} and "
            f"{marks[',']!r}; settle it with decimal= and thousands=",
        )


def _numbers(words: Any, commas: Any, spelling: Spelling) -> Any:
    integers = _matches(words, _INTEGER)
    if pc.all(integers).as_py():
        for kind in (pa.int64(), pa.uint64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return words.cast(kind)
        return "its integers fit neither int64 nor uint64"
    if cell := _first(words, pc.match_substring(words, ".")):
        note_mark(spelling, ".", cell)
    if cell := _first(words, commas):
        in_doubt = pc.all(_matches(words.filter(commas), _GROUPED)).as_py()
        if in_doubt and spelling.sep != ";" and not (spelling.decimal or "," in spelling.marks):
            raise Doubt(
                cell, "has a decimal comma or one between thousands; say decimal= or thousands="
            )
        note_mark(spelling, ",", cell)
    values = pc.replace_substring(words, ",", ".").cast(pa.float64())
    large = pc.and_(integers, pc.greater_equal(pc.abs(values), 2.0**53))
    for word in words.filter(large).to_pylist():
        if np.isinf(rounded := float(word)) or int(rounded) != int(word):
            raise Doubt(word, "would be rounded, as the fractions in its column make that float64")
    return values
