"""The arithmetic of blends and courses, with no file."""

import collections

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pager.order.blend import Blend
from pager.order.course import Course
from pager.order.settings import Settings
from pager.order.shuffle import Frame

FIBONACCI = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144]  # the deepest tree, and the largest errors


@given(
    st.lists(st.floats(1e-4, 1), min_size=1, max_size=40) | st.just(FIBONACCI),
    st.integers(1, 9),
    st.sampled_from([0, 10**6, 10**12]),
    st.floats(0, 0.99),
)
@settings(max_examples=100)
def test_a_blend_adds_one_row_at_a_time_and_stays_within_two(weights, lanes, start, shift):
    blend, rows = Blend(weights, lanes, shift), start + np.arange(1500)
    counts = blend.counts(blend.phases(range(lanes)), rows)
    assert (counts.sum(0) == rows).all() and np.diff(counts).min() >= 0
    assert np.abs(counts - np.outer(weights, rows)[:, None] / sum(weights)).max() < 2


def test_lanes_are_out_of_phase():
    for weights in ([1, 1], [7, 2, 1], [1] * 8, [5, 4, 3, 2, 1, 1]):
        blend = Blend(weights, 64, 0)
        each_step = np.diff(blend.counts(blend.phases(range(64)), np.arange(300))).sum(1)
        assert np.abs(each_step - 64 * np.c_[weights] / sum(weights)).max() < 3.5


def rows_of(course, lane, count):
    """The epoch and the position of a lane's next rows."""
    settings, rows = Settings(course.rows, 1, 1, "full", 0, 1), []
    share, first = course.share(settings, lane, course.taken[lane])
    while len(rows) < course.taken[lane] - first + count:
        rows += [(share.shuffle.epoch, p) for pair in share.positions for p in range(*pair)]
        share = share.following()
    return rows[course.taken[lane] - first :][:count]


@given(
    st.integers(1, 60),
    st.lists(st.tuples(st.lists(st.integers(0, 25), min_size=1, max_size=5), st.integers(1, 2))),
)
@settings(max_examples=200)
def test_any_series_of_changes_gives_each_row_once_in_each_epoch(rows, changes):
    course, seen = Course(rows, Frame(1, 1, 1), (0,)), collections.Counter()
    for counts, window in changes:
        course = course.with_settings(len(counts), Frame(1, window, 1))
        for lane, count in enumerate(counts):
            seen.update(rows_of(course, lane, count))
        course = course.after(np.array(counts))
        assert abs(course.epochs - seen.total() / rows) < 1e-9
    epochs = max((epoch for epoch, _ in seen), default=0) + 1
    seen.update(rows_of(course.with_settings(1, course.frame), 0, epochs * rows - seen.total()))
    assert seen == {(epoch, row): 1 for epoch in range(epochs) for row in range(rows)}
