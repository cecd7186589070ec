"""Copies batches out of the prefetcher's blocks, into arrays that the caller owns."""

from typing import Any

from .formats.schema import Schema, row_bytes
from .native._core import DriverFailure, gather
from .sinks import Sink
from .transfer.arena import Lease
from .transfer.faults import driver_error
from .transfer.prefetch import Prefetcher


class Batcher:
    """Holds one block at a time, so a batch may be of any size, whatever the arena's."""

    def __init__(self, prefetcher: Prefetcher, sink: Sink, fields: Schema) -> None:
        self._prefetcher, self._sink = prefetcher, sink
        self._widths = [row_bytes(field) for field in fields.values()]
        self._lease: Lease | None = None
        self._sources: list[int] = []  # where each field's row `_start` lies
        self._start = self._stop = 0

    def batch(self, start: int, rows: int) -> dict[str, Any]:
        """These rows, filled on the framework's current stream."""
        self._prefetcher.check_process()
        with self._prefetcher.lock:
            batch, targets, stream = self._sink(rows)
            row, stop = start, start + rows
            try:
                while row < stop:
                    lease = self._lease
                    if lease is None or not self._start <= row < self._stop:
                        lease = self._take(row)
                    count = min(stop, self._stop) - row
                    gather(
                        self._sources,
                        row - self._start,
                        targets,
                        row - start,
                        self._widths,
                        count,
                        stream,
                        lease.slot.fence,
                    )
                    row += count
                if row == self._stop:
                    self._release()
                    self._prefetcher.read_ahead()
            except DriverFailure as failure:
                raise driver_error(*failure.args) from None
            return batch

    def close(self) -> None:
        self._prefetcher.close()
        self._lease = None

    def _take(self, row: int) -> Lease:
        self._release()
        block, lease = self._prefetcher.take(row)
        self._sources = [lease.slot.memory.ptr + offset for offset in block.offsets[0].tolist()]
        self._start, self._stop = block.start, block.start + block.rows
        self._lease = lease
        return lease

    def _release(self) -> None:
        lease, self._lease = self._lease, None
        if lease is not None:
            lease.release()
