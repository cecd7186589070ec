"""Building the runs of a view a portion at a time, so that temporary arrays stay small."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from .intervals import edges_of

PORTION = 1 << 16  # runs or rows; arrays of that length stay in the CPU's cache


class Runs(NamedTuple):
    """Runs in the order of their rows. `numbers` may be the very array that `firsts` is."""

    counts: Int64s
    firsts: Int64s
    numbers: Int64s


def portions(count: int, size: int | None = None) -> Iterator[slice]:
    size = size or PORTION
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class Growing:
    """An array that is appended to. It grows in place, so there is never a second copy of it."""

    def __init__(self, dtype: type[np.integer[Any]] = np.int64) -> None:
        self._array: NDArray[Any] = np.empty(0, dtype)
        self._count = 0

    def add(self, values: NDArray[Any]) -> None:
        start, self._count = self._count, self._count + len(values)
        if self._count > len(self._array):
            self._array.resize(self._count + start // 8, refcheck=False)
        self._array[start : self._count] = values

    def finish(self) -> NDArray[Any]:
        self._array.resize(self._count, refcheck=False)
        return self._array


def join_runs(
    parts: Iterable[Runs], step: int, number_step: int, shared: bool
) -> tuple[Int64s, Int64s, Int64s]:
    """Put runs end to end, and merge each that goes on where the one before has ended.

    Returns the edges, firsts and numbers of a view. If the last two are `shared`, they are equal in
    all parts, and one array in the result.
    """
    edges, firsts, numbers = Growing(), Growing(), Growing()
    rows, follower = 0, (-1, -1)  # the first and the number of a run that would be merged
    for counts, own_firsts, own_numbers in parts:
        if not len(counts):
            continue
        ends, opens = own_firsts + counts * step, np.empty(len(counts), bool)
        opens[0] = (own_firsts[0], own_numbers[0]) != follower
        opens[1:] = own_firsts[1:] != ends[:-1]
        if not shared:
            opens[1:] |= own_numbers[1:] != (own_numbers + counts * number_step)[:-1]
            numbers.add(own_numbers[opens])
        own_edges, kept = rows + edges_of(counts), np.flatnonzero(opens)
        edges.add(own_edges[kept])
        firsts.add(own_firsts[kept])
        rows = int(own_edges[-1])
        follower = ends[-1], own_numbers[-1] + counts[-1] * number_step
    edges.add(np.array([rows]))
    all_firsts = firsts.finish()
    return edges.finish(), all_firsts, all_firsts if shared else numbers.finish()


def stable_order(values: Int64s) -> Int64s:
    """Do a stable argsort of values that are not negative. Sorting values is many times faster."""
    bits = len(values).bit_length()
    if int(values.max(initial=0)) >> (63 - bits):
        return values.argsort(kind="stable")
    keys = values << bits
    for part in portions(len(keys)):
        keys[part] |= np.arange(part.start, part.stop)
    keys.sort()
    keys &= (1 << bits) - 1
    return keys
