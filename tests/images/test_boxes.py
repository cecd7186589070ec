"""Crops are distributed as those of torchvision's `RandomResizedCrop`, and never change."""

import math
import random

import numpy as np
import pytest

import pager
from pager.images.boxes import choose_boxes, keys_at

RANDOM = pager.Images(32, crop="random", flip=True)


def crops(width, height, count=4000, key=1):
    boxes = choose_boxes(
        RANDOM, np.tile([width, height], (count, 1)), keys_at(key, np.arange(count))
    )
    return np.column_stack([boxes.starts, boxes.stops - boxes.starts]), boxes.flips


def one_by_one(width, height, draw):
    """The rule as torchvision's manual states it."""
    for _ in range(10):
        area = width * height * draw.uniform(0.08, 1)
        ratio = math.exp(draw.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            return draw.randint(0, width - w), draw.randint(0, height - h), w, h
    w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    return (width - w) // 2, (height - h) // 2, w, h


@pytest.mark.parametrize(("width", "height"), [(500, 375), (90, 700), (3000, 20), (2, 3), (1, 1)])
def test_the_distribution(width, height):
    got, flips = crops(width, height)
    draw = random.Random(0)
    want = np.array([one_by_one(width, height, draw) for _ in got])
    assert (got[:, :2] >= 0).all() and (got[:, :2] + got[:, 2:] <= [width, height]).all()
    for ours, theirs in zip(np.sort(got.T), np.sort(want.T), strict=True):
        gaps = ours.searchsorted(ours, "right") - theirs.searchsorted(ours, "right")
        assert np.abs(gaps).max() < 0.04 * len(got)
    assert abs(flips.mean() - 0.5) < 0.03


def test_resumed_runs_depend_on_these_crops():
    got, flips = crops(500, 375, 3)
    assert got.tolist() == [[111, 56, 202, 247], [77, 0, 419, 356], [6, 1, 323, 348]]
    assert flips.tolist() == [False, True, True]
    assert not np.array_equal(crops(500, 375, 3, key=2)[0], got)


@pytest.mark.parametrize(
    ("size", "options", "error", "message"),
    [
        (0, {}, ValueError, "size must be at least 1"),
        (2.5, {}, TypeError, "size must be an integer"),
        ("224", {}, TypeError, "size must be an integer"),
        ((3, 224, 224), {}, ValueError, r"a number or \(height, width\)"),
        (10**6, {}, ValueError, "up to 8192"),
        (8, {"crop": "centre"}, ValueError, 'crop must be "center", "random" or None'),
        (8, {"flip": 0.5}, TypeError, "flip must be True or False"),
    ],
)
def test_bad_options(size, options, error, message):
    with pytest.raises(error, match=message):
        pager.Images(size, **options)


def test_options_are_values():
    assert pager.Images([np.int64(3), 4]) == pager.Images((3, 4)) != pager.Images(3)
