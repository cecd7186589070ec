"""Lookups: batches of whatever rows a loop has just come to need."""

import os
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..choices import Framework
from ..dataset import Dataset, check_dataset
from ..devices import Device, check_device_name
from ..devices.cpu import CpuDevice
from ..forks import fork_safe
from ..formats.index import Int64s
from ..loader.batcher import Batcher
from ..loader.outputs import batch_outputs
from ..plan.checks import check_band_fits
from ..plan.host_fields import as_ragged, strings_of
from ..plan.lookups import LookupPlanner, Request
from ..plan.selection import Selection
from ..row_numbers import in_range, on_host
from ..sinks import Sink, check_framework, choose_sink
from ..sinks.numpy import NumpySink
from ..sizes import parse_size
from ..stats import Stats, joined_stats
from ..transfer.closing import Closing
from ..transfer.prefetch import Prefetcher
from .direct import direct_reader


class _Reader:
    """Brings any rows of some fields to one device. Text and bytes come as ragged bytes."""

    def __init__(
        self,
        selection: Selection,
        device: Device,
        sink: Sink,
        stats: Stats,
        *,
        memory: int | None = None,
        hot: Int64s | None = None,
        verify: bool,
    ) -> None:
        planner = LookupPlanner(selection, device, stats, memory=memory, hot=hot, verify=verify)
        prefetcher = Prefetcher([planner.plan()], device, stats, verify=verify)
        self._direct = direct_reader(selection, planner, device, sink, stats, verify)
        self._batcher = Batcher(prefetcher, sink, as_ragged(selection.viewed_fields), device)

    def batch(self, rows: Int64s) -> dict[str, Any]:
        batch = self._direct.batch(rows) if self._direct and len(rows) else None
        return batch or self._batcher.batch([(0, Request(rows), 0, len(rows))], len(rows))

    def batch_of_vector(self, rows: Any) -> dict[str, Any] | None:
        return self._direct.batch_of_vector(rows) if self._direct else None

    def close(self) -> None:
        self._direct = None
        self._batcher.close()


class Lookup:
    """`lookup[rows]` gives those rows as a dict of arrays that the caller owns.

    `memory` keeps rows on the device: those in `hot`, most wanted first, or else the first ones.
    Text and bytes are lists on the host, and are never kept. Nothing is started, and the device is
    not settled, until the first rows are asked for.
    """

    __iter__ = None  # or Python would ask for the rows 0, 1 and so on

    def __init__(
        self,
        ds: Dataset,
        *,
        device: str = "auto",
        framework: Framework | None = None,
        dtypes: Mapping[str, Any] | None = None,
        memory: int | str | None = None,
        hot: Any = None,
        verify: bool = True,
    ) -> None:
        check_dataset(ds)
        self._selection, self._rows, self._verify = ds._selection, len(ds), verify
        check_band_fits(self._selection)
        self._device, self._framework = check_device_name(device), framework
        check_framework(framework, self._device)
        self._arrays, self._strings = self._selection.parted()
        for name, field in self._strings.fields.items() if self._strings else ():
            if isinstance(dtypes, Mapping) and name in dtypes:
                raise TypeError(
                    f"dtypes names {name!r}, which is {field.kind}: it comes as a list on the "
                    "host, and has no dtype"
                )
        fields = as_ragged(ds.fields)
        self._outputs = batch_outputs(fields, dtypes, self._selection.largest_computed)
        self._memory = None if memory is None else parse_size(memory, "memory")
        if hot is not None and memory is None:
            raise ValueError("hot= names the rows to keep on the device, so it needs memory=")
        self._hot = None if hot is None else self._row_numbers(hot, "hot").copy()
        self._closed = False
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the settings and starts afresh."""
        running = ("_stats", "_lock", "_closing", "_readers")
        return {name: value for name, value in vars(self).items() if name not in running}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._stats = [Stats() for part in (self._arrays, self._strings) if part]
        self._lock, self._closing = fork_safe(threading.RLock()), Closing()
        self._readers: list[_Reader] = []  # in the same order as the stats
        self._pid = os.getpid()

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        path, closed = self._selection.source.path, ", closed" * self._closed
        return f"<Lookup of {path!r}: {self._rows:,} rows, device={self._device!r}{closed}>"

    def __getitem__(self, rows: Any) -> dict[str, Any]:
        """Take a vector of integers of any framework, on the host or a GPU. They may repeat."""
        if type(rows) is not np.ndarray and getattr(rows, "ndim", None) == 1:
            with self._lock:
                if batch := self._closing.use(self._batch_on_the_gpu, rows):
                    return batch
        numbers = self._row_numbers(rows, "a lookup")
        with self._lock:
            return self._closing.use(self._batch, numbers)

    def _batch(self, numbers: Int64s) -> dict[str, Any]:
        if self._closed:
            raise ValueError("the lookup is closed")
        if self._pid != os.getpid():  # a forked child has none of the parent's threads
            self._readers = []
        first, *others = self._readers or self._start()
        batch = first.batch(numbers)
        if strings := self._strings:
            for reader in others:
                batch |= reader.batch(numbers)
            batch |= {n: strings_of(strings, n, batch[n], numbers) for n in strings.fields}
            batch = {name: batch[name] for name in self._selection.fields}
        self._stats[0].rows += len(numbers)
        return batch

    def _batch_on_the_gpu(self, rows: Any) -> dict[str, Any] | None:
        """Spare row numbers the way to the host and back, during which the link would be idle."""
        if self._strings or not self._readers or self._pid != os.getpid():
            return None
        if batch := self._readers[0].batch_of_vector(rows):
            self._stats[0].rows += len(rows)
        return batch

    def _row_numbers(self, rows: Any, taker: str) -> Int64s:
        numbers = on_host(rows)
        is_huge = numbers.dtype == object and all(type(row) is int for row in numbers.flat)
        is_integer = is_huge or numbers.dtype.kind in "iu"
        if numbers.ndim != 1 or (not is_integer and numbers.size) or isinstance(rows, tuple):
            raise TypeError(
                f"{taker} takes a vector of integer row numbers, not {rows!r:.60}; put one row in "
                "a list, flatten other shapes, and turn a slice or a mask into numbers"
            )
        return np.ascontiguousarray(in_range(numbers, self._rows))

    def _start(self) -> list[_Reader]:
        device, make_sink = choose_sink(self._framework, self._device)
        readers = []
        if arrays := self._arrays:
            sink = make_sink([out for out in self._outputs if out.name in arrays.fields], device)
            options: Any = {"memory": self._memory, "hot": self._hot, "verify": self._verify}
            readers.append(_Reader(arrays, device, sink, self._stats[0], **options))
        if strings := self._strings:
            host = CpuDevice()
            sink = NumpySink([out for out in self._outputs if out.name in strings.fields], host)
            readers.append(_Reader(strings, host, sink, self._stats[-1], verify=self._verify))
        self._readers, self._pid = readers, os.getpid()
        return readers

    @property
    def stats(self) -> Stats:
        return joined_stats(*self._stats)

    def close(self) -> None:
        """End the threads, and give back kept rows and pinned memory. Batches stay valid."""
        with self._lock:
            self._closed = True
            self._closing.close(self._close_readers)

    def _close_readers(self) -> None:
        for reader in self._readers:
            reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
