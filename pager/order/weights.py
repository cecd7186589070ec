"""An epoch of weighted rows, as a line that a shuffle draws on. Saved states depend on all of it.

A row's expected count has a whole part and a rest. The line starts with layers: all rows that come
at least once for certain, then those that come at least twice, and so on. After those it has the
rows whose rest was drawn in this epoch. So a row's repeats lie in different blocks.
"""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..native import _core
from .runs import portions

_ONE = 1 << _core.CHANCE_BITS
_KEPT_LINES = 2  # an epoch's, and that of the next, which is being read ahead

Rows = NDArray[np.uint32]


def check_weights(values: NDArray[Any], rows: int, name: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf" and "float" not in values.dtype.name:
        raise TypeError(f"{name} must be a real number for each row, not {values.dtype} values")
    if values.shape != (rows,):
        raise ValueError(f"{name} must have the shape ({rows},) of the rows, not {values.shape}")
    if rows >= _ONE:
        raise ValueError(f"{name} can weigh fewer than {_ONE:,} rows; use pager.mix for more")
    if values.dtype.kind not in "iuf" or values.itemsize < 4:
        values = values.astype(np.float32)
    if rows and not (values.min() >= 0 and 0 < values.max() < math.inf):
        for row in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
            raise ValueError(f"{name} must be finite and not negative; row {row} has {values[row]}")
        raise ValueError(f"{name} are all zero, so there is no row to draw")
    return values


class Weights:
    def __init__(self, values: NDArray[Any]) -> None:
        """`values` have passed `check_weights`, and are in the order of the laid-out view."""
        self.rows, largest = len(values), float(values.max(initial=0))

        def scaled(part: slice) -> NDArray[np.float64]:
            return values[part].astype(np.float64) / largest

        # Unlike a sum, a running sum is rounded in the same way by every NumPy on every CPU.
        total = math.fsum(scaled(part).cumsum()[-1] for part in portions(self.rows))
        self._chances, counts = np.empty(self.rows, np.uint32), np.empty(self.rows, np.uint32)
        for part in portions(self.rows):
            expected = np.rint(scaled(part) * (self.rows * _ONE / total)).astype(np.int64)
            counts[part], self._chances[part] = expected >> _core.CHANCE_BITS, expected & _ONE - 1
        self._certain = _layers(counts)
        self._lines: dict[int, Rows] = {}

    def __deepcopy__(self, memo: object) -> "Weights":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lines": {}}

    @lazy
    def digest(self) -> str:
        digest = hashlib.sha256(self._chances.data)
        digest.update(self._certain.data)
        return digest.hexdigest()[:16]

    def line(self, key: int) -> Rows:
        """Return the rows of the epoch that has this key."""
        if (line := self._lines.get(key)) is None:
            line = np.empty(self.rows + 1, np.uint32)
            line[: len(self._certain)] = self._certain
            _core.draw(self._chances, key, line[len(self._certain) :])
            self._lines = dict([*self._lines.items(), (key, line)][-_KEPT_LINES:])
        return line[:-1]


def _layers(counts: Rows) -> Rows:
    """List all rows whose count is above 0, then those whose count is above 1, and so on."""
    layers, done = np.empty(counts.sum(dtype=np.int64), np.uint32), 0
    for part in portions(len(counts)):
        rows: Int64s = np.flatnonzero(counts[part] > 0) + part.start
        layers[done : (done := done + len(rows))] = rows
    layer, depth = layers[:done], 1
    own = counts[counts > 0]
    while done < len(layers):
        if (least := int(own.min())) == depth:
            deeper = own > depth
            layer, own = layer.compress(deeper), own.compress(deeper)
            continue
        stop = done + (least - depth) * len(layer)
        layers[done:stop].reshape(-1, len(layer))[:] = layer
        done, depth = stop, least
    return layers
