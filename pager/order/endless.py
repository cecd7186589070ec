"""Passes of a fixed count of steps, behind which the epochs of one or more datasets never end."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ..formats.lazy import lazy
from . import states
from .course import Course
from .keys import key_of
from .passes import Ranks, Run, Step, Supply
from .shares import Share
from .standing import Standing, Weighed, standing_from, standing_to
from .states import Subject

# A dataset's windows have this much of its part of `shuffle_bytes`. The rest is for the sectors
# that they bring along, so that two windows of every dataset fit in twice `shuffle_bytes`.
_WINDOW_PART = 3 / 4
_COUNTS_AT_ONCE = 1 << 15


class Place(NamedTuple):
    epoch: int
    standing: Standing | None = None  # of the loader when it last ran
    at_start: bool = True  # of the pass `epoch`; otherwise it is just where `standing` is
    # What the loaded state knew of datasets that this loader lacks, by name.
    absent: Mapping[Any, Any] = {}


class StepsPass:
    def __init__(self, order: "Endless", place: Place, standing: Standing, lanes: range) -> None:
        self._order, self._place, self._start, self._lanes = order, place, standing, lanes
        self.steps = standing.steps
        self._names = [name for name, _ in standing.weights]

    @property
    def place(self) -> Place:
        standing = self._start.moved_to(self._start.epoch, self.steps)
        return Place(standing.epoch, standing, False, self._place.absent)

    @property
    def rows_left(self) -> int:
        start = self._start
        return (start.length - self.steps) * start.batch_size * len(self._lanes)

    def _counts(self, steps: range) -> Any:
        """Count the rows that each stream has had before each of these steps of the pass."""
        start, blend = self._start, self._start.blend
        rows = start.rows + (np.array(steps) - start.steps) * start.batch_size
        counts = blend.counts(self._phases, rows) + self._taken[:, :, None]
        return counts.reshape(-1, len(steps))

    @lazy
    def _phases(self) -> Any:
        return self._start.blend.phases(self._lanes)

    @lazy
    def _taken(self) -> Any:
        own = slice(self._lanes.start, self._lanes.stop)
        return np.array([self._start.courses[name].taken[own] for name in self._names])

    def _share(self, stream: int, row: int) -> tuple[Share, int, int]:
        """Find the share with this row of a stream, and the rows at which it starts and ends."""
        dataset, lane = divmod(stream, len(self._lanes))
        name = self._names[dataset]
        settings = self._order.subjects[name].settings
        share, first = self._start.courses[name].share(settings, self._lanes[lane], row)
        return share, first, first + share.rows

    def supplies(self) -> list[Supply]:
        rows = self._counts(range(self.steps, self.steps + 1))[:, 0].tolist()
        shares = (self._share(stream, row)[0] for stream, row in enumerate(rows))
        parts = self._order.parts(self._start.lanes, self._start.share_bytes)
        return [
            Supply(name, list(itertools.islice(shares, len(self._lanes))), parts[name])
            for name in self._names
        ]

    def batches(self) -> Iterator[Step]:
        lanes, streams = len(self._lanes), len(self._lanes) * len(self._names)
        by_lane = np.arange(streams).reshape(-1, lanes).T.ravel()
        current: list[Any] = [(None, 0, 0)] * streams
        length, batch_rows = self._start.length, lanes * self._start.batch_size
        at_once = min(max(_COUNTS_AT_ONCE // streams, 1), 256)
        for step in range(self.steps, length, at_once):
            counts = self._counts(range(step, min(step + at_once, length) + 1))[by_lane].T
            steps, places = np.nonzero(counts[1:] > counts[:-1])
            bounds = by_lane[places], counts[steps, places], counts[steps + 1, places]
            wanted = zip(*(each.tolist() for each in bounds), strict=True)
            for size in np.bincount(steps).tolist():
                runs: list[Run] = []
                for stream, start, stop in itertools.islice(wanted, size):
                    share, first, end = current[stream]
                    while stop > end:
                        if start < end:
                            runs.append((stream, share, start - first, end - start))
                            start = end
                        share, first, end = current[stream] = self._share(stream, start)
                    runs.append((stream, share, start - first, stop - start))
                yield runs, batch_rows

    def epochs(self) -> dict[Any, float]:
        courses = self._start.moved_to(self._start.epoch, self.steps).courses_now()
        return {n: courses[n].epochs if n in courses else 0.0 for n in self._order.subjects}


@dataclasses.dataclass(frozen=True)
class Endless:
    """An `Order`. A single dataset is like a mix of one, with the name 0."""

    subjects: dict[Any, Subject]
    weights: dict[Any, float]
    steps: int | None  # by default, a pass has about as many rows as all datasets
    is_mix: bool

    def length(self, ranks: Ranks) -> int:
        return self.steps or max(round(self._rows / (ranks.lanes * ranks.batch_size)), 1)

    @property
    def _rows(self) -> int:
        return sum(subject.settings.rows for subject in self.subjects.values())

    @property
    def _weighed(self) -> Weighed:
        return tuple((name, weight) for name, weight in self.weights.items() if weight)

    def parts(self, lanes: int, share_bytes: bool) -> dict[Any, float]:
        """Return the part of `shuffle_bytes` that each dataset has for the window of one lane."""
        weighed = self._weighed
        whole = (_WINDOW_PART if len(weighed) > 1 else 1) / (lanes if share_bytes else 1)
        total = math.fsum(weight for _, weight in weighed)
        return {name: whole * (weight / total) for name, weight in weighed}

    def start_of(self, epoch: int, since: Place | None) -> Place:
        return since._replace(epoch=epoch, at_start=True) if since else Place(epoch)

    def is_finished(self, place: Place) -> bool:
        if place.at_start or not (standing := place.standing):
            return False
        return standing.steps >= min(standing.length, self.steps or standing.length)

    def pass_from(self, place: Place, ranks: Ranks) -> StepsPass:
        standing = place.standing and self._adapted(place.standing, ranks)
        if not standing or (place.at_start and place.epoch < standing.first_epoch):
            standing = self._adapted(Standing(), ranks)
        if place.at_start:
            standing = standing.moved_to(place.epoch, 0)
        return StepsPass(self, place, standing, ranks.own)

    def _adapted(self, old: Standing, ranks: Ranks) -> Standing:
        """Go on from there with these ranks, and with this loader's weights and steps."""
        length, steps, weighed = self.length(ranks), old.steps, self._weighed
        if steps >= old.length > 0:
            steps = length
        elif not self.steps:  # a pass stands for so many rows
            steps = steps * old.lanes * old.batch_size // (ranks.lanes * ranks.batch_size)
            if steps >= length:  # but it has become shorter than that, and is not over yet
                steps = old.steps * length // old.length
        parts, total = self.parts(ranks.lanes, ranks.share_bytes), math.fsum(self.weights.values())
        frames = {
            name: self.subjects[name].settings.frame(
                ranks.lanes, math.ceil(ranks.batch_size * (weight / total)), parts[name]
            )
            for name, weight in weighed
        }
        new = dataclasses.replace(
            old,
            length=length,
            batch_size=ranks.batch_size,
            lanes=ranks.lanes,
            share_bytes=ranks.share_bytes,
            weights=weighed,
        )
        is_same_blend = (old.lanes, old.weights) == (new.lanes, new.weights)
        if not (is_same_blend and all(old.courses[n].frame == frames[n] for n in frames)):
            courses = old.courses_now()
            for name, frame in frames.items():
                fresh = Course(self.subjects[name].settings.rows, frame, (0,) * ranks.lanes)
                courses[name] = courses.get(name, fresh).with_settings(ranks.lanes, frame)
            # Were the phases the same after each change, a rare dataset might never have its turn.
            shift = key_of(old.epoch, old.steps) % (1 << 32) / (1 << 32) if old.rows else old.shift
            new = dataclasses.replace(new, rows=0, shift=shift, courses=courses)
        if new == old:
            return old
        steps = min(steps, length)
        return dataclasses.replace(new, steps=steps, first_epoch=old.epoch + (steps > 0))

    def stated(self, place: Place) -> dict[str, Any]:
        known = {
            name: [subject.settings.rows, subject.data.label, subject.described()]
            for name, subject in self.subjects.items()
        }
        stages = {
            "datasets": [[name, *facts] for name, facts in (known | dict(place.absent)).items()],
            "is_mix": self.is_mix,
            "at_start": place.at_start,
            "standing": place.standing and standing_to(place.standing),
        }
        return {"data": "", "rows": self._rows, "stages": states.as_text(stages)}

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Place]:
        stages = states.from_text(state["stages"]) if state["version"] > 1 else {}
        own = _kind_of(self.subjects, self.is_mix)
        if "datasets" not in stages:
            raise states.other_passes_error("epochs of one dataset", own)
        known = {name: facts for name, *facts in stages["datasets"]}
        if (stated := _kind_of(known, stages["is_mix"])) != own:
            raise states.other_passes_error(stated, own)
        subjects = dict(self.subjects)
        for name in subjects.keys() & known.keys():
            rows, label, described = known[name]
            place = f" in dataset {name!r}" * self.is_mix
            subjects[name] = subjects[name].as_described(rows, label, described, place)
        rows_of = {name: states.count_in(facts[0]) for name, facts in known.items()}
        standing = stages["standing"] and standing_from(stages["standing"], rows_of)
        at_start = bool(stages["at_start"])
        if not at_start and (not standing or standing.epoch != state["epoch"]):
            raise states.malformed_error(f"they are not of epoch {state['epoch']}")
        absent = {name: facts for name, facts in known.items() if name not in subjects}
        order = dataclasses.replace(self, subjects=subjects)
        return order, Place(state["epoch"], standing, at_start, absent)


def _kind_of(names: Mapping[Any, Any], is_mix: bool) -> str:
    """Describe which states fit. Only named datasets can be added or removed."""
    if not is_mix:
        return "one dataset with steps="
    is_named = all(isinstance(name, str) for name in names)
    return "a mix of named datasets" if is_named else f"a mix of a list of {len(names)} datasets"
