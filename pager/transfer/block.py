"""Blocks: what a source hands to the transports."""

import dataclasses
import os
import threading
import weakref

import numpy as np
from numpy.typing import NDArray

from ..errors import naming
from ..memory.host import map_descriptor
from ..memory.resource import Allocation


@dataclasses.dataclass
class History:
    """What transports remember about one source, from one reader to the next."""

    rows_read: int = 0
    # Registering is too slow to repeat, so these mappings outlive their files' descriptors.
    registered: dict[str, Allocation] = dataclasses.field(default_factory=dict)


class OpenFile:
    """A file's descriptors and mapping, closed when the last block that uses them is gone."""

    def __init__(self, path: str, history: History) -> None:
        self.path, self.history = path, history
        self.fd = self._open(0)
        self._direct_fd: int | None = None
        self._mapping: Allocation | None = None
        self._locks: dict[int, threading.Lock] = {}
        with naming(path):
            self.nbytes = os.fstat(self.fd).st_size

    @property
    def lock(self) -> threading.Lock:
        """Held while mapping and registering, so each happens once. A forked child gets its own."""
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
        """The whole file, mapped. Needs `lock`."""
        if self._mapping is None:
            with naming(self.path):
                self._mapping = map_descriptor(self.fd, 0, self.nbytes)
        return self._mapping


@dataclasses.dataclass(slots=True)
class Block:
    """Runs of rows, as extents of a file that are to be laid end to end in memory."""

    file: OpenFile
    extents: NDArray[np.int64]  # rows of job.h's Extent
    nbytes: int  # of all extents
    offsets: NDArray[np.int64]  # by run, then by field: where its bytes will lie
    start: int  # the first row of the first run
    rows: int  # in all runs
