"""Members whose values are changed on the way out of their file."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Reader
from .contents import CellBatch, Cells, Contents, Member, Request

Change = Callable[[Cells], Cells]  # keeps the shape, and can be pickled


@dataclasses.dataclass(frozen=True, eq=False)
class _ChangedArray(Array):
    stored: Array
    change: Change

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return self.change(Cells(self.stored.read(reader, start, stop))).values

    def parts(self) -> tuple[Array, ...]:
        return self.stored.parts()


@dataclasses.dataclass(kw_only=True)
class _ChangedMember(Member):
    stored: Member
    change: Change

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        return self.stored.reach(reader, start, nbytes // 4)  # its values may widen

    def read(self, reader: Reader, start: int, stop: int) -> Cells | str:
        return _changed(self.stored.read(reader, start, stop), self.change)


def _changed(cells: Cells | str, change: Change) -> Cells | str:
    return cells if isinstance(cells, str) else change(cells)


def change_members(contents: Contents, changes: dict[str, Change]) -> None:
    """From now on, the cells of each of these members pass through its function."""
    for name, change in changes.items():
        stored = contents.members[name]
        described = {f.name: getattr(stored, f.name) for f in dataclasses.fields(Member)}
        contents.members[name] = member = _ChangedMember(**described, stored=stored, change=change)
        if array := stored.array:
            dtype = change(Cells(np.empty(0, array.dtype))).values.dtype
            member.array = _ChangedArray(array.path, dtype, array.shape, array, change)
    if changes and (stream := contents.stream):

        def changed_stream(request: Request) -> Iterator[CellBatch]:
            for cells, done in stream(request):
                changed = {n: _changed(cells[n], changes[n]) for n in changes.keys() & cells.keys()}
                yield CellBatch(cells | changed, done)

        contents.stream = changed_stream
