"""Passes that are epochs of one dataset."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..errors import warn
from . import states
from .passes import MAX_RANKS, Ranks, Step, Supply
from .settings import Settings
from .shares import Share, Stage, count, deal, left_after
from .shuffle import Shuffle
from .states import Subject

_VERSION_1_KEYS = Stage._fields[:4]


class Place(NamedTuple):
    epoch: int
    stages: tuple[Stage, ...] = ()


def _part(stage: Stage) -> float:
    return 1 / stage.world_size if stage.share_bytes else 1


def order_of(settings: Settings, epoch: int, first: Stage) -> Shuffle | None:
    """Return an epoch's shuffle, whose windows suit the stage that it began with."""
    return settings.framed(epoch, settings.frame(first.world_size, first.batch_size, _part(first)))


def _fresh_share(settings: Settings, epoch: int, stage: Stage, lane: int) -> Share:
    positions = deal(left_after(settings.rows, ()), stage, lane)
    following = functools.partial(_fresh_share, settings, epoch + 1, stage, lane)
    return Share(order_of(settings, epoch, stage), positions, following, epoch)


def _check_even(rows: int, stage: Stage) -> None:
    if not stage.skipped(rows):
        return
    takers, size = "ranks", f"batch_size={stage.batch_size}"
    if stage.share_bytes:
        takers, size = "lanes", f"{stage.batch_size} rows for each lane,"
    raise ValueError(
        f"{rows} rows cannot give {stage.world_size} {takers} the same number of batches of {size} "
        f"with none empty. Use drop_last=True, fewer {takers} or a larger batch_size. A loop "
        "whose ranks need not keep in step can give its Loader even_steps=False"
    )


def _is_finished(rows: int, place: Place) -> bool:
    if not place.stages:
        return False
    *history, last = place.stages
    return last.steps == last.batches(count(left_after(rows, history)))


class EpochPass:
    def __init__(self, settings: Settings, place: Place, stage: Stage, lanes: range) -> None:
        _check_even(settings.rows, stage)
        self._epoch, self._history, self._lanes = place.epoch, place.stages, lanes
        self._all_rows, self._part, self._stage = settings.rows, _part(stage), stage
        self._is_over = _is_finished(settings.rows, place)
        # Rows that drop_last left over are not brought back by other settings.
        if self._is_over or (self._history and self._history[-1]._replace(steps=0) == stage):
            self._history, self._stage = place.stages[:-1], place.stages[-1]
        self.steps, left = self._stage.steps, left_after(settings.rows, self._history)
        self._rows = count(left)
        shuffle = order_of(settings, place.epoch, (*self._history, self._stage)[0])
        self.shares = [
            Share(
                shuffle,
                () if self._is_over else deal(left, self._stage, lane),
                functools.partial(_fresh_share, settings, place.epoch + 1, stage, lane),
                place.epoch,
            )
            for lane in lanes
        ]
        if not self._is_over and (skipped := stage.skipped(self._rows)):
            warn(
                f"the last {skipped} rows of epoch {place.epoch} are skipped: they are too few "
                f"for {stage.world_size} ranks"
            )

    @property
    def place(self) -> Place:
        stage = self._stage._replace(steps=self.steps)
        return Place(self._epoch, (*self._history, stage) if self.steps else self._history)

    def _starts(self, steps: int) -> list[int]:
        """Return the first row of each share that so many steps have not handed out."""
        taken = functools.partial(self._stage.taken, self._rows)
        return [0 if self._is_over else taken(lane, steps) for lane in self._lanes]

    @property
    def rows_left(self) -> int:
        return sum(share.rows for share in self.shares) - sum(self._starts(self.steps))

    def supplies(self) -> list[Supply]:
        return [Supply(0, self.shares, self._part)]

    def batches(self) -> Iterator[Step]:
        stage, shares = self._stage, list(enumerate(self.shares))
        size, steps = stage.batch_size, stage.batches(self._rows)
        full_steps = max(steps - 2, self.steps)  # only the last two can be short
        for row in range(self.steps * size, full_steps * size, size):
            yield [(lane, share, row, size) for lane, share in shares], size * len(shares)
        for step in range(full_steps, steps):
            bounds = zip(shares, self._starts(step), self._starts(step + 1), strict=True)
            runs = [(*share, start, stop - start) for share, start, stop in bounds if start < stop]
            yield runs, sum(rows for *_, rows in runs)  # none, if only other ranks have a batch

    def epochs(self) -> dict[Any, float]:
        stage = self._stage
        left = max(self._rows - self.steps * stage.world_size * stage.batch_size, 0)
        is_over = self.steps == stage.batches(self._rows)
        return {0: self._epoch + (1.0 if is_over else 1 - left / self._all_rows)}


