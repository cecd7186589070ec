"""A member of a source that is made of other sources."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.schema import Vector, field_vectors
from ..order.chunking import Bands
from ..order.intervals import Intervals
from ..transfer.workspace import Notice
from .source import Source, Traits
from .table import Notify, PageTable
from .table_joins import as_encoded, cut_pages


class Member:
    """The rows from `low` up to `high` of some fields of a source."""

    def __init__(self, source: Source, names: Sequence[str], low: int, high: int) -> None:
        self.source, self.names, self.low, self.high = source, list(names), low, high
        self.rows = high - low
        self._latest: tuple[object, PageTable, PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.source, self.names, self.low, self.high)

    def scaled(self, amount: int) -> int:
        """Return its rows' part of an amount that belongs to the whole source."""
        return amount * self.rows // max(self.source.rows, 1)

    def vectors(self, names: Sequence[str]) -> list[Vector]:
        return [vector for name in names for vector in field_vectors(self.source.fields[name])]

    def totals(self, name: str) -> list[Total]:
        return [
            total._replace(nbytes=self.scaled(total.nbytes), saved=self.scaled(total.saved))
            for total in self.source.totals[name]
        ]

    def traits(self, names: Sequence[str]) -> Traits:
        traits = self.source.traits(names)
        if self.rows == self.source.rows:
            return traits
        return dataclasses.replace(
            traits,
            file_edges=self._within(traits.file_edges),
            stored_bytes=self.scaled(traits.stored_bytes),
            pages=min(self.scaled(traits.pages) + 2, traits.pages),
            bands=traits.bands and self._bands(traits.bands),
        )

    def gaps(self, names: Sequence[str]) -> Int64s:
        gaps = self.source.gaps(names) - self.low
        return gaps[(gaps > 0) & (gaps < self.rows)]

    def _within(self, edges: Int64s) -> Int64s:
        return np.unique(edges.clip(self.low, self.high) - self.low)

    def _bands(self, bands: Bands) -> Bands:
        """The band that `low` cuts short counts as a shard of its own."""
        edges, heights, name = bands
        shard = min(int(edges.searchsorted(self.low, "right")), len(heights)) - 1
        first_whole = min(self.low + (edges[shard] - self.low) % heights[shard], edges[shard + 1])
        own = self._within(np.append(edges, first_whole))
        return Bands(own, heights[edges.searchsorted(own[:-1] + self.low, "right") - 1], name)

    def table(self, rows: Intervals, names: Sequence[str], first: int, encoded: bool) -> PageTable:
        """Find the pages of some of its rows, which are numbered from `first`."""
        shift, key, latest = first - self.low, (list(names), encoded), self._latest
        if latest and latest[0] == key and self._is_final(latest[2]):
            return latest[2]
        given = self.source.table(rows[0] - shift, rows[1] - shift, names)
        if latest and latest[0] == key and latest[1] is given:
            return latest[2]
        vectors = self.vectors(names)
        starts, stops = given.starts.clip(self.low), given.stops.clip(None, self.high)
        own = starts[starts < stops], stops[starts < stops]
        table = cut_pages(as_encoded(given, vectors) if encoded else given, own, vectors, shift)
        notify = given.notify and functools.partial(
            _notify, given.notify, self._bounds, shift, names
        )
        self._latest = latest = key, given, dataclasses.replace(table, notify=notify)
        return latest[2]

    @property
    def _bounds(self) -> tuple[int, int]:
        return self.low, self.high

    def _is_final(self, table: PageTable) -> bool:
        """Whether it has all rows, in one data file, which cannot have changed."""
        is_stored = len(table.files) == 1 and table.stored.files[0].adapter is None
        return is_stored and int(table.stops[-1] - table.starts[0]) == self.rows


def _notify(
    notify: Notify,
    bounds: tuple[int, int],
    shift: int,
    own_names: Sequence[str],
    starts: Int64s,
    stops: Int64s,
    names: Sequence[str] | None,
) -> Notice:
    """Give a member's table notice of the rows and the fields that are its own."""
    starts, stops = (starts - shift).clip(*bounds), (stops - shift).clip(*bounds)
    names = None if names is None else [name for name in names if name in own_names]
    return notify(starts[starts < stops], stops[starts < stops], names)
