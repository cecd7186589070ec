"""Sparse matrices in SciPy's layouts. All but CSR are first sorted by row, in a scratch file."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..dtypes import DTYPES, as_bytes
from ..errors import CorruptionError
from ..limits import MAX_COUNT
from .arrays import Array, Reader
from .contents import Cells, Member
from .members import ListMember, Offsets, check_indices, size_problem

RUN_ENTRIES = 1 << 21  # are sorted at a time
MARK_ENTRIES = 1 << 11  # between two entries of a run whose row is remembered

Entries = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # rows, columns, values
Parts = Mapping[str, Array]

_INDEX_PARTS = {
    "csr": ("indptr", "indices"),
    "csc": ("indptr", "indices"),
    "bsr": ("indptr", "indices"),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}


def sparse_member(path: str, layout: str, shape: Any, parts: Parts, **more: Any) -> Member:
    """Makes a member of a sparse matrix. `parts` has its arrays by SciPy's names."""
    if layout not in _INDEX_PARTS or not _is_pair_of_integers(shape):
        return Member(problem=f"it is a sparse {layout!r} array of shape {shape}, not a matrix")
    rows, width = map(int, shape)
    if not (0 <= rows <= MAX_COUNT and 0 <= width <= MAX_COUNT and _fits(layout, shape, parts)):
        found = ", ".join(f"{name} {a.dtype}{list(a.shape)}" for name, a in parts.items())
        raise CorruptionError(f"{path}: {found} make no {layout} matrix of shape {(rows, width)}")
    data = parts["data"]
    if data.dtype.name not in DTYPES:
        return Member(problem=f"its dtype, {data.dtype}, is not supported")
    if rows > limits.MAX_EMPTY_ROWS:
        return Member(problem=f"it has {rows} rows, and the limit is {limits.MAX_EMPTY_ROWS}")
    for problem in filter(None, map(size_problem, parts.values())):
        return Member(problem=problem)
    if layout == "csr":
        offsets, indices = Offsets(parts["indptr"], data.shape[0]), parts["indices"]
        return ListMember(
            rows=rows, offsets=offsets, values=data, indices=indices, width=width, **more
        )
    entries = {"csc": _csc, "bsr": _blocks, "coo": _coo, "dia": _dia}[layout]
    return _Unsorted(rows=rows, width=width, parts=parts, entries=entries, **more)


def _is_pair_of_integers(shape: Any) -> bool:
    is_pair = isinstance(shape, list | tuple) and len(shape) == 2
    return is_pair and all(isinstance(size, int | float) and size % 1 == 0 for size in shape)


def _fits(layout: str, shape: Any, parts: Parts) -> bool:
    names = _INDEX_PARTS[layout]
    if not {"data", *names} <= parts.keys():
        return False
    data, indexes = parts["data"].shape, [parts[name] for name in names]
    if len(data) != {"bsr": 3, "dia": 2}.get(layout, 1) or (layout == "bsr" and 0 in data[1:]):
        return False
    lines = int(shape[layout == "csc"]) // (data[1] if layout == "bsr" else 1)
    return all(
        array.dtype.kind in "iu" and array.shape == (lines + 1 if name == "indptr" else data[0],)
        for name, array in zip(names, indexes, strict=True)
    )


