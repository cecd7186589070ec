"""What the host reads for itself: the rows of a selection, and their size."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import linux
from ..formats.outside.members import check_indices
from ..memory.views import address
from ..native import _core
from ..order.view import View
from ..transfer.transport import Routes, buffered
from ..values import join_vectors
from .columns import Columns
from .selection import Selection
from .stored import StoredRows

_MEASURED_ROWS = 1 << 20  # at a time


def _measured(selection: Selection, columns: Columns, view: View) -> tuple[StoredRows, Routes]:
    stored = StoredRows(selection, columns, view)
    routes = buffered(stored.files)
    stored.measure(routes, verify=True)
    return stored, routes


def read_batch(selection: Selection, empty: Callable[..., Any] = np.zeros) -> dict[str, Any]:
    """All rows as verified NumPy arrays, which `empty` makes from a shape and a dtype."""
    view, columns = selection.view, Columns(selection.fields)
    stored, routes = _measured(selection, columns, view) if view.rows else (None, buffered(()))
    vectors: dict[str, list[Any]] = {name: [] for name in selection.fields}
    for column, viewed in zip(columns, Columns(selection.viewed_fields), strict=True):
        entries = stored.entries(column) if stored else int(column.kind == _core.KIND_OFFSETS)
        array = empty((entries, *viewed.shape), column.dtype)
        vectors[column.name].append(array)
        if stored:
            part, _ = stored.pack([column])  # which writes no padding
            if part.upcoming:
                routes.chunks.expect(part.upcoming)
            target, threads = (address(array), part.nbytes), linux.helper_threads()
            routes.read(*target, pack=part.pack, verify=True, threads=threads)
    for name, field in selection.fields.items():
        if field.kind == "sparse":
            place = f"{selection.source.path}: field {name!r}"
            check_indices(vectors[name][1], field.shape[0], place)
    return {n: join_vectors(f.kind, f.shape, vectors[n]) for n, f in selection.fields.items()}


def exact_nbytes(selection: Selection) -> int:
    """For a subset with ragged fields, this reads their offsets."""
    if selection.has_known_size:
        return selection.nbytes()
    view, columns = selection.view.in_storage_order(), Columns(selection.fields)
    fixed = sum(c.width for c in columns if c.kind != _core.KIND_ITEMS)
    nbytes = view.rows * (fixed + selection.added_bytes)
    for start in range(0, view.rows, _MEASURED_ROWS):
        stored, _ = _measured(
            selection, columns, view.between(start, min(start + _MEASURED_ROWS, view.rows))
        )
        nbytes += sum(stored.nbytes(c) for c in columns if c.kind == _core.KIND_ITEMS)
    return nbytes


def rows_within(selection: Selection, start: int, nbytes: int) -> int:
    """Count the rows from `start` on that take about `nbytes`. There is always at least one."""
    rows = min(max(nbytes // max(selection.nbytes(1), 1), 1), selection.view.rows - start)
    while rows > 1 and exact_nbytes(selection.between(start, start + rows)) > 2 * nbytes:
        rows //= 2
    return rows


def sized(selection: Selection) -> Selection:
    """The same, with the size of its own rows. A large subset is judged by 1024 even samples.

    The order of a shuffle depends on the result.
    """
    if selection.has_known_size:
        return selection
    sample = selection.view.in_storage_order()
    if sample.rows > _MEASURED_ROWS:
        starts = np.arange(1024) * (sample.rows // 1024)
        sample = sample.take(starts, starts + 64)
    nbytes = exact_nbytes(selection.with_view(sample)) - sample.rows * selection.added_bytes
    return dataclasses.replace(selection, average=(nbytes, sample.rows))
