"""Files as the transports need them."""

import ctypes
import dataclasses
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..errors import naming
from ..memory.host import map_descriptor
from ..memory.resource import Allocation

if TYPE_CHECKING:
    from ..native._core import Fault
    from ..sources.chunks import ChunkCache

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


def native_form(
    kind: int,
    modified_ns: int = 0,
    swap_bytes: int = 0,
    pieces: Sequence[int] = (0,) * 5,
    chunks: Sequence[int] = (0,) * 5,
    image: int = 0,
) -> "ctypes.Array[ctypes.c_char]":
    """form.h's Form."""
    packed = struct.pack("14q", kind, modified_ns, swap_bytes, *pieces, *chunks, image)
    return ctypes.create_string_buffer(packed)


class SourceFile:
    """A file of a source. It holds no descriptor: `open` has one from the source's few."""

    form = 0  # the address of its `native_form`, if it has one
    mappable = True
    is_called = False  # its `filler` has its bytes, as they are stored

    def __init__(self, path: str, nbytes: int, open: Callable[[], OpenFile] | None) -> None:
        self.path, self.nbytes, self._open = path, nbytes, open
        self.native_path = ctypes.create_string_buffer(os.fsencode(path))

    def open(self) -> OpenFile:
        assert self._open
        return self._open()

    def hold(self) -> OpenFile | None:
        """None if it is no single file."""
        return self._open() if self._open else None

    def filler(self, chunks: "ChunkCache") -> object:
        """What form.h calls, if anything."""
        return None

    def explain(self, fault: "Fault") -> BaseException | None:
        """The error for a fault that only this kind of file has."""
        return None
