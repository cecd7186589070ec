"""The route: how a reader's rows reach the arena. The order of rows never depends on it.

Choosing it is arithmetic on a selection's traits and view, and on the values given here. Nothing is
read, and the machine is not asked anything.
"""

import enum
import functools
from typing import Any, NamedTuple

from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..sizes import MiB
from ..sources.encoded import decoding_bytes
from ..transfer.prefetch import depth_for
from .budget import (
    Budget,
    Demand,
    Means,
    ahead_bytes,
    depth_of,
    has_room,
    keep_all,
    keeps_rows,
    python_threads,
    share_out,
)
from .columns import Columns
from .estimates import LINE_BYTES, RUN_BYTES, Estimates
from .picking import MOST_ROWS, SORTED_BELOW_BYTES, can_pick, extra_bytes
from .selection import Compression, Selection

_PLANNED_BYTES, _MOST_PLANNED_WINDOWS = 256 * MiB, 16
# The GPU picks narrow rows at the speed of the link only if they lie close together, so a block has
# this share of the bytes that they are spread over.
_PICKED_SHARE, _MOST_PICKED_BYTES = 1 / 16, 512 * MiB
# Telling kept rows from the others in a full shuffle costs the loop's thread time for every row.
_SHARE_WORTH_KEEPING = 0.25


class Cut(enum.Enum):
    """What makes one block."""

    PAGES = "a page, as it is stored"
    RUNS = "about a page of consecutive rows of the view"
    WINDOWS = "a window of a shuffle, which the device mixes"
    SINGLE_ROWS = "rows that the host picks from mappings, in their final order"


class Route(NamedTuple):
    cut: Cut
    packed: bool  # the host gathers the rows; otherwise whole sectors travel untouched
    block_rows: int
    block_bytes: int
    budget: Budget
    python_threads: int = 0  # the pump's readers that are to call Python
    via_ram: bool = False  # the rows are first copied into RAM, as their files cannot be mapped
    warms: bool = False  # pages are visited often enough to read their narrow parts early
    gap_rows: int = 0  # sectors are read on across gaps of so many rows, which the device drops
    mapped: bool = False  # packed rows come from mappings, and each sector is verified only once
    picks: bool = False  # the GPU picks packed rows by itself, once their files are pinned
    sorts: bool = False  # a block's rows are packed in storage order, and the device reorders them
    windows_at_once: int = 1  # that are planned together


