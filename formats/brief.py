"""Short forms of values that may be of any size, for reprs."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any

_MOST_CHARACTERS = 80
_MOST_ELEMENTS = 12  # of an array that is shown with its values
_LISTED_CHARACTERS = 240

_REPR = reprlib.Repr()
_REPR.maxlevel, _REPR.maxstring, _REPR.maxother = 3, 40, _MOST_CHARACTERS


def cut_to(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def brief(value: Any) -> str:
    """Give a value's repr, with no more than its start if that is long."""
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and hasattr(value, "dtype") and math.prod(shape) > _MOST_ELEMENTS:
        return f"<{value.dtype}{list(shape)}>"
    return cut_to(_REPR.repr(value), _MOST_CHARACTERS)


def listed(entries: Iterable[str], count: int) -> str:
    """Join the first few of `count` entries, and say how many more there are."""
    shown: list[str] = []
    for entry in entries:
        if shown and sum(map(len, shown)) + 2 * len(shown) + len(entry) > _LISTED_CHARACTERS:
            return f"{', '.join(shown)} and {count - len(shown):,} more"
        shown.append(entry)
    return ", ".join(shown)
