"""What the host reads for itself: the rows of a selection, and their size."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..formats.index import Int64s
from ..formats.outside.members import check_indices
from ..formats.schema import STRING_KINDS, field_vectors, schema_row_bytes
from ..memory.views import address
from ..native import _core
from ..order.row_size import RowSize, rows_to_measure
from ..order.runs import portions
from ..order.view import View
from ..transfer.file_table import FileTable, buffered
from ..values import Ragged, join_vectors
from .columns import Columns
from .host_fields import strings_of
from .selection import Selection
from .stored import StoredRows

_MEASURED_ROWS = 1 << 20  # at a time


def measured(selection: Selection, view: View) -> tuple[StoredRows, FileTable]:
    """Find some rows of the selection's source, and make their item index."""
    stored = StoredRows(selection, selection.columns(), view)
    files = buffered(stored.files)
    stored.measure(files, verify=True)
    return stored, files


def read_vectors(
    selection: Selection, empty: Callable[..., NDArray[Any]], items: range | None = None
) -> list[NDArray[Any]]:
    """Read and verify each vector of the rows, into what `empty` makes of a shape and a dtype.

    With `items`, only those are read of each row that is stored with offsets.
    """
    view, columns, arrays = selection.view, selection.columns(), []
    stored, files = measured(selection, view) if view.rows else (None, buffered(()))
    if stored and items and columns.offsets:
        stored.layout.narrow(items)
    for column, viewed in zip(columns, Columns(selection.viewed_fields), strict=True):
        entries = stored.entries(column) if stored else int(column.kind == _core.KIND_OFFSETS)
        arrays.append(empty((entries, *viewed.shape), column.dtype))
        if stored:
            job, _ = stored.pack([column])  # which writes no padding
            if job.upcoming:
                job.upcoming.give(files.workspace)
            target, threads = address(arrays[-1]), linux.helper_threads()
            files.read(target, job.nbytes, pack=job.pack, verify=True, threads=threads)
    return arrays


def read_batch(selection: Selection) -> dict[str, Any]:
    """Read all rows of a selection, as verified NumPy arrays and lists of strings."""
    arrays, batch = iter(read_vectors(selection, np.zeros)), dict[str, Any]()
    for name, field in selection.viewed_fields.items():
        vectors = [next(arrays) for _ in field_vectors(field)]
        if field.kind == "sparse":
            check_indices(vectors[1], field.shape[0], f"{selection.source.path}: field {name!r}")
        if field.kind in STRING_KINDS:
            stored = Ragged(vectors[1], vectors[0])
            batch[name] = strings_of(selection, name, stored, range(len(stored)))
        else:
            batch[name] = join_vectors(field.kind, field.shape, vectors)
    return batch


def exact_nbytes(selection: Selection) -> int:
    """Add up the size of all rows. For a subset with ragged fields, this reads their offsets."""
    if selection.has_known_size:
        return selection.nbytes()
    view, columns = selection.view.in_storage_order(), selection.columns()
    nbytes = view.rows * schema_row_bytes(selection.viewed_fields)
    for part in _portions(view):
        stored, _ = measured(selection, view.between(part.start, part.stop))
        nbytes += sum(stored.nbytes(column) for column in columns if column.is_items)
    return nbytes


def ragged_offsets(selection: Selection) -> Int64s:
    """Read how many items come before each row and after the last, for each ragged field."""
    view = selection.view
    offsets = np.zeros((selection.columns().ragged_count, view.rows + 1), np.int64)
    for part in _portions(view) if len(offsets) else ():
        stored, _ = measured(selection, view.between(part.start, part.stop))
        before = offsets[:, part.start, None].copy()
        offsets[:, part.start : part.stop + 1] = before + stored.layout.before
    return offsets


def _portions(view: View) -> Iterator[slice]:
    entries = view.line.row_snippets if view.line else 1  # in the item index, for each row
    return portions(view.rows, max(_MEASURED_ROWS // entries, 1))


def rows_within(selection: Selection, start: int, nbytes: int) -> int:
    """Count the rows from `start` on that take about `nbytes`. There is always at least one."""
    rows = min(max(nbytes // max(selection.nbytes(1), 1), 1), selection.view.rows - start)
    while rows > 1 and exact_nbytes(selection.between(start, start + rows)) > 2 * nbytes:
        rows //= 2
    return rows


def sized(selection: Selection) -> Selection:
    """Give a subset of ragged rows the size of its own rows, in place of the source's average."""
    if selection.has_known_size or selection.view.line:
        return selection
    sample, added_bytes = rows_to_measure(selection.view), selection.row_size.added_bytes
    nbytes = exact_nbytes(selection.with_view(sample)) - sample.rows * added_bytes
    return dataclasses.replace(selection, measured=RowSize(nbytes, sample.rows, added_bytes))
