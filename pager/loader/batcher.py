"""Copies batches out of the prefetcher's blocks, into arrays that the caller owns."""

import itertools
import operator
from collections.abc import Hashable
from typing import Any

from .. import linux
from ..devices import Device
from ..formats.schema import Schema, field_vectors
from ..native._core import KIND_ITEMS, KIND_OFFSETS, DriverFailure, gather
from ..plan.columns import Columns
from ..plan.layout import Layout
from ..sinks import Sink
from ..transfer.arena import Lease
from ..transfer.faults import driver_error
from ..transfer.prefetch import Prefetcher
from ..values import join_vectors


class _Held:
    """The block that batches are being taken from."""

    __slots__ = ("columns", "fence", "layout", "lease", "native", "share", "start", "stop")

    def __init__(
        self, share: Hashable, start: int, layout: Layout, columns: bytes, lease: Lease
    ) -> None:
        self.share, self.start, self.stop = share, start, start + layout.rows
        self.layout, self.lease, self.fence = layout, lease, lease.slot.fence
        self.native, self.columns = layout.in_slot(lease.slot.memory.ptr), columns


class Batcher:
    """Holds one block at a time, so a batch may be of any size, whatever the arena's."""

    def __init__(self, prefetcher: Prefetcher, sink: Sink, fields: Schema, device: Device) -> None:
        self._prefetcher, self._sink, self._fields = prefetcher, sink, fields
        self._columns = Columns(fields)
        self._natives: dict[int, bytes] = {}  # by the id of a plan's columns
        self._vector_counts = [len(field_vectors(field)) for field in fields.values()]
        self._ragged = len(self._columns.offsets)
        self._gather = gather if device.ordinal is not None else prefetcher.meter.timed(gather)
        self._cores = linux.usable_cores()
        self._held: _Held | None = None

    @property
    def arena_bytes(self) -> int:
        return self._prefetcher.arena_bytes

    def batch(self, share: Hashable, start: int, rows: int) -> dict[str, Any]:
        """Return these rows of the share, filled on the framework's current stream."""
        self._prefetcher.check_process()
        if not rows:
            return self._empty()
        with self._prefetcher.lock:
            held, row, stop = self._held, start, start + rows
            try:
                if held is None or held.share is not share or not held.start <= row < held.stop:
                    del held  # so that its slot can be freed, should the arena be made anew
                    held = self._take(share, row)
                lengths = (
                    self._lengths(held, row, stop) if self._ragged else [rows] * len(self._columns)
                )
                arrays, targets, stream = self._sink.empty(lengths)
                items = [0] * self._ragged
                while True:
                    position, count = row - held.start, min(stop, held.stop) - row
                    self._gather(
                        held.native,
                        held.columns,
                        position,
                        count,
                        targets,
                        row - start,
                        items,
                        stream,
                        held.fence,
                        self._cores,
                    )
                    if (row := row + count) == stop:
                        break
                    items = list(
                        map(operator.add, items, held.layout.items(position, position + count))
                    )
                    del held
                    held = self._take(share, row)
                if row == held.stop:
                    self._release()
                    self._prefetcher.read_ahead()
                arrays = self._sink.finish(arrays)
            except DriverFailure as failure:
                raise driver_error(*failure.args) from None
        return (
            self._joined(arrays) if self._ragged else dict(zip(self._fields, arrays, strict=True))
        )

    def close(self) -> None:
        self._prefetcher.close()
        self._held = None
        self._sink.close()

    def _empty(self) -> dict[str, Any]:
        """Make a batch of no rows, in which each ragged field has the one offset 0."""
        lengths = [int(column.kind == KIND_OFFSETS) for column in self._columns]
        arrays = self._sink.finish(self._sink.empty(lengths)[0])
        return self._joined([array * 0 if len(array) else array for array in arrays])

    def _lengths(self, held: _Held, start: int, stop: int) -> list[int]:
        """Work out the length of each array of a batch, whose rows may lie in later blocks."""
        row = min(stop, held.stop)
        items = held.layout.items(start - held.start, row - held.start)
        while row < stop:
            layout: Layout = self._prefetcher.peek(held.share, row).contents.layout
            count = min(layout.rows, stop - row)
            items, row = list(map(operator.add, items, layout.items(0, count))), row + count
        return [
            items[c.ragged] if c.kind == KIND_ITEMS else stop - start + (c.kind == KIND_OFFSETS)
            for c in self._columns
        ]

    def _joined(self, arrays: list[Any]) -> dict[str, Any]:
        rest = iter(arrays)
        return {
            name: join_vectors(f.kind, f.shape, list(itertools.islice(rest, count)))
            for (name, f), count in zip(self._fields.items(), self._vector_counts, strict=True)
        }

    def _take(self, share: Hashable, row: int) -> _Held:
        self._release()
        block, lease = self._prefetcher.take(share, row)
        layout, columns = block.contents.layout, block.contents.columns
        if id(columns) not in self._natives:
            pairs = zip(columns, self._sink.outputs, strict=True)
            self._natives[id(columns)] = b"".join(c.native(output.dtype) for c, output in pairs)
        self._held = _Held(share, row, layout, self._natives[id(columns)], lease)
        return self._held

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.lease.release()
