"""Layouts: where the row at each position of a block lies. layout.h explains them."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from .. import linux
from ..errors import BudgetError, CorruptionError
from ..formats.index import Int64s
from ..memory.views import address
from ..native import _core
from ..native.abi import LayoutStruct, PartsStruct, TermStruct, words_of
from ..order.keys import permuted
from ..order.line import Line
from ..order.view import View
from ..transfer.faults import fault_error
from ..transfer.files import SourceFile
from .columns import Column, Columns

_END = np.iinfo(np.int64).max  # follows the last segment's first row
_FEW_RUNS = 1024
_NO_PARTS = np.empty(0, np.int64)
_MAX_SEGMENTS = 1 << (64 - _core.PLACE_BITS)
_Stored = tuple[bytes, int, int, bool]
_IN_MEMORY: _Stored = b"", 0, 0, False


def _empty(shape: tuple[int, ...]) -> Int64s:
    return np.empty(shape, np.int64)


def _parts_table(view: View, columns: Sequence[Column], vectors: int) -> Int64s:
    assert view.along
    words = [0] * vectors
    for column in columns:
        if column.kind == _core.KIND_DENSE:
            members = view.parts(column.name)._asdict()
            terms = members.pop("terms")
            words[column.vector] = len(words)
            words += words_of(PartsStruct(**members, top=view.along.top, terms=len(terms)))
            for term in terms:
                words += words_of(TermStruct(**term._asdict()))
    return np.array(words, np.int64)


def _fills_table(line: Line, columns: Sequence[Column], vectors: int) -> Int64s:
    fills = [bytes(_core.FILL_BYTES)] * vectors
    for column in columns:
        if column.kind == _core.KIND_SNIPPETS:
            fills[column.vector] = (line.fills[column.name] * _core.FILL_BYTES)[: _core.FILL_BYTES]
    return np.frombuffer(b"".join(fills), np.int64)


class Counts(NamedTuple):
    """The members of a native layout that say how its tables are to be read."""

    step: int
    span: int
    runs: int
    pieces: int
    segments: int
    vectors: int
    number_step: int = 1
    repeats: int = 0
    part_words: int = 0


@dataclasses.dataclass(slots=True)
class Layout:
    rows: int  # the positions
    tables: Int64s
    counts: Counts
    first: int = 0
    shuffled: int = 0
    key: int = 0
    item_index: Int64s | None = None  # by ragged field: the items before each row, and its place
    before: Int64s | tuple[()] = ()  # the first of those, which is all there is after `pack`
    packed: View | None = None  # the view, if it has a line
    copies: tuple[int, int] | None = None  # where a slot has the tables and the item index
    apart: tuple[Int64s, ...] = ()  # many runs stay in their view's arrays, and not in `tables`

    @classmethod
    def of(
        cls, view: View, segment_rows: Int64s, vectors: Int64s, columns: Sequence[Column] = ()
    ) -> Self:
        """Lay a view over segments, given by their first rows.

        `columns` matter after `along` and `pack`.
        """
        parts = _parts_table(view, columns, vectors.shape[1]) if view.along else _NO_PARTS
        parts = _fills_table(view.line, columns, vectors.shape[1]) if view.line else parts
        runs = view.edges, view.firsts, view.numbers
        apart = tuple(map(np.ascontiguousarray, runs)) if len(view.firsts) > _FEW_RUNS else ()
        inside = () if apart else runs
        tables = np.concatenate(
            [*inside, view.pieces, segment_rows, [_END], vectors.ravel(), parts]
        )
        counts = Counts(
            step=view.step,
            span=view.line.shape.length if view.line else view.span,
            runs=len(view.firsts),
            pieces=len(view.pieces),
            segments=len(vectors),
            vectors=vectors.shape[1],
            number_step=view.number_step,
            repeats=view.along.repeats if view.along else 0,
            part_words=len(parts),
        )
        return cls(view.rows, tables, counts, apart=apart, packed=view if view.line else None)

    @classmethod
    def of_each(cls, starts: Int64s, stops: Int64s, shift: int, origins: Int64s) -> Iterator[Self]:
        """Make a layout for each interval of source rows, as one run and one segment in a slot.

        A row's number is `shift` more than its source row. `origins` say, by interval and column,
        where source row 0 would lie.
        """
        rows, in_slot = stops - starts, -1
        run = 0, rows, starts, starts + shift, 0  # edges, first row, first number, piece
        words = np.broadcast_arrays(*run, starts, _END, in_slot)
        tables = np.ascontiguousarray(np.column_stack([*words, origins]))
        counts = Counts(step=1, span=1, runs=1, pieces=1, segments=1, vectors=origins.shape[1] + 1)
        return map(cls, rows.tolist(), tables, itertools.repeat(counts))

    @property
    def fits_a_launch(self) -> bool:
        return self.item_index is None and not self.apart and len(self.tables) <= _core.INLINE_WORDS

    @property
    def first_source_row(self) -> int:
        """That of the first run."""
        return int(self.apart[1][0] if self.apart else self.tables[self.counts.runs + 1])

    def native(self, base: int = 0) -> LayoutStruct:
        """Make the struct, with the host's addresses. `base` is the address of the slot."""
        counts = self.counts
        edges, firsts, numbers = map(address, self.apart) if self.apart else (0, 0, 0)
        return LayoutStruct(
            first=self.first,
            shuffled=self.shuffled,
            key=self.key,
            step=counts.step,
            span=counts.span,
            number_step=counts.number_step,
            runs=counts.runs,
            pieces=counts.pieces,
            segments=counts.segments,
            vectors=counts.vectors,
            repeats=counts.repeats,
            part_words=counts.part_words,
            indexed=self.rows + 1,
            base=base,
            tables=address(self.tables),
            item_index=0 if self.item_index is None else address(self.item_index),
            edges=edges,
            firsts=firsts,
            numbers=numbers,
        )

    def in_slot(self, base: int) -> bytes:
        """Pack it as `_core.gather` takes it: with the host's addresses, then with the device's."""
        struct = self.native(base)
        on_host = bytes(struct)
        struct.edges = 0  # the copy has all tables end to end
        struct.tables, struct.item_index = (
            (base + at for at in self.copies) if self.copies else (0, 0)
        )
        return on_host + bytes(struct)

    def items(self, start: int, stop: int) -> list[int]:
        """Count the items that each ragged field has in these positions."""
        return [before.item(stop) - before.item(start) for before in self.before]

    def longest(self, start: int, stop: int) -> list[int]:
        """Find the length of each ragged field's longest row among these positions."""
        return [_core.longest(before, start, stop) for before in self.before]

    def measure(
        self, columns: Columns, files: Sequence[SourceFile], stored: _Stored = _IN_MEMORY
    ) -> int:
        """Fill in `item_index` from the rows' offsets, and return the bytes read from files.

        Unless the offsets are in memory, `stored` has the native files, the address and the stride
        of the pages' bodies, and whether to verify.
        """
        self.start_index(columns, _empty)
        return self.index_items(columns, files, stored)

    def start_index(self, columns: Columns, empty: Callable[[tuple[int, ...]], Int64s]) -> None:
        """Do the part of `measure` that gives `item_index` its size and its address."""
        if self.packed:
            self._index_snippets(self.packed, columns, empty)
        if not columns.offsets:
            return
        if self.counts.segments > _MAX_SEGMENTS:
            raise BudgetError(
                f"ragged rows of {self.counts.segments} pages cannot be read at once; the limit is "
                f"{_MAX_SEGMENTS}. Write the dataset with a larger page_bytes"
            )
        self.item_index = empty((len(columns.offsets), 2, self.rows + 1))
        self.before = self.item_index[:, 0]

    def index_items(
        self,
        columns: Columns,
        files: Sequence[SourceFile],
        stored: _Stored = _IN_MEMORY,
        threads: int | None = None,
    ) -> int:
        """Do the rest of `measure`, which takes most of its time and needs no GIL."""
        nbytes = 0
        for column in columns.offsets:
            what = bytes(self.native()), column.native()
            outcome = _core.measure(*stored, *what, threads or linux.helper_threads())
            if outcome.fault and outcome.fault.kind == _core.FAULT_OFFSETS:
                raise offsets_error(files, column.name, outcome.fault.offset)
            if outcome.fault:
                raise fault_error(outcome.fault, files)
            nbytes += outcome.read_bytes
        return nbytes

    def narrow(self, items: range) -> None:
        """Keep only these items of each ragged row, once `measure` has made the item index."""
        assert self.item_index is not None and not self.packed
        for before, places in self.item_index:
            lengths = np.diff(before)
            skipped = lengths.clip(None, items.start)
            places[:-1] += skipped
            before[1:] = (lengths.clip(None, items.stop) - skipped).cumsum()

    def _index_snippets(
        self, view: View, columns: Columns, empty: Callable[[tuple[int, ...]], Int64s]
    ) -> None:
        assert view.line
        start, stop = self.first, self.first + self.rows
        order = None
        if not self.shuffled:
            rows = np.arange(start, stop)
        elif 2 * self.rows < self.shuffled:
            rows = permuted(start, stop, self.shuffled, self.key)
        else:  # it has most of a window, whose rows are looked up faster before they are shuffled
            rows, order = np.arange(self.shuffled), permuted(start, stop, self.shuffled, self.key)
        self.item_index = view.line.item_index(view.source_starts(rows), empty, order)
        self.before = self.item_index[None, : self.rows + 1][: columns.ragged_count]


def offsets_error(files: Sequence[SourceFile], name: str, row: int) -> CorruptionError:
    place = files[0].path if len(files) == 1 else os.path.dirname(files[0].path) if files else ""
    return CorruptionError(
        f"{place or 'the dataset'}: the offsets of field {name!r} are out of order or out of "
        f"range at row {row}"
    )
