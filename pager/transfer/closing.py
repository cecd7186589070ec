"""Keeps a signal handler from closing a reader in the middle of a batch."""

from collections.abc import Callable
from threading import get_ident
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Closing:
    """Puts off a close that interrupts a use of the reader until that use has ended.

    The reader's lock does this for other threads, but it lets in a signal handler, which runs in
    the thread that holds it.
    """

    def __init__(self) -> None:
        self._user: int | None = None  # the thread that is using the reader
        self._put_off: Callable[[], None] | None = None

    def use(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Do some work with the reader, whose lock the caller holds."""
        outer = self._user
        try:
            self._user = get_ident()
            return work(*arguments)
        finally:
            self._user = outer
            if end := self._put_off:
                self._put_off = None
                self.close(end)

    def close(self, end: Callable[[], None]) -> None:
        """Call `end`, at once unless this thread is within `use`."""
        if self._user == get_ident():
            self._put_off = end
        else:
            end()
