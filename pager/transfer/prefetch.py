"""The prefetcher: keeps the pump busy with the blocks that come next.

It has no thread of its own. The consumer submits blocks ahead whenever it takes one, and native
threads do the rest, so nothing here competes with the training loop for the GIL.
"""

import _thread
import atexit
import collections
import contextlib
import dataclasses
import functools
import gc
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from ..devices import Device
from ..errors import BudgetError, PagerError
from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..native import _core
from ..stats import Stats
from .arena import Arena, Lease
from .block import Block
from .faults import driver_error, fault_error
from .file_table import FileTable
from .kept import KeptRows
from .meter import Meter
from .transport import Transport

_MAX_DEPTH = 32
_SIGNAL_CHECK_MS = 100


@dataclasses.dataclass
class Plan:
    # Yields blocks in order, from the one that starts at a row of a share. It may add kept rows.
    blocks_from: Callable[[Any, int, KeptRows | None], Iterator[Block]]
    slot_bytes: int  # should a block need more, the arena is made anew
    depth: int  # the blocks that full speed needs on their way
    kept: KeptRows | None = None
    python_threads: int = 0  # the fewest readers that the pump needs if they call Python


def depth_for(ahead_bytes: int, block_bytes: int, blocks: int) -> int:
    """Count the blocks that must be on their way, out of so many, to read `ahead_bytes` ahead."""
    depth = round(ahead_bytes / max(block_bytes, 1))
    return min(max(depth, 2), _MAX_DEPTH, blocks)


class _Pending(NamedTuple):
    block: Block
    lease: Lease
    tables: list[FileTable]


def _shut_down(
    pid: int,
    lock: "threading.RLock",
    pump: contextlib.ExitStack,
    queue: collections.deque[_Pending],
) -> None:
    """Stop the pump. This also runs at exit, so that no thread is in the driver as it unloads."""
    if os.getpid() == pid:
        with lock:
            pump.close()  # first: the queue keeps alive what the pump reads and writes
            queue.clear()


def _from_a_safe_thread(calls_python: bool, work: Callable[..., None], *arguments: Any) -> None:
    """Run `work` in a new thread if a pump that calls Python might be waiting for this one.

    The collector can end a reader in any thread, even one of the pump's or of a decoding library.
    """
    if calls_python and threading.get_ident() != threading.main_thread().ident:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting
            _thread.start_new_thread(work, arguments)
    else:
        work(*arguments)


_calling_python: "weakref.WeakSet[Prefetcher]" = weakref.WeakSet()


@functools.cache
def _close_at_exit() -> None:
    """Have pumps that call Python stop before the libraries that they call, imported by now."""

    @atexit.register
    def shut_down() -> None:
        for prefetcher in list(_calling_python):
            prefetcher.close()


