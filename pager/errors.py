"""Every error of the package, and how it warns. The formats define the errors that data causes."""

import contextlib
import inspect
import warnings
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
    "warn",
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


def warn(message: str) -> None:
    """Give a `RuntimeWarning` at the line, outside this package, whose call has led to it."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)  # noqa: TID251
