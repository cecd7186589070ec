"""Every error of the package. Those that data causes are defined with the formats."""

import contextlib
from collections.abc import Iterator

from .formats.errors import CorruptionError, FormatError, PagerError, SchemaError

__all__ = [
    "BudgetError",
    "CorruptionError",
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


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Add the path to an `OSError` from a call that only saw a descriptor."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            error.filename = path
        raise
