"""A selection: chosen fields and a view of one source."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..formats.index import Int64s
from ..formats.lazy import lazy
from ..formats.manifest import Total
from ..formats.schema import STRING_KINDS, Field, field_vectors, row_bytes, schema_row_bytes
from ..order.fingerprint import fingerprint
from ..order.intervals import cut, interval
from ..order.line import COMPUTED, POSITION_IDS, SEQ_LENGTHS, SNIPPET_BYTES
from ..order.row_size import RowSize
from ..order.runs import PORTION
from ..order.view import View
from ..sources.source import Source, Traits
from ..sources.table import PageTable
from .columns import Columns
from .footprints import Footprint, footprint_of

_GAP_BYTES = 1 << 16
_MOST_WEIGHED_FILES = 256  # whose indexes are read to learn how well a subset is compressed


class Compression(NamedTuple):
    """The stored bytes for each plain one."""

    overall: float = 1.0
    in_frames: float = 0.0  # the part of that which is encoded


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    source: Source
    fields: dict[str, Field]  # as they are stored
    view: View
    measured: RowSize | None = None  # of its own rows, if they differ from the source's

    @classmethod
    def of(cls, source: Source) -> "Selection":
        return cls(source, source.fields, View.of(*interval(0, source.rows)))

    def with_view(self, view: View) -> "Selection":
        return Selection(self.source, self.fields, view)

    def with_fields(self, names: Iterable[str]) -> "Selection":
        return Selection(self.source, {name: self.fields[name] for name in names}, self.view)

    def parted(self) -> tuple["Selection | None", "Selection | None"]:
        """Give the fields that go to a device, and those of text and bytes, which stay on the host.

        Either is None if there are no such fields.
        """
        on_host = [name for name, field in self.fields.items() if field.kind in STRING_KINDS]
        if not on_host:
            return self, None
        others = [name for name, field in self.fields.items() if field.kind not in STRING_KINDS]
        return self.with_fields(others) if others else None, self.with_fields(on_host)

    def between(self, start: int, stop: int) -> "Selection":
        return self.with_view(self.view.between(start, stop))

    def in_storage_order(self) -> "Selection":
        return dataclasses.replace(self, view=self.view.in_storage_order())

    def table(self, starts: Int64s, stops: Int64s) -> PageTable:
        """Find the pages that hold these source rows."""
        return self.source.table(starts, stops, list(self.fields))

    @lazy
    def traits(self) -> Traits:
        return self.source.traits(list(self.fields))

    @lazy
    def footprint(self) -> Footprint:
        return footprint_of(self.view)

    @lazy
    def viewed_fields(self) -> dict[str, Field]:
        return {name: self.view.field(name, field) for name, field in self.fields.items()}

    def columns(self, index: str | None = None) -> Columns:
        """Make the columns that gather its rows out of the stored vectors."""
        return Columns(self.fields, index, self.view.line)

    @lazy
    def is_dense(self) -> bool:
        """Whether its rows can be found without an item index."""
        return not self.view.line and all(f.kind == "dense" for f in self.fields.values())

    @property
    def largest_computed(self) -> dict[str, int]:
        """The highest value that each field which `pack` has added can have."""
        if not (line := self.view.line):
            return {}
        return {n: line.shape.length - (n == POSITION_IDS) for n in COMPUTED if n in self.fields}

    @lazy
    def has_dense_rows(self) -> bool:
        return all(field.kind == "dense" for field in self.viewed_fields.values())

    @lazy
    def is_strided(self) -> bool:
        """Whether `along` picks scattered elements out of a source row."""
        dense = (name for name, field in self.fields.items() if field.kind == "dense")
        return bool(self.view.along) and any(self.view.parts(n).strands > 1 for n in dense)

    @lazy
    def _totals(self) -> list[Total]:
        return [total for name in self.fields for total in self.source.totals[name]]

    @lazy
    def compression(self) -> Compression:
        """That of the pages under the view, for which their files' indexes may be read."""
        if not self.traits.encoded:
            return Compression()
        plain, stored = self._weighed_sizes() or self._total_sizes()
        encoded, nbytes = [bool(total.kinds) for total in self._totals], max(plain.sum(), 1)
        return Compression(float(stored.sum() / nbytes), float(stored[encoded].sum() / nbytes))

    def _total_sizes(self) -> tuple[Any, Any]:
        """Return the plain and the stored bytes of each vector in the whole source."""
        plain, saved = np.array([(total.nbytes, total.saved) for total in self._totals], float).T
        return plain, (plain - saved).clip(0)

    def _weighed_sizes(self) -> tuple[Any, Any] | None:
        """Weigh the pages' sizes by the rows under the view, if that has part of a few files."""
        if self.view.line:
            return None
        starts, stops = self.view.source_rows(
            self.gap_rows if len(self.view.firsts) > PORTION else 0
        )
        if not 0 < (stops - starts).sum() < self.source.rows:
            return None
        if len(np.unique(cut(starts, stops, self.traits.file_edges)[2])) > _MOST_WEIGHED_FILES:
            return None
        table = self.table(starts, stops)
        starts, stops, pages = cut(starts, stops, table.starts)
        rows = np.bincount(pages, stops - starts, len(table.starts))
        weights = rows / (table.stops - table.starts)
        return weights @ table.sizes, weights @ table.stored.sizes

    @property
    def has_known_size(self) -> bool:
        """Whether `nbytes` is exact without a look at ragged offsets."""
        view = self.view
        if view.line:
            return self.has_dense_rows or not view.rows
        whole = 1, self.source.rows * (view.along.repeats if view.along else 1)
        is_whole = (len(view.firsts), view.rows) == whole and self.source.has_exact_totals
        return self.is_dense or not view.rows or is_whole

    @lazy
    def row_size(self) -> RowSize:
        if self.measured:
            return self.measured
        pairs = zip(self.viewed_fields.values(), self.fields.values(), strict=True)
        added = sum(row_bytes(new) - row_bytes(old) for new, old in pairs if new.kind == "dense")
        if self.view.line and SEQ_LENGTHS in self.fields:
            offsets, lengths = field_vectors(self.viewed_fields[SEQ_LENGTHS])
            added += offsets.width + lengths.width * self.view.line.row_snippets
        nbytes = sum(total.nbytes for total in self._totals)
        return RowSize(nbytes, max(self.source.rows, 1), added)

    @property
    def gap_rows(self) -> int:
        """Between two runs, up to so many source rows are better read than passed over."""
        return _GAP_BYTES // max(self.source_bytes(1), 1)

    @property
    def spanned_bytes(self) -> int:
        """About what the source's files hold from the view's first source row to its last."""
        low, high = self.view.source_bounds
        return self.traits.stored_bytes * (high - low) // max(self.source.rows, 1)

    @lazy
    def longest_row_bytes(self) -> int:
        """The most that any source row takes, or after `pack` any packed row."""
        if line := self.view.line:
            return schema_row_bytes(self.viewed_fields) + line.shape.length * SNIPPET_BYTES
        nbytes = 0
        for name, field in self.fields.items():
            first, *items = field_vectors(field)
            longest = self.source.totals[name][0].longest
            nbytes += first.width + longest * sum(vector.width for vector in items)
        return nbytes

    def source_bytes(self, source_rows: int) -> int:
        """Estimate the decoded size of so many source rows."""
        return self.row_size.of_source_rows(source_rows)

    def nbytes(self, rows: int | None = None) -> int:
        """Estimate the decoded size of so many of the view's rows, or of all."""
        rows = self.view.rows if rows is None else rows
        return self.row_size.of_rows(rows) if self.source.rows else 0

    @lazy
    def fingerprint(self) -> str:
        return fingerprint(self.fields, self.source.signature, self.view)

    @lazy
    def lineage(self) -> str:
        """A fingerprint that stays the same when rows are appended, but not when rewritten."""
        stop = self.view.source_bounds[1]
        return fingerprint(self.fields, lambda name: self.source.lineage(name, stop), self.view)
