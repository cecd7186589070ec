"""Tensors along dimensions: where each sub-tensor of a strided array lies, and a cache of that."""

import math
import os
import threading
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .cuda.context import get_context
from .devices import choose_gpu
from .forks import fork_safe
from .formats.index import Int64s
from .memory.device import CudaMallocResource
from .memory.views import address
from .order.axes import c_strides, integers, spanned_axes
from .sizes import MiB, format_size, parse_size

_ENTRY_BYTES = 1024  # for its Python objects, so that small entries are bounded too


class _Key(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dims: tuple[int, ...]
    keepdims: bool


def _offsets(key: _Key) -> Int64s:
    others = [pair for axis, pair in enumerate(zip(*key[:2], strict=True)) if axis not in key.dims]
    if (count := math.prod(size for size, _ in others)) > 1 << 59:
        raise MemoryError(f"the offsets of {count} sub-tensors do not fit in memory")
    offsets = np.zeros(min(count, 1), np.int64)
    for size, stride in others if count else ():
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return np.frombuffer(offsets.tobytes(), np.int64)  # which cannot be made writable again


class Tad:
    """All sub-tensors that span some axes of an array. `pager.tad` makes one; it never changes.

    They have one `shape` and `strides`, and each starts at one of `offsets`, all in elements.
    """

    __slots__ = ("_copies", "_key", "offsets", "shape", "strides")
    _copies: dict[int, CudaMallocResource]
    _key: _Key
    offsets: Int64s
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __init__(self, key: _Key) -> None:
        axes = range(len(key.shape)) if key.keepdims else key.dims
        shape = tuple(key.shape[axis] if axis in key.dims else 1 for axis in axes)
        values: Any = {}, key, _offsets(key), shape, tuple(key.strides[axis] for axis in axes)
        for name, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"a Tad is shared through its cache, so {name!r} cannot be changed")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, tuple(self._key)

    def __len__(self) -> int:
        return len(self.offsets)

    def __repr__(self) -> str:
        return (
            f"<Tad of shape {self._key.shape} along {self._key.dims}: {len(self):,} sub-tensors of "
            f"shape {self.shape}, strides {self.strides}>"
        )

    def offsets_on(self, device: str = "auto") -> Any:
        """The offsets as an array of that device, ready on every stream. Do not write to it."""
        if (ordinal := choose_gpu(device)) is None:
            return self.offsets
        if (copy := self._copies.get(ordinal)) is None:
            copy = CudaMallocResource(self.offsets.nbytes, device=ordinal)
            if copy.nbytes:
                context = get_context(ordinal)
                context.call("cuMemcpyHtoD", copy.ptr, address(self.offsets), copy.nbytes)
                context.call("cuStreamSynchronize", 0)  # that call returns once it has staged them
            copy = self._copies.setdefault(ordinal, copy)
            tad_cache._count(self)
        return copy.view(np.int64)

    @property
    def _nbytes(self) -> int:
        return _ENTRY_BYTES + self.offsets.nbytes * (1 + len(self._copies))


class TadCache:
    """Keeps the results that were used last, in at most `max_bytes` on all devices together.

    Any thread may use it. Results stay valid when they leave it.
    """

    def __init__(self) -> None:
        self._max_bytes, self._nbytes, self._peaks = 256 * MiB, 0, (0, 0)
        self._entries: dict[_Key, tuple[Tad, int]] = {}  # with the bytes that were counted
        self._lock = fork_safe(threading.RLock())  # the collector may call in from a finalizer
        # A child is to get the entries and their count in step.
        os.register_at_fork(before=self._lock.acquire, after_in_parent=self._lock.release)

    @property
    def max_bytes(self) -> int:
        return self._max_bytes

    @max_bytes.setter
    def max_bytes(self, size: int | str) -> None:
        self._max_bytes = parse_size(size, "max_bytes")
        self._count(None)

    @property
    def entries(self) -> int:
        return len(self._entries)

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def peak_entries(self) -> int:
        return self._peaks[0]

    @property
    def peak_bytes(self) -> int:
        return self._peaks[1]

    def live(self) -> list[Tad]:
        """Its entries. The one that was used last comes last."""
        with self._lock:
            return [entry for entry, _ in list(self._entries.values())]

    def describe(self) -> str:
        lines = [
            f"{self.entries} entries in {format_size(self.nbytes)} of "
            f"{format_size(self.max_bytes)}; the peaks are {self.peak_entries} and "
            f"{format_size(self.peak_bytes)}"
        ]
        for entry in self.live():
            places = ", ".join(["cpu", *(f"cuda:{n}" for n in sorted(entry._copies.copy()))])
            lines.append(f"  {repr(entry)[1:-1]}; {format_size(entry._nbytes)} on {places}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<tad_cache: {self.describe().splitlines()[0]}>"

    def clear(self) -> None:
        """The peaks stay."""
        with self._lock:
            dropped, self._entries, self._nbytes = self._entries, {}, 0
        del dropped  # freeing a copy waits for its GPU, which must not hold up other threads

    def _get(self, key: _Key) -> Tad:
        with self._lock:
            if found := self._entries.pop(key, None):
                self._entries[key] = found
                return found[0]
        made = Tad(key)
        with self._lock:
            entry, _ = self._entries.setdefault(key, (made, 0))
        self._count(entry)
        return entry

    def _count(self, entry: Tad | None) -> None:
        """Note an entry's present size, and drop what no longer fits."""
        dropped = []
        with self._lock:
            entries = self._entries
            if entry is not None and (found := entries.get(entry._key)) and found[0] is entry:
                entries[entry._key] = entry, (nbytes := entry._nbytes)
                self._nbytes += nbytes - found[1]
                if nbytes > self._max_bytes:  # it is not to push all others out first
                    self._nbytes -= entries.pop(entry._key)[1]
            while self._nbytes > self._max_bytes:
                dropped.append(entries.pop(next(iter(entries))))
                self._nbytes -= dropped[-1][1]
            self._peaks = max(self._peaks[0], len(entries)), max(self._peaks[1], self._nbytes)


tad_cache = TadCache()


def _unpickled(*key: Any) -> Tad:
    return tad_cache._get(_Key(*key))


def tad(shape: Any, dims: Any, *, strides: Any = None, keepdims: bool = False) -> Tad:
    """The sub-tensors that span the axes `dims` of an array, by default one in C order.

    They keep those axes in ascending order, and with `keepdims` the others too, with size 1. Their
    offsets run over the other axes in C order, whatever the `strides`, which count elements.
    """
    shape = integers(shape, "shape")
    strides = c_strides(shape) if strides is None else integers(strides, "strides")
    if min(shape, default=0) < 0 or len(strides) != len(shape):
        raise ValueError(f"no array has the shape {shape} with the strides {strides}")
    if sum(max(size - 1, 1) * abs(step) for size, step in zip(shape, strides, strict=True)) >> 63:
        raise ValueError(f"the shape {shape} with the strides {strides} reaches beyond int64")
    return tad_cache._get(_Key(shape, strides, spanned_axes(shape, dims), bool(keepdims)))
