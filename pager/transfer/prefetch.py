"""The prefetcher: keeps the pump busy with the blocks that come next.

It has no thread of its own. The consumer submits blocks ahead whenever it takes one, and native
threads do the rest, so nothing here competes with the training loop for the GIL.
"""

import collections
import contextlib
import gc
import math
import os
import threading
import weakref
from collections.abc import Hashable, Sequence

from ..devices import Device
from ..errors import BudgetError, PagerError
from ..native import _core
from ..stats import Stats
from .arena import Lease
from .block import Block
from .ending import close_at_exit, from_a_safe_thread, shut_down
from .faults import driver_error, fault_error
from .meter import Meter
from .streams import Pending, Plan, Stream, streams_for

_MAX_DEPTH = 32
_SIGNAL_CHECK_MS = 100
# A block that cannot be planned or placed early is not an error yet: `take` tries it again once it
# is the one that is wanted.
_MAY_PASS = (PagerError, OSError, MemoryError)


def depth_for(ahead_bytes: int, block_bytes: int, blocks: int) -> int:
    """Count the blocks that must be on their way, out of so many, to read `ahead_bytes` ahead."""
    depth = round(ahead_bytes / max(block_bytes, 1))
    return min(max(depth, 2), _MAX_DEPTH, blocks)


class Prefetcher:
    """Feeds one or more streams from one pump. They are numbered in the order of the plans.

    Callers hold `lock` around each use, and call `check_process` before they take it. They never
    close it in the middle of a use, which `Closing` sees to.
    """

    def __init__(
        self, plans: Sequence[Plan], device: Device, stats: Stats, *, verify: bool
    ) -> None:
        self.lock = threading.RLock()
        self._device, self._stats, self._verify = device, stats, verify
        self.meter = Meter(stats, on_gpu=device.ordinal is not None)
        self._plans = list(plans)
        self._streams, self._shared_bytes = streams_for(plans, device)
        self.stream_count = len(self._streams)
        self._held_bytes = self._shared_bytes + sum(plan.kept_bytes for plan in plans)
        self._no_fence = _core.Fence(device.native)
        self._in_pump: collections.deque[Pending] = collections.deque()
        self._in_step = True  # the streams, the pump and the kept rows agree
        self._pid = os.getpid()
        pump, workspace = contextlib.ExitStack(), plans[0].transport.workspace
        python_threads = max(plan.python_threads for plan in plans)
        self._calls_python, self._workspace = bool(python_threads), workspace
        self._running = self._pid, self.lock, pump, self._in_pump
        self._finalizer = weakref.finalize(
            self, from_a_safe_thread, self._calls_python, shut_down, *self._running
        )
        if self._calls_python:
            close_at_exit(self)
        try:
            self._pump = pump.enter_context(device.pump(python_threads))
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        pump.callback(workspace.unwanted.set)
        stats.device, stats.staging_bytes = device.name, device.staging_bytes

    @property
    def arena_bytes(self) -> int:
        """The device memory that its slots and its kept rows take now."""
        return self._held_bytes

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise PagerError(
                f"this reader was started in process {self._pid}, and its threads did not survive "
                "the fork; make a new Loader, or call pages() again, in this process"
            )

    def take(self, share: Hashable, row: int, number: int = 0) -> tuple[Block, Lease]:
        """Return the stream's verified block that starts at `row`. That is quick if it is next.

        An error belongs to this block, and is raised again if the block is asked for again.
        """
        stream, began = self._stream(number), self.meter.start()
        # Ctrl-C can strike between any two lines. Unless they all ran, start afresh the next time.
        in_step, self._in_step = self._in_step, False
        try:
            while True:
                first = next(stream.upcoming(), None)
                if not (in_step and first and first.start == row and first.share == share):
                    if first or not in_step or self.stream_count == 1:
                        self._cancel()
                    stream.plan_from(share, row)
                if not stream.queue:
                    self._submit_first(stream, share, row)
                if stream.queue[0].block.ahead:  # the loop has come back for another epoch
                    stream.plan.most_ahead = math.inf
                self._submit_ahead(stream)
                if not stream.queue:
                    raise MemoryError("there is no memory to queue a read")
                if self._wait_for(wanted := stream.queue[0], self.meter.planned(began)):
                    stream.queue.popleft()
                    self._in_step = True
                    return wanted.block, wanted.lease
                in_step, began = False, self.meter.start()
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None

    def peek(self, share: Hashable, row: int, number: int = 0) -> Block:
        """Plan a block that follows those taken or peeked at, without giving it a slot."""
        stream = self._stream(number)
        began = self.meter.start()
        in_step, self._in_step = self._in_step, False
        block = next((b for b in stream.upcoming() if b.start == row and b.share == share), None)
        if block is None:
            stream.plan_from(share, row)
            block = stream.planned[-1]
        if block.await_plan:
            block.await_plan()
        self._in_step = in_step
        self.meter.planned(began)
        return block

    def is_idle(self, number: int) -> bool:
        stream = self._stream(number)
        return not (stream.queue or stream.planned)

    def expect(self, share: Hashable, row: int, number: int) -> None:
        """Start an idle stream on a block that is about to be taken, without waiting for it."""
        stream = self._stream(number)
        if self._in_step and self.is_idle(number):
            began, self._in_step = self.meter.start(), False
            with contextlib.suppress(*_MAY_PASS):
                stream.plan_from(share, row)
                self._submit(stream)
            self._in_step = True
            self.meter.planned(began)

    def read_ahead(self, number: int = 0) -> None:
        """Put slots that have been released to use now, rather than at the next `take`."""
        if self._streams and self._in_step:
            began, self._in_step = self.meter.start(), False
            self._submit_ahead(self._streams[number])
            self._in_step = True
            self.meter.planned(began)

    def close(self) -> None:
        """End the threads. Each slot is freed once nothing refers to it."""
        if os.getpid() == self._pid:
            from_a_safe_thread(self._calls_python, self._close)

    def _close(self) -> None:
        with self.lock:
            self._finalizer.detach()
            shut_down(*self._running)
            for plan in self._plans:
                plan.transport.close()
            for stream in self._streams:
                stream.forget()
            self._plans, self._streams, self._held_bytes = [], [], 0

    def _stream(self, number: int) -> Stream:
        if self._streams and self._finalizer.alive:
            return self._streams[number]
        if self._streams and threading.current_thread().daemon:
            raise SystemExit  # the interpreter is exiting, and this ends a thread quietly
        raise ValueError("the reader is closed")

    def _wait_for(self, wanted: Pending, since: float) -> bool:
        """Take blocks from the pump up to this one. False means that it is to be planned anew."""
        while not wanted.has_arrived:
            oldest = self._in_pump[0]
            if not self._take_oldest(oldest, oldest is wanted, since):
                return False
            since = self.meter.start()
        return True

    def _take_oldest(self, oldest: Pending, is_wanted: bool, since: float) -> bool:
        """Wait for a block, and return whether it is sound. Its fault is raised if it is wanted.

        If its plan counted on pins that are gone, that is no error.
        """
        block, plan, arrived = oldest.block, oldest.plan, []
        for job, table in zip(oldest.jobs, oldest.tables, strict=True):
            while (outcome := self._pump.take(_SIGNAL_CHECK_MS)) is None:
                pass
            if outcome.fault is not None:
                where = "" if block.first_row is None else f" from row {block.first_row}"
                error = fault_error(outcome.fault, job.files, f"reading {block.rows} rows{where}")
                if is_wanted and outcome.fault.kind != _core.FAULT_UNPINNED:
                    raise error
                return False
            if not job.kept:
                oldest.lease.slot.fence.clear()  # the pump has waited for it
            elif plan.kept:
                plan.kept.settle(job.target, job.nbytes)
                self._count_kept()
            arrived.append((job, table.mapped, outcome))
        self._in_pump.popleft()
        oldest.has_arrived, oldest.tables = True, []
        self.meter.arrived(since, arrived)
        if pinning := plan.transport.pinning:
            outcomes = [outcome for job, _, outcome in arrived if not job.kept]
            read_bytes = sum(outcome.read_bytes for outcome in outcomes)
            pinning.took(block.rows, read_bytes, sum(each.pinned_bytes for each in outcomes))
        return True

    def _count_kept(self) -> None:
        self._stats.kept_bytes = sum(plan.kept.settled for plan in self._plans if plan.kept)

    def _cancel(self) -> None:
        """Drop the blocks of all streams. Each starts again when it is next asked for one."""
        self._workspace.unwanted.set()
        self._pump.cancel()
        self._workspace.unwanted.clear()
        self._workspace.clear()
        self._in_pump.clear()
        for stream in self._streams:
            stream.forget()
        for plan in self._plans:
            plan.forget_unsettled()

    def _submit_first(self, stream: Stream, share: Hashable, row: int) -> None:
        plan = stream.plan
        while (nbytes := stream.planned[0].nbytes) > stream.arena.slot_bytes:
            budget = plan.stream_budget
            if budget is None or nbytes <= budget:
                stream.enlarge(nbytes)
            elif plan.kept:
                plan.kept = None
                self._count_kept()
                self._cancel()
                stream.plan_from(share, row)
                stream.enlarge(stream.arena.slot_bytes)
            else:
                raise BudgetError(
                    f"memory={plan.memory} cannot hold these {stream.planned[0].rows} rows, which "
                    f"are larger than most: the minimum is {nbytes * plan.streams} bytes. Raise "
                    "memory, or lower shuffle_bytes"
                )
            self._count_memory()
        if self._submit(stream):
            return
        gc.collect()  # pages may be held by garbage alone
        if not self._submit(stream):
            arena = stream.arena
            raise BudgetError(
                f"memory={plan.memory} has room for {arena.nbytes // arena.slot_bytes} pages "
                f"of {arena.slot_bytes} bytes, and all of them are still held, so the page at row "
                f"{row} cannot be read. Drop earlier pages and views of them, copy what you keep, "
                "or raise memory"
            )

    def _count_memory(self) -> None:
        nbytes = sum(stream.arena.nbytes for stream in self._streams if stream.has_own_memory)
        self._held_bytes = self._shared_bytes + nbytes + sum(p.kept_bytes for p in self._plans)

    def _submit_ahead(self, stream: Stream) -> None:
        with contextlib.suppress(*_MAY_PASS):
            while stream.may_read_ahead() and self._submit(stream):
                pass

    def _submit(self, stream: Stream) -> bool:
        arena, plan, before = stream.arena, stream.plan, stream.arena.nbytes
        stream.plan_next()
        if not stream.planned or (block := stream.planned[0]).nbytes > arena.slot_bytes:
            return False
        if (lease := arena.lease()) is None:
            return False
        self._held_bytes += (arena.nbytes - before) * stream.has_own_memory
        transport, slot, lease.beside = plan.transport, lease.slot, plan.kept
        jobs = [*plan.to_keep, *block.jobs]
        try:
            if block.await_plan:
                block.await_plan()
            tables = [
                transport.by_row(job.files)
                if job.mapped
                else transport.table(job.files, register=not job.pack)
                for job in jobs
            ]
        except BaseException:
            lease.release()  # or the traceback would hold it
            raise
        transport.count(block.rows)
        self._stats.arena_bytes = max(self._stats.arena_bytes, self._held_bytes)
        self._in_pump.append(
            pending := Pending(stream.planned.popleft(), plan, lease, jobs, tables)
        )
        stream.queue.append(pending)
        plan.to_keep.clear()
        try:
            for job, table in zip(jobs, tables, strict=True):
                if job.upcoming:
                    job.upcoming.give(self._workspace)
                target = job.target if job.kept else slot.memory.ptr + job.target
                fence = self._no_fence if job.kept else slot.fence
                self._pump.submit(
                    table.native, job.extents, job.pack, target, job.nbytes, self._verify, fence
                )
        except MemoryError:  # the block may be in the pump in part
            self._cancel()
            raise
        return True
