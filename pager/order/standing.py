"""Where the passes of endless.py stand, and how a state holds that."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .blend import Blend
from .course import Course, Leg
from .passes import MAX_RANKS
from .shuffle import Frame
from .states import count_in, malformed_error

Weighed = tuple[tuple[Any, float], ...]  # the name and the weight of each dataset that has one


@functools.lru_cache(8)
def _blend(weights: Weighed, lanes: int, shift: float) -> Blend:
    return Blend([weight for _, weight in weights], lanes, shift)


@dataclasses.dataclass(frozen=True)
class Standing:
    """A place in a pass, with the settings that led there. By default, nothing has happened."""

    epoch: int = 0  # the number of the pass
    steps: int = 0  # within it
    length: int = 0  # of a pass, in steps
    batch_size: int = 0  # of a lane
    lanes: int = 0
    share_bytes: bool = False
    first_epoch: int = 0  # the first pass that began with all these settings
    weights: Weighed = ()
    shift: float = 0.0  # of the blend
    rows: int = 0  # that each lane has had of the blend, on top of what `courses` count
    courses: dict[Any, Course] = dataclasses.field(default_factory=dict)

    @property
    def blend(self) -> Blend:
        return _blend(self.weights, self.lanes, self.shift)

    def moved_to(self, epoch: int, steps: int) -> Self:
        ahead = (epoch - self.epoch) * self.length + steps - self.steps
        rows = self.rows + ahead * self.batch_size
        return dataclasses.replace(self, epoch=epoch, steps=steps, rows=rows)

    def courses_now(self) -> dict[Any, Course]:
        """Return the courses with the rows of the blend counted in."""
        if not self.rows:
            return dict(self.courses)
        counts = self.blend.counts(self.blend.phases(range(self.lanes)), np.array([self.rows]))
        pairs = zip(self.weights, counts[..., 0], strict=True)
        return self.courses | {name: self.courses[name].after(own) for (name, _), own in pairs}


def standing_to(standing: Standing) -> dict[str, Any]:
    courses = [
        [name, c.frame, c.taken if any(c.taken) else len(c.taken), c.legs, c.epoch, c.turn]
        for name, c in standing.courses.items()
    ]
    return vars(standing) | {"courses": courses}


def standing_from(given: dict[str, Any], rows: Mapping[Any, int]) -> Standing:
    """Check and undo `standing_to`, for datasets with so many rows."""
    weights = tuple((name, float(weight)) for name, weight in given["weights"])
    courses = {name: _course_from(rows[name], *rest) for name, *rest in given["courses"]}
    standing = dataclasses.replace(Standing(**given), weights=weights, courses=courses)
    for count in (standing.epoch, standing.first_epoch, standing.rows):
        count_in(count)
    count_in(standing.steps, 0, count_in(standing.length, 1))
    count_in(standing.batch_size, 1)
    is_sound = weights and 0 <= standing.shift < 1 and len(dict(weights)) == len(weights)
    if not is_sound or not all(0 < weight < math.inf for _, weight in weights):
        raise malformed_error("the weights are not positive numbers")
    if {len(courses[name].taken) for name, _ in weights} != {count_in(standing.lanes)}:
        raise malformed_error(f"a dataset is not dealt to {standing.lanes} lanes")
    return standing


def _course_from(rows: int, frame: Any, taken: Any, legs: Any, epoch: Any, turn: Any) -> Course:
    taken = taken if isinstance(taken, list) else [0] * count_in(taken, 1, MAX_RANKS)
    course = Course(
        count_in(rows, 1),
        _frame_from(frame),
        tuple(map(count_in, taken)),
        tuple(Leg(count_in(e), _frame_from(f), _positions_from(p, rows)) for e, f, p in legs),
        count_in(epoch),
        count_in(turn),
    )
    if min(had * len(taken) + lane for lane, had in enumerate(taken)) < turn:
        raise malformed_error("a lane stands before its first epoch")
    return course


def _frame_from(given: Any) -> Frame:
    return Frame(*(count_in(number, 1) for number in given))


def _positions_from(given: Any, rows: int) -> tuple[tuple[int, int], ...]:
    positions, stop = [], 0
    for low, high in given:
        positions.append((start := count_in(low, stop), stop := count_in(high, start + 1, rows)))
    count_in(len(positions), 1)
    return tuple(positions)
