"""Bytes of remote objects on the local disk, shared by any processes.

A segment is a file for up to 4 MiB of one object: a table with each sector's CRC, then the sectors.
A sector is there if it has its CRC. So neither reading nor filling takes a lock, and whatever a
crash or the disk has spoilt is fetched again. Only making a segment does, to count its full size.
"""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..file_systems import (
    keeps_locks_local,
    share_like_its_folder,
    thread_turns,
    try_to_lock,
    warn_of_lacks,
)
from ..formats._crc32c import crc32c_sectors
from ..formats.page import SECTOR_BYTES, SUM_BYTES
from ..formats.streams import align_up

_SECTORS = SECTOR_BYTES // SUM_BYTES  # in a segment
_SEGMENT = re.compile(r"([0-9a-f]{24})?-[0-9a-f]{24}-[0-9]+")  # no other file is ours to remove
_USAGE = "pager.usage"  # a file with the bytes that the segments take; also the lock
_FULL_SECONDS = 30.0  # at least, before it looks for room again
_MOST_REQUESTS = 4  # for the gaps in one read
_WITHOUT_LOCKS = "processes that fill this cache together may take it beyond cache_bytes"

Bytes = NDArray[np.uint8]
Fetch = Callable[[int, int], bytes | memoryview]


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def _sums(sectors: Bytes) -> NDArray[np.uint32]:
    return np.frombuffer(crc32c_sectors(sectors.reshape(-1).data), np.uint32)


