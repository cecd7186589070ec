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
from .keep import Keep
from .meter import Meter
from .transport import Routes, Transport

_MAX_DEPTH = 32
_SIGNAL_CHECK_MS = 100


@dataclasses.dataclass
class Plan:
    # In order, from the block that starts at a row of a share. It may put rows in the keep.
    blocks_from: Callable[[Any, int, Keep | None], Iterator[Block]]
    slot_bytes: int  # should a block need more, the arena is made anew
    depth: int  # the blocks that full speed needs on their way
    keep: Keep | None = None
    callers: int = 0  # if the pump's readers call the interpreter, the fewest there are to be


def depth_for(device: Device, block_bytes: int, blocks: int, ahead_bytes: int = 0) -> int:
    depth = round(max(device.prefetch_bytes, ahead_bytes) / max(block_bytes, 1))
    return min(max(depth, 2), _MAX_DEPTH, blocks)


class _Pending(NamedTuple):
    block: Block
    lease: Lease
    routes: list[Routes]


def _shut_down(
    pid: int,
    lock: "threading.RLock",
    pump: contextlib.ExitStack,
    queue: collections.deque[_Pending],
) -> None:
    """Also runs at exit, so that no thread is inside the driver while that is unloaded."""
    if os.getpid() == pid:
        with lock:
            pump.close()  # first: the queue keeps alive what the pump reads and writes
            queue.clear()


def _from_a_safe_thread(decoded: bool, work: Callable[..., None], *arguments: Any) -> None:
    """The collector may end a reader in a thread that a decoding pump waits for: one of the pump's,
    or a library's own."""
    if decoded and threading.get_ident() != threading.main_thread().ident:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting
            _thread.start_new_thread(work, arguments)
    else:
        work(*arguments)


_decoding: "weakref.WeakSet[Prefetcher]" = weakref.WeakSet()


