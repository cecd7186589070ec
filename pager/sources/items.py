"""The items of ragged fields as the rows of a dense source, which is what `pack` views."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.schema import Field, row_bytes
from ..order.intervals import cut, edges_of
from ..order.line import COMPUTED
from ..transfer.files import History
from .source import Source, Traits
from .table import PageTable
from .table_joins import narrowed


class ItemPages(NamedTuple):
    """The pages of the ragged source that have items."""

    starts: Int64s  # each one's first row
    stops: Int64s
    counts: Int64s  # of its items between the bounds of the packed view, in each field alike
    lows: Int64s  # by page, then by field: the offset of the first of those


class Digests(NamedTuple):
    """What stands for the ragged rows that were packed, by field, in a loader's state."""

    signature: Callable[[str], object]
    lineage: Callable[[str], object]


class Items(Source):
    """The fields that `pack` computes are among its own, as fields of no bytes."""

    def __init__(
        self, source: Source, names: Sequence[str], pages: ItemPages, digests: Digests
    ) -> None:
        self._source, self._names, self.pages, self._digests = source, list(names), pages, digests
        self.path, self.attrs, self.history = source.path, source.attrs, History()
        self.edges = edges_of(pages.counts)
        self.rows = int(self.edges[-1])
        ragged = {name: source.fields[name] for name in names}
        self.fields = {
            name: dataclasses.replace(field, kind="dense", shape=field.shape[1:])
            for name, field in ragged.items()
        } | {name: Field("dense", np.dtype(dtype), (0,)) for name, dtype in COMPUTED.items()}
        self.totals = {name: [self._total(name)] for name in self.fields}
        self._latest: tuple[PageTable, list[str], PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, (self._source, self._names, self.pages, self._digests)

    def _total(self, name: str) -> Total:
        if name in COMPUTED:
            return Total(0)
        whole, nbytes = self._source.totals[name][1], self.rows * row_bytes(self.fields[name])
        return Total(nbytes, saved=whole.saved * nbytes // max(whole.nbytes, 1), kinds=whole.kinds)

    def _place_of(self, name: str) -> int:
        """A computed field borrows the place of the first."""
        return 0 if name in COMPUTED else self._names.index(name)

    def traits(self, names: Sequence[str]) -> Traits:
        """They are those of all its fields, since each table is made of one that has them all."""
        traits, (starts, stops, counts, _) = self._source.traits(self._names), self.pages
        return dataclasses.replace(
            traits,
            file_edges=np.unique(self.edges[starts.searchsorted(traits.file_edges)]),
            stored_bytes=traits.stored_bytes
            * int((stops - starts).sum())
            // max(self._source.rows, 1),
            pages=len(counts),
            max_page_rows=int(counts.max(initial=1)),
            adjoining=False,
            overlap=1,
        )

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        wanted = np.unique(cut(starts, stops, self.edges)[2])
        given = self._source.table(self.pages.starts[wanted], self.pages.stops[wanted], self._names)
        latest = self._latest
        if latest is None or latest[0] is not given or latest[1] != list(names):
            latest = self._latest = given, list(names), self._of_items(given, names)
        return latest[2]

    def _of_items(self, given: PageTable, names: Sequence[str]) -> PageTable:
        _, theirs, ours = np.intersect1d(given.starts, self.pages.starts, True, return_indices=True)
        places = np.array([self._place_of(name) for name in names])
        widths = np.array([row_bytes(self.fields[name]) for name in names])
        table = narrowed(
            given,
            theirs,
            (self.edges[ours], self.edges[ours + 1]),
            skips=self.pages.lows[ours][:, places] * widths,
            sizes=self.pages.counts[ours, None] * widths,
            vectors=2 * places + 1,  # each field has its offsets first
        )
        return dataclasses.replace(table, notify=None)

    def signature(self, name: str) -> object:
        return self._digests.signature(self._names[self._place_of(name)])

    def lineage(self, name: str, stop: int) -> object:
        return self._digests.lineage(self._names[self._place_of(name)])

    def verify(self, progress: bool | None) -> None:
        self._source.verify(progress)

    def storage(self) -> dict[str, Any]:
        return self._source.storage()
