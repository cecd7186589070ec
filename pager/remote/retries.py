"""Which failures of a request are tried again, and what they become in the end."""

import contextlib
import contextvars
import errno
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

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
_STATUSES = {
    **dict.fromkeys((400, 416), errno.EINVAL),
    **dict.fromkeys((401, 403), errno.EACCES),
    **dict.fromkeys((404, 410), errno.ENOENT),
    **dict.fromkeys((405, 501), errno.ENOTSUP),
}
_CODES = {"PreconditionFailed": errno.EEXIST, "412": errno.EEXIST, "NotImplemented": errno.ENOTSUP}
# S3 gives these the status 400, although they pass.
_PASSING_CODES = ("RequestTimeout", "XAmzContentSHA256Mismatch", "BadDigest", "IncompleteBody")


def _s3_answer(error: BaseException) -> dict[str, Any]:
    answer = getattr(error.__cause__, "response", None)
    return answer if isinstance(answer, dict) else {}


def _status(error: BaseException) -> int | None:
    """Finds the HTTP status where botocore, aiohttp, gcsfs, httpx or Azure's client has put it."""
    places = [_s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")]
    for each in (error, error.__cause__):
        places += getattr(each, "status", None), getattr(each, "status_code", None)
        places.append(getattr(getattr(each, "response", None), "status_code", None))
    if type(error).__name__ == "HttpError":  # elsewhere, a code is not the server's answer
        places.append(getattr(error, "code", None))
    return next((int(n) for n in places if isinstance(n, int) and 400 <= n < 600), None)


def final_errno(error: Exception) -> int | None:
    """Finds the errno for any fsspec store's error, or None if another try may fare better."""
    cause, status = error.__cause__, _status(error)
    code = _s3_answer(error).get("Error", {}).get("Code")
    if code in _CODES or code in _PASSING_CODES:
        return _CODES.get(code)
    is_disguised = cause and not isinstance(cause, KeyError | FileNotFoundError)
    if isinstance(error, FileNotFoundError) and is_disguised and not hasattr(cause, "response"):
        return _STATUSES.get(status or 0)  # the HTTP store calls any failure "not found"
    if "Credential" in type(error).__name__ or str(error).startswith("Forbidden: "):  # gcsfs
        return errno.EACCES
    if "ParamValidation" in type(error).__name__ + type(error.__context__).__name__:
        return errno.EINVAL
    if getattr(error, "errno", None) == errno.EINVAL or str(error).startswith("Bad Request: "):
        return errno.EINVAL
    found = (number for kind, number in _FINAL.items() if isinstance(error, kind))
    return next(found, _STATUSES.get(status or 0))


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


def shown(text: str) -> str:
    """Returns a URL without its password or signature, for messages."""
    return _without_secrets(text).rstrip("/")


def _without_secrets(text: str) -> str:
    text = re.sub(r"(://[^/:@\s]*):[^/@\s]*@", r"\1@", text)
    return re.sub(r"(https?://[^?'\"]*)\?[^\s'\"]*", r"\1", text)


def _failure(number: int, reason: str, url: str, cause: Exception) -> OSError:
    error = OSError(number, _without_secrets(reason), url)
    told = f"{cause} {cause.__cause__}"
    error.__cause__ = cause if _without_secrets(told) == told else None
    return error


def retried(
    request: Callable[[], _T],
    url: str,
    has_repeated: Callable[[Exception], bool] = lambda error: False,
    is_long: bool = False,
) -> _T:
    """Repeats a request, with pauses that double. A lasting failure is an `OSError`.

    A server's error is final if the client `has_repeated` the request by itself. A request that
    `is_long` gets all its tries, however much time they take.
    """
    began, tries = time.monotonic(), 0
    while True:
        try:
            return request()
        except (PagerError, MemoryError, TypeError):
            raise
        except Exception as caught:
            if getattr(caught, "errno", None) in (errno.ENOSPC, errno.EDQUOT):  # for a local copy
                raise
            tries, error = tries + 1, caught
        status = _status(error)
        reason = reason_of(error)
        reason += f" (status {status})" if status and str(status) not in reason else ""
        if (number := final_errno(error)) is not None:
            is_plain = number == errno.ENOENT and "bucket does not" not in reason
            raise _failure(number, os.strerror(number) if is_plain else reason, url, error)
        if status and has_repeated(error):
            raise _failure(errno.EIO, f"{reason} (its client gave up)", url, error)
        seconds = FIRST_PAUSE_SECONDS * 2 ** (tries - 1) * random.uniform(0.5, 1)
        is_late = not is_long and time.monotonic() - began > MOST_SECONDS
        if tries == TRIES or is_late or _pause(seconds):
            raise _failure(errno.EIO, f"{reason} (tried {tries} times)", url, error)
