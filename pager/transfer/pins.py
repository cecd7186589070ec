"""Files whose cached pieces are pinned, so that a GPU reads them without the host's help.

All readers of a process share them. One thread pins the pieces that jobs have asked for, behind the
loop, and gives everything back when memory runs short or a file has no reader left.
"""

import atexit
import contextlib
import ctypes
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from .. import linux
from ..devices import Device
from ..errors import DeviceError
from ..forks import fork_safe
from ..formats.index import Int64s
from ..memory.host import map_descriptor
from ..memory.pinned import is_too_much_pinned
from ..memory.resource import Allocation
from ..memory.views import address
from ..native import _core
from ..native.abi import PinsStruct
from ..order.intervals import cut
from ..sizes import MiB
from .open_files import OpenFile

PIECE_BYTES = 64 * MiB  # pinning one holds up launches for a few milliseconds
WATCH_SECONDS = 0.25  # between two looks at the machine's memory
_LEAST_CACHED = 0.5  # of a piece; pinning reads the rest from the disk


class Reader(Protocol):
    device: Device

    def recount(self) -> None:
        """Note that pieces of its files have been pinned or given back."""

    def do_chore(self) -> bool:
        """Do a short step of any other slow preparation, and return whether there was one."""


class PinnedFile:
    """A mapping, with the `Pins` of pins.h."""

    def __init__(self, mapping: Allocation, nbytes: int, piece_bytes: int) -> None:
        self.states = np.full(-(-nbytes // piece_bytes), _core.PIECE_UNUSED, np.uint8)
        self.native = PinsStruct(
            mapping=mapping.ptr,
            on_gpu=mapping.ptr,
            piece_bytes=piece_bytes,
            pieces=len(self.states),
            states=address(self.states),
        )
        self.address, self.piece_bytes = ctypes.addressof(self.native), piece_bytes
        self.pinned_bytes = 0
        self.readers: weakref.WeakSet[Reader] = weakref.WeakSet()
        self._fences: list[tuple[weakref.ref[object], _core.Fence]] = []
        self.mapping, self._nbytes, self.is_refused = mapping, nbytes, False
        self._unpins: list[Callable[[], None]] = []

    @classmethod
    def whole(cls, registered: Allocation, nbytes: int, device: Device) -> "PinnedFile":
        """Wrap a mapping that is pinned already, for as long as it lives."""
        file = cls(registered, nbytes, max(nbytes, 1))
        file.native.on_gpu, file.pinned_bytes = device.address_of(registered), nbytes
        file.states[:] = _core.PIECE_PINNED
        return file

    @property
    def is_closed(self) -> bool:
        return bool(self.native.closed)

    def want(self, offsets: Int64s, sizes: Int64s) -> Int64s:
        """Ask for the pieces under these ranges of the file, and return their numbers."""
        offsets, ends = offsets[sizes > 0], (offsets + sizes)[sizes > 0]
        pieces = np.unique(cut(offsets, ends, np.arange(len(self.states)) * self.piece_bytes)[2])
        for piece in pieces.tolist():
            _core.want_pins(self.address, piece * self.piece_bytes, 1)
        return pieces

    def add_fence(self, fence: _core.Fence, owner: object) -> None:
        """Have `release` wait for kernels that `owner` launches on its caller's own streams."""
        for entry in self._fences.copy():
            with contextlib.suppress(ValueError, _core.DriverFailure):
                if entry[0]() is None and entry[1].passed():
                    self._fences.remove(entry)
        self._fences.append((weakref.ref(owner), fence))

    def wanted(self) -> list[int]:
        if self.is_refused:
            return []
        pieces: list[int] = np.flatnonzero(self.states == _core.PIECE_WANTED).tolist()
        return pieces

    def pin(self, piece: int, device: Device) -> None:
        """Pin a piece if it is cached. After one refusal, the file is not tried again."""
        start = self.mapping.ptr + piece * self.piece_bytes
        nbytes = min(self.piece_bytes, self._nbytes - piece * self.piece_bytes)
        if self.is_refused or self.is_closed or linux.cached_share(start, nbytes) < _LEAST_CACHED:
            return
        linux.advise(start, nbytes, linux.MADV_POPULATE_READ)  # the driver is slower at that
        try:
            self._unpins.append(device.pin_piece(start, nbytes))
        except DeviceError:
            self.is_refused = True
            return
        self.pinned_bytes += nbytes
        self.states[piece] = _core.PIECE_PINNED

    def release(self) -> None:
        """Unpin all pieces for good, once nothing is reading them."""
        while not _core.close_pins(self.address):
            time.sleep(0.001)
        with contextlib.suppress(_core.DriverFailure):  # then no kernel runs any more
            while not all(fence.passed() for _, fence in self._fences.copy()):
                time.sleep(0.001)
        while self._unpins:
            with contextlib.suppress(DeviceError):  # as when an interrupt made us repeat it
                self._unpins[-1]()
            self._unpins.pop()
        self.pinned_bytes = 0


class Pinner:
    """A process has one. Its thread runs for as long as any file has a reader."""

    def __init__(self) -> None:
        self._files: dict[tuple[int, ...], PinnedFile] = {}
        self._closing: list[PinnedFile] = []  # stay mapped until their last piece is unpinned
        self._lock = fork_safe(threading.RLock())  # guards the files and their readers
        self._working = fork_safe(threading.RLock())  # is held while pinning or unpinning
        self._holders: list[int] = []  # the threads that hold either lock, or wait for it
        self._calls: queue.SimpleQueue[Reader | None] = queue.SimpleQueue()
        self._is_running = self._is_exiting = False
        self._watched = 0.0

    def join(self, opened: OpenFile, reader: Reader) -> PinnedFile:
        """Make `reader` one of a file's readers. Raises `OSError` if the file cannot be mapped."""
        status = os.fstat(opened.fd)
        key = status.st_dev, status.st_ino, opened.nbytes, status.st_mtime_ns
        with self._holding(self._lock):
            if (file := self._files.get(key)) is None:
                mapping = map_descriptor(opened.fd, 0, opened.nbytes)
                file = self._files[key] = PinnedFile(mapping, opened.nbytes, PIECE_BYTES)
            file.readers.add(reader)
            if not self._is_running:
                with contextlib.suppress(RuntimeError):  # without a thread, nothing is pinned
                    threading.Thread(target=self._run, name="pinner", daemon=True).start()
                    self._is_running = True
        return file

    def leave(self, reader: Reader) -> None:
        """Take a reader off all files, and release those that it was the last to read."""
        if threading.get_ident() in self._holders:  # a finalizer or a signal handler has cut in
            return self._calls.put(reader)
        with self._holding(self._lock):
            for file in self._files.values():
                file.readers.discard(reader)
        if not reader.device.capturing():  # or else the thread sees to it
            self._release(lambda file: not file.readers)

    def call(self) -> None:
        """Have the thread look for pieces that are wanted."""
        if self._calls.empty():
            self._calls.put(None)

    def stop(self) -> None:
        """Keep the thread out of the driver from now on, since that is about to be unloaded."""
        with self._holding(self._working):
            self._is_exiting = True

    @contextlib.contextmanager
    def _holding(self, lock: "threading.RLock") -> Iterator[None]:
        self._holders.append(threading.get_ident())
        try:
            with lock:
                yield
        finally:
            self._holders.remove(threading.get_ident())

    def _run(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty, OSError, MemoryError):  # shortages pass
                self._answer(self._calls.get(timeout=WATCH_SECONDS))
            with contextlib.suppress(OSError, MemoryError):
                self._watch()
            with self._holding(self._lock):
                if self._is_exiting or not (self._files or self._closing):
                    self._is_running = False
                    return

    def _answer(self, leaving: Reader | None) -> None:
        if leaving:
            self.leave(leaving)
        with self._holding(self._lock):
            files = list(self._files.values())
        for file in files:
            for piece in file.wanted():
                self._watch()
                self._pin(file, piece)
        # A reader is held for one step at a time, so that dropping it ends the work.
        while any([reader.do_chore() for reader in self._readers(files)]):
            self._watch()

    def _pin(self, file: PinnedFile, piece: int) -> None:
        with self._holding(self._working):
            if (readers := self._readers([file])) and not self._is_exiting:
                file.pin(piece, readers[0].device)
        for reader in readers:
            reader.recount()

    def _readers(self, files: list[PinnedFile]) -> list[Reader]:
        with self._holding(self._lock):
            return list({reader for file in files for reader in file.readers})

    def _watch(self) -> None:
        if time.monotonic() - self._watched >= WATCH_SECONDS:
            self._watched, is_short = time.monotonic(), is_too_much_pinned()
            self._release(lambda file: is_short or not file.readers)

    def _release(self, chosen: Callable[[PinnedFile], bool]) -> None:
        """If this is interrupted, the thread finishes it."""
        with self._holding(self._working):
            if self._is_exiting:
                return
            with self._holding(self._lock):
                for key in [key for key, file in self._files.items() if chosen(file)]:
                    self._closing.append(self._files[key])
                    del self._files[key]
            files = self._closing.copy()
            for file in files:
                file.release()
            self._closing.clear()
        for reader in self._readers(files):
            reader.recount()


PINNER = Pinner()
atexit.register(PINNER.stop)
os.register_at_fork(after_in_child=PINNER.__init__)  # type: ignore[misc]
