"""Users' text on a terminal: escaped, and laid out in columns."""

import sys
import unicodedata
from collections.abc import Sequence


def escaped(text: str) -> str:
    """Escape what a terminal would obey rather than show. Names in files can hold anything."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable(text: str) -> str:
    """Also escape what the encoding of standard output does not have."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escaped(text).encode(encoding, "backslashreplace").decode(encoding)


def width_of(text: str) -> int:
    """Count the cells of a terminal that it takes."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = zip(row, widths, strict=True)
        lines.append("  ".join(cell + " " * (width - width_of(cell)) for cell, width in cells))
    return [line.rstrip() for line in lines]
