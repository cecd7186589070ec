"""Every error of the package. Those that data causes are defined with the formats."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .formats.errors import CorruptionError, FormatError, PagerError, SchemaError

__all__ = [
    "BudgetError",
    "CorruptionError",
    "DecodeError",
    "DeviceError",
    "FormatError",
    "PagerError",
    "SchemaError",
    "naming",
]


class DeviceError(PagerError):
    """A GPU is missing, unusable or out of memory."""


class BudgetError(PagerError):
    """`memory` is too small for what was asked."""


class DecodeError(CorruptionError):
    """A picture is damaged, of an unknown format or too large. The pass goes on after its batch."""

    rows: list[int]  # the numbers of the batch's damaged rows
    batch: dict[str, Any]  # whole, with those pictures black


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Add the path to an `OSError` from a call that only saw a descriptor."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            error.filename = path
        raise
