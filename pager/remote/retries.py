"""Which failures of a request are tried again, and what they become in the end."""

import contextlib
import contextvars
import errno
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..errors import PagerError
from ..formats.errors import reason_of

TRIES, FIRST_PAUSE_SECONDS, MOST_SECONDS = 10, 0.05, 60.0

_give_up: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("give_up")

_T = TypeVar("_T")
_FINAL = {
    FileNotFoundError: errno.ENOENT,
    NotADirectoryError: errno.ENOENT,
    PermissionError: errno.EACCES,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotImplementedError: errno.ENOTSUP,
}
_STATUSES = {400: errno.EINVAL, 401: errno.EACCES, 403: errno.EACCES, 416: errno.EINVAL}


def _final_errno(error: Exception) -> int | None:
    """Finds the errno for any fsspec store's error, or None if another try may fare better."""
    cause = error.__cause__
    answer = getattr(cause, "response", None)
    code = answer.get("Error", {}).get("Code") if isinstance(answer, dict) else None
    if code in ("PreconditionFailed", "412"):
        return errno.EEXIST
    if isinstance(error, FileNotFoundError) and cause and answer is None:
        status = getattr(cause, "status", None)  # the HTTP store calls any failure "not found"
        if not isinstance(cause, KeyError | FileNotFoundError) and status not in (404, 410):
            return _STATUSES.get(status or 0)
    if "Credential" in type(error).__name__:
        return errno.EACCES
    if "ParamValidation" in type(error).__name__ + type(error.__context__).__name__:
        return errno.EINVAL
    if getattr(error, "errno", None) == errno.EINVAL and code != "RequestTimeout":
        return errno.EINVAL
    found = (number for kind, number in _FINAL.items() if isinstance(error, kind))
    return next(found, _STATUSES.get(getattr(error, "status", 0)))


@contextlib.contextmanager
def giving_up_at(event: threading.Event) -> Iterator[None]:
    """Requests in here are not tried again once it is set. Ctrl-C sets it, for other threads."""
    token = _give_up.set(event)
    try:
        yield
    except KeyboardInterrupt:
        event.set()
        raise
    finally:
        _give_up.reset(token)


def _pause(seconds: float) -> bool:
    """Waits before the next try, and returns whether to give up instead."""
    return (_give_up.get(None) or threading.Event()).wait(seconds)


def retried(request: Callable[[], _T], url: str) -> _T:
    """Repeats a request, with pauses that double. A lasting failure is an `OSError`."""
    began, tries = time.monotonic(), 0
    while True:
        try:
            return request()
        except (PagerError, MemoryError, TypeError):
            raise
        except Exception as error:
            tries, reason = tries + 1, reason_of(error)
            if (number := _final_errno(error)) is not None:
                is_plain = number == errno.ENOENT and "bucket does not" not in reason
                raise OSError(number, os.strerror(number) if is_plain else reason, url) from error
            seconds = FIRST_PAUSE_SECONDS * 2 ** (tries - 1) * random.uniform(0.5, 1)
            if tries == TRIES or time.monotonic() - began > MOST_SECONDS or _pause(seconds):
                raise OSError(errno.EIO, f"{reason} (tried {tries} times)", url) from error
