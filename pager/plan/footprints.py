"""How a view's rows move through its source, from which blocks get their sizes and their ends."""

import bisect
from typing import NamedTuple

from ..order.view import View

_FEWEST_SAMPLES, _FEWEST_SAMPLED_ROWS = 4, 32


class Footprint(NamedTuple):
    """How a view's rows, in their order, move through the source."""

    source_rows: int  # that it advances over so many `rows`
    rows: int
    jumps: int
    overhang: int  # the source rows that a stretch of rows reaches beyond its advance


def clean_stop(view: View, start: int, stop: int) -> int:
    """Move `stop` back to where a source row begins, or after `pack` a group, so that none has
    to travel twice. If none begins after `start`, it stays."""

    def unit(row: int) -> int:
        first = view.source_starts(row)
        return int(view.line.group_row_edges.searchsorted(first, "right") if view.line else first)

    if stop == view.rows:
        return stop
    last = unit(stop)
    before = bisect.bisect(range(start, stop), False, key=lambda row: unit(row) == last)
    return start + before if before else stop


def sampled_footprint(view: View, rows: int, gap: int, in_groups: bool) -> Footprint:
    """Estimate a packed view's footprint, if about so many rows are read at a time, across gaps
    of so many source rows. `in_groups`, those stretches begin and end with groups."""
    covered = sampled = jumps = 0
    samples = max(_FEWEST_SAMPLES, _FEWEST_SAMPLED_ROWS // rows)
    for start in range(0, view.rows, max(-(-view.rows // samples), rows)):
        stop = min(start + rows, view.rows)
        if in_groups:
            start = clean_stop(view, max(start - rows, 0), start)
            stop = clean_stop(view, start, stop)
        starts, stops = view.between(start, stop).source_rows(gap)
        covered, sampled = covered + int((stops - starts).sum()), sampled + stop - start
        jumps += len(starts) - 1
    return Footprint(max(covered, 1), sampled or 1, jumps * view.rows // (sampled or 1), 0)


def footprint_of(view: View) -> Footprint:
    """Give the footprint of a view that is not packed, if it is read run by run."""
    if not view.along:
        jumps = max(len(view.firsts) - 1, 0)
        return Footprint(view.step, 1, jumps, max(view.reach - view.step, 0))
    (starts, stops), lasts = view.source_spans, view.in_source(view.last_starts)
    follows = (lasts[:-1] <= starts[1:]) & (starts[1:] <= stops[:-1])
    advance = int((lasts + 1 - starts).sum() + (starts[1:] - lasts[:-1] - 1)[follows].sum())
    overhang = view.along.source_reach(view.reach) - 1
    return Footprint(max(advance, 1), max(view.rows, 1), int((~follows).sum()), overhang)


def bridged_footprint(view: View, gap: int) -> Footprint:
    """Give an ascending plain view's footprint, if it is read across gaps of so many rows."""
    covered = jumps = 0
    for each in view.portions():
        starts, stops = each.source_rows(gap)
        covered, jumps = covered + int((stops - starts).sum()), jumps + len(starts) - 1
    return Footprint(max(covered, 1), max(view.rows, 1), jumps, 0)