class Prefetcher:
    """Callers hold `lock` around each use, and call `check_process` before they take it."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        transport: Transport,
        stats: Stats,
        *,
        memory: int | None,
        verify: bool,
    ) -> None:
        self.lock = threading.RLock()
        self._blocks_from, self._depth, self._kept = plan.blocks_from, plan.depth, plan.kept
        self._device, self._transport, self._stats = device, transport, stats
        self._memory, self._verify = memory, verify
        self.meter = Meter(stats, on_gpu=device.ordinal is not None)
        self._arena: Arena | None = Arena(device, plan.slot_bytes, self._slot_budget())
        self._no_fence = _core.Fence(device.native)
        self._queue: collections.deque[_Pending] = collections.deque()
        self._planned: collections.deque[Block] = collections.deque()  # and waiting for a slot
        self._blocks: Iterator[Block] = iter(())
        self._in_step = True  # the queue, the pump and the kept rows agree
        self._pid = os.getpid()
        pump = contextlib.ExitStack()
        self._calls_python = bool(plan.python_threads)
        self._running = self._pid, self.lock, pump, self._queue
        self._finalizer = weakref.finalize(
            self, _from_a_safe_thread, self._calls_python, _shut_down, *self._running
        )
        if self._calls_python:
            _calling_python.add(self)
            _close_at_exit()
        try:
            self._pump = pump.enter_context(device.pump(plan.python_threads))
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        pump.callback(transport.workspace.unwanted.set)
        stats.device, stats.staging_bytes = device.name, device.staging_bytes

    @property
    def arena_bytes(self) -> int:
        """The device memory that its slots and its kept rows take now."""
        arena, kept = self._arena, self._kept
        return (arena.nbytes if arena else 0) + (kept.capacity if kept else 0)

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise PagerError(
                f"this reader was started in process {self._pid}, and its threads did not survive "
                "the fork; make a new Loader, or call pages() again, in this process"
            )

    def take(self, share: Hashable, row: int) -> tuple[Block, Lease]:
        """Return the verified block that starts at `row`. That is quick if it is next in the plan.

        An error belongs to this block, and is raised again if the block is asked for again.
        """
        self._open_arena()
        began = self.meter.start()
        # Ctrl-C can strike between any two lines. Unless they all ran, start afresh the next time.
        in_step, self._in_step = self._in_step, False
        try:
            while True:
                first = next(self._upcoming(), None)
                if not (in_step and first and first.start == row and first.share == share):
                    self._restart(share, row)
                if not self._queue:
                    self._submit_first(share, row)
                self._submit_ahead()
                if not self._queue:
                    raise MemoryError("there is no memory to queue a read")
                if taken := self._take_oldest(self.meter.planned(began)):
                    return taken
                in_step, began = False, self.meter.start()
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        except (IndexError, OSError):
            self._open_arena()  # a signal handler may have closed the reader meanwhile
            raise

    def peek(self, share: Hashable, row: int) -> Block:
        """Plan a block that follows those taken or peeked at, without giving it a slot."""
        for block in self._upcoming():
            if block.start == row and block.share == share:
                return block
        began = self.meter.start()
        in_step, self._in_step = self._in_step, False
        self._blocks = self._blocks_from(share, row, self._kept)
        self._planned.append(next(self._blocks))
        self._in_step = in_step
        self.meter.planned(began)
        return self._planned[-1]

    def read_ahead(self) -> None:
        """Put slots that have been released to use now, rather than at the next `take`."""
        if self._arena is not None and self._in_step:
            began, self._in_step = self.meter.start(), False
            self._submit_ahead()
            self._in_step = True
            self.meter.planned(began)

    def close(self) -> None:
        """End the threads. Each slot is freed once nothing refers to it."""
        if os.getpid() == self._pid:
            _from_a_safe_thread(self._calls_python, self._close)

    def _close(self) -> None:
        with self.lock:
            self._finalizer.detach()
            _shut_down(*self._running)
            self._transport.close()
            self._arena, self._kept, self._blocks = None, None, iter(())
            self._blocks_from = lambda *_: iter(())  # a plan may hold its rows in memory
            self._planned.clear()

    def _upcoming(self) -> Iterator[Block]:
        return itertools.chain((pending.block for pending in self._queue), self._planned)

    def _slot_budget(self) -> int | None:
        return self._memory and self._memory - (self._kept.capacity if self._kept else 0)

    def _open_arena(self) -> Arena:
        if self._arena is not None and self._finalizer.alive:
            return self._arena
        if self._arena is not None and threading.current_thread().daemon:
            raise SystemExit  # the interpreter is exiting, and this ends a thread quietly
        raise ValueError("the reader is closed") from None

    def _take_oldest(self, since: float) -> tuple[Block, Lease] | None:
        """Wait for the oldest block. None means that its plan counted on pins which are gone."""
        block, lease, tables = self._queue[0]
        arrived = []
        for job, table in zip(block.jobs, tables, strict=True):
            while (outcome := self._pump.take(_SIGNAL_CHECK_MS)) is None:
                pass
            if outcome.fault is not None:
                if outcome.fault.kind == _core.FAULT_UNPINNED:
                    return None
                where = "" if block.first_row is None else f" from row {block.first_row}"
                raise fault_error(outcome.fault, job.files, f"reading {block.rows} rows{where}")
            if not job.kept:
                lease.slot.fence.clear()  # the pump has waited for it
            elif self._kept:
                self._kept.settle(job.target, job.nbytes)
                self._stats.kept_bytes = self._kept.settled
            arrived.append((job, table.mapped, outcome))
        self._queue.popleft()
        self.meter.arrived(since, arrived)
        if pinning := self._transport.pinning:
            outcomes = [outcome for job, _, outcome in arrived if not job.kept]
            read_bytes = sum(outcome.read_bytes for outcome in outcomes)
            pinning.took(block.rows, read_bytes, sum(each.pinned_bytes for each in outcomes))
        self._in_step = True
        return block, lease

    def _restart(self, share: Hashable, row: int) -> None:
        self._transport.workspace.unwanted.set()
        self._pump.cancel()
        self._transport.workspace.unwanted.clear()
        self._transport.workspace.clear()
        while self._queue:
            self._queue.pop().lease.release()
        self._planned.clear()
        if self._kept:
            self._kept.forget_unsettled()
        self._blocks = self._blocks_from(share, row, self._kept)
        self._planned.append(next(self._blocks))

    def _submit_first(self, share: Hashable, row: int) -> None:
        while (nbytes := self._planned[0].nbytes) > self._open_arena().slot_bytes:
            budget = self._slot_budget()
            if budget is None or nbytes <= budget:
                self._enlarge(nbytes, budget)
            elif self._kept:
                self._kept, self._stats.kept_bytes = None, 0
                self._restart(share, row)
                self._enlarge(self._open_arena().slot_bytes, self._memory)
            else:
                raise BudgetError(
                    f"memory={self._memory} cannot hold these {self._planned[0].rows} rows, which "
                    f"are larger than most: the minimum is {nbytes} bytes. Raise memory, or lower "
                    "shuffle_bytes"
                )
        if self._submit():
            return
        gc.collect()  # pages may be held by garbage alone
        if not self._submit():
            arena = self._open_arena()
            raise BudgetError(
                f"memory={self._memory} has room for {arena.nbytes // arena.slot_bytes} pages "
                f"of {arena.slot_bytes} bytes, and all of them are still held, so the page at row "
                f"{row} cannot be read. Drop earlier pages and views of them, copy what you keep, "
                "or raise memory"
            )

    def _enlarge(self, nbytes: int, budget: int | None) -> None:
        """Make the arena anew, with a quarter to spare in each slot so that this stays rare."""
        roomy = align_up(nbytes + nbytes // 4, SECTOR_BYTES)
        fits = budget is None or budget // roomy >= min(budget // nbytes, self._depth)
        self._arena = Arena(self._device, roomy if fits else nbytes, budget)

    def _submit_ahead(self) -> None:
        # A block that cannot be planned or placed is not an error yet: `take` tries it again once
        # it is the one that is wanted.
        with contextlib.suppress(PagerError, OSError, MemoryError):
            while len(self._queue) < self._depth and self._submit():
                pass
            self._plan_next()  # so that a slot need not wait for that once it is free

    def _plan_next(self) -> None:
        if not self._planned:
            self._planned.extend(itertools.islice(self._blocks, 1))

    def _submit(self) -> bool:
        arena = self._open_arena()
        self._plan_next()
        if not self._planned or (block := self._planned[0]).nbytes > arena.slot_bytes:
            return False
        if (lease := arena.lease()) is None:
            return False
        transport, slot, lease.beside = self._transport, lease.slot, self._kept
        try:
            tables = [
                transport.by_row(job.files)
                if job.mapped
                else transport.table(job.files, register=not job.pack)
                for job in block.jobs
            ]
        except BaseException:
            lease.release()  # or the traceback would hold it
            raise
        transport.count(block.rows)
        self._stats.arena_bytes = max(self._stats.arena_bytes, self.arena_bytes)
        self._queue.append(_Pending(self._planned.popleft(), lease, tables))
        try:
            for job, table in zip(block.jobs, tables, strict=True):
                if job.upcoming:
                    job.upcoming.give(transport.workspace)
                target = job.target if job.kept else slot.memory.ptr + job.target
                fence = self._no_fence if job.kept else slot.fence
                self._pump.submit(
                    table.native, job.extents, job.pack, target, job.nbytes, self._verify, fence
                )
        except MemoryError:  # the block may be in the pump in part
            self._restart(self._queue[0].block.share, self._queue[0].block.start)
            raise
        return True
