"""Makes the selection of `pack`: it reads where the ragged rows lie, and lays them out."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..casts import Changed, cast_exactly
from ..errors import SchemaError
from ..formats.dtypes import DTYPES
from ..formats.index import Int64s
from ..formats.limits import MAX_COUNT
from ..formats.schema import Field, field_vectors
from ..native import _core
from ..order.intervals import interval
from ..order.line import COMPUTED, LONGEST_DOCUMENT, Entries, Shape, lay_out
from ..order.runs import portions
from ..order.view import View
from ..sizes import parse_count
from ..sources.items import Digests, ItemPages, Items
from .on_host import measured
from .selection import Selection
from .viewed import as_source

_DIGESTS = ("fingerprint", "lineage")
_MODES = ("concat", "best_fit")
_LONGEST_ROW = (1 << 31) - 1  # seq_lengths are int32


class _OutOfStep(Exception):
    """No one numbering of items fits all fields. They may differ only in rows that are left out."""


def pack(
    selection: Selection, length: int, mode: str, overlap: int, fill: Any, seed: int | None
) -> Selection:
    fields = selection.viewed_fields
    shape = _shape(length, mode, overlap, seed)
    _check_fields(fields, shape.length)
    fills = _fills(fill, fields)
    digests = Digests(*(functools.partial(_digest, selection, kind) for kind in _DIGESTS))
    with contextlib.suppress(_OutOfStep):
        return _packed(selection, shape, fills, digests)
    _check_lengths(selection)
    return _packed(as_source(selection), shape, fills, digests)


def _shape(length: int, mode: str, overlap: int, seed: int | None) -> Shape:
    length, overlap = parse_count(length, "length", 1), parse_count(overlap, "overlap")
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f'mode must be "concat" or "best_fit", not {mode!r}')
    if length > _LONGEST_ROW:
        raise ValueError(f"length must be at most {_LONGEST_ROW}, not {length}")
    if overlap and mode == "best_fit":
        raise ValueError('mode="best_fit" takes no overlap, since it keeps rows whole')
    if overlap >= length:
        raise ValueError(f"overlap={overlap} must be less than length={length}")
    seed = None if seed is None else parse_count(seed, "seed", None)
    return Shape(length, mode == "best_fit", overlap, seed)


def _check_fields(fields: Mapping[str, Field], length: int) -> None:
    ragged = [name for name, f in fields.items() if f.kind == "ragged" and name not in COMPUTED]
    remedy = f"keep only those that can be packed with select({ragged})"
    if not ragged:
        remedy = (
            "select cannot help, as no field can be packed. One stream of tokens has windows(), "
            'and pager.convert(ds, path, kinds={name: "ragged"}) makes rows of one length ragged'
        )
    for name, field in fields.items():
        if field.kind != "ragged":
            raise SchemaError(f"pack needs ragged fields, and {name!r} is {field.kind}; {remedy}")
        if name in COMPUTED:
            raise SchemaError(f"pack makes a field {name!r}, and there is one already; {remedy}")
        if length * field_vectors(field)[1].width > MAX_COUNT:
            raise ValueError(f"rows of {length} items of field {name!r} are too large")


def _fills(fill: Any, fields: Mapping[str, Field]) -> dict[str, bytes]:
    is_by_field = isinstance(fill, Mapping)
    given = dict.fromkeys(fields, 0) | dict(fill) if is_by_field else dict.fromkeys(fields, fill)
    fills = {}
    for name, value in given.items():
        if name not in fields:
            raise ValueError(f"fill names {name!r}, but the fields are {list(fields)}")
        fills[name] = _element(value, name, fields[name])
    return fills


def _element(fill: Any, name: str, field: Field) -> bytes:
    is_scalar = isinstance(fill, np.generic) and fill.dtype.name in DTYPES
    if not (is_scalar or isinstance(fill, numbers.Number)):
        raise TypeError(f"fill takes a number, or a dict of them by field, not {fill!r:.60}")
    remedy = "A dict gives each field its own fill, and segment_ids tell which items are fill"
    if field.categories and fill not in range(-1, len(field.categories)):
        raise ValueError(f"fill={fill} is no code of field {name!r}, and not -1 either. {remedy}")
    with contextlib.suppress(Changed, OverflowError):
        element = cast_exactly(np.array([fill]), field.dtype, rounding=True)
        if element[0] == element[0] or fill != fill:  # some dtypes make NaN of infinity
            return element.tobytes()
    raise ValueError(f"fill={fill} is no {field.dtype}, which field {name!r} is. {remedy}")


def _packed(
    selection: Selection, shape: Shape, fills: dict[str, bytes], digests: Digests
) -> Selection:
    items = Items(selection.source, list(selection.fields), _item_pages(selection), digests)
    line = lay_out(_documents(selection, items), shape, fills, items.rows)
    view = dataclasses.replace(View.of(*interval(0, line.rows)), line=line)
    return Selection(items, items.fields, view)


def _digest(selection: Selection, kind: str, name: str) -> object:
    return getattr(selection.with_fields([name]), kind)


def _rows_of(selection: Selection, view: View) -> tuple[Int64s, Int64s, Int64s]:
    """Read the first row of each row's page, and by field its offset and its length."""
    stored, _ = measured(selection, view)
    assert stored.layout.item_index is not None
    before, places = stored.layout.item_index.swapaxes(0, 1)
    segments = (places[0, :-1].view(np.uint64) >> _core.PLACE_BITS).view(np.int64)
    offsets = places[:, :-1] & (1 << _core.PLACE_BITS) - 1
    return stored.page_starts[segments], offsets, np.diff(before)


