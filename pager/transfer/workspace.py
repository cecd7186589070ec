"""What the Python code that supplies one reader's bytes has in common."""

import threading
from collections.abc import Callable
from typing import Any, Protocol, TypeVar


class Cache(Protocol):
    def clear(self) -> None:
        """Forget everything. No thread is reading while this is called."""


_SomeCache = TypeVar("_SomeCache", bound=Cache)


class Workspace:
    """Holds a reader's caches, which sources bring and the prefetcher empties."""

    def __init__(self) -> None:
        self.unwanted = threading.Event()  # while it is set, no chunk or further try is begun
        self._caches: dict[object, Any] = {}

    def cache(self, make: Callable[["Workspace"], _SomeCache]) -> _SomeCache:
        """Return the one cache that `make` has made for this reader."""
        if make not in self._caches:
            self._caches[make] = make(self)
        cache: _SomeCache = self._caches[make]
        return cache

    def clear(self) -> None:
        for cache in self._caches.values():
            cache.clear()


class Notice(Protocol):
    """Tells a cache what a job is going to ask of it, so that work on that can start early."""

    def give(self, workspace: Workspace) -> None: ...
