"""Reads chosen rows into host arrays, in the calling thread, verified."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..formats.dtypes import as_bytes
from ..formats.index import Int64s
from ..formats.page import SECTOR_BYTES
from ..formats.schema import row_bytes
from ..native import _core
from ..sizes import MiB
from ..transfer.block import Block
from ..transfer.faults import fault_error
from ..transfer.transport import file_table
from .snapshot import Snapshot

_SCRATCH_BYTES = 32 * MiB


def _read(block: Block) -> NDArray[np.uint8]:
    data = np.empty(block.nbytes, np.uint8)
    files = file_table(_core.ROUTE_BUFFERED, block.file.fd)
    fault, _ = _core.read(files, block.extents, data.ctypes.data, data.nbytes, True)
    if fault is not None:
        raise fault_error(fault, block)
    return data


def _empty(
    snapshot: Snapshot, names: Sequence[str], rows: int
) -> tuple[dict[str, NDArray[Any]], list[NDArray[np.uint8]]]:
    """A batch, and each of its fields as a matrix of bytes."""
    fields = {name: snapshot.manifest.fields[name] for name in names}
    batch = {name: np.empty((rows, *field.shape), field.dtype) for name, field in fields.items()}
    return batch, [as_bytes(batch[n]).reshape(rows, row_bytes(f)) for n, f in fields.items()]


def read_range(
    snapshot: Snapshot, names: Sequence[str], start: int, stop: int
) -> dict[str, NDArray[Any]]:
    batch, matrices = _empty(snapshot, names, max(stop - start, 0))
    for block in snapshot.page_blocks(start, stop, names):
        data, row = _read(block), block.start - start
        for matrix, offset in zip(matrices, block.offsets[0], strict=True):
            target = matrix[row : row + block.rows].reshape(-1)
            target[:] = data[offset : offset + target.size]
    return batch


def read_rows(snapshot: Snapshot, names: Sequence[str], rows: Int64s) -> dict[str, NDArray[Any]]:
    """Rows in any order, with repeats. Only the sectors that they touch are read."""
    batch, matrices = _empty(snapshot, names, len(rows))
    order = rows.argsort()
    ascending = rows[order]
    worst_row_bytes = sum(matrix.shape[1] + 2 * SECTOR_BYTES for matrix in matrices)
    done = 0
    while done < len(rows):
        file_stop = snapshot.file_edges[snapshot.file_number(int(ascending[done])) + 1]
        stop = min(
            int(ascending.searchsorted(file_stop)), done + _SCRATCH_BYTES // worst_row_bytes + 1
        )
        block = snapshot.locate(ascending[done:stop], np.ones(stop - done, np.int64), names)
        data = _read(block)
        for matrix, offsets in zip(matrices, block.offsets.T, strict=True):
            if matrix.shape[1]:
                matrix[order[done:stop]] = sliding_window_view(data, matrix.shape[1])[offsets]
        done = stop
    return batch
