"""Streams: the sequences of blocks that a prefetcher feeds, each into slots of its own."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..devices import Device
from ..devices.base import Grow
from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..memory.resource import Allocation
from .arena import Arena, Lease
from .block import Block, Job
from .file_table import FileTable
from .kept import KeptRows
from .transport import Transport


@dataclasses.dataclass(eq=False)
class Plan:
    """How one selection is read, by one or more streams."""

    # Yields blocks in order, from the one that starts at a row of a share. It may add kept rows.
    blocks_from: Callable[[Any, int, KeptRows | None], Iterator[Block]]
    transport: Transport  # the plans of one prefetcher share its workspace
    slot_bytes: int  # should a block need more, its stream gets larger slots
    depth: int  # the blocks that full speed needs on their way, in each stream
    memory: int | None = None  # for the slots of all its streams, and the kept rows
    kept: KeptRows | None = None
    python_threads: int = 0  # the fewest readers that the pump needs if they call Python
    streams: int = 1
    most_ahead: float = math.inf  # see `Block.ahead`; the limit ends once such a block is taken
    # The jobs that bring rows which have been entered as kept. The blocks of all streams may count
    # on those rows, so the jobs go to the pump with whichever block is next.
    to_keep: list[Job] = dataclasses.field(default_factory=list, init=False)

    @property
    def kept_bytes(self) -> int:
        return self.kept.capacity if self.kept else 0

    @property
    def stream_budget(self) -> int | None:
        """The most that the slots of one stream may take."""
        return self.memory and (self.memory - self.kept_bytes) // self.streams

    def forget_unsettled(self) -> None:
        self.to_keep.clear()
        if self.kept:
            self.kept.forget_unsettled()


@dataclasses.dataclass(slots=True, eq=False)
class Pending:
    """A block that has a slot, and has not been taken yet."""

    block: Block
    plan: Plan
    lease: Lease
    jobs: list[Job]
    tables: list[FileTable]
    has_arrived: bool = False


class Stream:
    def __init__(self, plan: Plan, device: Device, shared: Grow | None = None) -> None:
        """With `shared`, its slots are parts of the memory that all streams have together."""
        self.plan, self._device, self._is_alone = plan, device, shared is None
        self.arena = Arena(device, plan.slot_bytes, plan.stream_budget, shared)
        self.has_own_memory = shared is None
        self.queue: collections.deque[Pending] = collections.deque()
        self.planned: collections.deque[Block] = collections.deque()  # and waiting for a slot
        self._blocks: Iterator[Block] = iter(())

    def upcoming(self) -> Iterator[Block]:
        return itertools.chain((pending.block for pending in self.queue), self.planned)

    def plan_from(self, share: Hashable, row: int) -> None:
        """Plan the block that starts at this row, and go on from there later."""
        self._blocks = self.plan.blocks_from(share, row, self.plan.kept)
        self._add(next(self._blocks))

    def plan_next(self) -> None:
        if not self.planned and (block := next(self._blocks, None)):
            self._add(block)

    def may_read_ahead(self) -> bool:
        """It plans the next block in any case, so that a slot need not wait for that later."""
        self.plan_next()
        is_near = bool(self.planned) and self.planned[0].ahead <= self.plan.most_ahead
        return is_near and len(self.queue) < self.plan.depth

    def _add(self, block: Block) -> None:
        self.plan.to_keep += [job for job in block.jobs if job.kept]
        block.jobs = [job for job in block.jobs if not job.kept]
        self.planned.append(block)

    def forget(self) -> None:
        """Drop all blocks. None of them may be in the pump."""
        while self.queue:
            self.queue.pop().lease.release()
        self.planned.clear()
        self._blocks = iter(())

    def enlarge(self, nbytes: int) -> None:
        """Take new slots, with a quarter to spare in each so that this stays rare."""
        roomy, budget = align_up(nbytes + nbytes // 4, SECTOR_BYTES), self.plan.stream_budget
        if budget is not None and budget // roomy < min(budget // nbytes, self.plan.depth):
            roomy = nbytes
        # Memory that grows in place comes in steps which are too large for one of many streams.
        grow = None if self._is_alone else functools.partial(self._device.allocate, roomy)
        self.arena, self.has_own_memory = Arena(self._device, roomy, budget, grow), True


def shared_slot_bytes(plan: Plan) -> int:
    return align_up(plan.slot_bytes, SECTOR_BYTES)


def streams_for(plans: Sequence[Plan], device: Device) -> tuple[list[Stream], int]:
    """Make the streams of all plans. Several divide one allocation, whose size is also returned."""
    each = [plan for plan in plans for _ in range(plan.streams)]
    if len(each) == 1:
        return [Stream(each[0], device)], 0
    nbytes = sum(plan.depth * shared_slot_bytes(plan) for plan in each)
    memory, streams, used = device.allocate(nbytes), [], 0
    for plan in each:
        size = shared_slot_bytes(plan)
        slots = [Allocation(memory.ptr + used + at * size, memory) for at in range(plan.depth)]
        streams.append(Stream(plan, device, functools.partial(next, iter(slots), None)))
        used += plan.depth * size
    return streams, nbytes
