"""Cuts rows into blocks that fit a slot, where a block's size is known only once it is made."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar


class _HasRows(Protocol):
    @property
    def rows(self) -> int: ...


_Made = TypeVar("_Made", bound=_HasRows)


def cut_to_fit(
    attempt: Callable[[int, int, int | None], _Made | None],
    start: int,
    stop: int,
    rows: int,
    nbytes: int,
) -> Iterator[_Made]:
    """Yield blocks of so many rows, or of fewer where an attempt finds those to exceed `nbytes`."""
    while start < stop:
        count = min(rows, stop - start)
        while not (made := attempt(start, start + count, nbytes if count > 1 else None)):
            count = count * 2 // 3
        yield made
        start += made.rows
