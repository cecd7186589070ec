"""The prefetcher: keeps the pump busy with the blocks that come next.

It has no thread of its own. The consumer submits blocks ahead whenever it takes one, and native
threads do the rest, so nothing here competes with the training loop for the GIL.
"""

import collections
import contextlib
import gc
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..devices import Device
from ..errors import BudgetError, PagerError
from ..native import _core
from ..stats import Stats
from .arena import Arena, Lease
from .block import Block
from .faults import driver_error, fault_error
from .transport import Transport

_MAX_DEPTH = 32
_SIGNAL_CHECK_MS = 100


class Plan(NamedTuple):
    blocks_from: Callable[[int], Iterator[Block]]  # in order, from the one that starts at a row
    max_block_bytes: int
    blocks_per_pass: int
    rows_per_pass: int
    bytes_per_pass: int


class _Pending(NamedTuple):
    block: Block
    lease: Lease
    mapped: bool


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


class Prefetcher:
    """Callers hold `lock` around each use, and call `check_process` before they take it."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        stats: Stats,
        *,
        memory: int | None,
        transport: str,
        verify: bool,
    ) -> None:
        self.lock = threading.RLock()
        self._plan, self._stats, self._verify = plan, stats, verify
        self._transport = Transport(transport, device, plan.rows_per_pass, plan.bytes_per_pass)
        self._arena: Arena | None = Arena(device, plan.max_block_bytes, memory)
        depth = round(device.prefetch_bytes / max(plan.max_block_bytes, 1))
        self._depth = min(max(depth, 2), _MAX_DEPTH, plan.blocks_per_pass)
        self._queue: collections.deque[_Pending] = collections.deque()
        self._blocks: Iterator[Block] = iter(())
        self._upcoming: Block | None = None  # planned, and waiting for a slot
        self._in_step = True  # the queue and the pump hold the same jobs
        self._carried: collections.Counter[str] = collections.Counter()
        self._pid = os.getpid()
        pump = contextlib.ExitStack()
        self._shut_down = weakref.finalize(
            self, _shut_down, self._pid, self.lock, pump, self._queue
        )
        try:
            self._pump = pump.enter_context(device.pump())
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        stats.device, stats.staging_bytes = device.name, device.staging_bytes

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise PagerError(
                f"this reader was started in process {self._pid}, and its threads did not survive "
                "the fork; make a new Loader, or call pages() again, in this process"
            )

    def take(self, row: int) -> tuple[Block, Lease]:
        """The verified block that starts at `row`. It is quick if that is the next in the plan.

        An error belongs to this block, and is raised again if the block is asked for again.
        """
        arena = self._open_arena()
        # Ctrl-C can strike between any two lines. Unless they all ran, start afresh the next time.
        in_step, self._in_step = self._in_step, False
        try:
            if not (in_step and self._queue and self._queue[0].block.start == row):
                self._restart(arena, row)
            self._submit_ahead(arena)
            return self._take_oldest()
        except _core.DriverFailure as failure:
            raise driver_error(*failure.args) from None
        except (IndexError, OSError):
            self._open_arena()  # a signal handler may have closed the reader meanwhile
            raise

    def _open_arena(self) -> Arena:
        if self._arena is not None and self._shut_down.alive:
            return self._arena
        if self._arena is not None and threading.current_thread().daemon:
            raise SystemExit  # the interpreter is exiting, and this ends a thread quietly
        raise ValueError("the reader is closed") from None

    def _take_oldest(self) -> tuple[Block, Lease]:
        began = time.perf_counter()
        while (outcome := self._pump.take(_SIGNAL_CHECK_MS)) is None:
            pass
        self._stats.wait_seconds += time.perf_counter() - began
        fault, direct_bytes = outcome
        if fault is not None:
            raise fault_error(fault, self._queue[0].block)
        block, lease, mapped = self._queue.popleft()
        lease.slot.fence.clear()
        self._count(block.nbytes, direct_bytes, mapped)
        self._in_step = True
        return block, lease

    def read_ahead(self) -> None:
        """Put slots that have been released to use now, rather than at the next `take`."""
        if self._arena is not None and self._in_step:
            self._in_step = False
            self._submit_ahead(self._arena)
            self._in_step = True

    def close(self) -> None:
        """End the threads. Each slot is freed once nothing refers to it."""
        if os.getpid() == self._pid:
            with self.lock:
                self._shut_down()
                self._arena, self._blocks, self._upcoming = None, iter(()), None

    def _restart(self, arena: Arena, row: int) -> None:
        self._pump.cancel()
        while self._queue:
            self._queue.pop().lease.release()
        self._blocks = self._plan.blocks_from(row)
        self._upcoming = next(self._blocks)
        if self._submit(arena):
            return
        gc.collect()  # pages may be held by garbage alone
        if not self._submit(arena):
            raise BudgetError(
                f"memory={arena.limit_bytes} has room for {arena.nbytes // arena.slot_bytes} pages "
                f"of {arena.slot_bytes} bytes, and all of them are still held, so the page at row "
                f"{row} cannot be read. Drop earlier pages and views of them, copy what you keep, "
                "or raise memory"
            )

    def _submit_ahead(self, arena: Arena) -> None:
        # A block that cannot be planned or placed is not an error yet: `take` tries it again once
        # it is the one that is wanted.
        with contextlib.suppress(PagerError, OSError, MemoryError):
            while len(self._queue) < self._depth and self._submit(arena):
                pass

    def _submit(self, arena: Arena) -> bool:
        block = self._upcoming = self._upcoming or next(self._blocks, None)
        if block is None or (lease := arena.lease()) is None:
            return False
        files, mapped = self._transport.route(block)
        self._stats.arena_bytes = arena.nbytes
        slot, self._upcoming = lease.slot, None
        self._queue.append(_Pending(block, lease, mapped))
        try:
            self._pump.submit(
                files, block.extents, slot.memory.ptr, arena.slot_bytes, self._verify, slot.fence
            )
        except MemoryError:
            self._upcoming = self._queue.pop().block
            raise
        return True

    def _count(self, nbytes: int, direct_bytes: int, mapped: bool) -> None:
        carried = self._carried
        carried["mmap" if mapped else "staged"] += nbytes - direct_bytes
        carried["direct"] += direct_bytes
        self._stats.bytes_read += nbytes
        self._stats.transport = max(carried, key=carried.__getitem__)
