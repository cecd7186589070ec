"""Warnings about some of a source's many files, one for each cause."""

import collections

from .strings import printable_name


class Oddities:
    """Counts the files that call for each warning, and remembers the first of them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._counts = collections.Counter[str]()
        self._firsts: dict[str, str] = {}

    def note(self, what: str, name: str) -> None:
        self._counts[what] += 1
        self._firsts.setdefault(what, name)

    def doubts(self) -> list[str]:
        return [
            f"{self._path}: {what}: {printable_name(self._firsts[what])!r}"
            + f" and {count - 1} more" * (count > 1)
            for what, count in self._counts.items()
        ]
