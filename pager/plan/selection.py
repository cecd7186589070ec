"""A selection: chosen fields and a view of one source."""

import dataclasses
import functools
import hashlib

from ..formats.manifest import Total
from ..formats.schema import Field, field_vectors
from ..order.view import View
from ..store.source import Source
from ..store.table import PageTable


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    source: Source
    fields: dict[str, Field]  # as they are stored
    view: View
    average: tuple[int, int] | None = None  # bytes for so many rows, if not as in the source

    def with_view(self, view: View) -> "Selection":
        return Selection(self.source, self.fields, view)

    @functools.cached_property
    def viewed_fields(self) -> dict[str, Field]:
        return {
            name: dataclasses.replace(field, shape=self.view.shape + field.shape)
            for name, field in self.fields.items()
        }

    @functools.cached_property
    def is_dense(self) -> bool:
        return all(field.kind == "dense" for field in self.fields.values())

    @functools.cached_property
    def is_decoded(self) -> bool:
        return self.source.is_decoded(list(self.fields))

    @functools.cached_property
    def is_encoded(self) -> bool:
        return self.source.is_encoded(list(self.fields))

    @functools.cached_property
    def _totals(self) -> list[Total]:
        return [total for name in self.fields for total in self.source.totals(name)]

    def stored_share(self, encoded_only: bool = False) -> float:
        """The stored bytes for each plain one, over the whole source."""
        counted = [total for total in self._totals if total.kinds or not encoded_only]
        stored = sum(max(total.nbytes - total.saved, 0) for total in counted)
        return stored / max(sum(total.nbytes for total in self._totals), 1)

    def ahead_bytes(self, usual: int) -> int:
        """The slots that full speed needs, where raw rows need the `usual`."""
        if self.is_decoded:
            return self.source.decode_ahead_bytes(list(self.fields))
        return int(usual / max(self.stored_share(), 1 / 3))

    @property
    def has_known_size(self) -> bool:
        """Whether `nbytes` is exact without a look at ragged offsets."""
        view = self.view
        return (
            self.is_dense or not view.rows or (len(view.firsts), view.rows) == (1, self.source.rows)
        )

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
        view = self.view
        return self.source_bytes(
            (view.rows if rows is None else rows) * view.span * len(view.pieces)
        )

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
        digest.update(repr((view.step, view.span, view.shape, len(view.firsts))).encode())
        for array in (view.edges, view.firsts, view.pieces):
            digest.update(array.tobytes())
        return digest.hexdigest()
