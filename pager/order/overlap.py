"""Lays out overlapping windows for a shuffle. Saved states depend on all of it.

A shuffle draws blocks of consecutive rows, and overlapping neighbours are nearly the same.
If about `n` of them share each value, then every `n`-th one is new. So the rows are sorted by their
number modulo `n`, and a block has windows that follow each other without overlapping.
"""

import dataclasses

import numpy as np

from ..formats.index import Int64s
from .intervals import edges_of, union
from .runs import stable_order
from .view import View

_MOST_RUNS = 1 << 23  # that laying out makes of fewer; each takes 24 bytes


def overlap_of(view: View, beneath: int = 1) -> int:
    """Count about how many of a view's rows share each value, if `beneath` source rows do."""
    reach = view.line.shape.length // view.line.stride if view.line else view.reach + beneath - 1
    if (view.along and not view.axes) or reach < 2 * view.step or not view.rows:
        return 1
    lasts = view.firsts + (np.diff(view.edges) - 1) * view.step
    starts, stops = union(view.firsts, lasts + reach)
    covered = int((stops - starts).sum())
    return max(min(reach // view.step, (2 * view.rows * reach + covered) // (2 * covered)), 1)


def laid_out(view: View, overlap: int) -> View:
    """Put a view's rows into the order that a shuffle counts them in.

    Where that would make too many runs, they are cut more coarsely, and some neighbours overlap.
    """
    view = view.in_storage_order()
    if overlap == 1:
        return view
    counts = np.diff(view.edges)
    stride = overlap
    if np.minimum(counts, overlap).sum() > _MOST_RUNS:
        stride = max(_MOST_RUNS // len(counts), 1)
    phases = np.minimum(counts, stride)
    runs = np.arange(len(counts)).repeat(phases)
    skipped = np.arange(len(runs)) - edges_of(phases)[runs]
    order = stable_order((view.edges[runs] + skipped) % overlap)
    runs, skipped = runs[order], skipped[order]
    return dataclasses.replace(
        view,
        edges=edges_of(-((skipped - counts[runs]) // stride)),
        firsts=view.firsts[runs] + skipped * view.step,
        numbers=view.numbers[runs] + skipped,
        step=view.step * stride,
        number_step=stride,
    )


def laid_out_rows(view: View, overlap: int) -> Int64s | None:
    """List the view's rows in the order of `laid_out`, or return None if that is their own."""
    numbered = dataclasses.replace(view, numbers=view.edges[:-1])
    if (laid := laid_out(numbered, overlap)) is numbered:
        return None
    step = laid.number_step
    shifts = (laid.numbers - laid.edges[:-1] * step).repeat(np.diff(laid.edges))
    return np.arange(0, view.rows * step, step) + shifts
