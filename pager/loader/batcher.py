"""Copies batches out of the prefetcher's blocks, into arrays that the caller owns."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .. import linux
from ..devices import Device
from ..formats.schema import Schema, field_vectors
from ..native._core import KIND_ITEMS, KIND_OFFSETS, DriverFailure, Fence, gather
from ..plan.columns import Column, Columns
from ..plan.layout import Layout
from ..sinks import Sink
from ..transfer.arena import Lease
from ..transfer.faults import driver_error
from ..transfer.prefetch import Prefetcher
from ..values import join_vectors, note_longest

_MOST_FENCES = 4  # that a batch covers; beyond that, one fence of the whole context costs less

StreamRun = tuple[int, Any, int, int]  # as `Run` in order/passes.py, but for any kind of share


class _Held:
    """The block that a stream's batches are being taken from."""

    __slots__ = ("columns", "fences", "layout", "lease", "native", "share", "start", "stop")

    def __init__(
        self, share: Hashable, start: int, layout: Layout, columns: bytes, lease: Lease
    ) -> None:
        self.share, self.start, self.stop = share, start, start + layout.rows
        self.layout, self.lease, self.fences = layout, lease, (lease.slot.fence,)
        self.native, self.columns = layout.in_slot(lease.slot.memory.ptr), columns

    def has(self, share: Hashable, row: int) -> bool:
        return self.share is share and self.start <= row < self.stop


