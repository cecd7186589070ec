"""Ranged reads by obstore, which needs neither the GIL nor fsspec's one thread.

It is only ever a faster way to make a request that fsspec would have made. A recipe copies fsspec's
settings and credentials, and whatever fails here is tried again by fsspec, whose verdict counts.
"""

import dataclasses
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

RENEWAL_SECONDS = 60.0  # the libraries renew credentials several minutes before those expire
_MOST_FAILURES = 64  # in a row, of a client that has worked
_FIRST_REST_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to make an obstore store. Equal recipes make equal stores."""

    kind: str  # the name of its class
    options: dict[str, Any] = dataclasses.field(repr=False)
    credentials: dict[str, Any] | None = dataclasses.field(repr=False)
    prefix: str  # of the fsspec paths that it serves; the rest of a path is its key
    unsafe: str  # characters that the two clients would put into a URL in different ways
    renew: Callable[[], "Recipe | None"] = dataclasses.field(compare=False)

    def make(self) -> Any:
        import obstore.store

        options = self.options | {"retry_config": {"max_retries": 0}}
        if self.credentials:  # given this way, nothing is added to them from the environment
            options["credential_provider"] = self.credentials.copy
        return getattr(obstore.store, self.kind)(**options)

    def key_of(self, path: str) -> str | None:
        key = path.removeprefix(self.prefix)
        is_plain = key.isprintable() and {"", ".", ".."}.isdisjoint(key.split("/"))
        return key if key != path and is_plain and set(self.unsafe).isdisjoint(key) else None


class NativeReads:
    """One client's native store. Without one, or after it has kept failing, reads go to fsspec."""

    def __init__(self) -> None:
        self._current: tuple[Recipe, Any] | None = None
        self._due = 0.0  # when to renew the store, or to make one
        self._rest_seconds, self._failures_left = _FIRST_REST_SECONDS, 0
        self._turn = threading.Lock()
        _all.add(self)

    def wants_a_recipe(self) -> bool:
        """Whether this caller is the one that is to find a recipe now."""
        return not (self._current or _inherited) and self._take_turn(self._rest_seconds)

    def _take_turn(self, seconds: float) -> bool:
        with self._turn:
            if is_due := (now := time.monotonic()) >= self._due:
                self._due = now + seconds
            return is_due

    def follow(self, recipe: Recipe | None) -> None:
        if recipe is None:
            self._rest()
        elif not self._current or self._current[0] != recipe:
            try:
                self._current, self._failures_left = (recipe, recipe.make()), 0
                self._due = time.monotonic() + RENEWAL_SECONDS
            except Exception:  # obstore is not installed, or it refuses a setting
                self._current, self._due = None, math.inf

    def _rest(self) -> None:
        self._current, self._due = None, time.monotonic() + self._rest_seconds
        self._rest_seconds *= 4

    def read(self, path: str, start: int, stop: int) -> memoryview | None:
        """Make one request, or return None if fsspec has to. A failure is a `ConnectionError`."""
        if threading.get_ident() == threading.main_thread().ident:
            return None  # Ctrl-C could not interrupt it
        if (current := self._current) and self._take_turn(RENEWAL_SECONDS):
            self.follow(current[0].renew())
        if not (current := self._current) or (key := current[0].key_of(path)) is None:
            return None
        try:
            data = memoryview(current[1].get_range(key, start=start, end=stop))
        except Exception as error:
            self._failures_left -= 1
            if self._failures_left < 0 and self._current is current:
                self._rest()
            # Its message has the whole URL, which may hold a secret.
            raise ConnectionError(f"the request failed with {type(error).__name__}") from None
        self._rest_seconds, self._failures_left = _FIRST_REST_SECONDS, _MOST_FAILURES
        return data


_all: weakref.WeakSet[NativeReads] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    """A child must not use or drop what obstore's threads had: both processes would hang."""
    if "obstore" in sys.modules:
        _inherited.append(list(_all))


os.register_at_fork(after_in_child=_after_fork)
