"""Sets of intervals, as an array of starts and one of stops. None of them is empty."""

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s

Intervals = tuple[Int64s, Int64s]


def interval(start: int, stop: int) -> Intervals:
    count = int(start < stop)
    return np.full(count, start, np.int64), np.full(count, stop, np.int64)


def edges_of(counts: Int64s) -> Int64s:
    """Where each count begins when they lie end to end, and where the last one ends."""
    edges = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=edges[1:])
    return edges


def cut(starts: Int64s, stops: Int64s, edges: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    """Cut intervals at ascending `edges`. Also gives the last edge at or before each piece."""
    firsts = edges.searchsorted(starts, "right") - 1
    counts = edges.searchsorted(stops) - firsts
    if not len(counts) or counts.max() == 1:
        return starts, stops, firsts
    bounds = edges_of(counts)
    cells = np.arange(bounds[-1]) + (firsts - bounds[:-1]).repeat(counts)
    lows, highs = edges[cells], edges.take(cells + 1, mode="clip")
    lows[bounds[:-1]], highs[bounds[1:] - 1] = starts, stops
    return lows, highs, cells


def union(starts: Int64s, stops: Int64s) -> Intervals:
    """The same numbers, in ascending intervals that do not touch."""
    if len(starts) < 2:
        return starts, stops
    if (starts[1:] < starts[:-1]).any():
        order = starts.argsort()
        starts, stops = starts[order], stops[order]
    return joined(starts, stops)[:2]


def joined(starts: Int64s, stops: Int64s) -> tuple[Int64s, Int64s, NDArray[np.bool_]]:
    """The union of intervals with ascending starts, and which of them begin one of its own."""
    stops = np.maximum.accumulate(stops)
    apart = np.ones(len(starts) + 1, bool)
    apart[1:-1] = starts[1:] > stops[:-1]
    return starts[apart[:-1]], stops[apart[1:]], apart[:-1]


def stretch(starts: Int64s, stops: Int64s, first: int, last: int) -> Intervals:
    """With the intervals laid end to end, the part from `first` up to `last`."""
    edges = edges_of(stops - starts)
    lows, highs, cells = cut(*interval(first, min(last, int(edges[-1]))), edges)
    shifts = starts[cells] - edges[cells]
    return lows + shifts, highs + shifts


def even_edge(total: int, parts: int, number: int) -> int:
    """Where a part begins, if sizes differ by one at most and the larger ones come first."""
    return number * (total // parts) + min(number, total % parts)


def even_part(total: int, parts: int, member: int) -> tuple[int, int]:
    """The start and stop of the part that holds `member`."""
    size, larger = divmod(total, parts)
    number = member // (size + 1) if member < larger * (size + 1) else (member - larger) // size
    return even_edge(total, parts, number), even_edge(total, parts, number + 1)
