"""The views of `windows` and `along`, whose rows have other shapes than those of the view given."""

import math
from collections.abc import Sequence

import numpy as np

from ..formats.index import Int64s
from ..formats.limits import MAX_COUNT
from ..formats.schema import Schema
from .along import MAX_LEVELS, Along, Level
from .intervals import cut, edges_of
from .view import View


def cut_at_gaps(view: View, gaps: Int64s) -> View:
    """Begin a new run wherever one of these ascending source rows lies between two rows' starts."""
    if not (len(gaps) and view.rows and view.counts_source_rows):
        return view
    firsts, lasts = view.firsts, view.last_starts
    parts = gaps.searchsorted(lasts, "right") - gaps.searchsorted(firsts, "right") + 1
    runs, (lows, _, _) = np.arange(len(parts)).repeat(parts), cut(firsts, lasts + 1, np.r_[0, gaps])
    edges = np.unique(view.edges[runs] - (firsts[runs] - lows) // view.step)
    return view.take_apart(edges, np.append(edges[1:], view.rows))


def windows_of(view: View, length: int, stride: int) -> View:
    """View every so many consecutive rows of a run as one row, `stride` rows apart."""
    counts = (np.diff(view.edges) - length) // stride + 1
    edges = edges_of(counts[counts > 0])
    span, pieces = view.span * length, view.pieces
    if len(pieces) > 1 or view.step != view.span:
        span = view.span
        pieces = (np.arange(length if edges[-1] else 1)[:, None] * view.step + pieces).ravel()
    step = min(view.step * stride, MAX_COUNT)  # beyond that, every run has one row
    firsts, axes = view.firsts[counts > 0], ((length, view.step), *view.axes)
    return View(edges, firsts, edges[:-1], step, span, pieces, axes, view.along)


def dropped_by_windows(view: View, length: int, stride: int) -> int:
    """Count the rows that runs have left over, beyond those that a long stride passes over."""
    rows = np.diff(view.edges)
    tails = ((rows - length) % stride - max(stride - length, 0)).clip(0)
    return int(np.where(rows < length, rows, tails).sum())


def sub_tensors_of(view: View, fields: Schema, name: str, kept: Sequence[int]) -> View:
    """View the sub-tensors of a field that span the axes `kept` of its rows."""
    along, counts = view.along or Along.of(fields), np.diff(view.edges)
    shape = view.row_shape(name, fields[name].shape)
    fan = math.prod(size for axis, size in enumerate(shape) if axis not in kept)
    step = view.step if counts.max(initial=0) > 1 else 1
    period = int(view.last_starts.max(initial=0)) // step + 2  # so that no two phases touch
    if len(along.levels) == MAX_LEVELS:
        raise ValueError(f"along can be applied at most {MAX_LEVELS} times")
    if max(step * period, view.rows) * fan > MAX_COUNT:
        raise ValueError(f"field {name!r} has too many such sub-tensors")
    level = Level(max(fan, 1), step, view.reach, period)
    edges, firsts = view.edges * fan, level.first(view.firsts)
    edges, firsts = (edges, firsts) if fan else (edges[:1], firsts[:0])
    return View(edges, firsts, edges[:-1], along=along.split(name, kept, view.axes, level))
