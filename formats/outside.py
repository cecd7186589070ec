"""The table of outside formats, and which of them a file is in."""

import functools
import os
from collections.abc import Callable

import numpy as np

from . import npy, vecs
from .arrayfile import ArrayFile
from .errors import FormatError

READERS: dict[str, Callable[[str], ArrayFile]] = {
    "npy": npy.open_npy,
    "fvecs": functools.partial(vecs.open_vecs, dtype=np.dtype(np.float32)),
    "ivecs": functools.partial(vecs.open_vecs, dtype=np.dtype(np.int32)),
    "bvecs": functools.partial(vecs.open_vecs, dtype=np.dtype(np.uint8)),
}


def _detect(path: str) -> str:
    with open(path, "rb") as file:
        if file.read(len(npy.MAGIC)) == npy.MAGIC:
            return "npy"
    extension = os.path.splitext(path)[1][1:].lower()
    if extension not in READERS:
        raise FormatError(
            f"{path}: the format is unknown. If it is one of {', '.join(READERS)}, "
            "name it with format= (--format on the command line)"
        )
    return extension


def open_outside(path: str, format: str | None = None) -> ArrayFile:
    """Open a file in the named format, or in the one its content or extension shows."""
    if format is not None and format not in READERS:
        raise ValueError(f"format must be one of {', '.join(READERS)}, not {format!r}")
    return READERS[format or _detect(path)](path)
