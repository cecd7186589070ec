"""The route: how a reader's rows reach the arena. The order of rows never depends on it.

Choosing it is arithmetic on a selection's traits and view, and on the values given here. Nothing is
read, and the machine is not asked anything.
"""

import enum
import functools
from typing import NamedTuple

from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..order.shuffle import Shuffle
from ..remote import REQUESTS
from ..sizes import MiB
from ..sources.encoded import decoding_bytes
from ..sources.source import Traits
from ..transfer.prefetch import depth_for
from .columns import Columns
from .estimates import RUN_BYTES, Estimates
from .picking import MOST_ROWS, SORTED_BELOW_BYTES, can_pick, extra_bytes
from .selection import Compression, Selection

_REQUEST_BYTES = 8 * MiB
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


class Demand(NamedTuple):
    """What a reader wants of a selection."""

    pass_rows: int  # that it takes in one pass
    reach_rows: int  # that its passes can come to, all together
    shuffle: Shuffle | None = None  # the one with the largest window that it will meet
    full: bool = False  # it has shuffle="full"
    numbered: bool = False  # its batches carry the rows' numbers
    compression: Compression = Compression()
    reach_compression: Compression = Compression()  # of the rows that it can come to
    window_bytes: int = 0  # the loader's shuffle_bytes


class Means(NamedTuple):
    """What a reader has to work with."""

    memory: int | None
    prefetch_bytes: int  # how far ahead the device wants plain rows to be read
    decoding_threads: int
    mappable_bytes: int = 0  # the most that single rows may be taken from through mappings
    pins: bool = False  # the device may come to read pinned files by itself


class Budget(NamedTuple):
    """How device memory is shared out."""

    slot_bytes: int
    depth: int  # the blocks that are on their way at once
    kept_bytes: int = 0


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


def choose_route(selection: Selection, demand: Demand, means: Means) -> Route:
    """Choose a loader's route. For a shuffle, the selection must be in storage order."""
    traits, shuffle = selection.traits, demand.shuffle
    estimate = functools.partial(
        Estimates, selection, demand.compression, index=demand.numbered, shuffle=shuffle
    )
    estimates, gap_rows = estimate(packed=demand.full and traits.encoded), 0
    is_scattered = estimates.packed and len(selection.view.firsts) > 1 and not demand.full
    view = selection.view
    if is_scattered and view.is_plain and view.is_ascending and not traits.computed:
        bridged = estimate(gap_rows=selection.gap_rows)
        if (
            not bridged.packed
            and _has_room(means, bridged.block_bytes)
            and not _keeps(estimates, demand, means)
        ):
            estimates, gap_rows = bridged, selection.gap_rows
    depth = 2 if shuffle else _depth(traits, estimates, demand, means)
    budget = _keep_all(estimates, depth, demand, means)
    if demand.full and not budget:  # if the device keeps all rows, they are one window
        return _single_rows(selection, demand, means)
    budget = budget or _share_out(estimates, depth, demand, means)

    sectors, is_plain = not estimates.packed, selection.view.is_plain and not gap_rows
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
        _python_threads(traits, means),
        warms=revisits and sectors and traits.checksummed and not traits.needs_python,
        gap_rows=gap_rows,
    )
    return (
        _for_scattered_rows(route, selection, demand, means)
        if is_scattered and not sectors
        else route
    )


