"""What a saved state knows of a selection's values."""

import numpy as np

from ..formats._crc32c import crc32c, crc32c_combine
from ..formats.dtypes import as_bytes
from ..formats.manifest import Total
from ..formats.schema import field_vectors
from ..order.fingerprint import fingerprint
from ..order.intervals import interval
from ..order.row_size import RowSize
from ..order.view import View
from ..sizes import MiB
from .on_host import ragged_offsets, read_vectors, rows_within
from .selection import Selection

_LINEAGE_DIGITS = 16
_READ_BYTES = 64 * MiB
_CRC_PERIOD = (1 << 31) - 1  # so many zero bytes leave a CRC-32C's register as it was


class Identity:
    """The `Data` of order/states.py.

    A label has two digests. The first stays the same if the dataset is written again with the same
    values, and the second if rows are appended to it.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    @property
    def label(self) -> str:
        return f"{self._selection.fingerprint}-{self._selection.lineage[:_LINEAGE_DIGITS]}"

    def fits(self, label: str) -> bool:
        return any(a == b for a, b in zip(label.split("-"), self.label.split("-"), strict=False))

    def nbytes_in_version_1(self, label: str) -> int | None:
        """Such a state has the first digest alone, so this reads any rows appended since."""
        selection, view = self._selection, self._selection.view
        if label == selection.fingerprint:
            return selection.nbytes()
        edges = selection.traits.file_edges
        rows = int(edges[edges.searchsorted(view.source_bounds[1])])
        if rows == selection.source.rows or view.line or not selection.traits.checksummed:
            return None
        totals = {name: _earlier_totals(selection, name, rows) for name in selection.fields}
        if label != fingerprint(selection.fields, lambda name: [t[:3] for t in totals[name]], view):
            return None
        if (len(view.firsts), view.rows) != (1, rows * (view.along.repeats if view.along else 1)):
            return selection.nbytes()
        nbytes = sum(total.nbytes for own in totals.values() for total in own)
        return RowSize(nbytes, rows, selection.row_size.added_bytes).of_rows(view.rows)


def _earlier_totals(selection: Selection, name: str, rows: int) -> list[Total]:
    """Work out a field's totals over the first rows of its source, by taking off the others."""
    source, vectors = selection.source, field_vectors(selection.fields[name])
    field = Selection(source, {name: source.fields[name]}, View.of(*interval(0, source.rows)))
    sizes, crcs, start = [0] * len(vectors), [0] * len(vectors), rows
    while start < source.rows:
        stop = start + rows_within(field, start, _READ_BYTES)
        for at, values in enumerate(read_vectors(field.between(start, stop), np.empty)):
            values = np.diff(values) if vectors[at].role == "offsets" else values
            sizes[at], crcs[at] = sizes[at] + values.nbytes, crc32c(as_bytes(values).data, crcs[at])
        start = stop
    longest = int(np.diff(ragged_offsets(field.between(0, rows))).max(initial=0))
    return [
        Total(
            total.nbytes - nbytes,
            crc32c_combine(total.crc ^ crc, 0, -nbytes % _CRC_PERIOD),
            longest * (vector.role == "offsets"),
        )
        for total, nbytes, crc, vector in zip(
            source.totals[name], sizes, crcs, vectors, strict=True
        )
    ]