@functools.cache
def _close_at_exit() -> None:
    """Before the libraries that decode, which are imported by now, have shut down."""

    @atexit.register
    def shut_down() -> None:
        for prefetcher in list(_decoding):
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
        self._blocks_from, self._depth, self._keep = plan.blocks_from, plan.depth, plan.keep
        self._device, self._transport, self._stats = device, transport, stats
        self._memory, self._verify = memory, verify
        self.meter = Meter(stats, on_gpu=device.ordinal is not None)
        self._arena: Arena | None = Arena(device, plan.slot_bytes, self._slot_budget())
        self._no_fence = _core.Fence(device.native)
        self._queue: collections.deque[_Pending] = collections.deque()
        self._planned: collections.deque[Block] = collections.deque()  # and waiting for a slot
        self._blocks: Iterator[Block] = iter(())
        self._in_step = True  # the queue, the pump and the keep agree
        self._pid = os.getpid()
        pump = contextlib.ExitStack()
        self._decoded = bool(plan.callers)
        self._running = self._pid, self.lock, pump, self._queue
        self._finalizer = weakref.finalize(
            self, _from_a_safe_thread, self._decoded, _shut_down, *self._running
        )
        if self._decoded:
            _decoding.add(self)
            _close_at_exit()
        try:
            self._pump = pump.enter_context(device.pump(plan.callers))
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        pump.callback(transport.chunks.unwanted.set)
        stats.device, stats.staging_bytes = device.name, device.staging_bytes

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise PagerError(
                f"this reader was started in process {self._pid}, and its threads did not survive "
                "the fork; make a new Loader, or call pages() again, in this process"
            )

    def take(self, share: Hashable, row: int) -> tuple[Block, Lease]:
        """The verified block that starts at `row`. It is quick if that is the next in the plan.

        An error belongs to this block, and is raised again if the block is asked for again.
        """
        self._open_arena()
        began = self.meter.start()
        # Ctrl-C can strike between any two lines. Unless they all ran, start afresh the next time.
        in_step, self._in_step = self._in_step, False
        try:
            first = next(self._upcoming(), None)
            if not (in_step and first and first.start == row and first.share == share):
                self._restart(share, row)
            if not self._queue:
                self._submit_first(share, row)
            self._submit_ahead()
            if not self._queue:
                raise MemoryError("there is no memory to queue a read")
            return self._take_oldest(self.meter.planned(began))
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        except (IndexError, OSError):
            self._open_arena()  # a signal handler may have closed the reader meanwhile
            raise

    def peek(self, share: Hashable, row: int) -> Block:
        """The plan of a block that follows those taken or peeked at. It needs no slot."""
        for block in self._upcoming():
            if block.start == row and block.share == share:
                return block
        began = self.meter.start()
        in_step, self._in_step = self._in_step, False
        self._blocks = self._blocks_from(share, row, self._keep)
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
            _from_a_safe_thread(self._decoded, self._close)

    def _close(self) -> None:
        with self.lock:
            self._finalizer.detach()
            _shut_down(*self._running)
            self._transport.close()
            self._arena, self._keep, self._blocks = None, None, iter(())
            self._blocks_from = lambda *_: iter(())  # a plan may hold its rows in memory
            self._planned.clear()

    def _upcoming(self) -> Iterator[Block]:
        return itertools.chain((pending.block for pending in self._queue), self._planned)

    def _slot_budget(self) -> int | None:
        return self._memory and self._memory - (self._keep.capacity if self._keep else 0)

    def _open_arena(self) -> Arena:
        if self._arena is not None and self._finalizer.alive:
            return self._arena
        if self._arena is not None and threading.current_thread().daemon:
            raise SystemExit  # the interpreter is exiting, and this ends a thread quietly
        raise ValueError("the reader is closed") from None

    def _take_oldest(self, since: float) -> tuple[Block, Lease]:
        block, lease, routes = self._queue[0]
        jobs = []
        for part, route in zip(block.parts, routes, strict=True):
            while (outcome := self._pump.take(_SIGNAL_CHECK_MS)) is None:
                pass
            if outcome[0] is not None:
                where = "" if block.first_row is None else f" from row {block.first_row}"
                raise fault_error(outcome[0], part.files, f"reading {block.rows} rows{where}")
            if not part.kept:
                lease.slot.fence.clear()  # the pump has waited for it
            elif self._keep:
                self._keep.settle(part.target, part.nbytes)
                self._stats.kept_bytes = self._keep.settled
            jobs.append((part, route.mapped, outcome))
        self._queue.popleft()
        self.meter.arrived(since, jobs)
        self._in_step = True
        return block, lease

    def _restart(self, share: Hashable, row: int) -> None:
        self._transport.chunks.unwanted.set()
        self._pump.cancel()
        self._transport.chunks.unwanted.clear()
        self._transport.chunks.clear()
        while self._queue:
            self._queue.pop().lease.release()
        self._planned.clear()
        if self._keep:
            self._keep.forget_unsettled()
        self._blocks = self._blocks_from(share, row, self._keep)
        self._planned.append(next(self._blocks))

    def _submit_first(self, share: Hashable, row: int) -> None:
        while (nbytes := self._planned[0].nbytes) > self._open_arena().slot_bytes:
            budget = self._slot_budget()
            if budget is None or nbytes <= budget:
                self._enlarge(nbytes, budget)
            elif self._keep:
                self._keep, self._stats.kept_bytes = None, 0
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
        """A quarter is added where there is room, so that this stays rare."""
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
        transport, slot, lease.beside = self._transport, lease.slot, self._keep
        try:
            routes = [
                transport.by_row(part.files)
                if part.mapped
                else transport.routes(part.files, register=not part.pack)
                for part in block.parts
            ]
        except BaseException:
            lease.release()  # or the traceback would hold it
            raise
        transport.count(block.rows)
        held = arena.nbytes + (self._keep.capacity if self._keep else 0)
        self._stats.arena_bytes = max(self._stats.arena_bytes, held)
        self._queue.append(_Pending(self._planned.popleft(), lease, routes))
        try:
            for part, route in zip(block.parts, routes, strict=True):
                if part.upcoming:
                    route.chunks.expect(part.upcoming)
                target = part.target if part.kept else slot.memory.ptr + part.target
                fence = self._no_fence if part.kept else slot.fence
                self._pump.submit(
                    route.table, part.extents, part.pack, target, part.nbytes, self._verify, fence
                )
        except MemoryError:  # the block may be in the pump in part
            self._restart(self._queue[0].block.share, self._queue[0].block.start)
            raise
        return True
