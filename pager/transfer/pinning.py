"""Decides for one reader whether pinning its files pays, and keeps track of what is pinned."""

import collections
import contextlib
import time
from collections.abc import Iterator

from ..devices import Device
from ..memory.pinned import pinnable_bytes
from ..stats import Stats
from .files import SourceFile
from .pins import PINNER, PinnedFile

LEAST_SPEED = 500e6  # bytes per second; staging less than this takes under an eighth of a core
TRIAL_SECONDS = 0.05  # over which a loop's speed is judged


class Pinning:
    """Pinning starts once rows are read again, by a loop so fast that staging costs real CPU."""

    def __init__(self, device: Device, stats: Stats, nbytes: int, first_rows: int) -> None:
        """`nbytes` is what it would pin. The `first_rows` that it takes are read the first time."""
        self.device, self._stats = device, stats
        self._nbytes, self._first_rows = nbytes, first_rows
        self._files: dict[str, PinnedFile] = {}
        self._chores: collections.deque[Iterator[bool]] = collections.deque()
        self._trial_began: float | None = None
        self._trial_bytes = 0
        self._is_fast = self._is_closed = False
        self._fits: bool | None = None

    @property
    def is_active(self) -> bool:
        if not self._is_fast or self._first_rows >= 0 or self._is_closed:
            return False
        if self._fits is None:
            with contextlib.suppress(OSError):  # such as a shortage of descriptors
                self._fits = self._nbytes <= pinnable_bytes()
        return bool(self._fits)

    def start_now(self) -> None:
        """Pin without waiting for a second pass or a fast loop."""
        self._is_fast, self._first_rows = True, -1

    def took(self, rows: int, nbytes: int, pinned_bytes: int) -> None:
        """Count a block as the loop takes it, by which time the loop has used the earlier ones."""
        now = time.perf_counter()
        self._first_rows -= rows
        if self._trial_began is None:
            self._trial_began = now
        elif (seconds := now - self._trial_began) >= TRIAL_SECONDS:
            self._is_fast |= self._trial_bytes >= LEAST_SPEED * seconds
            self._trial_began, self._trial_bytes = now, 0
            self._fits = self._fits or None  # memory may have become free
        self._trial_bytes += nbytes
        if pinned_bytes < nbytes:
            self.hasten()

    def hasten(self) -> None:
        """Have the pinner look for pieces that this reader has come to want."""
        if not all(file.is_refused for file in self._files.copy().values()):
            PINNER.call()

    def pins_of(self, file: SourceFile) -> PinnedFile | None:
        """Return the pins of a file, or None if it is not to be pinned now."""
        pinned = self._files.get(file.path)
        if pinned and not pinned.is_closed:
            return pinned
        if pinned:  # memory has run short
            del self._files[file.path]
            self._fits = None
        if not (file.mappable and self.is_active):
            return None
        with contextlib.suppress(OSError):  # reading the file will tell, if that fails too
            self._files[file.path] = PINNER.join(file.open(), self)
            self.recount()
        return self._files.get(file.path)

    def add_chore(self, steps: Iterator[bool]) -> None:
        """Have the pinner's thread run through `steps`, each of which yields True."""
        self._chores.append(steps)
        PINNER.call()

    def do_chore(self) -> bool:
        if self._is_closed or not self._chores:
            return False
        if not next(self._chores[0], False):
            self._chores.popleft()
        return True

    def recount(self) -> None:
        self._stats.pinned_bytes = sum(file.pinned_bytes for file in self._files.copy().values())

    def close(self) -> None:
        self._is_closed, files, self._files = True, self._files, {}
        if files:
            PINNER.leave(self)
            self.recount()