def _compressed(reader: Reader, parts: Parts) -> Iterator[Entries]:
    """Yields runs of stored values, with the line and the index of each.

    A line is a row of CSR, or a column of CSC.
    """
    data, lines = parts["data"], parts["indptr"].shape[0] - 1
    offsets, line = Offsets(parts["indptr"], data.shape[0]), 0
    step = max(RUN_ENTRIES // math.prod(data.shape[1:]), 1)
    while line < lines:
        edges = offsets.ahead(reader, line)
        for low in range(edges[0], edges[-1], step):
            high = min(low + step, int(edges[-1]))
            numbers = np.arange(line, line + len(edges) - 1).repeat(np.diff(edges.clip(low, high)))
            yield numbers, parts["indices"].read(reader, low, high), data.read(reader, low, high)
        line += len(edges) - 1


def _csc(reader: Reader, parts: Parts, shape: tuple[int, int]) -> Iterator[Entries]:
    return ((rows, columns, data) for columns, rows, data in _compressed(reader, parts))


def _blocks(reader: Reader, parts: Parts, shape: tuple[int, int]) -> Iterator[Entries]:
    for rows, columns, data in _compressed(reader, parts):
        check_indices(columns, shape[1] // data.shape[2], parts["indices"].path)
        block, down, across = np.indices(data.shape).reshape(3, -1)
        columns = columns.astype(np.int64)[block] * data.shape[2] + across
        yield rows[block] * data.shape[1] + down, columns, data.ravel()


def _coo(reader: Reader, parts: Parts, shape: tuple[int, int]) -> Iterator[Entries]:
    count = parts["data"].shape[0]
    for low in range(0, count, RUN_ENTRIES):
        high = min(low + RUN_ENTRIES, count)
        rows, columns, data = (parts[n].read(reader, low, high) for n in ("row", "col", "data"))
        yield rows, columns, data


def _dia(reader: Reader, parts: Parts, shape: tuple[int, int]) -> Iterator[Entries]:
    for at in range(parts["data"].shape[0]):
        data = parts["data"].read(reader, at, at + 1)[0, : shape[1]]
        columns = np.flatnonzero(data)
        offset = int(parts["offsets"].read(reader, at, at + 1)[0])
        rows = columns - min(max(offset, -shape[0]), shape[1])
        inside = (rows >= 0) & (rows < shape[0])
        yield rows[inside], columns[inside], data[columns[inside]]


class _Runs:
    """Runs of entries in a file, each in the order of its rows."""

    def __init__(self, reader: Reader, dtype: np.dtype[Any]) -> None:
        self.dtype = np.dtype([("row", np.int64), ("column", np.int64), ("value", dtype)])
        self._file = reader.scratch()
        self._runs: list[tuple[int, int, NDArray[Any]]] = []  # offset, entries, marks

    def add(self, rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any]) -> None:
        order, run = rows.argsort(kind="stable"), np.empty(len(rows), self.dtype)
        run["row"], run["column"], run["value"] = rows[order], columns[order], values[order]
        self._runs.append((self._file.tell(), len(run), run["row"][::MARK_ENTRIES].copy()))
        self._file.write(as_bytes(run).data)

    def marks(self) -> NDArray[Any]:
        return np.sort(np.concatenate([np.empty(0, np.int64), *(run[2] for run in self._runs)]))

    def between(self, start: int, stop: int) -> NDArray[Any]:
        found = [np.empty(0, self.dtype)]
        for offset, count, marks in self._runs:
            low = max(int(marks.searchsorted(start)) - 1, 0) * MARK_ENTRIES
            high = min(int(marks.searchsorted(stop)) * MARK_ENTRIES, count)
            self._file.seek(offset + low * self.dtype.itemsize)
            run = np.frombuffer(self._file.read((high - low) * self.dtype.itemsize), self.dtype)
            found.append(run[slice(*run["row"].searchsorted([start, stop]))].copy())
        return np.concatenate(found)


@dataclasses.dataclass(kw_only=True)
class _Unsorted(Member):
    width: int
    parts: Parts
    entries: Callable[[Reader, Parts, tuple[int, int]], Iterator[Entries]]
    _sorted: tuple[_Runs, NDArray[Any]] | None = None

    def _sort(self, reader: Reader) -> tuple[_Runs, NDArray[Any]]:
        if self._sorted is None:
            data, shape = self.parts["data"], (self.rows or 0, self.width)
            runs = _Runs(reader, data.dtype.newbyteorder("="))
            for rows, columns, values in self.entries(reader, self.parts, shape):
                check_indices(rows, shape[0], data.path)
                check_indices(columns, shape[1], data.path)
                runs.add(rows, columns, values)
            self._sorted = runs, runs.marks()
        return self._sorted

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        runs, marks = self._sort(reader)
        at = int(marks.searchsorted(start)) + nbytes // runs.dtype.itemsize // MARK_ENTRIES + 1
        return min(start + nbytes // 8, int(marks[at]) if at < len(marks) else MAX_COUNT)

    def read(self, reader: Reader, start: int, stop: int) -> Cells:
        entries = self._sort(reader)[0].between(start, stop)
        order = entries["row"].argsort(kind="stable")
        offsets = entries["row"][order].searchsorted(np.arange(start, stop + 1))
        values, indices = entries["value"][order], entries["column"][order]
        return Cells(values, offsets=offsets, indices=indices, width=self.width)
