"""The loader: batches for a training loop."""

import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, Self

from .batcher import Batcher
from .dataset import Dataset
from .devices import check_device_name
from .formats.schema import schema_row_bytes
from .plan import in_order
from .progress import progress_bar
from .sinks import check_framework, open_sink
from .sizes import parse_count, parse_size
from .stats import Stats
from .transfer.prefetch import Prefetcher
from .transfer.transport import check_transport


class Loader:
    """Batches of `batch_size` rows in storage order, as dicts of arrays that the caller owns.

    Every pass is a new epoch, and reading runs on into the next one. Nothing is started, and the
    device is not chosen, until the first batch is asked for.
    """

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        device: str = "auto",
        framework: str | None = None,
        memory: int | str | None = None,
        transport: str = "auto",
        verify: bool = True,
        progress: bool | None = False,
    ) -> None:
        if not isinstance(ds, Dataset):
            raise TypeError(f"ds must be a Dataset, as from pager.open, not a {type(ds).__name__}")
        if shuffle:
            raise ValueError(f"shuffle={shuffle!r} is not supported: rows come in storage order")
        self._dataset = ds
        self._batch_size = parse_count(batch_size, "batch_size", 1)
        self._rows = len(ds) - (len(ds) % self._batch_size if drop_last else 0)
        self._device, self._framework = check_device_name(device), framework
        check_framework(framework, self._device)
        self._memory = None if memory is None else parse_size(memory, "memory")
        self._transport = check_transport(transport)
        self._verify, self._progress = verify, progress
        self._epoch = self._next_epoch = 0
        self._stats = Stats()
        self._batcher: Batcher | None = None
        self._closed = False
        self._starting = threading.RLock()

    def __len__(self) -> int:
        return -(-self._rows // self._batch_size)

    @property
    def epoch(self) -> int:
        """The number of the latest pass, or what `set_epoch` has set since."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this number."""
        self._epoch = self._next_epoch = parse_count(epoch, "epoch")

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._stats)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batcher = self._start()
        self._epoch, self._next_epoch = self._next_epoch, self._next_epoch + 1
        row_bytes = schema_row_bytes(self._dataset.fields)
        label = f"epoch {self._epoch}"
        with progress_bar(self._progress, label, self._rows * row_bytes) as advance:
            for start in range(0, self._rows, self._batch_size):
                rows = min(self._batch_size, self._rows - start)
                batch = batcher.batch(start, rows)
                self._stats.rows += rows
                advance(rows * row_bytes)
                yield batch
                del batch  # so that its memory can serve the next one

    def _start(self) -> Batcher:
        with self._starting:
            if self._closed:
                raise ValueError("the loader is closed")
            if self._batcher is None:
                fields = self._dataset.fields
                device, sink = open_sink(self._framework, self._device, fields)
                prefetcher = Prefetcher(
                    in_order(self._dataset._source, fields, self._rows, repeat=True),
                    device,
                    self._stats,
                    memory=self._memory,
                    transport=self._transport,
                    verify=self._verify,
                )
                self._batcher = Batcher(prefetcher, sink, fields)
            return self._batcher

    def close(self) -> None:
        """End the threads and free the arena, as dropping the loader does. Batches stay valid."""
        with self._starting:
            self._closed = True
            if self._batcher is not None:
                self._batcher.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the settings and the epoch, and starts afresh."""
        return vars(self) | {"_batcher": None, "_stats": Stats(), "_starting": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _starting=threading.RLock())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
