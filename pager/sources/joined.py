"""Sources made of other sources: their rows in a line, or their fields side by side."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.outside.labels import Labels, class_labels, with_class_labels
from ..formats.schema import Field
from ..order.chunking import Bands
from ..order.intervals import cut, edges_of
from ..transfer.files import History
from ..transfer.workspace import Notice, Workspace
from .member import Member
from .source import Source, Traits
from .table import Notify, PageTable
from .table_joins import common_pages, cut_pages, join_tables

_NAMED_MEMBERS = 3  # in a path


class _Notices(NamedTuple):
    notices: list[Notice]

    def give(self, workspace: Workspace) -> None:
        for notice in self.notices:
            notice.give(workspace)


def _notify_all(each: list[Notify], *wanted: Any) -> Notice:
    return _Notices([notify(*wanted) for notify in each])


def _joined_attrs(members: list[Member]) -> dict[str, Any]:
    """The first member that has a key decides, but each field keeps its own class labels."""
    attrs, labels = dict[str, Any](), dict[str, Labels]()
    for member in members:
        attrs |= {key: value for key, value in member.source.attrs.items() if key not in attrs}
        stated = class_labels(member.source.attrs)
        for name in member.names:
            labels[name] = labels.get(name, {}) | stated.get(name, {})
    return with_class_labels(attrs, labels)


class _Joined(Source):
    _kind: str

    def __init__(self, members: list[Member], fields: dict[str, Field], rows: int) -> None:
        self.members, self.fields, self.rows, self.history = members, fields, rows, History()
        paths = [member.source.path for member in members]
        paths[_NAMED_MEMBERS:] = ["..."] * (len(paths) > _NAMED_MEMBERS)
        self.path = f"{self._kind}({', '.join(paths)})"
        self.attrs = _joined_attrs(members)
        self.has_exact_totals = all(
            m.source.has_exact_totals and m.rows in (0, m.source.rows) for m in members
        )
        self._traits: dict[tuple[str, ...], Traits] = {}
        self._latest: tuple[list[PageTable], PageTable] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.members, self.fields)

    def traits(self, names: Sequence[str]) -> Traits:
        if (key := tuple(names)) not in self._traits:
            self._traits[key] = self._find_traits(names)
        return self._traits[key]

    @abc.abstractmethod
    def _find_traits(self, names: Sequence[str]) -> Traits: ...

    def _join(self, tables: list[PageTable], join: Callable[[], PageTable]) -> PageTable:
        """Call `join`, unless the members' tables are those of the last time."""
        latest = self._latest
        if latest is None or latest[0] != tables:
            notifying = [table.notify for table in tables if table.notify]
            notify = functools.partial(_notify_all, notifying) if notifying else None
            latest = self._latest = tables, dataclasses.replace(join(), notify=notify)
        return latest[1]

    def signature(self, name: str) -> object:
        return [(m.source.signature(name), m.low, m.high) for m in self.members if name in m.names]

    def lineage(self, name: str, stop: int) -> object:
        own = (member for member in self.members if name in member.names)
        return [(m.source.lineage(name, m.high), m.low, m.high) for m in own]

    def verify(self, progress: bool | None) -> None:
        for source in dict.fromkeys(member.source for member in self.members):
            source.verify(progress)

    def storage(self) -> dict[str, Any]:
        return {"files": sum(member.source.storage()["files"] for member in self.members)}


def _joined_traits(each: list[Traits], together: Callable[..., int], **more: Any) -> Traits:
    """`together` is `sum` if one page has something of every member, and `max` if of one."""
    return Traits(
        stored_bytes=sum(traits.stored_bytes for traits in each),
        pages=sum(traits.pages for traits in each),
        max_page_bytes=together(traits.max_page_bytes for traits in each),
        mappable=all(traits.mappable for traits in each),
        checksummed=all(traits.checksummed for traits in each),
        remote=any(traits.remote for traits in each),
        encoded=any(traits.encoded for traits in each),
        max_encoded_bytes=together(traits.max_encoded_bytes for traits in each),
        computed=any(traits.computed for traits in each),
        max_band_bytes=together(traits.max_band_bytes for traits in each),
        max_chunk_bytes=max(traits.max_chunk_bytes for traits in each),
        overlap=max(traits.overlap for traits in each),
        **more,
    )


