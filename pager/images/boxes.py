"""Chooses the part of each picture that is kept. Both devices use this, so they crop alike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from .options import Images, shape_of

Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]

_CENTER_SHARE = 0.875  # of the shorter side
_LEAST_AREA, _WIDEST_RATIO, _TRIES = 0.08, 4 / 3, 10  # as in torchvision's RandomResizedCrop
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Boxes(NamedTuple):
    """Each array has a row for each picture. The first four have its x and its y."""

    starts: Floats  # the result covers the pixels from here
    stops: Floats  # up to here
    lows: Floats  # whole numbers: the filter sees no pixel before these
    highs: Floats  # and none from these on
    flips: NDArray[np.bool_]


def keys_at(key: int, positions: Int64s) -> Keys:
    """Make the key of each of these positions of an epoch, from the key of the epoch."""
    return _mixed(np.uint64(key) + positions.astype(np.uint64) * _GOLDEN)


def _mixed(words: Keys) -> Keys:
    """Scramble each word, as SplitMix64 does."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> np.uint64(31)


def _uniform(keys: Keys, count: int) -> Floats:
    """Draw so many numbers from 0 up to 1 for each key."""
    words = _mixed(keys[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)
    return (words >> np.uint64(11)) * 2.0**-53


def choose_boxes(images: Images, sizes: Int64s, keys: Keys) -> Boxes:
    """`sizes` has the width and the height of each picture."""
    whole, draws = sizes.astype(np.float64), _uniform(keys, 3 + 2 * _TRIES)
    flips, origins = (draws[:, 0] < 0.5) & images.flip, np.zeros_like(whole)
    if images.crop == "random":
        starts, stops = _random_crops(whole, draws[:, 1:])
        return Boxes(starts, stops, starts, stops, flips)
    starts, stops = _center_crops(whole, images) if images.crop else (origins, whole)
    return Boxes(starts, stops, origins, whole, flips)


def _center_crops(sizes: Floats, images: Images) -> tuple[Floats, Floats]:
    """Find what would be left after resizing to whole pixels, and cropping to whole pixels."""
    wanted = np.array(shape_of(images)[::-1])
    resized: Any = np.floor(wanted / _CENTER_SHARE)
    if not isinstance(images.size, tuple):
        resized = np.floor(resized * sizes / sizes.min(axis=1, keepdims=True))
    starts = np.round((resized - wanted) / 2)
    return starts * sizes / resized, (starts + wanted) * sizes / resized


def _random_crops(sizes: Floats, draws: Floats) -> tuple[Floats, Floats]:
    """Take the first try that fits, or else the middle, with the nearest ratio that is allowed."""
    places, shares, slants = draws[:, :2], draws[:, 2 : 2 + _TRIES], draws[:, 2 + _TRIES :]
    areas = sizes.prod(axis=1, keepdims=True) * (_LEAST_AREA + (1 - _LEAST_AREA) * shares)
    ratios = _WIDEST_RATIO ** (2 * slants - 1)
    tries = np.round(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2)))
    fit = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
    chosen, is_found = tries[np.arange(len(sizes)), fit.argmax(axis=1)], fit.any(axis=1)[:, None]
    kept = np.where(is_found, chosen, np.minimum(sizes, np.round(sizes[:, ::-1] * _WIDEST_RATIO)))
    starts = np.floor(np.where(is_found, places * (sizes - kept + 1), (sizes - kept) / 2))
    return starts, starts + kept
