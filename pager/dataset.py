"""Datasets, and opening them."""

import copy
import errno
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import CorruptionError, FormatError
from .formats.manifest import MANIFEST_NAME
from .formats.schema import Field, schema_row_bytes
from .pages import Pages
from .sizes import format_size
from .store.folder import Folder
from .store.rows import read_range, read_rows
from .store.snapshot import Snapshot
from .store.verify import verify


class Dataset:
    """Rows of named fields, as of one commit. `pager.open` makes one."""

    def __init__(self, source: Snapshot, fields: dict[str, Field]) -> None:
        self._source, self._fields = source, fields

    def __len__(self) -> int:
        return self._source.rows

    @property
    def nbytes(self) -> int:
        """The size of all rows as arrays."""
        return len(self) * schema_row_bytes(self._fields)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._fields)

    @property
    def attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._source.manifest.attrs)

    def __repr__(self) -> str:
        fields = ", ".join(f"{n!r}: {f.dtype}{list(f.shape)}" for n, f in self._fields.items())
        path, size = self._source.folder.path, format_size(self.nbytes)
        return f"<Dataset {path!r}: {len(self):,} rows, {size}, {{{fields}}}>"

    def __getitem__(self, key: Any) -> dict[str, NDArray[Any]]:
        """A slice, row numbers or a mask, as verified NumPy arrays that the caller owns.

        As in NumPy, the shape of the row numbers leads each array's: one integer gives one row.
        """
        names = list(self._fields)
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            if step == 1:
                return read_range(self._source, names, start, stop)
            key = np.arange(start, stop, step)
        rows = self._row_numbers(key)
        batch = read_rows(self._source, names, rows.reshape(-1))
        return {name: value.reshape(rows.shape + value.shape[1:]) for name, value in batch.items()}

    def _row_numbers(self, key: Any) -> NDArray[np.int64]:
        if isinstance(key, str | tuple):
            raise TypeError(
                f"a dataset is indexed by rows alone, not by {key!r}; pick fields with select(), "
                "and give several rows as a list"
            )
        rows, count = np.asarray(key), len(self)
        if rows.dtype == bool:
            if rows.shape != (count,):
                raise IndexError(f"a mask of shape {rows.shape} does not fit {count} rows")
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu" and not isinstance(key, int):
            raise TypeError(f"rows are chosen by a slice, integers or a mask, not by {rows.dtype}")
        for row in (int(rows.min()), int(rows.max())) if rows.size else ():
            if not -count <= row < count:
                raise IndexError(f"row {row} is out of range for {count} rows")
        return np.asarray(rows.astype(np.int64) % max(count, 1))

    def select(self, names: str | Iterable[str]) -> "Dataset":
        """The same rows with only these fields, in this order. The others are not read."""
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            if name not in self._fields:
                raise ValueError(f"there is no field {name!r}; the fields are {list(self._fields)}")
        if not chosen or len(set(chosen)) < len(chosen):
            raise ValueError(f"select needs one or more different fields, not {chosen}")
        return Dataset(self._source, {name: self._fields[name] for name in chosen})

    def pages(
        self,
        *,
        device: str = "auto",
        memory: int | str | None = None,
        transport: str = "auto",
        verify: bool = True,
    ) -> Pages:
        """All rows in order, a page at a time, as views in an arena of at most `memory`."""
        return Pages(
            self._source,
            self._fields,
            device=device,
            memory=memory,
            transport=transport,
            verify=verify,
        )

    def verify(self, *, progress: bool | None = False) -> None:
        """Check every byte of the stored dataset, selected or not. Raises `CorruptionError`."""
        verify(self._source, progress)


def open(source: str | os.PathLike[str], *, fields: str | Iterable[str] | None = None) -> Dataset:
    """Open a dataset's folder at its last commit. Only the manifest is read."""
    folder = Folder(source)
    manifest = folder.read_manifest()
    if manifest is None:
        raise _not_a_dataset(folder)
    dataset = Dataset(Snapshot(folder, manifest), manifest.fields)
    return dataset if fields is None else dataset.select(fields)


def _not_a_dataset(folder: Folder) -> Exception:
    path = folder.path
    if not os.path.exists(path):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not os.path.isdir(path):
        return FormatError(
            f"{path}: a dataset is a folder, and this is a file. If it holds arrays, make a "
            "dataset of it with pager.convert or `pager convert`"
        )
    if folder.has_orphans():
        return CorruptionError(f"{path}: there are data files, but {MANIFEST_NAME} is missing")
    return FormatError(f"{path}: no dataset has been committed here: there is no {MANIFEST_NAME}")
