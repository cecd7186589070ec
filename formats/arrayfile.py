"""What every reader of an outside format provides."""

import dataclasses
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .errors import CorruptionError
from .schema import Field


@dataclasses.dataclass(frozen=True)
class ArrayFile:
    """A file whose header has been read and checked. It holds no descriptor."""

    path: str
    fields: dict[str, Field]
    rows: int
    read: Callable[[int, int], dict[str, NDArray[Any]]]  # the rows from start up to stop


def read_exactly(file: BinaryIO, offset: int, nbytes: int) -> NDArray[np.uint8]:
    """Read from a buffered file, which only comes up short at its end."""
    file.seek(offset)
    data = file.read(nbytes)
    if len(data) != nbytes:
        raise CorruptionError(
            f"{file.name}: the file is cut short: {nbytes} bytes are needed at offset {offset}, "
            f"and {len(data)} remain"
        )
    return np.frombuffer(data, np.uint8)
