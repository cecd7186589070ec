"""Cells that hold one string for each row, as the fields of text and of bytes do."""

import codecs
import itertools
from collections.abc import Sequence

import numpy as np

from .contents import Cells

_DECODED_BYTES = 1 << 20  # at a time, since the text is only checked


def string_cells(strings: Sequence[str | bytes | None], kind: str) -> Cells:
    """Makes cells of Python's strings. None stands for a missing one.

    A lone surrogate is kept, so that `first_invalid_row` finds it.
    """
    rows = [s.encode(errors="surrogatepass") if isinstance(s, str) else s or b"" for s in strings]
    absent = np.array([string is None for string in strings], bool)
    return Cells(
        np.frombuffer(b"".join(rows), np.uint8),
        offsets=np.append(0, np.fromiter(map(len, rows), np.int64, len(rows)).cumsum()),
        absent=absent if absent.any() else None,
        string_kind=kind,
    )


def strings_in(cells: Cells) -> list[bytes]:
    """The string of each row. A missing one is empty."""
    assert cells.offsets is not None
    joined = cells.values.tobytes()
    return [joined[start:stop] for start, stop in itertools.pairwise(cells.offsets.tolist())]


def first_invalid_row(cells: Cells) -> int | None:
    """The first row whose string is not UTF-8, if there is one."""
    assert cells.offsets is not None
    values, offsets = cells.values, cells.offsets
    if values.max(initial=0) < 0x80:
        return None
    starts = offsets[offsets < len(values)]
    if (values[starts] & 0xC0 != 0x80).all() and _is_utf8(values.data):  # no letter spans two rows
        return None
    bounds = enumerate(itertools.pairwise(offsets.tolist()))
    return next(row for row, (start, stop) in bounds if not _is_utf8(values[start:stop].data))


def _is_utf8(raw: memoryview) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(raw), _DECODED_BYTES):
            decoder.decode(raw[start : start + _DECODED_BYTES])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def printable_name(name: str) -> str:
    r"""A file's name as valid text. A byte that is not UTF-8 is spelled as in `\xe9`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
