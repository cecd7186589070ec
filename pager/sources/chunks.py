"""One reader's decoded chunks. Threads that need the same chunk share one decoding of it."""

import _thread
import contextlib
import dataclasses
import errno
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import linux
from ..formats.dtypes import as_bytes
from ..formats.outside.arrays import Chunked, Place
from ..remote.retries import giving_up_at
from ..sizes import MiB
from ..transfer.workspace import Workspace

ROOM_BYTES = 384 * MiB
_AHEAD_BYTES = 1024 * MiB  # of chunks that are decoded before they are asked for
_OBJECT_BYTES = 256

Key = tuple[Chunked, Place]
Box = tuple[range, ...]


class Upcoming(NamedTuple):
    """The chunks that a job is going to ask for."""

    bands: list[tuple[Chunked, int]]
    band_bytes: int  # of the bands of all fields that one row lies in

    def give(self, workspace: Workspace) -> None:
        workspace.cache(ChunkCache.for_reader).expect(self)


class _Need(NamedTuple):
    key: Key
    within: tuple[slice, ...]  # the chunk
    target: NDArray[Any]


@dataclasses.dataclass(slots=True, eq=False)
class _Entry:
    nbytes: int
    left: int  # elements that have not been asked for yet
    owner: int  # the thread that decodes it
    early: bool = False
    chunk: NDArray[Any] | None = None
    spilled: int | None = None  # its offset in the scratch file
    error: BaseException | None = None
    settled: bool = False
    # Held until then. Unlike an Event or a Condition, a bare lock cannot be wedged by Ctrl-C.
    busy: "threading.Lock" = dataclasses.field(default_factory=threading.Lock)

    def settle(self) -> None:
        with contextlib.suppress(RuntimeError):  # it was interrupted just after this, last time
            self.busy.release()
        self.settled = True


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """Cut a stretch of elements, counted in C order, into a few boxes in that order."""
    if not shape:
        yield ()
        return
    size = math.prod(shape[1:])
    while start < stop:
        row, skipped = divmod(start, size)
        if skipped or stop - start < size:
            count = min(stop - start, size - skipped)
            inner = boxes(shape[1:], skipped, skipped + count)
            yield from ((range(row, row + 1), *box) for box in inner)
        else:
            count = (stop - start) // size * size
            yield (range(row, row + count // size), *map(range, shape[1:]))
        start += count


def _needs(array: Chunked, start: int, out: NDArray[Any]) -> Iterator[_Need]:
    done = 0
    for box in boxes(array.shape, start, start + len(out)):
        shape = tuple(map(len, box))
        target = out[done : (done := done + math.prod(shape))].reshape(shape)
        for parts in itertools.product(*map(_cuts, box, array.chunks)):
            place, within, into = zip(*parts, strict=True)
            yield _Need((array, place), within, target[into])


def _cuts(wanted: range, size: int) -> list[tuple[int, slice, slice]]:
    """List, for one axis, each chunk with the part of it that is wanted and where that goes."""
    cuts = []
    for at in range(wanted.start // size, (wanted.stop - 1) // size + 1):
        low, high = max(wanted.start, at * size), min(wanted.stop, (at + 1) * size)
        within = slice(low - at * size, high - at * size)
        cuts.append((at, within, slice(low - wanted.start, high - wanted.start)))
    return cuts


def _shape(key: Key) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in key[0].bounds(key[1]))


class ChunkCache:
    """A chunk that is wanted whole is decoded straight into its target. Any other stays until all
    of it has been asked for, or until the room is needed.

    A large chunk spans many of the pump's slices, whose readers would all wait for one of them. So
    those that are expected are decoded early, by threads that last as long as there are any.
    """

    def __init__(self, scratch: Callable[[], IO[bytes]] | None = None) -> None:
        """With `scratch`, chunks that lose their room go to a file. That is for one thread only."""
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._room, self._workers = ROOM_BYTES, 0
        self.unwanted = threading.Event()  # while it is set, no chunk or try is begun
        self.clear()

    @classmethod
    def for_reader(cls, workspace: Workspace) -> "ChunkCache":
        cache = cls()
        cache.unwanted = workspace.unwanted
        return cache

    def clear(self) -> None:
        """Forget all chunks. No thread may be reading."""
        with self._lock:
            self._entries: dict[Key, _Entry] = {}  # the one that was used last comes last
            self._upcoming: dict[Key, None] = {}
            self._held = self._early = self._spilled = 0

    def expect(self, upcoming: Upcoming) -> None:
        keys = [
            (array, (band, *others))
            for array, band in upcoming.bands
            for others in np.ndindex(
                *(-(-n // size) for n, size in zip(array.shape[1:], array.chunks[1:], strict=True))
            )
        ]
        with self._lock:
            self._room = max(self._room, ROOM_BYTES + 2 * upcoming.band_bytes)
            self._upcoming.update(dict.fromkeys(keys))
            self._add_workers()

    def read_into(self, array: Chunked, start: int, out: NDArray[Any]) -> None:
        """Fill a vector with the elements from `start` on, counted in C order."""
        try:
            later = [need for need in _needs(array, start, out) if not self._serve(need, False)]
            for need in later:
                self._serve(need, True)
        except BaseException as error:
            self._fail(error)
            raise

    def _serve(self, need: _Need, wait: bool) -> bool:
        if self.unwanted.is_set():
            raise InterruptedError(errno.ECANCELED, "the read was given up", need.key[0].path)
        key, shape = need.key, _shape(need.key)
        with self._lock:
            self._upcoming.pop(key, None)
            entry = self._entries.pop(key, None)
            if entry:
                self._entries[key] = entry
                self._early -= entry.nbytes * entry.early
                entry.early = False
                self._add_workers()
            whole = not entry and need.target.shape == shape
            mine = None if entry or whole else self._enter(key)
        if whole:
            out = need.target if need.target.flags.c_contiguous else None
            if (chunk := key[0].decode(key[1], out)) is not out:
                need.target[...] = chunk
            return True
        if entry and not (wait or entry.settled):
            return False
        entry = entry or mine
        assert entry
        self._take(need, entry, self._decode(key, entry) if mine else self._await(entry))
        return True

    def _take(self, need: _Need, entry: _Entry, chunk: NDArray[Any] | None) -> None:
        rows, *others = need.within
        chunk = self._from_file(need.key, entry, rows) if chunk is None else chunk[rows]
        need.target[...] = chunk[(slice(None), *others)]
        with self._lock:
            entry.left -= need.target.size
            if entry.left <= 0 and self._entries.get(need.key) is entry:
                self._drop(need.key)
            if self._held - self._early > self._room:
                self._make_room()

    def _enter(self, key: Key) -> _Entry:
        size, dtype = math.prod(_shape(key)), key[0].dtype
        nbytes = size * (_OBJECT_BYTES if dtype.hasobject else dtype.itemsize)
        entry = _Entry(nbytes, size, threading.get_ident())
        entry.busy.acquire()
        self._entries[key] = entry
        self._held += nbytes
        return entry

    def _decode(self, key: Key, entry: _Entry) -> NDArray[Any]:
        chunk = key[0].decode(key[1], np.empty(_shape(key), key[0].dtype))  # has huge pages
        entry.chunk = chunk
        entry.settle()
        return chunk

    def _await(self, entry: _Entry) -> NDArray[Any] | None:
        with entry.busy:
            if entry.error:
                raise entry.error
            return entry.chunk

    def _add_workers(self) -> None:
        wanted = min(linux.decoding_threads() - self._workers, len(self._upcoming))
        with contextlib.suppress(RuntimeError):  # without them, the readers decode
            for _ in range(wanted if self._early < _AHEAD_BYTES else 0):
                _thread.start_new_thread(self._work, ())
                self._workers += 1

    def _work(self) -> None:
        while True:
            with self._lock:
                if not (early := self._next_early()):
                    self._workers -= 1
                    return
            try:
                with giving_up_at(self.unwanted):
                    self._decode(*early)
            except BaseException as error:  # it belongs to whoever asks for that chunk
                self._fail(error)

    def _next_early(self) -> tuple[Key, _Entry] | None:
        while self._upcoming and self._early < _AHEAD_BYTES and not self.unwanted.is_set():
            del self._upcoming[key := next(iter(self._upcoming))]
            if key not in self._entries:
                entry = self._enter(key)
                entry.early, self._early = True, self._early + entry.nbytes
                return key, entry
        return None

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            for entry in self._entries.values():
                if entry.owner == threading.get_ident() and not entry.settled:
                    entry.error = error
                    entry.settle()

    def _drop(self, key: Key) -> None:
        entry = self._entries.pop(key)
        if entry.spilled is None:
            self._held -= entry.nbytes
        else:
            self._spilled -= 1

    def _make_room(self) -> None:
        for key, entry in list(self._oldest()):
            if self._scratch and entry.chunk is not None and not key[0].dtype.hasobject:
                self._spill(entry, np.asarray(entry.chunk, key[0].dtype), self._scratch)
            else:
                self._drop(key)

    def _oldest(self) -> Iterable[tuple[Key, _Entry]]:
        excess = self._held - self._early - self._room
        for key, entry in self._entries.items():
            if excess <= 0:
                return
            if entry.chunk is not None and not entry.early:
                excess -= entry.nbytes
                yield key, entry

    def _spill(self, entry: _Entry, chunk: NDArray[Any], scratch: Callable[[], IO[bytes]]) -> None:
        file = self._file = self._file or scratch()
        entry.spilled = file.seek(0, os.SEEK_END if self._spilled else os.SEEK_SET)
        file.truncate()
        file.write(as_bytes(chunk).data)
        entry.chunk, self._spilled, self._held = None, self._spilled + 1, self._held - entry.nbytes

    def _from_file(self, key: Key, entry: _Entry, rows: slice) -> NDArray[Any]:
        assert self._file and entry.spilled is not None
        count, *others = _shape(key)
        row_bytes = entry.nbytes // count
        self._file.seek(entry.spilled + rows.start * row_bytes)
        raw = self._file.read((rows.stop - rows.start) * row_bytes)
        return np.frombuffer(raw, key[0].dtype).reshape(-1, *others)