def _for_scattered_rows(route: Route, selection: Selection, demand: Demand, means: Means) -> Route:
    """Improve a route that would read and verify a sector for each run of a thin subset."""
    if _can_map(selection, means):
        return _with_picking(route._replace(mapped=True), selection, demand, means)
    if demand.shuffle or selection.view.is_ascending or route.budget.kept_bytes:
        return route
    least = min(demand.window_bytes, selection.nbytes(demand.pass_rows))
    if means.memory is not None:
        least = min(least, means.memory // 4)
    estimates = _packed(selection, demand, least, sorts=True)
    if not _has_room(means, estimates.block_bytes):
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
        estimates = _packed(selection, demand, min(least, (means.memory or 4 * least) // 4))
        if estimates.block_rows > rows:
            rows, nbytes = estimates.block_rows, estimates.block_bytes
            depth = _depth(selection.traits, estimates, demand, means)
    nbytes += extra_bytes(rows, selection.traits.pages, len(selection.fields))
    if not _has_room(means, nbytes):
        return route
    budget = Budget(nbytes, depth)
    return route._replace(block_rows=rows, block_bytes=nbytes, budget=budget, picks=True)


def choose_lookup_route(selection: Selection, hot_rows: int, means: Means) -> Route:
    """Choose the route of a `Lookup`, whose `memory` is all for keeping `hot_rows`."""
    estimates = Estimates(selection, Compression(), packed=True, least_bytes=8 * MiB)
    rows, columns = estimates.block_rows, len(Columns(selection.fields))
    nbytes = estimates.block_bytes + align_up(rows * RUN_BYTES, SECTOR_BYTES) + SECTOR_BYTES
    hot_bytes = selection.nbytes(hot_rows) + (columns + 1) * SECTOR_BYTES
    is_exact = selection.is_dense or hot_rows == selection.view.rows == selection.source.rows
    memory = (means.memory or 0) if hot_rows else 0
    most = hot_bytes if is_exact else hot_rows * selection.longest_row_bytes + hot_bytes
    mapped = _can_map(selection, means)
    return Route(
        Cut.SINGLE_ROWS,
        True,
        rows,
        nbytes,
        Budget(nbytes, 2, min(memory, most)),
        _python_threads(selection.traits, means),
        mapped=mapped,
        picks=mapped and means.pins and can_pick(selection),
    )


def choose_page_route(selection: Selection, compression: Compression, means: Means) -> Route:
    """Choose the route of `pages()`, which packs all rows that do not make a whole page."""
    view, traits = selection.view, selection.traits
    estimates = Estimates(selection, compression, packed=bool(view.along))
    in_pages = view.is_plain and not estimates.packed
    slot_bytes = traits.max_page_bytes
    if in_pages and traits.encoded:
        stretches = len(Columns(selection.fields))
        slot_bytes = decoding_bytes(slot_bytes, stretches) + traits.max_encoded_bytes
    is_whole = in_pages and len(view.firsts) == 1 and view.rows == selection.source.rows
    if view.rows and not is_whole:
        slot_bytes = max(slot_bytes, Estimates(selection, compression, packed=True).block_bytes)
    blocks = traits.pages if in_pages else -(-view.rows // estimates.block_rows)
    depth = depth_for(_ahead_bytes(traits, compression, means), slot_bytes, blocks)
    return Route(
        Cut.PAGES if in_pages else Cut.RUNS,
        not in_pages,
        estimates.block_rows,
        slot_bytes,
        Budget(slot_bytes, depth),
        _python_threads(traits, means),
    )


def _single_rows(selection: Selection, demand: Demand, means: Means) -> Route:
    # Planning a block costs the loop the same time whatever its size.
    least = min(means.prefetch_bytes // 4, selection.nbytes(demand.pass_rows) // 64)
    if means.memory is not None:
        least = min(least, means.memory // 8)
    estimates = _packed(selection, demand, least)
    depth = _depth(selection.traits, estimates, demand, means)
    budget = _share_out(estimates, depth, demand, means)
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
        sorts=sorts,
    )


def _can_map(selection: Selection, means: Means) -> bool:
    is_cacheable = 0 < selection.spanned_bytes <= means.mappable_bytes
    return is_cacheable and selection.traits.mappable


def _has_room(means: Means, slot_bytes: int) -> bool:
    return means.memory is None or means.memory >= 2 * align_up(
        slot_bytes, 2 * MiB if slot_bytes >= MiB else SECTOR_BYTES
    )


def _keeps(estimates: Estimates, demand: Demand, means: Means) -> bool:
    """Whether `memory` would keep rows, which had best be packed so that it keeps the most."""
    return bool(
        _keep_all(estimates, 2, demand, means) or _share_out(estimates, 2, demand, means).kept_bytes
    )


def _python_threads(traits: Traits, means: Means) -> int:
    return max(means.decoding_threads * traits.computed, REQUESTS * traits.remote)


def _ahead_bytes(traits: Traits, compression: Compression, means: Means) -> int:
    """Work out how far ahead reading must be for each thread to have a chunk or a request."""
    threads = _python_threads(traits, means)
    if traits.computed:
        return max(means.prefetch_bytes, traits.max_chunk_bytes * (threads + 4))
    stored_bytes = max(means.prefetch_bytes, threads * _REQUEST_BYTES)
    return int(stored_bytes / max(compression.overall, 1 / 3))


def _depth(traits: Traits, estimates: Estimates, demand: Demand, means: Means) -> int:
    blocks = max(-(-demand.reach_rows // estimates.block_rows), 0 if demand.full else traits.pages)
    ahead_bytes = _ahead_bytes(traits, demand.compression, means)
    return depth_for(ahead_bytes, estimates.block_bytes, blocks)


def _keep_all(estimates: Estimates, depth: int, demand: Demand, means: Means) -> Budget | None:
    """Keep all rows in reach, if they fit beside two slots that need no room for a fetch."""
    slot_bytes = estimates.kept_block_bytes
    reach_bytes = estimates.reach_bytes(demand.reach_rows, demand.reach_compression)
    if means.memory is None or means.memory < reach_bytes + 2 * slot_bytes:
        return None
    return Budget(slot_bytes, depth, reach_bytes)


def _share_out(estimates: Estimates, depth: int, demand: Demand, means: Means) -> Budget:
    """Give the slots what they need, and keep rows in the rest if that is worth it."""
    memory, block_bytes = means.memory, estimates.block_bytes
    if memory is None:
        return Budget(block_bytes, depth)
    reach_bytes = estimates.reach_bytes(demand.reach_rows, demand.reach_compression)
    if 8 * memory > reach_bytes:  # keeping a fair part saves more than reading far ahead does
        depth = min(depth, max(memory // 2 // max(block_bytes, 1), 2))
    # A GPU's arena grows in steps of 2 MiB.
    slots = align_up(depth * block_bytes, 2 * MiB if block_bytes >= MiB else SECTOR_BYTES)
    spare = min(memory - slots, reach_bytes)
    return Budget(block_bytes, depth, spare if spare >= min(block_bytes, reach_bytes // 32) else 0)