@dataclasses.dataclass(frozen=True)
class Epochs:
    """An `Order`."""

    subject: Subject
    drop_last: bool
    even_steps: bool

    def _stage(self, ranks: Ranks) -> Stage:
        is_even = self.even_steps or self.drop_last
        return Stage(ranks.lanes, ranks.batch_size, self.drop_last, 0, is_even, ranks.share_bytes)

    def length(self, ranks: Ranks) -> int:
        stage, rows = self._stage(ranks), self.subject.settings.rows
        _check_even(rows, stage)
        if stage.even_steps:
            return stage.batches(rows)
        start, stop = stage.bounds(rows, ranks.own[0])
        return -(-(stop - start) // stage.batch_size)

    def start_of(self, epoch: int, since: Place | None) -> Place:
        return Place(epoch)

    def is_finished(self, place: Place) -> bool:
        return _is_finished(self.subject.settings.rows, place)

    def pass_from(self, place: Place, ranks: Ranks) -> EpochPass:
        return EpochPass(self.subject.settings, place, self._stage(ranks), ranks.own)

    def stated(self, place: Place) -> dict[str, Any]:
        stages = states.as_text(self.subject.described() | {"stages": place.stages})
        return {
            "data": self.subject.data.label,
            "rows": self.subject.settings.rows,
            "stages": stages,
        }

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Place]:
        subject, stages = (_from_version_1 if state["version"] == 1 else _from_version_2)(
            self.subject, state
        )
        for stage in stages:
            states.count_in(stage.world_size, 1, MAX_RANKS)
            states.count_in(stage.batch_size, 1)
            states.count_in(stage.steps, 1)
            if not all(flag in (False, True) for flag in (stage.drop_last, *stage[4:])):
                raise states.malformed_error(stage)
        left_after(subject.settings.rows, stages)  # checks the steps
        return dataclasses.replace(self, subject=subject), Place(state["epoch"], stages)


def _from_version_2(
    subject: Subject, state: Mapping[str, Any]
) -> tuple[Subject, tuple[Stage, ...]]:
    described = states.from_text(state["stages"])
    if "datasets" in described:
        raise states.other_passes_error("a mix or with steps=", "epochs of one dataset")
    stages = tuple(Stage(*stage) for stage in described["stages"])
    return subject.as_described(state["rows"], state["data"], described), stages


def _from_version_1(
    subject: Subject, state: Mapping[str, Any]
) -> tuple[Subject, tuple[Stage, ...]]:
    """Its order has neither weights nor the layout of overlap.py."""
    if not isinstance(given := state["stages"], Sequence):
        raise states.no_state_error(f"its stages are {given!r:.60}, not a list")
    for stage in given:
        if not isinstance(stage, Mapping) or set(stage) != set(_VERSION_1_KEYS):
            raise states.no_state_error(
                f"a stage must have just the keys {', '.join(_VERSION_1_KEYS)}, and one is "
                f"{stage!r:.200}"
            )
    subject.check_rows(state["rows"])
    if subject.settings.weights:
        raise ValueError("the state is of other shuffle settings: it has no weights")
    if (nbytes := subject.data.nbytes_in_version_1(state["data"])) is None:
        raise states.other_data_error()
    return subject.resized(nbytes, 1), tuple(Stage(**stage) for stage in given)
