"""Deals an epoch's positions to ranks, and those that are left to other ranks after a resume."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .intervals import Intervals, even_edge, interval, stretch
from .shuffle import Shuffle


class Stage(NamedTuple):
    """A part of an epoch that all ranks went through with the same settings.

    Saved states depend on the names and the order of its members. A lane counts as a rank.
    """

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int = 0  # batches that each rank has had
    even_steps: bool = True
    share_bytes: bool = False  # the ranks divide `shuffle_bytes` among them

    def skipped(self, rows: int) -> int:
        """The rows that must be left out, or some rank would get an empty batch."""
        if (
            self.drop_last
            or not self.even_steps
            or (rows >= self.world_size and self.batch_size > 1)
        ):
            return 0
        return rows % self.world_size

    def batches(self, rows: int) -> int:
        """How many each rank gets of so many rows. Without `even_steps`, some get one less."""
        together = self.world_size * self.batch_size
        return rows // together if self.drop_last else -(-(rows - self.skipped(rows)) // together)

    def bounds(self, rows: int, rank: int) -> tuple[int, int]:
        rows -= self.skipped(rows)
        return even_edge(rows, self.world_size, rank), even_edge(rows, self.world_size, rank + 1)

    def taken(self, rows: int, rank: int, steps: int) -> int:
        """The rows in a rank's first batches. A row is held back for each batch still to come."""
        start, stop = self.bounds(rows, rank)
        held_back = (self.batches(rows) - steps) * self.even_steps
        return min(steps * self.batch_size, stop - start - held_back)


def count(positions: Intervals) -> int:
    return int((positions[1] - positions[0]).sum())


def left_after(rows: int, stages: Sequence[Stage]) -> Intervals:
    """The positions that no rank has had."""
    left = interval(0, rows)
    for stage in stages:
        total = count(left)
        if stage.steps > stage.batches(total):
            raise ValueError(f"the state counts {stage.steps} batches of {stage.batches(total)}")
        parts = [stretch(*left, total - stage.skipped(total), total)]
        for rank in range(stage.world_size):
            start, stop = stage.bounds(total, rank)
            parts.insert(-1, stretch(*left, start + stage.taken(total, rank, stage.steps), stop))
        starts, stops = map(np.concatenate, zip(*parts, strict=True))
        left = starts, stops
    return left


@dataclasses.dataclass(frozen=True)
class Share:
    """What one lane reads of one epoch: these intervals of positions, end to end."""

    shuffle: Shuffle | None  # without one, a position is a row
    positions: tuple[tuple[int, int], ...]
    following: Callable[[], "Share"] = dataclasses.field(compare=False)  # makes the lane's next one
    epoch: int = dataclasses.field(compare=False)
    turn: int | None = None  # if epochs follow with no gap, this tells it from the others

    @property
    def rows(self) -> int:
        return sum(stop - start for start, stop in self.positions)


def deal(left: Intervals, stage: Stage, rank: int) -> tuple[tuple[int, int], ...]:
    total = count(left)
    start, _ = stage.bounds(total, rank)
    stop = start + stage.taken(total, rank, stage.batches(total))
    if len(left[0]) == 1 and start < stop:  # as in every fresh epoch, where each lane asks
        first = left[0].item()
        return ((first + start, first + stop),)
    starts, stops = stretch(*left, start, stop)
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))
