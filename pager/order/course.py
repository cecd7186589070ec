"""One dataset's epochs, end to end and dealt to lanes. Saved states depend on all of it.

Think of the lanes as taking turns: a lane's row number `n` is the turn `n * lanes + lane`. Each
epoch lasts as many turns as it has rows, and gives each lane one even share, with a row for each
of its turns. So the odd rows go round the lanes, and all lanes stay in the same epoch.
"""

import bisect
import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..formats.lazy import lazy
from .intervals import cut, edges_of, even_edge, stretch
from .settings import Settings
from .shares import Share
from .shuffle import Frame


class Leg(NamedTuple):
    """An epoch, or what is left of one."""

    epoch: int
    frame: Frame
    positions: tuple[tuple[int, int], ...]

    @property
    def rows(self) -> int:
        return sum(stop - start for start, stop in self.positions)

    def arrays(self) -> tuple[Int64s, Int64s]:
        starts, stops = np.array(self.positions, np.int64).T
        return starts, stops


@dataclasses.dataclass(frozen=True)
class Course:
    """It has some legs that earlier settings have left, and then whole epochs for ever."""

    rows: int
    frame: Frame  # of the whole epochs
    taken: tuple[int, ...]  # the rows that each lane has had
    legs: tuple[Leg, ...] = ()
    epoch: int = 0  # the first whole one
    turn: int = 0  # at which the first leg begins

    @lazy
    def _turns(self) -> list[int]:
        """Where each leg begins, and the first whole epoch."""
        return list(itertools.accumulate((leg.rows for leg in self.legs), initial=self.turn))

    def _leg_at(self, turn: int) -> tuple[Leg, int]:
        """Find the leg that has this turn, and the turn at which it begins."""
        at = bisect.bisect(self._turns, turn) - 1
        if at < len(self.legs):
            return self.legs[at], self._turns[at]
        epochs, since = divmod(turn - self._turns[-1], self.rows)
        return Leg(self.epoch + epochs, self.frame, ((0, self.rows),)), turn - since

    def share(self, settings: Settings, lane: int, row: int) -> tuple[Share, int]:
        """Find the share that has this row of a lane, and the lane's row at which it begins."""
        lanes = len(self.taken)
        leg, begins = self._leg_at(row * lanes + lane)
        skipped, part = divmod(row * lanes + lane - begins, lanes)
        start, stop = (even_edge(leg.rows, lanes, edge) for edge in (part, part + 1))
        positions = ((leg.positions[0][0] + start, leg.positions[0][0] + stop),)
        if len(leg.positions) > 1:
            starts, stops = stretch(*leg.arrays(), start, stop)
            positions = tuple(zip(starts.tolist(), stops.tolist(), strict=True))  # type: ignore[assignment]
        first = row - skipped
        following = functools.partial(self._share_from, settings, lane, first + stop - start)
        shuffle = settings.framed(leg.epoch, leg.frame)
        return Share(shuffle, positions, following, leg.epoch, begins), first

    def _share_from(self, settings: Settings, lane: int, row: int) -> Share:
        return self.share(settings, lane, row)[0]

    def after(self, counts: Int64s) -> "Course":
        """Return the course once each lane has had so many more rows."""
        return dataclasses.replace(self, taken=tuple((counts + self.taken).tolist()))

    @property
    def epochs(self) -> float:
        """How many the lanes have had together."""
        return self.epoch + (sum(self.taken) - self._turns[-1]) / self.rows

    def with_settings(self, lanes: int, frame: Frame) -> "Course":
        """Go on with other lanes or other windows. Epochs that have begun keep their windows."""
        if (lanes, frame) == (len(self.taken), self.frame):
            return self
        turns = np.array(self.taken) * len(self.taken) + np.arange(len(self.taken))
        leg, first = self._leg_at(int(turns.min()))
        legs, turn = [], first
        while turn < max(int(turns.max()) - len(self.taken) + 1, self._turns[-1]):
            legs.append((leg, turn))
            leg, turn = self._leg_at(turn + leg.rows)
        if lanes == len(self.taken):
            begun = tuple(leg for leg, _ in legs)
            return Course(self.rows, frame, self.taken, begun, leg.epoch, first)
        left = (self._rest_of(*pair) for pair in legs)
        return Course(self.rows, frame, (0,) * lanes, tuple(e for e in left if e.rows), leg.epoch)

    def _rest_of(self, leg: Leg, begins: int) -> Leg:
        """Take out of a leg the positions that lanes have had."""
        lanes = len(self.taken)
        parts = np.arange(lanes + 1)
        edges = parts * (leg.rows // lanes) + np.minimum(parts, leg.rows % lanes)
        first_rows, owners = np.divmod(begins + parts[:-1], lanes)
        starts = edges[:-1] + (np.array(self.taken)[owners] - first_rows).clip(0)
        some = starts < edges[1:]
        own_starts, own_stops = leg.arrays()
        line = edges_of(own_stops - own_starts)
        lows, highs, cells = cut(starts[some], edges[1:][some], line)
        lows, highs = (
            lows + (own_starts - line[:-1])[cells],
            highs + (own_starts - line[:-1])[cells],
        )
        return leg._replace(positions=tuple(zip(lows.tolist(), highs.tolist(), strict=True)))
