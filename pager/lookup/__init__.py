"""Lookups: batches of whatever rows a loop has just come to need."""

import dataclasses
import os
import threading
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..dataset import Dataset, check_dataset
from ..devices import check_device_name
from ..forks import fork_safe
from ..formats.index import Int64s
from ..loader.batcher import Batcher
from ..loader.outputs import batch_outputs
from ..plan.checks import check_band_fits
from ..plan.lookups import LookupPlanner, Request
from ..row_numbers import in_range, on_host
from ..sinks import check_framework, choose_sink
from ..sizes import parse_size
from ..stats import Stats
from ..transfer.prefetch import Prefetcher
from .direct import Direct, direct_reader


class Lookup:
    """`lookup[rows]` gives those rows as a dict of arrays that the caller owns.

    `memory` keeps rows on the device: those in `hot`, most wanted first, or else the first ones.
    Nothing is started, and the device is not settled, until the first rows are asked for.
    """

    __iter__ = None  # or Python would ask for the rows 0, 1 and so on

    def __init__(
        self,
        ds: Dataset,
        *,
        device: str = "auto",
        framework: str | None = None,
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
        self._fields = ds.fields
        self._outputs = batch_outputs(self._fields, dtypes, self._selection.largest_computed)
        self._memory = None if memory is None else parse_size(memory, "memory")
        if hot is not None and memory is None:
            raise ValueError("hot= names the rows to keep on the device, so it needs memory=")
        self._hot = None if hot is None else self._row_numbers(hot, "hot").copy()
        self._closed = False
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the settings and starts afresh."""
        running = ("_stats", "_lock", "_batcher", "_direct")
        return {name: value for name, value in vars(self).items() if name not in running}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._stats, self._lock = Stats(), fork_safe(threading.RLock())
        self._batcher: Batcher | None = None
        self._direct: Direct | None = None
        self._pid = os.getpid()

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: Any) -> dict[str, Any]:
        """Take a vector of integers of any framework, on the host or a GPU. They may repeat."""
        numbers = self._row_numbers(rows, "a lookup")
        with self._lock:
            if self._closed:
                raise ValueError("the lookup is closed")
            if self._pid != os.getpid():  # a forked child has none of the parent's threads
                self._batcher = self._direct = None
            batcher = self._batcher or self._start()
            batch = self._direct.batch(numbers) if self._direct and len(numbers) else None
            if batch is None:
                batch = batcher.batch([(0, Request(numbers), 0, len(numbers))], len(numbers))
            self._stats.rows += len(numbers)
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

    def _start(self) -> Batcher:
        device, make_sink = choose_sink(self._framework, self._device)
        selection, stats, verify = self._selection, self._stats, self._verify
        sink = make_sink(self._outputs, device)
        planner = LookupPlanner(
            selection, device, stats, memory=self._memory, hot=self._hot, verify=verify
        )
        prefetcher = Prefetcher([planner.plan()], device, stats, verify=verify)
        self._direct = direct_reader(selection, planner, device, sink, stats, verify)
        self._batcher, self._pid = Batcher(prefetcher, sink, self._fields, device), os.getpid()
        return self._batcher

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._stats)

    def close(self) -> None:
        """End the threads, and give back kept rows and pinned memory. Batches stay valid."""
        with self._lock:
            self._closed, self._direct = True, None
            if self._batcher is not None:
                self._batcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