def _pieces(first: int, count: int) -> Iterator[tuple[int, int, slice]]:
    """Yields each segment of these sectors: its number, their start in it, and which they are."""
    for segment in range(first // _SECTORS, (first + count - 1) // _SECTORS + 1):
        low, high = max(first, segment * _SECTORS), min(first + count, (segment + 1) * _SECTORS)
        yield segment, low % _SECTORS, slice(low - first, high - first)


@dataclasses.dataclass
class DiskCache:
    """Once it is full it keeps what it has of this source, as every epoch reads each row once and
    no other choice would save more. Other sources give way if they were idle since it opened."""

    folder: str
    limit: int | None  # by default, half of the room on its disk
    source: str = ""
    _opened: float = dataclasses.field(default_factory=time.time)
    _full_until: float = 0.0

    def for_source(self, *identity: object) -> Self:
        return dataclasses.replace(self, source=_digest(*identity))

    def read(self, key: object, size: int, start: int, out: Bytes, fetch: Fetch) -> None:
        """Fills `out` from an object of `size` bytes, which never changes under its `key`."""
        first, name = start // SECTOR_BYTES, f"{self.source}-{_digest(key, size)}"
        aligned = not (start | len(out)) % SECTOR_BYTES
        nbytes = align_up(start + len(out), SECTOR_BYTES) - first * SECTOR_BYTES
        sectors = (out if aligned else np.zeros(nbytes, np.uint8)).reshape(-1, SECTOR_BYTES)
        missing = np.ones(len(sectors), bool)
        for segment, at, some in _pieces(first, len(sectors)):
            with contextlib.suppress(OSError):
                missing[some] = self._load(f"{name}-{segment}", at, sectors[some])
        edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
        edges = edges[[0, -1]] if len(edges) > 2 * _MOST_REQUESTS else edges
        for low, high in edges.reshape(-1, 2).tolist():
            fresh = sectors[low:high]
            data = fetch((first + low) * SECTOR_BYTES, min((first + high) * SECTOR_BYTES, size))
            fresh.reshape(-1)[: len(data)] = np.frombuffer(data, np.uint8)
            fresh.reshape(-1)[len(data) :] = 0
            for segment, at, some in _pieces(first + low, high - low):
                count = min(-(-size // SECTOR_BYTES) - segment * _SECTORS, _SECTORS)
                with contextlib.suppress(OSError):  # a full disk only makes it slower
                    self._store(f"{name}-{segment}", count, at, fresh[some])
        if not aligned:
            out[:] = sectors.reshape(-1)[start % SECTOR_BYTES :][: len(out)]

    def forget(self, key: object, size: int, offset: int | None = None) -> None:
        """Drops the segment of an object that has this offset, or by default all of them."""
        nbytes = _SECTORS * SECTOR_BYTES
        for segment in range(-(-size // nbytes)) if offset is None else [offset // nbytes]:
            path = os.path.join(self.folder, f"{self.source}-{_digest(key, size)}-{segment}")
            with contextlib.suppress(OSError), open(path, "r+b") as file:
                file.write(bytes(SECTOR_BYTES))

    def _load(self, name: str, at: int, sectors: Bytes) -> Any:
        """Reads sectors from a segment, and returns which of them are missing."""
        sums = np.zeros(len(sectors), np.uint32)
        with open(os.path.join(self.folder, name), "rb", buffering=0) as file:
            os.preadv(file.fileno(), [sums.data], at * SUM_BYTES)
            if not sums.any():
                return True
            nbytes = os.preadv(file.fileno(), [sectors.data], (at + 1) * SECTOR_BYTES)
            with contextlib.suppress(OSError):
                os.utime(file.fileno())
        return nbytes < sectors.nbytes or _sums(sectors) != sums

    def _store(self, name: str, count: int, at: int, sectors: Bytes) -> None:
        path = os.path.join(self.folder, name)
        if os.path.exists(path) or self._make(path, (count + 1) * SECTOR_BYTES):
            with open(path, "r+b", buffering=0) as file:
                os.pwrite(file.fileno(), sectors.data, (at + 1) * SECTOR_BYTES)
                os.pwrite(file.fileno(), _sums(sectors).data, at * SUM_BYTES)

    def _make(self, path: str, nbytes: int) -> bool:
        if (began := time.time()) < self._full_until:
            return False
        with self._counting() as usage:
            if os.path.exists(path):
                return True
            used = int.from_bytes(os.pread(usage, 8, 0), "little")
            if not used or used + nbytes > self._limit(used):
                used = self._make_room(nbytes)
            fits = used + nbytes <= self._limit(used)
            os.pwrite(usage, (used + nbytes * fits).to_bytes(8, "little"), 0)
            if fits:
                with open(path, "xb") as file:
                    file.truncate(nbytes)
                share_like_its_folder(path)
            else:
                self._full_until = began + max(_FULL_SECONDS, 200 * (time.time() - began))
            return fits

    @contextlib.contextmanager
    def _counting(self) -> Iterator[int]:
        """Yields a descriptor of the count of used bytes, which nobody else changes meanwhile."""
        if not os.path.exists(path := os.path.join(self.folder, _USAGE)):
            os.makedirs(self.folder, exist_ok=True)
            share_like_its_folder(self.folder)
            open(path, "ab").close()
            share_like_its_folder(path)
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, usage := os.open(path, os.O_RDWR))
            if is_locked := try_to_lock(fcntl.flock, usage, fcntl.LOCK_EX):
                # Closing would not unlock it, if this process forked meanwhile.
                undo.callback(fcntl.flock, usage, fcntl.LOCK_UN)
            else:
                undo.enter_context(thread_turns)
            if not is_locked or keeps_locks_local(self.folder):
                warn_of_lacks(os.path.dirname(self.folder), _WITHOUT_LOCKS)
            yield usage

    def _limit(self, used: int) -> int:
        return (
            (used + shutil.disk_usage(self.folder).free) // 2 if self.limit is None else self.limit
        )

    def _make_room(self, nbytes: int) -> int:
        """Frees a sixteenth of the limit, so that this stays rare. Returns the bytes in use."""
        with os.scandir(self.folder) as entries:
            found = [
                (e.name.startswith(self.source), e.stat(), e.path)
                for e in entries
                if _SEGMENT.fullmatch(e.name)
            ]
        used = SECTOR_BYTES + sum(status.st_size for _, status, _ in found)
        limit = self._limit(used)
        wanted = limit if used + nbytes <= limit else limit - max(nbytes, limit // 16)
        for ours, status, path in sorted(found, key=lambda each: (each[0], each[1].st_mtime)):
            if used > (limit if ours or status.st_mtime >= self._opened else wanted):
                os.unlink(path)
                used -= status.st_size
        return used
