"""Files as the transports need them."""

import ctypes
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable

from ..errors import naming
from ..memory.host import map_descriptor
from ..memory.resource import Allocation
from ..native._core import Fault
from ..native.abi import AdapterStruct
from .workspace import Workspace

OPEN_FILES = 16  # per source, beside those that a prefetcher is reading


@dataclasses.dataclass
class History:
    """What transports remember about one source, from one reader to the next."""

    rows_read: int = 0
    # Registering is too slow to repeat, so these mappings outlive their files' descriptors.
    registered: dict[str, Allocation] = dataclasses.field(default_factory=dict)


class OpenFile:
    """A file's descriptors and mapping, closed when the last job that uses them is gone."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = self._open(0)
        self._direct_fd: int | None = None
        self._mapping: Allocation | None = None
        self._locks: dict[int, threading.Lock] = {}
        with naming(path):
            self.nbytes = os.fstat(self.fd).st_size

    @property
    def lock(self) -> threading.Lock:
        """Held while registering, so that it happens once. A forked child gets its own."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _open(self, flags: int) -> int:
        fd = os.open(self.path, os.O_RDONLY | flags)
        weakref.finalize(self, os.close, fd).atexit = False
        return fd

    def direct_fd(self) -> int:
        """A descriptor with `O_DIRECT`, or -1 if none can be had."""
        if self._direct_fd is None:
            try:
                self._direct_fd = self._open(os.O_DIRECT)
            except OSError:
                self._direct_fd = -1
        return self._direct_fd

    def mapping(self) -> Allocation:
        """The whole file, mapped. Two threads may get different ones, so keep what is returned."""
        if (mapping := self._mapping) is None:
            with naming(self.path):
                mapping = self._mapping = map_descriptor(self.fd, 0, self.nbytes)
        return mapping


class SourceFile:
    """A file of a source. It holds no descriptor, but borrows one of the source's few."""

    adapter: AdapterStruct | None = None  # makes it read as plain rows; see adapter.h
    mappable = True
    is_remote = False  # its `filler` fetches its bytes by requests

    def __init__(self, path: str, nbytes: int, open: Callable[[], OpenFile] | None) -> None:
        """`open` is None for a file that has no descriptor, such as a URL or a folder of chunks."""
        self.path, self.nbytes, self._open = path, nbytes, open
        self.native_path = ctypes.create_string_buffer(os.fsencode(path))

    def open(self) -> OpenFile:
        assert self._open
        return self._open()

    def hold(self) -> OpenFile | None:
        """Open it, unless it is of a kind that has no descriptor."""
        return self._open() if self._open else None

    def filler(self, workspace: Workspace) -> object:
        """Return the filler of filler.h, or None if C reads this file by itself."""
        return None

    def explain(self, fault: Fault) -> BaseException | None:
        """Return the error for a fault that only this kind of file can have."""
        return None
