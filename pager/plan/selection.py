"""A selection: chosen fields and a view of one source."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..formats.manifest import Total
from ..formats.schema import Field, field_vectors, row_bytes
from ..order.intervals import cut, interval
from ..order.view import View
from ..sizes import MiB
from ..sources.encoded import EncodedTable
from ..sources.source import Source
from ..sources.table import PageTable


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    source: Source
    fields: dict[str, Field]  # as they are stored
    view: View
    average: tuple[int, int] | None = None  # bytes for so many rows, if not as in the source

    def with_view(self, view: View) -> "Selection":
        return Selection(self.source, self.fields, view)

    def with_fields(self, names: Iterable[str]) -> "Selection":
        return Selection(self.source, {name: self.fields[name] for name in names}, self.view)

    def between(self, start: int, stop: int) -> "Selection":
        return self.with_view(self.view.between(start, stop))

    @functools.cached_property
    def viewed_fields(self) -> dict[str, Field]:
        return {
            name: dataclasses.replace(field, shape=self.view.row_shape(name, field.shape))
            for name, field in self.fields.items()
        }

    @functools.cached_property
    def is_dense(self) -> bool:
        return all(field.kind == "dense" for field in self.fields.values())

    @functools.cached_property
    def is_strided(self) -> bool:
        """Whether `along` picks scattered elements out of a source row."""
        dense = (name for name, field in self.fields.items() if field.kind == "dense")
        return bool(self.view.along) and any(self.view.parts(n).strands > 1 for n in dense)

    @functools.cached_property
    def added_bytes(self) -> int:
        """What a row of the view has more than a source row, or less."""
        pairs = zip(self.viewed_fields.values(), self.fields.values(), strict=True)
        return sum(row_bytes(new) - row_bytes(old) for new, old in pairs if new.kind == "dense")

    @functools.cached_property
    def is_decoded(self) -> bool:
        return self.source.is_decoded(list(self.fields))

    @functools.cached_property
    def calling_threads(self) -> int:
        return self.source.calling_threads(list(self.fields))

    @functools.cached_property
    def is_encoded(self) -> bool:
        return self.source.is_encoded(list(self.fields))

    @functools.cached_property
    def _totals(self) -> list[Total]:
        return [total for name in self.fields for total in self.source.totals(name)]

    @functools.cached_property
    def _stored(self) -> tuple[Any, Any]:
        """The plain and the stored bytes of each vector, in proportion to those under the view."""
        starts, stops = self.view.source_rows() if self.is_encoded else interval(0, 0)
        if 0 < (stops - starts).sum() < self.source.rows and self.source.are_few(starts, stops):
            table = self.source.table(starts, stops, list(self.fields))
            assert isinstance(table, EncodedTable)
            starts, stops, pages = cut(starts, stops, table.starts)
            rows = np.bincount(pages, stops - starts, len(table.starts))
            weights = rows / (table.stops - table.starts)
            return weights @ table.sizes, weights @ table.stored.sizes
        sizes = np.array([(total.nbytes, total.saved) for total in self._totals], float)
        plain, saved = sizes.reshape(-1, 2).T
        return plain, (plain - saved).clip(0)

    def stored_share(self, encoded_only: bool = False) -> float:
        """The stored bytes for each plain one."""
        plain, stored = self._stored
        counted = [bool(total.kinds) or not encoded_only for total in self._totals]
        return float(stored[counted].sum() / max(plain.sum(), 1))

    def ahead_bytes(self, usual: int) -> int:
        """The slots that full speed needs, where raw rows need the `usual`."""
        if self.is_decoded:
            return self.source.decode_ahead_bytes(list(self.fields))
        usual = max(usual, self.calling_threads * 8 * MiB)  # a request for each
        return int(usual / max(self.stored_share(), 1 / 3))

    @property
    def has_known_size(self) -> bool:
        """Whether `nbytes` is exact without a look at ragged offsets."""
        view = self.view
        whole = 1, self.source.rows * (view.along.repeats if view.along else 1)
        return self.is_dense or not view.rows or (len(view.firsts), view.rows) == whole

    @functools.cached_property
    def _average(self) -> tuple[int, int]:
        nbytes = sum(total.nbytes for total in self._totals)
        return self.average or (nbytes, max(self.source.rows, 1))

    @functools.cached_property
    def longest_row_bytes(self) -> int:
        """No source row takes more."""
        nbytes = 0
        for name, field in self.fields.items():
            first, *items = field_vectors(field)
            nbytes += first.width + self.source.totals(name)[0].longest * sum(
                v.width for v in items
            )
        return nbytes

    def source_bytes(self, source_rows: int) -> int:
        """Decoded, if ragged rows have their average size."""
        return -(-self._average[0] * source_rows // self._average[1])

    def nbytes(self, rows: int | None = None) -> int:
        """Likewise, of so many of the view's rows; by default all."""
        rows = self.view.rows if rows is None else rows
        return self.source_bytes(rows) + rows * self.added_bytes if self.source.rows else 0

    def in_storage_order(self) -> "Selection":
        return dataclasses.replace(self, view=self.view.in_storage_order())

    def table(self, view: View) -> PageTable:
        return self.source.table(*view.source_rows(), list(self.fields))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the values and the choice of rows. Where and how they are stored does not matter."""
        view, digest = self.view, hashlib.blake2b(digest_size=16)
        for name in sorted(self.fields):
            field, values = self.fields[name], self.source.signature(name)
            digest.update(ascii((name, field.kind, field.dtype.name, field.shape, values)).encode())
            if view.along:
                digest.update(
                    json.dumps([view.along.levels, view.along.tensors.get(name)]).encode()
                )
        lengths = tuple(length for length, _ in view.axes)
        digest.update(repr((view.step, view.span, lengths, len(view.firsts))).encode())
        for array in (view.edges, view.firsts, view.pieces):
            digest.update(array.tobytes())
        return digest.hexdigest()
