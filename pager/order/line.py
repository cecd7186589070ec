"""The arithmetic of `pack`. Saved states depend on all of it.

The source's rows are now items, and a *document* is one of the ragged rows that they came from.
Documents and fill are laid end to end in a *line*, and a packed row is a stretch of that line. The
part of a document or of the fill that lies in one packed row is a *snippet*.

Documents change places only within a *group* of neighbours, so that reads stay long.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..formats.schema import Field
from ..native import _core
from .intervals import Intervals, cut, edges_of, union
from .keys import key_of, permuted
from .runs import Growing, stable_order

SEGMENT_IDS, POSITION_IDS, SEQ_LENGTHS = "segment_ids", "position_ids", "seq_lengths"
COMPUTED = {SEGMENT_IDS: "int32", POSITION_IDS: "int64", SEQ_LENGTHS: "int32"}
LONGEST_DOCUMENT = (1 << 32) - 1
SNIPPET_BYTES = 16  # in an item index

_GROUP_ITEMS, _FEWEST_GROUP_ROWS, _MOST_GROUP_ROWS = 1 << 20, 32, 4096
_SLACK = 1024  # a group leaves one item in so many free, so that it seldom needs one more row
_JITTER = 4  # under a seed, best fit takes a document for up to one part in so many longer


class Shape(NamedTuple):
    """The arguments of `pack` that decide where items go."""

    length: int
    best_fit: bool
    overlap: int
    seed: int | None

    @property
    def group_rows(self) -> int:
        return min(max(_GROUP_ITEMS // self.length, _FEWEST_GROUP_ROWS), _MOST_GROUP_ROWS)


class Entries(NamedTuple):
    """Stretches of items. None is empty."""

    firsts: Int64s  # the source row at which each starts, or FILL
    lengths: Int64s


@dataclasses.dataclass(frozen=True, eq=False)
class Line:
    shape: Shape
    fills: dict[str, bytes]  # one element of each field
    firsts: Int64s  # as in `Entries`
    lengths: NDArray[np.uint32]
    group_edges: Int64s  # the place at which each group starts, and the line's end
    source_rows: int
    members: tuple[tuple[Shape, int], ...] = ()  # if it joins lines, the shape and the rows of each

    @property
    def stride(self) -> int:
        return self.shape.length - self.shape.overlap

    @lazy
    def rows(self) -> int:
        return max((int(self.group_edges[-1]) - self.shape.overlap) // self.stride, 0)

    @property
    def is_reordered(self) -> bool:
        """Whether a packed row may have items from anywhere in its group."""
        shapes = self.shape, *(shape for shape, _ in self.members)
        return any(shape.best_fit or shape.seed is not None for shape in shapes)

    @lazy
    def group_row_edges(self) -> Int64s:
        """The first packed row that starts in each group, and the count of all."""
        return np.unique((-(-self.group_edges // self.stride)).clip(None, self.rows))

    @lazy
    def row_snippets(self) -> int:
        """About how many snippets a packed row has."""
        return -(-len(self.lengths) * self.shape.length // max(int(self.group_edges[-1]), 1)) + 1

    @lazy
    def _native(self) -> tuple[Any, Any, Any]:
        whole = len(self.lengths) // _core.MARK_ENTRIES * _core.MARK_ENTRIES
        marks = edges_of(self.lengths[:whole].reshape(-1, _core.MARK_ENTRIES).sum(1, np.int64))
        return self.firsts, self.lengths, marks

    def field(self, name: str, stored: Field) -> Field:
        """Describe a field of the packed rows, given that of the items."""
        if name == SEQ_LENGTHS:
            return Field("ragged", stored.dtype, (None,))
        item_shape = () if name in COMPUTED else stored.shape
        return dataclasses.replace(stored, shape=(self.shape.length, *item_shape))

    def _cursors(self, places: Int64s) -> Int64s:
        """Find the entry that each place lies in, and how far into that entry it is."""
        cursors = np.empty((len(places), 2), np.int64)
        _core.seek_line(self._native, places, cursors)
        return cursors

    def item_index(
        self, rows: Int64s, empty: Callable[[tuple[int, ...]], Int64s], order: Int64s | None = None
    ) -> Int64s:
        """Make the item index that layout.h describes, for these packed rows or for `rows[order]`.

        Ascending rows are found fastest, so it pays to give a shuffle as an `order`.
        """
        starts = self._cursors(rows * self.stride)
        starts = starts if order is None else starts.take(order, 0)
        count, room = len(starts), len(starts) * self.row_snippets * 9 // 8 + 64
        while True:
            index = empty((count + 1 + 2 * room,))
            _core.cut_line(self._native, starts, self.shape.length, index)
            if (needed := int(index[count]) + 1) <= room:
                return index[: count + 1 + 2 * needed]
            room = needed

    def source_spans(self, starts: Int64s, stops: Int64s) -> Intervals:
        """Find source rows that hold these intervals of packed rows, and perhaps a few others."""
        places = starts * self.stride, stops * self.stride + self.shape.overlap
        lows, highs, groups = cut(*union(*places), self.group_edges)
        stretches = self._cursors(lows), highs - lows, groups
        spans = np.empty((len(lows), 2), np.int64)
        while (count := _core.cover_line(self._native, *stretches, spans)) > len(spans):
            spans = np.empty((count, 2), np.int64)
        return spans[:count, 0], spans[:count, 1]


def lay_out(
    documents: Iterable[Entries], shape: Shape, fills: dict[str, bytes], source_rows: int
) -> Line:
    """Make the line of these documents, which come a portion at a time."""
    firsts, lengths, group_edges = Growing(), Growing(np.uint32), [0]
    for number, group in enumerate(_groups(documents, shape)):
        count, order = len(group.lengths), None
        if shape.seed is not None:
            order = permuted(0, count, count, key_of(shape.seed, "pack", number))
            group = Entries(group.firsts[order], group.lengths[order])
        entries = _best_fit(group, shape) if shape.best_fit else group
        firsts.add(entries.firsts)
        lengths.add(entries.lengths)
        group_edges.append(group_edges[-1] + int(entries.lengths.sum()))
    items, stride = group_edges[-1], shape.length - shape.overlap
    if items and (fill := max(shape.length - items, (shape.overlap - items) % stride)):
        firsts.add(np.array([_core.FILL]))
        lengths.add(np.array([fill]))
        group_edges[-1] += fill
    return Line(shape, fills, firsts.finish(), lengths.finish(), np.array(group_edges), source_rows)


def can_join(lines: Sequence[Line]) -> bool:
    forms = [(line.shape.length, line.stride, line.fills) for line in lines]
    return all(form == forms[0] for form in forms)


def join_lines(lines: Sequence[Line]) -> tuple[Line, list[int]]:
    """Lay lines end to end, as their sources' rows are. Also returns the first row of each.

    If rows overlap, fill comes between the lines, so that each starts where a row does.
    """
    firsts, lengths, group_edges = Growing(), Growing(np.uint32), Growing()
    first_rows, place, source_rows, stride = [], 0, 0, lines[0].stride
    for line in lines:
        if gap := -place % stride:
            firsts.add(np.array([_core.FILL]))
            lengths.add(np.array([gap]))
        place += gap
        first_rows.append(place // stride)
        firsts.add(line.firsts + source_rows * (line.firsts != _core.FILL))
        lengths.add(line.lengths)
        group_edges.add(line.group_edges[:-1] + place)
        place, source_rows = place + int(line.group_edges[-1]), source_rows + line.source_rows
    group_edges.add(np.array([place]))
    arrays = firsts.finish(), lengths.finish(), group_edges.finish()
    members = tuple(each for line in lines for each in line.members or [(line.shape, line.rows)])
    return Line(lines[0].shape, lines[0].fills, *arrays, source_rows, members), first_rows


def _groups(documents: Iterable[Entries], shape: Shape) -> Iterator[Entries]:
    """Yield as many documents at a time as fit a group, and at least one."""
    most = shape.group_rows * shape.length
    most -= most // _SLACK
    firsts, lengths = np.empty((2, 0), np.int64)
    for more in documents:
        firsts, lengths = np.append(firsts, more.firsts), np.append(lengths, more.lengths)
        edges, start = edges_of(lengths), 0
        while edges[-1] - edges[start] > most:
            stop = max(int(edges.searchsorted(edges[start] + most, "right")) - 1, start + 1)
            yield Entries(firsts[start:stop], lengths[start:stop])
            start = stop
        firsts, lengths = firsts[start:], lengths[start:]
    if len(lengths):
        yield Entries(firsts, lengths)


def _best_fit(group: Entries, shape: Shape) -> Entries:
    """Give long documents whole rows, and fit what is left into rows, the longest first."""
    length, (firsts, lengths) = shape.length, group
    sizes = lengths % length
    wholes = lengths - sizes
    has_wholes, has_rest = np.flatnonzero(wholes), np.flatnonzero(sizes)
    rest_firsts, sizes = (firsts + wholes)[has_rest], sizes[has_rest]
    ranks, count = sizes, len(sizes)
    if shape.seed is not None:  # the documents are in a random order already
        ranks = sizes * 256 + sizes * (np.arange(count) * 256 // max(count, 1)) // _JITTER
    order = stable_order(ranks.max(initial=0) - ranks)
    ordered_rows, rows = np.empty(count, np.int64), np.empty(count, np.int64)
    _core.best_fit(sizes[order], length, ordered_rows)
    rows[order] = ordered_rows
    room = length - np.bincount(rows, sizes).astype(np.int64)
    unfilled = np.flatnonzero(room)
    by_row = stable_order(np.append(rows, unfilled))
    rest_firsts = np.append(rest_firsts, np.full(len(unfilled), _core.FILL))
    return Entries(
        np.append(firsts[has_wholes], rest_firsts[by_row]),
        np.append(wholes[has_wholes], np.append(sizes, room[unfilled])[by_row]),
    )
