"""Views: which source rows make each row of a dataset."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..formats.schema import Field
from .along import Along, Parts, parts_of
from .intervals import Intervals, cut, edges_of, interval, union
from .line import Line
from .runs import PORTION, Runs, join_runs, portions, stable_order


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """Rows come in runs. Within one, their numbers count up and they start `step` apart.

    A row is `span` consecutive source rows at each distance in `pieces` from its start. After
    `along`, that counts the numbers of sub-tensors in place of source rows, and after `pack` it
    counts the packed rows of a `line`.
    """

    edges: Int64s  # the first row of each run, and the count of all rows
    firsts: Int64s  # the source row at which each run starts
    numbers: Int64s  # what `index` calls the first row of each run
    step: int = 1
    span: int = 1
    pieces: Int64s = dataclasses.field(default_factory=lambda: np.zeros(1, np.int64))
    axes: tuple[tuple[int, int], ...] = ()  # the length and the stride of each `windows`
    along: Along | None = None
    number_step: int = 1  # it is more only in the view that overlap.py makes for a shuffle
    line: Line | None = None

    @classmethod
    def of(cls, starts: Int64s, stops: Int64s) -> Self:
        """View these intervals of source rows as they are."""
        return cls(edges_of(stops - starts), starts, starts)

    @classmethod
    def end_to_end(cls, views: Sequence[Self], shifts: Sequence[int]) -> Self:
        """Join views of one `form` and number their rows anew. Each one's source rows move."""

        def runs() -> Iterator[Runs]:
            before = 0
            for view, shift in zip(views, shifts, strict=True):
                for some in view.portions():
                    yield Runs(np.diff(some.edges), some.firsts + shift, some.edges[:-1] + before)
                before += view.rows

        edges, firsts, numbers = join_runs(runs(), views[0].step, 1, shared=False)
        return dataclasses.replace(views[0], edges=edges, firsts=firsts, numbers=numbers)

    @property
    def form(self) -> object:
        """All that says how a row is made of source rows, apart from where it starts."""
        return self.step, self.span, self.pieces.tobytes(), self.axes, self.along, self.line

    @lazy
    def rows(self) -> int:
        return int(self.edges[-1])

    @property
    def reach(self) -> int:
        """The distance from a row's first source row to just past its last."""
        return int(self.pieces[-1]) + self.span

    @property
    def is_plain(self) -> bool:
        """Whether a run is a stretch of source rows, one to a row."""
        return self.step == self.reach == 1 and self.counts_source_rows

    @property
    def counts_source_rows(self) -> bool:
        return not (self.along or self.line)

    def field(self, name: str, stored: Field) -> Field:
        """Describe a field as its rows have it."""
        if self.line:
            return self.line.field(name, stored)
        return dataclasses.replace(stored, shape=self.row_shape(name, stored.shape))

    def row_shape(self, name: str, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.along and name in self.along.tensors:
            stored = tuple(axis.size for axis in self.along.tensors[name].axes)
        return (*(length for length, _ in self.axes), *stored)

    def parts(self, name: str) -> Parts:
        assert self.along
        return parts_of(self.along, name, self.axes)

    def take(self, starts: Int64s, stops: Int64s) -> Self:
        """View these intervals of its rows, in the order given."""
        if (
            len(starts) == 1
            and (starts[0], stops[0]) == (0, self.rows)
            and len(self.firsts) > PORTION
        ):
            return self
        return self._with_runs(self._runs_of(starts, stops))

    def between(self, start: int, stop: int) -> Self:
        return self.take(*interval(start, stop))

    def where(self, mask: NDArray[np.bool_]) -> Self:
        def runs(part: slice) -> Iterator[Runs]:
            changes = np.flatnonzero(np.diff(mask[part], prepend=False, append=False)) + part.start
            return self._runs_of(changes[::2], changes[1::2])

        parts = portions(len(mask), 8 * PORTION)
        return self._with_runs(itertools.chain.from_iterable(map(runs, parts)))

    def pick(self, rows: NDArray[Any]) -> Self:
        def runs(part: slice) -> Iterator[Runs]:
            some, apart = rows[part], np.ones(part.stop - part.start + 1, bool)
            apart[1:-1] = np.diff(some) != 1
            return self._runs_of(some[apart[:-1]], some[apart[1:]] + 1)

        return self._with_runs(itertools.chain.from_iterable(map(runs, portions(len(rows)))))

    def listed(self, rows: Int64s) -> Self:
        """Do as `pick` does, but faster and with a run for every row."""
        runs = self.edges.searchsorted(rows, "right") - 1 if len(self.firsts) > 1 else 0
        if len(self.firsts) == 1 and self._numbers_are_firsts:
            firsts = numbers = rows + self.firsts[0] if self.firsts[0] else rows
        else:
            _, firsts, numbers = self._cut_runs(rows, rows, np.asarray(runs))
        edges = np.arange(len(rows) + 1)
        return dataclasses.replace(self, edges=edges, firsts=firsts, numbers=numbers)

    def _runs_of(self, starts: Int64s, stops: Int64s) -> Iterator[Runs]:
        """Yield the runs of these intervals of rows, about a portion at a time."""
        if len(self.firsts) == 1:
            yield self._cut_runs(starts, stops, np.zeros(1, np.int64))
            return
        for lows, highs in self._portioned(starts, stops):
            yield self._cut_runs(*cut(lows, highs, self.edges))

    def _portioned(self, starts: Int64s, stops: Int64s) -> Iterator[Intervals]:
        if len(self.firsts) <= PORTION:
            yield starts, stops
            return
        starts, stops, _ = cut(starts, stops, self.edges[::PORTION])
        counts = self.edges.searchsorted(stops) - self.edges.searchsorted(starts) + 1
        bounds = np.flatnonzero(np.diff(edges_of(counts)[:-1] // PORTION)) + 1
        yield from zip(np.split(starts, bounds), np.split(stops, bounds), strict=True)

    def _cut_runs(self, starts: Int64s, stops: Int64s, runs: Int64s) -> Runs:
        """Make runs of intervals that each lie in one of its own `runs`."""
        skipped = starts - self.edges[runs]
        firsts = self.firsts[runs] + skipped * self.step
        if self._numbers_are_firsts:
            return Runs(stops - starts, firsts, firsts)
        return Runs(stops - starts, firsts, self.numbers[runs] + skipped * self.number_step)

    @property
    def _numbers_are_firsts(self) -> bool:
        return self.numbers is self.firsts and self.step == self.number_step == 1

    def _with_runs(self, parts: Iterable[Runs]) -> Self:
        steps = self.step, self.number_step
        edges, firsts, numbers = join_runs(parts, *steps, self._numbers_are_firsts)
        return dataclasses.replace(self, edges=edges, firsts=firsts, numbers=numbers)

    def take_apart(self, starts: Int64s, stops: Int64s) -> Self:
        """Do as `take` does, but faster and without merging runs, so each interval begins one."""
        counts, firsts, numbers = self._cut_runs(*cut(starts, stops, self.edges))
        return dataclasses.replace(self, edges=edges_of(counts), firsts=firsts, numbers=numbers)

    def cut_at(self, runs: Int64s) -> list[Self]:
        """Make a view of the runs between each two of these. Its rows count from 0."""
        edges, firsts, numbers = self.edges, self.firsts, self.numbers
        form = self.step, self.span, self.pieces, self.axes, self.along, self.number_step, self.line
        return [
            type(self)(edges[a : b + 1] - edges[a], firsts[a:b], numbers[a:b], *form)
            for a, b in itertools.pairwise(runs.tolist())
        ]

    def portions(self) -> Iterator[Self]:
        """Yield views of its runs, a portion at a time. They share its arrays, and so their rows do
        not count from 0."""
        for part in portions(len(self.firsts)):
            edges = self.edges[part.start : part.stop + 1]
            firsts, numbers = self.firsts[part], self.numbers[part]
            yield dataclasses.replace(self, edges=edges, firsts=firsts, numbers=numbers)

    @lazy
    def is_ascending(self) -> bool:
        """Whether no run starts before the one that it follows."""
        earlier, later = self.firsts[:-1], self.firsts[1:]
        return all((earlier[part] <= later[part]).all() for part in portions(len(later)))

    @lazy
    def last_number(self) -> int:
        """The highest that `index` calls any row."""
        stops = (int((each.numbers + np.diff(each.edges)).max()) for each in self.portions())
        return max(stops, default=1) - 1

    @lazy
    def source_bounds(self) -> tuple[int, int]:
        """The first source row under any run, and the one past the last."""
        if self.line:
            return 0, self.line.source_rows
        lows = (int(each.in_source(each.firsts).min()) for each in self.portions())
        highs = (int(each._source_stops.max()) for each in self.portions())
        return min(lows, default=0), max(highs, default=0)

    def in_storage_order(self) -> Self:
        if self.is_ascending and not self.along:
            return self
        return cast(Self, self._sorted)

    @lazy
    def _sorted(self) -> Self:
        order = stable_order(self.firsts)
        if self.along:
            order = order[stable_order(self.in_source(self.firsts[order]))]
        counts = np.diff(self.edges)
        counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))  # to be read at random

        def runs(part: slice) -> Runs:
            some = order[part]
            firsts = self.firsts.take(some)
            numbers = firsts if self._numbers_are_firsts else self.numbers.take(some)
            return Runs(counts.take(some).astype(np.int64), firsts, numbers)

        return self._with_runs(map(runs, portions(len(order))))

    @property
    def source_spans(self) -> Intervals:
        """The source rows under each run. After `pack`, a run may have any count of intervals."""
        if self.line:
            return self.line.source_spans(self.firsts, self._source_stops)
        return self.in_source(self.firsts), self._source_stops

    def source_rows(self, gap: int = 0) -> Intervals:
        """Return the source rows that lie under the runs, as ascending intervals.

        Intervals are joined across any `gap` of so many rows or fewer.
        """
        if len(self.firsts) <= PORTION:
            starts, stops = self.source_spans
        else:
            parts = [each.source_rows(gap) for each in self.portions()]
            starts, stops = map(np.concatenate, zip(*parts, strict=True))
        starts, stops = union(starts, stops + gap)
        return starts, stops - gap

    def source_starts(self, rows: Any) -> Any:
        """The source row at which each of these rows starts. After `pack`, it is the line's row."""
        runs = self.edges.searchsorted(rows, "right") - 1
        return self.in_source(self.firsts[runs] + (rows - self.edges[runs]) * self.step)

    @property
    def last_starts(self) -> Any:
        """Where the last row of each run starts."""
        return self.firsts + (np.diff(self.edges) - 1) * self.step

    @property
    def _source_stops(self) -> Any:
        stops = self.last_starts + self.reach
        return self.along.source_stops(stops) if self.along else stops

    def in_source(self, starts: Any) -> Any:
        """Turn starts, as its runs count them, into source rows. They differ after `along`."""
        return self.along.source_starts(starts) if self.along else starts
