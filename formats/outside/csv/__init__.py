"""CSV and TSV files, and their options."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...errors import FormatError
from ..ahead import ahead, map_ahead
from ..contents import CellBatch, Contents, Member, Request, damage, require
from ..text import NO_TEXT, Lines, Text
from .layout import MISSING, find_layout

SAMPLE_BYTES = 1 << 18


def read_sample(text: Text) -> bytes:
    """The first lines: several, however long they are."""
    sample = b""
    with contextlib.closing(text.blocks(SAMPLE_BYTES)) as blocks:
        while len(sample.splitlines()) < 8 and (block := next(blocks, None)):
            sample += block.text
    return sample


def _character(value: str | None, name: str, allowed: str | None = None) -> str | None:
    value = {"\\t": "\t", "tab": "\t", "\\s+": " "}.get(value or "", value)
    if value is not None and not (
        isinstance(value, str)
        and len(value) == 1
        and (value in allowed if allowed else value.isascii() and value not in '"\r\n')
    ):
        raise ValueError(
            f"{name} must be one {f'of {allowed!r}' if allowed else 'character'}, not {value!r}"
        )
    return value


def _header(header: Any) -> bool | None:
    """As pandas has it, None means that there is none and 0 that it is the first row."""
    if header is None or isinstance(header, bool):
        return bool(header)
    if header in (0, "infer"):
        return True if header == 0 else None
    raise ValueError(f"header must be True or False, not {header!r}; skiprows= passes over lines")


def open_csv(
    path: str,
    *,
    sep: str | None = None,
    header: Any = "infer",
    skiprows: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    na_values: str | Iterable[str] = (),
    keep_default_na: bool = True,
    text: str | Iterable[str] = (),
    date_format: str | Mapping[str, str] | None = None,
    quoting: bool = True,
    skip_blank_lines: bool = True,
) -> Contents:
    require("pyarrow.csv", "arrow", path)
    from .blocks import Parser
    from .cells import Spelling

    sep, decimal = _character(sep, "sep"), _character(decimal, "decimal", ".,")
    thousands = _character(thousands, "thousands", ".,' _")
    decimal = decimal or {".": ",", ",": "."}.get(thousands or "")
    if decimal is not None and decimal == thousands:
        raise ValueError(f"decimal and thousands cannot both be {decimal!r}")
    missing = (*(MISSING if keep_default_na else [""]), *_strings(na_values))
    source = Text(path, encoding)
    sample = read_sample(source)
    if b"\0" in sample and encoding is None:
        raise FormatError(
            f"{path}: it has NUL bytes, so it is not text; if it is, name its encoding with "
            "encoding="
        )
    layout = find_layout(path, sample, sep, _header(header), skiprows, missing, bool(quoting))
    dates = dict(date_format) if isinstance(date_format, Mapping) else {}
    if unknown := [name for name in (*_strings(text), *dates) if name not in layout.names]:
        raise ValueError(f"{path}: the options name {unknown}, but the columns are {layout.names}")
    any_date = date_format if isinstance(date_format, str) else None

    doubts = list(layout.doubts)

    def stream(request: Request) -> Iterator[CellBatch]:
        request.texts.update(_strings(text))
        spelling = Spelling(
            layout.sep,
            decimal,
            thousands,
            missing,
            not keep_default_na,
            any_date,
            dates,
            skip_blank_lines,
            tuple(_strings(na_values)),
        )
        parser = Parser(source, sample, layout, spelling, request, doubts)
        nbytes = request.batch_bytes // 4
        nbytes *= min(len(layout.names) // 256 + 1, 8)  # each column of each block costs time
        threads = max(min(request.threads, 4 * request.batch_bytes // nbytes), 1)
        blocks = _rows_from(source.blocks(nbytes, parser.rows.last_end), layout.start)
        with damage(path):
            yield parser.parse(next(blocks, NO_TEXT))  # tells which columns are text
            yield from map_ahead(parser.parse, ahead(blocks, (threads + 1) // 2), threads)

    named = len(layout.names) - layout.spare
    members = {
        name: Member(by_default=at < named, may_be_text=True)
        for at, name in enumerate(layout.names)
    }
    return Contents(path, members, inferred=True, stream=stream, doubts=doubts)


def _strings(values: Any) -> list[str]:
    if isinstance(values, Mapping):
        raise TypeError(f"na_values= and text= take lists, not {values!r}")
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [str(value) for value in ([values] if is_one else values)]


def _rows_from(blocks: Iterator[Lines], start: int) -> Iterator[Lines]:
    for block in itertools.dropwhile(lambda b: b.offset + len(b.text) <= start, blocks):
        skipped = max(start - block.offset, 0)
        yield Lines(block.text[skipped:], block.offset + skipped, block.done)