def _tallest(each: list[Traits]) -> Bands | None:
    bands = (traits.bands for traits in each if traits.bands)
    return max(bands, key=lambda some: some.heights.max(initial=0), default=None)


class Concatenated(_Joined):
    """Its members have the same fields, and all have rows unless there is just one."""

    _kind = "concat"

    def __init__(self, members: list[Member], fields: dict[str, Field]) -> None:
        self._edges = edges_of(np.array([member.rows for member in members]))
        super().__init__(members, fields, int(self._edges[-1]))
        self.totals = {
            name: list(map(_sum_of, zip(*(m.totals(name) for m in members), strict=True)))
            for name in fields
        }

    def _find_traits(self, names: Sequence[str]) -> Traits:
        each, bands = [member.traits(names) for member in self.members], None
        if tallest := _tallest(each):
            own = [
                traits.bands or Bands(np.array([0, member.rows]), np.ones(1, np.int64), "")
                for traits, member in zip(each, self.members, strict=True)
            ]
            heights = np.concatenate([some.heights for some in own])
            bands = Bands(self._end_to_end([b.shard_edges for b in own]), heights, tallest.name)
        return _joined_traits(
            each,
            max,
            file_edges=self._end_to_end([traits.file_edges for traits in each]),
            max_page_rows=max(traits.max_page_rows for traits in each),
            adjoining=all(traits.adjoining for traits in each),
            bands=bands,
        )

    def gaps(self, names: Sequence[str]) -> Int64s:
        pairs = zip(self.members, self._edges, strict=False)
        return np.concatenate([member.gaps(names) + first for member, first in pairs])

    def _end_to_end(self, edges: list[Int64s]) -> Int64s:
        shifted = (own[:-1] + first for own, first in zip(edges, self._edges, strict=False))
        return np.concatenate([*shifted, self._edges[-1:]])

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        starts, stops, owners = cut(starts, stops, self._edges)
        order = owners.argsort(kind="stable")
        starts, stops = starts[order], stops[order]
        bounds = owners[order].searchsorted(np.arange(len(self._edges))).tolist()
        encoded, firsts = self.traits(names).encoded, self._edges.tolist()
        tables = [
            member.table((starts[low:high], stops[low:high]), names, first, encoded)
            for member, first, low, high in zip(
                self.members, firsts, bounds, bounds[1:], strict=False
            )
            if low < high
        ]
        return self._join(tables, lambda: join_tables(tables, side_by_side=False))


def _sum_of(totals: Sequence[Total]) -> Total:
    return Total(
        nbytes=sum(total.nbytes for total in totals),
        longest=max(total.longest for total in totals),
        saved=sum(total.saved for total in totals),
        kinds=functools.reduce(int.__or__, (total.kinds for total in totals)),
    )


class Zipped(_Joined):
    """Its members have as many rows each, and different fields."""

    _kind = "zip"

    def __init__(self, members: list[Member], fields: dict[str, Field]) -> None:
        super().__init__(members, fields, members[0].rows)
        self._owners = {name: member for member in members for name in member.names}
        self.totals = {name: self._owners[name].totals(name) for name in fields}

    def _by_member(self, names: Sequence[str]) -> list[tuple[Member, list[str]]]:
        """Group the neighbours among the names that belong to one member."""
        return [(m, list(own)) for m, own in itertools.groupby(names, self._owners.__getitem__)]

    def _find_traits(self, names: Sequence[str]) -> Traits:
        each = [member.traits(own) for member, own in self._by_member(names)]
        return _joined_traits(
            each,
            sum,
            file_edges=np.unique(np.concatenate([traits.file_edges for traits in each])),
            max_page_rows=min(traits.max_page_rows for traits in each),
            bands=_tallest(each),
        )

    def gaps(self, names: Sequence[str]) -> Int64s:
        return functools.reduce(np.union1d, (m.gaps(own) for m, own in self._by_member(names)))

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        own, encoded = self._by_member(names), self.traits(names).encoded
        tables = [member.table((starts, stops), some, 0, encoded) for member, some in own]

        def join() -> PageTable:
            pages, vectors = common_pages(tables), [member.vectors(some) for member, some in own]
            parts = [cut_pages(t, pages, each) for t, each in zip(tables, vectors, strict=True)]
            return join_tables(parts, side_by_side=True)

        return self._join(tables, join)
