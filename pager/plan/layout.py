"""Layouts: where the row at each position of a block lies. layout.h explains them."""

import dataclasses
import itertools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from .. import linux
from ..errors import BudgetError, CorruptionError
from ..formats.index import Int64s
from ..memory.views import address
from ..native import _core
from ..order.view import View
from ..transfer.faults import fault_error
from ..transfer.files import SourceFile
from .columns import Column, Columns

END = np.iinfo(np.int64).max  # follows the last segment's first row
_LAYOUT = struct.Struct("2qQ12q")
NO_LAYOUT = bytes(_LAYOUT.size)
_NO_PARTS = np.empty(0, np.int64)
_MAX_SEGMENTS = 1 << (64 - _core.PLACE_BITS)


def _empty(shape: tuple[int, ...]) -> Int64s:
    return np.empty(shape, np.int64)


def _parts_table(view: View, columns: Sequence[Column], vectors: int) -> Int64s:
    assert view.along
    words = [0] * vectors
    for column in columns:
        if column.kind == _core.KIND_DENSE:
            *sizes, terms = view.parts(column.name)
            words[column.vector] = len(words)
            words += [*sizes, view.along.top, len(terms), *itertools.chain(*terms)]
    return np.array(words, np.int64)


@dataclasses.dataclass(slots=True)
class Layout:
    rows: int  # the positions
    tables: Int64s
    counts: tuple[int, ...]  # step, span, runs, pieces, segments, vectors, repeats, part_words
    first: int = 0
    shuffled: int = 0
    key: int = 0
    marks: Int64s | None = None  # by ragged field, then the items before each row or their places
    copies: tuple[int, int] | None = None  # where a slot has the tables and the marks

    @classmethod
    def of(
        cls, view: View, segment_rows: Int64s, vectors: Int64s, columns: Sequence[Column] = ()
    ) -> Self:
        """`columns` matter only after `along`."""
        runs, repeats = (view.edges, view.firsts, view.numbers, view.pieces), 0
        parts = _NO_PARTS
        if view.along:
            parts, repeats = _parts_table(view, columns, vectors.shape[1]), view.along.repeats
        tables = np.concatenate([*runs, segment_rows, [END], vectors.ravel(), parts])
        counts = view.step, view.span, len(view.firsts), len(view.pieces), *vectors.shape
        return cls(view.rows, tables, (*counts, repeats, len(parts)))

    @property
    def fits_a_launch(self) -> bool:
        return self.marks is None and len(self.tables) <= _core.INLINE_WORDS

    def native(self, base: int = 0, at: tuple[int, int] | None = None) -> bytes:
        """With the tables and the marks on the host, or else `at` these addresses."""
        at = at or (address(self.tables), 0 if self.marks is None else address(self.marks))
        shuffle = self.first, self.shuffled, self.key
        return _LAYOUT.pack(*shuffle, *self.counts, self.rows + 1, base, *at)

    def in_slot(self, base: int) -> bytes:
        """What `_core.gather` takes."""
        at = (base + self.copies[0], base + self.copies[1]) if self.copies else (0, 0)
        return self.native(base) + self.native(base, at)

    def items(self, start: int, stop: int) -> list[int]:
        """Of each ragged field, in these positions."""
        if self.marks is None:
            return []
        return [marks.item(0, stop) - marks.item(0, start) for marks in self.marks]

    def measure(
        self,
        columns: Columns,
        files: Sequence[SourceFile],
        stored: tuple[bytes, int, bool] = (b"", 0, False),
        empty: Callable[[tuple[int, ...]], Int64s] = _empty,
    ) -> int:
        """Fill in `marks` from the rows' offsets. Returns the bytes read from files.

        `stored` has the routes, the bodies and `verify`, unless the offsets are in memory.
        """
        if not columns.offsets:
            return 0
        if (segments := self.counts[4]) > _MAX_SEGMENTS:
            raise BudgetError(
                f"ragged rows of {segments} pages cannot be read at once; the limit is "
                f"{_MAX_SEGMENTS}. Write the dataset with a larger page_bytes"
            )
        self.marks = empty((len(columns.offsets), 2, self.rows + 1))
        native, nbytes = self.native(), 0
        for column in columns.offsets:
            fault, read, *_ = _core.measure(
                *stored, native, column.native(), linux.helper_threads()
            )
            if fault and fault[0] == _core.FAULT_OFFSETS:
                raise offsets_error(files, column.name, fault[3])
            if fault:
                raise fault_error(fault, files)
            nbytes += read
        return nbytes


def offsets_error(files: Sequence[SourceFile], name: str, row: int) -> CorruptionError:
    place = files[0].path if len(files) == 1 else os.path.dirname(files[0].path) if files else ""
    return CorruptionError(
        f"{place or 'the dataset'}: the offsets of field {name!r} are out of order or out of "
        f"range at row {row}"
    )
