"""Reads any listed rows of a dense selection on the host, in one native call."""

import weakref
from typing import Any, Self

import numpy as np

from .. import linux
from ..errors import PagerError
from ..formats.index import Int64s
from ..memory.views import address
from ..native import _core
from ..order.intervals import interval
from ..transfer.faults import fault_error
from ..transfer.file_table import FEW_FILES, by_path, mapped_if_cached
from ..transfer.open_files import OpenFile
from .columns import Columns
from .on_host import read_batch
from .selection import Selection
from .stored import StoredRows, bodies_stride

_WIDEST_MAPPED_BYTES = 1 << 16  # of a row; one read brings a wider one sooner than page faults do
_READS_BY_PATH = 256  # after its files were pushed out, before it opens them all again


def can_list(selection: Selection) -> bool:
    """Whether C reads its rows by itself, from files that need no look from Python meanwhile."""
    traits = selection.traits
    is_native = not traits.needs_python and (traits.mappable or traits.checksummed)
    return is_native and selection.is_dense and selection.view.rows > 0


class ListedRows:
    """It plans once for all rows of the view, so that a read has nothing left to plan."""

    def __init__(self, selection: Selection) -> None:
        columns, table = (
            Columns(selection.fields),
            selection.table(*interval(0, selection.source.rows)),
        )
        self.files, self._cores = table.files, linux.usable_cores()
        self._stored = StoredRows(selection, columns, selection.view, table)
        self._bodies = address(table.bodies), bodies_stride(table.bodies)
        self._natives = bytes(self._stored.layout.native()), b"".join(c.native() for c in columns)

    def read(self, files: bytes, rows: Int64s, targets: list[int], verify: bool) -> int:
        """Put these rows, which must be contiguous and in range, at each field's target.

        `files` is the native table of `self.files`. Returns the bytes that were read.
        """
        outcome = _core.read_rows(
            files, *self._bodies, verify, *self._natives, targets, rows, self._cores
        )
        if outcome.fault:
            raise fault_error(outcome.fault, self.files)
        return outcome.read_bytes


class Indexer:
    """Reads a dataset's rows for `ds[rows]`, verifying them every time.

    It holds no file between reads, so an idle dataset stays within the bound on descriptors.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection, self._listed = selection, ListedRows(selection)
        is_narrow = selection.nbytes(1) <= _WIDEST_MAPPED_BYTES
        self._maps = selection.traits.mappable and is_narrow and not selection.view.along
        self._by_path, self._reads_by_path = by_path(self._listed.files), 0
        self._latest: tuple[list[weakref.ref[OpenFile]], bytes] = [], b""

    @classmethod
    def of(cls, selection: Selection) -> Self | None:
        """It opens all files. If one is damaged, the others' rows are read in the general way."""
        try:
            shards = len(selection.traits.file_edges) - 1
            return cls(selection) if can_list(selection) and shards <= FEW_FILES else None
        except (PagerError, OSError):
            return None

    def batch(self, rows: Int64s, shape: tuple[int, ...]) -> dict[str, Any]:
        """Read these rows, which must be contiguous and in range, and arrange them in `shape`."""
        selection = self._selection
        fields = selection.viewed_fields
        batch = {name: np.empty(shape + field.shape, field.dtype) for name, field in fields.items()}
        try:
            self._read(rows, [array.ctypes.data for array in batch.values()])
        except (PagerError, OSError):  # the fault may be that of a file which has none of the rows
            general = read_batch(selection.with_view(selection.view.pick(rows.ravel())))
            return {name: general[name].reshape(array.shape) for name, array in batch.items()}
        return batch

    def _read(self, rows: Int64s, targets: list[int]) -> None:
        files, (references, native) = self._listed.files, self._latest
        if self._reads_by_path < _READS_BY_PATH and not all(each() for each in references):
            self._reads_by_path += 1
            self._listed.read(self._by_path.native, rows, targets, verify=True)
            return
        opened = [file.open() for file in files]
        if [reference() for reference in references] != opened:
            native = mapped_if_cached(files, opened, self._maps).native
            self._latest, self._reads_by_path = (list(map(weakref.ref, opened)), native), 0
        self._listed.read(native, rows, targets, verify=True)
