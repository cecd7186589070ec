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


class OpenFile:
    """A file's descriptors and mapping, closed when the last block that uses them is gone.

    `registered` holds registered mappings by path. It belongs to the source and outlives this
    object, since registering is too slow to repeat.
    """

    def __init__(self, path: str, registered: dict[str, Allocation]) -> None:
        self.path, self.registered = path, registered
        self.fd = self._open(0)
        self._direct_fd: int | None = None
        self._mapping: Allocation | None = None
        self.lock = threading.Lock()  # held while mapping and registering, so each happens once
        with naming(path):
            self.nbytes = os.fstat(self.fd).st_size
            # The pump does its own reading ahead, and knows what will be skipped.
            os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_RANDOM)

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
