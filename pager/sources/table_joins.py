"""Cuts tables of pages and joins them, for the sources that are made of other sources."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..formats.frames import lane_bytes
from ..formats.index import Int64s
from ..formats.schema import Vector
from ..native.abi import EXTENT, STRETCH
from ..order.intervals import Intervals, edges_of
from .encoded import EncodedTable
from .table import PageTable

_ALL = slice(None)


def as_encoded(table: PageTable, vectors: Sequence[Vector]) -> EncodedTable:
    """Describe raw pages as an encoded table does, so that they can join one."""
    if isinstance(table, EncodedTable):
        return table
    stretches = STRETCH.array(
        table.sizes.shape,
        nbytes=table.sizes,
        lane_bytes=[lane_bytes(vector.dtype) for vector in vectors],
        file=table.vector_bodies[..., EXTENT.file].T,
        offset=table.payloads,
    )
    plain = table.files, table.starts, table.stops, table.bodies, table.payloads, table.sizes
    skips = np.zeros_like(table.sizes)
    return EncodedTable(*plain, table, stretches, skips, notify=table.notify, is_cut=table.is_cut)


def cut_pages(
    table: PageTable, rows: Intervals, vectors: Sequence[Vector], shift: int = 0
) -> PageTable:
    """Make a page of each interval of rows, which lies within one of the table's.

    The new pages' rows are numbered `shift` higher. Each keeps all the items of its old page.
    """
    starts, stops = rows
    pages = table.starts.searchsorted(starts, "right") - 1
    widths = np.array([vector.width * (vector.role != "items") for vector in vectors])
    skipped = starts - table.starts[pages]
    lost = skipped + table.stops[pages] - stops
    sizes = table.sizes[pages] - lost[:, None] * widths
    made = narrowed(table, pages, (starts + shift, stops + shift), skipped[:, None] * widths, sizes)
    return dataclasses.replace(made, is_cut=table.cut_ones[pages] | (lost > 0))


def narrowed(
    table: PageTable,
    pages: Int64s,
    rows: Intervals,
    skips: Int64s,
    sizes: Int64s,
    vectors: Int64s | slice = _ALL,
) -> PageTable:
    """Make pages with these `rows` out of parts of some pages' `vectors`.

    By page and then by vector, a part starts after `skips` bytes and has `sizes` of them.
    """
    whole = _pages_of(table, pages, rows, vectors)
    made = dataclasses.replace(whole, payloads=whole.payloads + skips, sizes=sizes)
    if not isinstance(table, EncodedTable):
        return made
    assert isinstance(made, EncodedTable)
    beneath = _pages_of(table.beneath, pages, rows, vectors)
    shares = sizes / whole.sizes.clip(1)  # the stored sizes serve estimates alone
    return dataclasses.replace(
        made,
        beneath=dataclasses.replace(beneath, sizes=(beneath.sizes * shares).astype(np.int64)),
        stretches=table.stretches[pages][:, vectors],
        skips=table.skips[pages][:, vectors] + skips,
    )


def _pages_of(
    table: PageTable, pages: Int64s, rows: Intervals, vectors: Int64s | slice
) -> PageTable:
    bodies = table.bodies[vectors] if table.bodies.ndim == 3 else table.bodies
    return dataclasses.replace(
        table,
        starts=rows[0],
        stops=rows[1],
        bodies=bodies.take(pages, axis=-2),
        payloads=table.payloads[pages][:, vectors],
        sizes=table.sizes[pages][:, vectors],
        is_cut=None,
    )


def common_pages(tables: Sequence[PageTable]) -> Intervals:
    """Cut the rows that all tables have at the edges of the pages of each."""
    starts = np.unique(np.concatenate([table.starts for table in tables]))
    ends = (np.append(0, t.stops)[t.starts.searchsorted(starts, "right")] for t in tables)
    stops = np.min(list(ends), axis=0)
    return starts[starts < stops], stops[starts < stops]


def join_tables(tables: Sequence[PageTable], side_by_side: bool) -> PageTable:
    """Put the tables' pages one after another, or else the vectors of their equal pages together.

    Either all of them are encoded or none is.
    """
    if len(tables) == 1:
        return tables[0]
    axis, first = int(side_by_side), tables[0]
    file_shifts = edges_of(np.array([len(table.files) for table in tables]))[:-1]
    counts = [table.sizes.shape[axis] for table in tables]
    shifts = np.expand_dims(file_shifts.repeat(counts), 1 - axis)  # by page, then by vector
    if side_by_side or any(table.bodies.ndim == 3 for table in tables):
        bodies = np.concatenate([table.vector_bodies for table in tables], 1 - axis)
        bodies[..., EXTENT.file] += shifts.T
    else:
        bodies = np.concatenate([table.bodies for table in tables])
        bodies[:, EXTENT.file] += shifts[:, 0]
    cuts = [table.cut_ones for table in tables]
    made = dataclasses.replace(
        first,
        files=[file for table in tables for file in table.files],
        starts=first.starts if side_by_side else np.concatenate([t.starts for t in tables]),
        stops=first.stops if side_by_side else np.concatenate([t.stops for t in tables]),
        bodies=np.ascontiguousarray(bodies),
        payloads=np.concatenate([table.payloads for table in tables], axis),
        sizes=np.concatenate([table.sizes for table in tables], axis),
        is_cut=np.any(cuts, axis=0) if side_by_side else np.concatenate(cuts),
    )
    if not isinstance(made, EncodedTable):
        return made
    encoded = [table for table in tables if isinstance(table, EncodedTable)]
    stretches = np.concatenate([table.stretches for table in encoded], axis)
    stretches[..., STRETCH.file] += shifts
    return dataclasses.replace(
        made,
        beneath=join_tables([table.beneath for table in encoded], side_by_side),
        stretches=stretches,
        skips=np.concatenate([table.skips for table in encoded], axis),
    )
