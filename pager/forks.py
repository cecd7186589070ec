"""Keeps a forked child from inheriting a lock that another thread of its parent was holding."""

import functools
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy.ma  # noqa: F401  # or the first read imports it, under the lock of that module

_Lock = TypeVar("_Lock")
_locks: "weakref.WeakSet[Any]" = weakref.WeakSet()


def fork_safe(lock: _Lock) -> _Lock:
    """Have a `Lock` or an `RLock` start out released in every forked child."""
    _locks.add(lock)
    return lock


def _locks_of_libraries() -> Iterator[Any]:
    """Find those that reading takes in tqdm and Zarr, which neither releases in a child."""
    yield getattr(
        getattr(sys.modules.get("tqdm.std"), "TqdmDefaultWriteLock", None), "th_lock", None
    )
    yield getattr(sys.modules.get("zarr.core.sync"), "_lock", None)
    if sys.version_info < (3, 12) and "zarr" in sys.modules:
        modules = [module for name, module in sys.modules.items() if name.startswith("zarr.")]
        classes = {v for m in modules for v in vars(m).values() if issubclass(type(v), type)}
        members = (member for kind in classes for member in vars(kind).values())
        yield from (
            vars(each)["lock"] for each in members if type(each) is functools.cached_property
        )


def _release_all() -> None:
    for lock in filter(None, (*_locks, *_locks_of_libraries())):
        lock._at_fork_reinit()


os.register_at_fork(after_in_child=_release_all)
