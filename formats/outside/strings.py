"""Cells that hold one string for each row, as the fields of text and of bytes do."""

import itertools
from collections.abc import Sequence

import numpy as np

from .contents import Cells


def string_cells(strings: Sequence[str | bytes | None], kind: str) -> Cells:
    """Makes cells of Python's strings. None stands for a missing one.

    A lone surrogate is kept, so that the check of text finds it.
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


def printable_name(name: str) -> str:
    r"""A file's name as valid text. A byte that is not UTF-8 is spelled as in `\xe9`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
