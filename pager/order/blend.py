"""How many of a lane's first rows come from each dataset of a mix. Saved states depend on it.

The datasets are the leaves of a Huffman tree. Of a node's first `n` rows, its lighter child gets
`floor(n * ratio + phase)`, and the heavier one the others. So counts never fall, and those of any
step can be worked out without the steps before it. A count is off by its own rounding and by a
shrinking part of each ancestor's. In this tree those parts add up to less than 3.4 roundings.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s

_LARGEST_ERROR = 1.99  # in rows
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)

Floats = NDArray[np.float64]


class _Level(NamedTuple):
    """The inner nodes at one depth."""

    nodes: Int64s
    lighter: Int64s
    heavier: Int64s
    ratios: Floats


def _levels(weights: Sequence[float]) -> list[_Level]:
    """Build the tree. The datasets are its first nodes, and the root is the last."""
    heap = sorted((weight, node) for node, weight in enumerate(weights))
    inner: list[tuple[int, int, float]] = []
    while len(heap) > 1:
        (light, lighter), (heavy, heavier) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (light + heavy, len(weights) + len(inner)))
        inner.append((lighter, heavier, light / (light + heavy)))
    levels, nodes = [], [heap[0][1]]
    while nodes := [node for node in nodes if node >= len(weights)]:
        lighters, heaviers, ratios = zip(*(inner[n - len(weights)] for n in nodes), strict=True)
        levels.append(_Level(*map(np.array, (nodes, lighters, heaviers, ratios))))
        nodes = [*lighters, *heaviers]
    return levels


def _lane_places(lanes: int) -> Int64s:
    """Put the lanes in an order in which neighbours are far apart, and return each one's place."""
    bits = lanes.bit_length()
    mirrored = sum((np.arange(lanes) >> bit & 1) << (bits - bit) for bit in range(bits))
    return np.argsort(np.argsort(mirrored))


class Blend:
    def __init__(self, weights: Sequence[float], lanes: int, shift: float) -> None:
        """The weights are positive. `shift` moves the phases of all lanes."""
        self._datasets, self._levels = len(weights), _levels(weights)
        self._places, self._shift = _lane_places(lanes), shift
        roundings = np.zeros(2 * len(weights) - 1)
        for nodes, lighter, heavier, ratios in self._levels:
            roundings[lighter] = 1 + ratios * roundings[nodes]
            roundings[heavier] = 1 + (1 - ratios) * roundings[nodes]
        # A rounding is off by half a row with the phase 0.5, and by up to a row with any other.
        self._spread = 2 * min(_LARGEST_ERROR / max(roundings.max(), 1), 1) - 1

    def phases(self, lanes: range) -> Floats:
        """Give each node a phase for each lane.

        At the root the lanes are evenly spaced. Below it they are spread by an irrational step for
        each depth, so that a lane's phases have nothing to do with each other.
        """
        places = self._places[lanes]
        points = np.zeros((2 * self._datasets - 1, len(lanes)))
        for depth, level in enumerate(self._levels):
            step = math.sqrt(_PRIMES[(depth - 1) % len(_PRIMES)])
            points[level.nodes] = (
                places * step + 0.5 if depth else (places + 0.5) / len(self._places)
            )
        return 0.5 + ((points + self._shift) % 1 - 0.5) * self._spread

    def counts(self, phases: Floats, rows: Int64s) -> Int64s:
        """Divide each count of `rows`. The result goes by dataset, then by lane, then by count."""
        counts = np.empty((*phases.shape, len(rows)))
        counts[-1] = rows
        for nodes, lighter, heavier, ratios in self._levels:
            together = counts[nodes]
            light = np.floor(together * ratios[:, None, None] + phases[nodes, :, None])
            counts[lighter], counts[heavier] = light, together - light
        return counts[: self._datasets].astype(np.int64)
