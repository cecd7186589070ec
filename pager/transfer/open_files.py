"""Files that stay open between reads. There is one bound on them for the whole process."""

import collections
import contextlib
import os
import resource
import threading
import weakref
from collections.abc import Callable

from ..errors import naming
from ..forks import fork_safe
from ..formats.lazy import lazy
from ..memory.host import map_descriptor
from ..memory.resource import Allocation

_MOST_FILES = 60  # beside those that jobs are reading; each has one or two descriptors
_MOST_OF_A_SOURCE = 16


class OpenFile:
    """A file's descriptors and mapping, closed when the last job that uses them is gone."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = self._open(0)
        self._direct_fd: int | None = None
        self.lock = fork_safe(threading.Lock())  # held while registering, so that happens once
        with naming(path):
            self.nbytes = os.fstat(self.fd).st_size

    def _open(self, flags: int) -> int:
        fd = os.open(self.path, os.O_RDONLY | flags)
        weakref.finalize(self, os.close, fd).atexit = False
        return fd

    def direct_fd(self) -> int:
        """Return a descriptor with `O_DIRECT`, or -1 if none can be had."""
        if self._direct_fd is None:
            try:
                self._direct_fd = self._open(os.O_DIRECT)
            except OSError:
                self._direct_fd = -1
        return self._direct_fd

    @lazy
    def mapping(self) -> Allocation:
        with naming(self.path):
            return map_descriptor(self.fd, 0, self.nbytes)


_recent: collections.OrderedDict[tuple[object, str], OpenFile] = collections.OrderedDict()


class OpenFiles:
    """One source's files among those that the process has used last. They close with it."""

    def __init__(self) -> None:
        self._token = object()
        weakref.finalize(self, _forget, self._token).atexit = False

    def get(self, path: str, open: Callable[[str], OpenFile]) -> OpenFile:
        """Return the file at this path, and call `open` only if it is not open yet."""
        key = self._token, path
        with contextlib.suppress(KeyError):  # also if another thread has just pushed it out
            _recent.move_to_end(key)
            return _recent[key]
        file = _recent.setdefault(key, open(path))
        for old in _keys_of(self._token)[:-_MOST_OF_A_SOURCE]:
            _recent.pop(old, None)
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(KeyError):
            while len(_recent) > min(_MOST_FILES, allowed // 16):
                _recent.popitem(last=False)
        return file


def _keys_of(token: object) -> list[tuple[object, str]]:
    return [key for key in list(_recent) if key[0] is token]


def _forget(token: object) -> None:
    for key in _keys_of(token):
        _recent.pop(key, None)
