"""Converting files of other formats into a dataset."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .dataset import Dataset
from .errors import FormatError
from .formats.outside import open_outside
from .formats.schema import check_fits, schema_row_bytes
from .progress import progress_bar
from .sizes import MiB
from .writer import write

_BATCH_BYTES = 16 * MiB

PathLike = str | os.PathLike[str]


def _natural_key(path: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def expand_paths(source: PathLike | Iterable[PathLike]) -> list[str]:
    """Paths in the order given. A pattern's matches come in natural order: 2 before 10."""
    paths = []
    for item in [source] if isinstance(source, str | os.PathLike) else source:
        path = os.fsdecode(item)
        matches = [path] if os.path.lexists(path) else glob.glob(path, recursive=True)
        if not matches:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        paths += sorted(matches, key=_natural_key)
    if not paths:
        raise ValueError("there are no files to convert")
    for path in filter(os.path.isdir, paths):
        raise FormatError(f"{path}: this is a folder; name its files, as in {path}/*.npy")
    return paths


def convert(
    source: PathLike | Iterable[PathLike],
    path: PathLike,
    *,
    progress: bool | None = None,
    format: str | None = None,
    **writer_options: Any,
) -> Dataset:
    """Stream files, given by paths or patterns, into the dataset at `path` in one commit.

    `progress=None` shows a bar on a terminal. The other options are `Writer`'s.
    """
    files = [open_outside(name, format) for name in expand_paths(source)]
    for file in files:
        check_fits(file.fields, files[0].fields, file.path, files[0].path)
    row_bytes = schema_row_bytes(files[0].fields)
    step = max(_BATCH_BYTES // max(row_bytes, 1), 1)

    with progress_bar(progress, "convert", row_bytes * sum(f.rows for f in files)) as advance:

        def batches() -> Iterator[Any]:
            for file in files:
                for start in range(0, max(file.rows, 1), step):  # no rows still give the fields
                    stop = min(start + step, file.rows)
                    yield file.read(start, stop)
                    advance((stop - start) * row_bytes)

        return write(path, batches(), **writer_options)
