"""Counts the rows and the epochs of each of a loader's datasets."""

from collections.abc import Iterable
from typing import Any

from ..order.passes import Pass, Supply


class Tally:
    def __init__(self, names: Iterable[Any]) -> None:
        self._names = list(names)
        self._owners: list[Any] = []  # the name of each stream's dataset
        self._stream_rows: list[int] = []
        self._latest: Pass[Any] | None = None

    def begin(self, begun: Pass[Any], supplies: list[Supply]) -> list[int]:
        """Return the list in which a pass counts each stream's rows. All have the same streams."""
        if self._latest is None:
            self._owners = [supply.name for supply in supplies for _ in supply.shares]
            self._stream_rows = [0] * len(self._owners)
        self._latest = begun
        return self._stream_rows

    def rows(self) -> dict[Any, int]:
        rows = dict.fromkeys(self._names, 0)
        for name, count in zip(self._owners, self._stream_rows, strict=False):
            rows[name] += count
        return rows

    def epochs(self) -> dict[Any, float]:
        return self._latest.epochs() if self._latest else dict.fromkeys(self._names, 0.0)