def choose_route(selection: Selection, demand: Demand, means: Means) -> Route:
    """Choose a loader's route. For a shuffle, the selection must be laid out for it."""
    is_cut_anywhere = selection.view.line and (demand.full or not demand.shuffle)
    if not is_cut_anywhere or means.memory is None:
        return _route_for(selection, demand, means)
    # Packed rows can be cut into blocks anywhere, so a small `memory` only makes those small.
    if (most := means.memory // demand.streams // 4) >= LINE_BYTES:
        return _route_for(selection, demand, means)
    most = min(most, demand.most_bytes or most)
    while True:
        route = _route_for(selection, demand._replace(window_bytes=most, is_shared=True), means)
        if has_room(demand, means, route.budget.slot_bytes, 1) or most <= selection.nbytes(1):
            return route
        most //= 2


def _route_for(selection: Selection, demand: Demand, means: Means) -> Route:
    if demand.is_weighted:
        return _weighted(selection, demand, means)
    traits, shuffle = selection.traits, demand.shuffle
    estimate = functools.partial(
        Estimates,
        selection,
        demand.compression,
        index=demand.numbered,
        shuffle=shuffle,
        most_bytes=demand.most_bytes,
    )
    # With no fields, as when all are read on the host, there are no sectors but only row numbers.
    estimates = estimate(packed=(demand.full and traits.encoded) or not selection.fields)
    gap_rows = 0
    is_scattered = estimates.packed and len(selection.view.firsts) > 1 and not demand.full
    view = selection.view
    if is_scattered and view.is_plain and view.is_ascending and not traits.computed:
        bridged = estimate(gap_rows=selection.gap_rows)
        if (
            not bridged.packed
            and has_room(demand, means, bridged.block_bytes)
            and not keeps_rows(estimates, demand, means)
        ):
            estimates, gap_rows = bridged, selection.gap_rows
    depth = 2 if shuffle else depth_of(traits, estimates, demand, means)
    budget = keep_all(estimates, depth, demand, means)
    if demand.full and not budget:  # if the device keeps all rows, they are one window
        return _single_rows(selection, demand, means)
    budget = budget or share_out(estimates, depth, demand, means)
    if shuffle and shuffle.overlap > 1 and not has_room(demand, means, budget.slot_bytes, 1):
        return _in_pieces(selection, demand, means)

    sectors, is_plain = (
        not estimates.packed,
        view.is_plain and not (gap_rows or estimates.cuts_pages),
    )
    if shuffle:
        cut = Cut.WINDOWS
    elif sectors and is_plain and selection.is_dense and not budget.kept_bytes:
        cut = Cut.PAGES
    else:
        cut = Cut.RUNS
    revisits = shuffle is not None and shuffle.largest_window < demand.reach_rows
    route = Route(
        cut,
        estimates.packed,
        estimates.block_rows,
        estimates.block_bytes,
        budget,
        python_threads(traits, means),
        warms=revisits and sectors and traits.checksummed and not traits.needs_python,
        gap_rows=estimates.gap_rows if sectors else 0,
    )
    is_simple = selection.is_dense and not (view.along or traits.needs_python or budget.kept_bytes)
    if shuffle and sectors and is_simple and not gap_rows:
        at_once = min(_PLANNED_BYTES // max(estimates.block_bytes, 1), _MOST_PLANNED_WINDOWS)
        route = route._replace(windows_at_once=max(at_once, 1))
    return (
        _for_scattered_rows(route, selection, demand, means)
        if is_scattered and not sectors
        else route
    )


def _weighted(selection: Selection, demand: Demand, means: Means) -> Route:
    """Weighted rows are thinly spread and repeat, so each is packed or picked by itself."""
    if demand.full:
        return _single_rows(selection, demand, means)
    options: dict[str, Any] = {"index": demand.numbered, "shuffle": demand.shuffle, "packed": True}
    estimates = Estimates(selection, demand.compression, **options)
    rows, nbytes = estimates.block_rows, estimates.block_bytes
    listed_bytes = nbytes + align_up(rows * RUN_BYTES, SECTOR_BYTES)  # with a run for every row
    budget = share_out(estimates, 2, demand, means, listed_bytes)
    mapped, keeps = _can_map(selection, means), budget.kept_bytes
    if keeps < selection.nbytes() * _SHARE_WORTH_KEEPING:
        budget, keeps = Budget(nbytes, 2), 0
    sorts = not (mapped or keeps) and has_room(demand, means, listed_bytes, 1)
    budget = Budget(listed_bytes, 2) if sorts else budget
    threads = python_threads(selection.traits, means)
    route = Route(Cut.WINDOWS, True, rows, budget.slot_bytes, budget, threads, sorts=sorts)
    return _with_picking(route._replace(mapped=True), selection, demand, means) if mapped else route


def _in_pieces(selection: Selection, demand: Demand, means: Means) -> Route:
    """Bring windows that `memory` cannot hold as single rows.

    This is for overlapping rows alone, whose windows take far less in a version 1 state's order. A
    budget that is enough for that order must not be refused for the other.
    """
    assert means.memory is not None
    demand = demand._replace(window_bytes=means.memory // demand.streams // 4, is_shared=True)
    estimates = _packed(selection, demand, 0)
    rows, nbytes = estimates.block_rows, estimates.block_bytes
    threads, mapped = python_threads(selection.traits, means), _can_map(selection, means)
    return Route(Cut.WINDOWS, True, rows, nbytes, Budget(nbytes, 2), threads, mapped=mapped)


def _for_scattered_rows(route: Route, selection: Selection, demand: Demand, means: Means) -> Route:
    """Improve a route that would read and verify a sector for each run of a thin subset."""
    if _can_map(selection, means):
        return _with_picking(route._replace(mapped=True), selection, demand, means)
    if demand.shuffle or selection.view.is_ascending or route.budget.kept_bytes:
        return route
    least = min(demand.window_bytes, selection.nbytes(demand.pass_rows))
    if means.memory is not None:
        least = min(least, means.memory // demand.streams // 4)
    estimates = _packed(selection, demand, least, sorts=True)
    if not has_room(demand, means, estimates.block_bytes):
        return route
    rows, nbytes = estimates.block_rows, estimates.block_bytes
    return route._replace(block_rows=rows, block_bytes=nbytes, budget=Budget(nbytes, 2), sorts=True)


def _with_picking(route: Route, selection: Selection, demand: Demand, means: Means) -> Route:
    """Make room for the GPU to pick mapped rows, if it can and `memory` allows."""
    if not (means.pins and can_pick(selection)) or route.budget.kept_bytes:
        return route
    rows, nbytes, depth = route.block_rows, route.block_bytes, route.budget.depth
    is_sorted = route.cut is Cut.WINDOWS or (route.cut is Cut.RUNS and selection.view.is_ascending)
    if not is_sorted and selection.nbytes(1) < SORTED_BELOW_BYTES:
        least = min(int(selection.spanned_bytes * _PICKED_SHARE), _MOST_PICKED_BYTES)
        least = min(least, selection.nbytes(min(demand.pass_rows // 2, MOST_ROWS // 2)))
        if means.memory is not None:
            least = min(least, means.memory // demand.streams // 4)
        estimates = _packed(selection, demand, least)
        if estimates.block_rows > rows:
            rows, nbytes = estimates.block_rows, estimates.block_bytes
            depth = depth_of(selection.traits, estimates, demand, means)
    nbytes += extra_bytes(rows, selection.traits.pages, len(selection.fields))
    if not has_room(demand, means, nbytes):
        return route
    budget = Budget(nbytes, depth)
    return route._replace(block_rows=rows, block_bytes=nbytes, budget=budget, picks=True)


def choose_lookup_route(selection: Selection, hot_rows: int, means: Means) -> Route:
    """Choose the route of a `Lookup`, whose `memory` is all for keeping `hot_rows`."""
    estimates = Estimates(selection, Compression(), packed=True, least_bytes=8 * MiB)
    rows, columns = estimates.block_rows, len(selection.columns())
    nbytes = estimates.block_bytes + align_up(rows * RUN_BYTES, SECTOR_BYTES) + SECTOR_BYTES
    hot_bytes = selection.nbytes(hot_rows) + (columns + 1) * SECTOR_BYTES
    is_whole = hot_rows == selection.view.rows == selection.source.rows and not selection.view.line
    is_exact = selection.has_dense_rows or is_whole
    memory = (means.memory or 0) if hot_rows else 0
    most = hot_bytes if is_exact else hot_rows * selection.longest_row_bytes + hot_bytes
    mapped = _can_map(selection, means)
    return Route(
        Cut.SINGLE_ROWS,
        True,
        rows,
        nbytes,
        Budget(nbytes, 2, min(memory, most)),
        python_threads(selection.traits, means),
        mapped=mapped,
        picks=mapped and means.pins and can_pick(selection),
    )


def choose_page_route(selection: Selection, compression: Compression, means: Means) -> Route:
    """Choose the route of `pages()`, which packs all rows that do not make a whole page."""
    view, traits = selection.view, selection.traits
    most_bytes = (means.memory or 0) // 4 if view.line else 0
    packed = not view.counts_source_rows
    estimates = Estimates(selection, compression, packed=packed, most_bytes=most_bytes)
    in_pages = view.is_plain and not estimates.packed
    slot_bytes = traits.max_page_bytes
    if in_pages and traits.encoded:
        stretches = len(Columns(selection.fields))
        slot_bytes = decoding_bytes(slot_bytes, stretches) + traits.max_encoded_bytes
    is_whole = in_pages and len(view.firsts) == 1 and view.rows == selection.source.rows
    if view.line:
        slot_bytes = estimates.block_bytes
    elif view.rows and not is_whole:
        slot_bytes = max(slot_bytes, Estimates(selection, compression, packed=True).block_bytes)
    blocks = traits.pages if in_pages else -(-view.rows // estimates.block_rows)
    depth = depth_for(ahead_bytes(traits, compression, means), slot_bytes, blocks)
    return Route(
        Cut.PAGES if in_pages else Cut.RUNS,
        not in_pages,
        estimates.block_rows,
        slot_bytes,
        Budget(slot_bytes, depth),
        python_threads(traits, means),
    )


def _single_rows(selection: Selection, demand: Demand, means: Means) -> Route:
    # Planning a block costs the loop the same time whatever its size.
    least = min(means.prefetch_bytes // 4, selection.nbytes(demand.pass_rows) // 64)
    if means.memory is not None:
        least = min(least, means.memory // demand.streams // 8)
    estimates = _packed(selection, demand, least)
    depth = depth_of(selection.traits, estimates, demand, means)
    budget = share_out(estimates, depth, demand, means)
    if budget.kept_bytes < selection.nbytes() * _SHARE_WORTH_KEEPING:
        budget = budget._replace(kept_bytes=0)
    via_ram = selection.view.rows > 0 and not selection.traits.mappable
    sizes = estimates.block_rows, estimates.block_bytes
    route = Route(Cut.SINGLE_ROWS, True, *sizes, budget, via_ram=via_ram, mapped=True)
    return _with_picking(route, selection, demand, means)


def _packed(
    selection: Selection, demand: Demand, least_bytes: int, sorts: bool = False
) -> Estimates:
    return Estimates(
        selection,
        demand.compression,
        index=demand.numbered,
        packed=True,
        least_bytes=least_bytes,
        most_bytes=demand.most_bytes,
        sorts=sorts,
    )


def _can_map(selection: Selection, means: Means) -> bool:
    is_cacheable = 0 < selection.spanned_bytes <= means.mappable_bytes
    return is_cacheable and selection.traits.mappable
