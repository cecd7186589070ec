"""Gives each pass over a loader a batcher. Passes share one, unless they run at the same time."""

import collections
import itertools
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from ..errors import BudgetError, DecodeError, warn
from ..forks import fork_safe
from ..order.passes import Run, Step
from ..stats import Stats
from ..transfer.closing import Closing
from .batcher import Batcher
from .joint import JointBatcher

AnyBatcher = Batcher | JointBatcher


def with_later_steps(
    steps: Iterator[Step], count: int
) -> Iterator[tuple[list[Run], int, Sequence[Step]]]:
    """Yield the runs and the rows of each step, and up to `count` of the batches that follow."""
    if not count:
        for runs, rows in steps:
            yield runs, rows, ()
        return
    upcoming = collections.deque(itertools.islice(steps, count))
    while upcoming:
        upcoming.extend(itertools.islice(steps, 1))
        yield *upcoming.popleft(), [step for step in upcoming if step[0]]


class Surviving(Iterator[dict[str, Any]]):
    """A pass that raises the `DecodeError`s among its batches and goes on, as no generator can."""

    def __init__(self, batches: Generator[dict[str, Any] | DecodeError, None, None]) -> None:
        self._batches, self.close = batches, batches.close

    def __next__(self) -> dict[str, Any]:
        if isinstance(batch := next(self._batches), DecodeError):
            try:
                raise batch
            finally:
                del batch  # or its traceback would keep it, and this pass, alive
        return batch


class Claim:
    """One pass's claim to a batcher. It ends, with any batcher of its own, when the pass does."""

    __slots__ = ("__weakref__", "layout", "own", "start")

    def __init__(self, start: Callable[[int | None], AnyBatcher], layout: object) -> None:
        """`start` makes a batcher for the pass, within so much memory.

        A batcher can serve another pass only if their `layout`s are equal.
        """
        self.start, self.layout = start, layout
        self.own: AnyBatcher | None = None


class Batchers:
    """The newest pass takes over the main batcher, which has read ahead for it.

    An older pass that goes on beside it would have that batcher start afresh for every batch. So it
    gets one of its own, and `memory` is divided evenly among all for as long as that lasts.
    """

    def __init__(self, memory: int | None, stats: Stats) -> None:
        self.lock = fork_safe(threading.RLock())
        self.main: AnyBatcher | None = None
        self._layout: object = None  # of the main batcher
        self._memory, self._stats = memory, stats
        self._user: Callable[[], Claim | None] = lambda: None  # of the main batcher
        self._others: list[weakref.ref[Claim]] = []  # those that have had batchers of their own
        self._parts = 1  # that `memory` is divided into
        self._is_crowded = False  # `memory` is too small to divide
        self._closed, self._closing = False, Closing()

    def begin(self, claim: Claim) -> None:
        """Hand the main batcher to a new pass. The caller holds `lock`."""
        self._closing.use(self._begin, claim)

    def batch(
        self, claim: Claim, runs: list[Run], rows: int, later: Sequence[Step]
    ) -> dict[str, Any]:
        with self.lock:
            return self._closing.use(self._batch, claim, runs, rows, later)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._closing.close(self._close_all)

    def _begin(self, claim: Claim) -> None:
        self._others, self._is_crowded = list(map(weakref.ref, self._live_others())), False
        if self._parts > 1 and not self._others:
            self._divide(1)
        self._hand_over(claim)

    def _batch(
        self, claim: Claim, runs: list[Run], rows: int, later: Sequence[Step]
    ) -> dict[str, Any]:
        batcher = self.main if self._user() is claim else claim.own
        batch = (batcher or self._take_turn(claim)).batch(runs, rows, later)
        if self._others:
            held = sum(each.arena_bytes for each in self._all())
            self._stats.arena_bytes = max(self._stats.arena_bytes, held)
        return batch

    def _close_all(self) -> None:
        for batcher in self._all():
            batcher.close()

    def _take_turn(self, claim: Claim) -> AnyBatcher:
        """Find a batcher for a pass that has none."""
        if self._user() not in (None, claim) and not self._is_crowded:
            others = [other for other in self._live_others() if other is not claim]
            self._others = list(map(weakref.ref, [*others, claim]))
            try:
                if self._memory is not None and len(self._others) >= self._parts:
                    self._divide(len(self._others) + 1)
                claim.own = self._start(claim)
                return claim.own
            except BudgetError:
                if self._parts == 1:
                    raise
                self._give_up_dividing()
        return self._hand_over(claim)

    def _hand_over(self, claim: Claim) -> AnyBatcher:
        if self.main and self._layout != claim.layout:
            unfit, self.main = self.main, None
            unfit.close()
        self._layout = claim.layout
        self.main = self.main or self._start(claim)
        self._user = weakref.ref(claim)
        return self.main

    def _give_up_dividing(self) -> None:
        passes, self._is_crowded = self._parts, True
        self._divide(1)
        warn(
            f"{passes} passes run over this loader at once, and memory={self._memory} is too small "
            "to divide among them, so each batch reads its whole block anew. Raise memory, or make "
            "a Loader for each pass"
        )

    def _start(self, claim: Claim) -> AnyBatcher:
        if self._closed:
            raise ValueError("the loader is closed")
        return claim.start(self._memory and self._memory // self._parts)

    def _divide(self, parts: int) -> None:
        """Close all batchers. Each pass starts another in its part of `memory` as it goes on."""
        closing, self.main, self._parts = self._all(), None, parts
        for claim in self._live_others():
            claim.own = None
        for batcher in closing:
            batcher.close()

    def _live_others(self) -> list[Claim]:
        return [claim for reference in self._others if (claim := reference())]

    def _all(self) -> list[AnyBatcher]:
        return [each for each in (self.main, *(c.own for c in self._live_others())) if each]