def _item_pages(selection: Selection) -> ItemPages:
    widths = np.array([field_vectors(field)[1].width for field in selection.fields.values()])
    starts = stops = np.empty(0, np.int64)
    lows = highs = np.empty((0, len(widths)), np.int64)
    if selection.view.rows:
        low, high = selection.view.source_bounds
        table = selection.table(*interval(low, high))
        within = (table.starts < high) & (table.stops > low)
        starts, stops = table.starts[within], table.stops[within]
        highs = table.sizes[within][:, 1::2] // widths
        lows = np.zeros_like(highs)
        is_cut = table.cut_ones[within] | (starts < low) | (stops > high)
        if is_cut.any():
            firsts, lasts = starts[is_cut].clip(low), stops[is_cut].clip(None, high) - 1
            lows[is_cut] = _rows_of(selection, View.of(firsts, firsts + 1))[1].T
            _, offsets, lengths = _rows_of(selection, View.of(lasts, lasts + 1))
            highs[is_cut] = (offsets + lengths).T
    counts = highs - lows
    if (counts != counts[:, :1]).any() or (counts < 0).any():
        raise _OutOfStep
    some = counts[:, 0] > 0
    return ItemPages(starts[some], stops[some], counts[some, 0], lows[some])


def _documents(selection: Selection, items: Items) -> Iterator[Entries]:
    """Yield the rows that are not empty, a portion at a time."""
    for part in portions(selection.view.rows):
        view = selection.view.between(part.start, part.stop)
        page_starts, offsets, lengths = _rows_of(selection, view)
        if (lengths != lengths[0]).any():
            raise _OutOfStep
        for row in np.flatnonzero(lengths[0] > LONGEST_DOCUMENT):
            raise ValueError(
                f"row {part.start + row} has {lengths[0, row]:,} items, and pack takes at most "
                f"{LONGEST_DOCUMENT:,} in one; write them as a dense field, and use windows()"
            )
        some = np.flatnonzero(lengths[0])
        pages = items.pages.starts.searchsorted(page_starts[some])
        if (pages == len(items.pages.starts)).any():
            raise _OutOfStep
        skipped = offsets[:, some] - items.pages.lows[pages].T
        is_within = (skipped[0] >= 0) & (skipped[0] + lengths[0, some] <= items.pages.counts[pages])
        if (skipped != skipped[0]).any() or not is_within.all():
            raise _OutOfStep
        yield Entries(items.edges[pages] + skipped[0], lengths[0, some])


def _check_lengths(selection: Selection) -> None:
    names = list(selection.fields)
    for part in portions(selection.view.rows):
        lengths = _rows_of(selection, selection.view.between(part.start, part.stop))[2]
        for row, field in np.argwhere((lengths != lengths[0]).T)[:1].tolist():
            raise SchemaError(
                f"pack needs fields of one length in each row, but in row {part.start + row} "
                f"{names[0]!r} has {lengths[0, row]} items and {names[field]!r} has "
                f"{lengths[field, row]}; keep only those that belong together with select"
            )