class Batcher:
    """Holds one block of each stream at a time, so a batch may be larger than the arena."""

    def __init__(
        self,
        prefetcher: Prefetcher,
        sink: Sink,
        fields: Schema,
        device: Device,
        constants: Sequence[Column] = (),
    ) -> None:
        """If there are `constants`, each stream has one, for the last of the fields."""
        self._prefetcher, self._sink, self._fields = prefetcher, sink, fields
        self.meter, self.check_process = prefetcher.meter, prefetcher.check_process
        self._columns, self._constants = Columns(fields), constants
        self._natives: dict[int, bytes] = {}  # by the id of a plan's columns
        self._vector_counts = [len(field_vectors(field)) for field in fields.values()]
        self._ragged = len(self._columns.offsets)
        self._is_on_gpu = device.ordinal is not None
        self._gather = gather if self._is_on_gpu else prefetcher.meter.timed(gather)
        self._cores = linux.usable_cores()
        self._held: list[_Held | None] = [None] * prefetcher.stream_count
        # With many streams, slots wait for the whole context, and this fence only names the device.
        self._any_fence: tuple[Fence, ...] = (Fence(device.native),) * (
            len(self._held) > _MOST_FENCES
        )

    @property
    def arena_bytes(self) -> int:
        return self._prefetcher.arena_bytes

    def begin(
        self, runs: Sequence[StreamRun], rows: int
    ) -> tuple[dict[str, Any], Callable[[], None]]:
        """Return a batch on the CPU that may not be full yet, and a function that fills it.

        Any thread may run that function, which has to end before the batcher is used again.
        """
        put_off: list[Any] = []
        batch = self.batch(runs, rows, put_off=put_off)
        return batch, functools.partial(_gather_each, put_off, (dict(batch), list(self._held)))

    def batch(
        self,
        runs: Sequence[StreamRun],
        rows: int,
        later: object = (),
        put_off: list[Any] | None = None,
    ) -> dict[str, Any]:
        """Return the rows of these runs, filled on the framework's current stream.

        It has no use for the `later` batches, since its plans know what follows. `put_off` gets the
        arguments of the last gather, in place of a call, if all its blocks stay held.
        """
        self._prefetcher.check_process()
        if not rows:
            return self._empty()
        with self._prefetcher.lock:
            try:
                stream, share, row, _ = runs[0]
                if not (held := self._held[stream]) or not held.has(share, row):
                    del held  # so that its slot can be freed, should the arena be made anew
                    self._block_at(stream, share, row, runs[1:])
                held = None
                if self._ragged:
                    lengths, longest = self._lengths(runs, rows)
                else:
                    lengths = [rows] * len(self._columns)
                arrays, targets, cuda_stream = self._sink.empty(lengths)
                self._fill(runs, targets, cuda_stream, put_off)
                arrays = self._sink.finish(arrays)
            except DriverFailure as failure:
                raise driver_error(*failure.args) from None
        self.meter.served()
        if not self._ragged:
            return dict(zip(self._fields, arrays, strict=True))
        batch = self._joined(arrays)
        for column, length in zip(self._columns.offsets, longest, strict=False):
            note_longest(batch[column.name], length)
        return batch

    def _fill(
        self,
        runs: Sequence[StreamRun],
        targets: list[int],
        cuda_stream: int,
        put_off: list[Any] | None,
    ) -> None:
        """Gather all excerpts in one call, unless a block has to be given up on the way."""
        ragged, any_fence, all_held = self._ragged, self._any_fence, self._held
        excerpts: list[Any] = []
        ended: list[int] = []
        fences, done, items = any_fence, 0, [0] * ragged
        for at, (stream, share, row, count) in enumerate(runs):
            stop = row + count
            while row < stop:
                held = all_held[stream]  # `has` and `min` are spelt out, as each lane comes here
                if not (held and held.share is share and held.start <= row < held.stop):
                    if excerpts:
                        self._gather(excerpts, targets, cuda_stream, fences, self._cores)
                    held, excerpts, fences = None, [], any_fence
                    self._release(ended)
                    held = self._block_at(stream, share, row, runs[at + 1 :])
                position, count = row - held.start, (stop if stop < held.stop else held.stop) - row
                excerpts.append((held.native, held.columns, position, count, done, items))
                row, done = row + count, done + count
                if ragged:
                    more = held.layout.items(position, position + count)
                    items = list(map(operator.add, items, more))
                if not any_fence:
                    fences += held.fences
                if row == held.stop:
                    ended.append(stream)
        if put_off is None or ended:
            self._gather(excerpts, targets, cuda_stream, fences, self._cores)
        else:  # one thread is enough, and more would take the loop's core
            put_off.append((excerpts, targets, cuda_stream, fences, 1))
        if ended:
            self._release(ended)

    def close(self) -> None:
        self._prefetcher.close()
        self._held = [None] * len(self._held)
        self._sink.close()

    def _empty(self) -> dict[str, Any]:
        """Make a batch of no rows, in which each ragged field has the one offset 0."""
        lengths = [int(column.kind == KIND_OFFSETS) for column in self._columns]
        arrays = self._sink.finish(self._sink.empty(lengths)[0])
        return self._joined([array * 0 if len(array) else array for array in arrays])

    def _lengths(self, runs: Sequence[StreamRun], rows: int) -> tuple[list[int], list[int]]:
        """Work out the length of each array of a batch, whose rows may lie in later blocks.

        On a GPU, also find that of each ragged field's longest row.
        """
        items, begun = [0] * self._ragged, set()
        longest = [0] * self._ragged * self._is_on_gpu
        for at, (stream, share, row, count) in enumerate(runs):
            stop, layout, start = row + count, None, row
            if stream not in begun:
                begun.add(stream)
                held = self._held[stream]
                if not (held and held.has(share, row)):
                    del held
                    held = self._block_at(stream, share, row, runs[at + 1 :])
                layout, start = held.layout, held.start
            while row < stop:
                layout = layout or self._prefetcher.peek(share, row, stream).contents.layout
                end = min(start + layout.rows, stop)
                items = list(map(operator.add, items, layout.items(row - start, end - start)))
                if longest:
                    longest = list(map(max, longest, layout.longest(row - start, end - start)))
                layout, row, start = None, end, end
        lengths = [
            items[c.ragged] if c.kind == KIND_ITEMS else rows + (c.kind == KIND_OFFSETS)
            for c in self._columns
        ]
        return lengths, longest

    def _joined(self, arrays: list[Any]) -> dict[str, Any]:
        rest = iter(arrays)
        return {
            name: join_vectors(f.kind, f.shape, list(itertools.islice(rest, count)))
            for (name, f), count in zip(self._fields.items(), self._vector_counts, strict=True)
        }

    def _block_at(
        self, stream: int, share: Hashable, row: int, later: Sequence[StreamRun]
    ) -> _Held:
        """Return the block that has this row, taking it if need be. `later` runs come next."""
        held = self._held[stream]
        if held and held.start <= row < held.stop and held.share == share:
            held.share = share  # a new pass has shares of its own
            return held
        del held
        self._drop(stream)
        if later and self._prefetcher.is_idle(stream):
            self._start_all([(stream, share, row, 0), *later])
        block, lease = self._prefetcher.take(share, row, stream)
        lease.slot.exposed = bool(self._any_fence)
        layout, columns = block.contents.layout, block.contents.columns
        if id(columns) not in self._natives:
            own = [*columns, *self._constants[stream : stream + 1]]
            pairs = zip(own, self._sink.outputs, strict=True)
            self._natives[id(columns)] = b"".join(c.native(output.dtype) for c, output in pairs)
        held = self._held[stream] = _Held(share, row, layout, self._natives[id(columns)], lease)
        return held

    def _start_all(self, runs: Sequence[StreamRun]) -> None:
        """Have a batch's idle streams read at the same time, rather than wait for each in turn."""
        for stream, share, row, _ in runs:
            if self._held[stream] is None:
                self._prefetcher.expect(share, row, stream)

    def _release(self, ended: list[int]) -> None:
        """Give up the blocks of these streams, which are taken off the list, and read ahead."""
        while ended:
            self._drop(stream := ended.pop(0))
            self._prefetcher.read_ahead(stream)

    def _drop(self, stream: int) -> None:
        held, self._held[stream] = self._held[stream], None
        if held is not None:
            held.lease.release()


def _gather_each(calls: list[Any], kept_alive: object) -> None:
    for arguments in calls:
        gather(*arguments)
