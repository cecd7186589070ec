"""Keys and random orders that are the same in every release, unlike those of NumPy's generators."""

import hashlib

import numpy as np

from ..formats.index import Int64s
from ..native import _core


def key_of(*words: object) -> int:
    digest = hashlib.blake2b(" ".join(map(str, words)).encode(), digest_size=8)
    return int.from_bytes(digest.digest(), "little")


def permuted(start: int, stop: int, count: int, key: int) -> Int64s:
    """Return a stretch of a random order of the numbers below `count`."""
    numbers = np.arange(start, stop)
    _core.permute(numbers, count, key)
    return numbers
