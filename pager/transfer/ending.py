"""Ends pumps safely: from any thread, from the collector, and when the interpreter exits."""

import _thread
import atexit
import collections
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from .streams import Pending


class Closable(Protocol):
    def close(self) -> None: ...


def shut_down(
    pid: int,
    lock: "threading.RLock",
    pump: contextlib.ExitStack,
    queue: collections.deque[Pending],
) -> None:
    """Stop the pump. This also runs at exit, so that no thread is in the driver as it unloads."""
    if os.getpid() == pid:
        with lock:
            pump.close()  # first: the queue keeps alive what the pump reads and writes
            queue.clear()


def from_a_safe_thread(calls_python: bool, work: Callable[..., None], *arguments: Any) -> None:
    """Run `work` in a new thread if a pump that calls Python might be waiting for this one.

    The collector can end a reader in any thread, even one of the pump's or of a decoding library.
    """
    if calls_python and threading.get_ident() != threading.main_thread().ident:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting
            _thread.start_new_thread(work, arguments)
    else:
        work(*arguments)


_calling_python: weakref.WeakSet[Closable] = weakref.WeakSet()


def close_at_exit(reader: Closable) -> None:
    """Have a pump that calls Python stop before the libraries that it calls, imported by now."""
    _calling_python.add(reader)
    _register_once()


@functools.cache
def _register_once() -> None:
    @atexit.register
    def close_all() -> None:
        for reader in list(_calling_python):
            reader.close()
