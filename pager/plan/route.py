"""The route: how a reader's rows reach the arena. The order of rows never depends on it.

Choosing it is arithmetic on a selection's traits and view, and on the values given here. Nothing is
read, and the machine is not asked anything.
"""

import enum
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
from .estimates import Estimates
from .selection import Compression, Selection

_REQUEST_BYTES = 8 * MiB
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


class Means(NamedTuple):
    """What a reader has to work with."""

    memory: int | None
    prefetch_bytes: int  # how far ahead the device wants plain rows to be read
    decoding_threads: int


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


def choose_route(selection: Selection, demand: Demand, means: Means) -> Route:
    """Choose a loader's route. For a shuffle, the selection must be in storage order."""
    traits, shuffle = selection.traits, demand.shuffle
    estimates = Estimates(
        selection,
        demand.compression,
        index=demand.numbered,
        shuffle=shuffle,
        packed=demand.full and traits.encoded,
    )
    depth = 2 if shuffle else _depth(traits, estimates, demand, means)
    budget = _keep_all(estimates, depth, demand, means)
    if demand.full and not budget:  # if the device keeps all rows, they are one window
        return _single_rows(selection, demand, means)
    budget = budget or _share_out(estimates, depth, demand, means)

    sectors = not estimates.packed
    if shuffle:
        cut = Cut.WINDOWS
    elif sectors and selection.view.is_plain and selection.is_dense and not budget.kept_bytes:
        cut = Cut.PAGES
    else:
        cut = Cut.RUNS
    revisits = shuffle is not None and shuffle.largest_window < demand.reach_rows
    return Route(
        cut,
        estimates.packed,
        estimates.block_rows,
        estimates.block_bytes,
        budget,
        _python_threads(traits, means),
        warms=revisits and sectors and traits.checksummed and not traits.needs_python,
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
    estimates = Estimates(
        selection, demand.compression, index=demand.numbered, packed=True, least_bytes=least
    )
    depth = _depth(selection.traits, estimates, demand, means)
    budget = _share_out(estimates, depth, demand, means)
    if budget.kept_bytes < selection.nbytes() * _SHARE_WORTH_KEEPING:
        budget = budget._replace(kept_bytes=0)
    via_ram = selection.view.rows > 0 and not selection.traits.mappable
    sizes = estimates.block_rows, estimates.block_bytes
    return Route(Cut.SINGLE_ROWS, True, *sizes, budget, via_ram=via_ram)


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
