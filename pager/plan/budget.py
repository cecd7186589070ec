"""How device memory is shared out, given what a reader wants and what it has to work with."""

from typing import NamedTuple

from ..formats.page import SECTOR_BYTES
from ..formats.streams import align_up
from ..order.shuffle import Shuffle
from ..remote import REQUESTS
from ..sizes import MiB
from ..sources.source import Traits
from ..transfer.prefetch import depth_for
from .estimates import Estimates
from .selection import Compression

_REQUEST_BYTES = 8 * MiB


class Demand(NamedTuple):
    """What a reader wants of a selection."""

    pass_rows: int  # that it takes in one pass
    reach_rows: int  # that its passes can come to, all together
    shuffle: Shuffle | None = None  # the one with the largest window that it will meet
    full: bool = False  # it has shuffle="full"
    numbered: bool = False  # its batches carry the rows' numbers
    compression: Compression = Compression()
    reach_compression: Compression = Compression()  # of the rows that it can come to
    window_bytes: int = 0  # its part of the loader's shuffle_bytes
    streams: int = 1  # each has slots of its own, and all share the kept rows
    is_shared: bool = False  # other streams share the arena, so no block exceeds `window_bytes`

    @property
    def most_bytes(self) -> int:
        return max(self.window_bytes, 1) * self.is_shared

    @property
    def is_weighted(self) -> bool:
        return bool(self.shuffle and self.shuffle.weights)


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


def has_room(demand: Demand, means: Means, slot_bytes: int, slots: int = 2) -> bool:
    """Whether `memory` holds so many slots for each stream."""
    nbytes = align_up(slot_bytes, 2 * MiB if slot_bytes >= MiB and slots > 1 else SECTOR_BYTES)
    return means.memory is None or means.memory >= slots * demand.streams * nbytes


def keeps_rows(estimates: Estimates, demand: Demand, means: Means) -> bool:
    """Whether `memory` would keep rows, which had best be packed so that it keeps the most."""
    return bool(
        keep_all(estimates, 2, demand, means) or share_out(estimates, 2, demand, means).kept_bytes
    )


def python_threads(traits: Traits, means: Means) -> int:
    return max(means.decoding_threads * traits.computed, REQUESTS * traits.remote)


def ahead_bytes(traits: Traits, compression: Compression, means: Means) -> int:
    """Work out how far ahead reading must be for each thread to have a chunk or a request."""
    threads = python_threads(traits, means)
    if traits.computed:
        return max(means.prefetch_bytes, traits.max_chunk_bytes * (threads + 4))
    stored_bytes = max(means.prefetch_bytes, threads * _REQUEST_BYTES)
    return int(stored_bytes / max(compression.overall, 1 / 3))


def depth_of(traits: Traits, estimates: Estimates, demand: Demand, means: Means) -> int:
    if demand.is_shared:
        return 2
    blocks = max(-(-demand.reach_rows // estimates.block_rows), 0 if demand.full else traits.pages)
    return depth_for(ahead_bytes(traits, demand.compression, means), estimates.block_bytes, blocks)


def keep_all(estimates: Estimates, depth: int, demand: Demand, means: Means) -> Budget | None:
    """Keep all rows in reach, if they fit beside two slots that need no room for a fetch."""
    slot_bytes = estimates.kept_block_bytes
    reach_bytes = estimates.reach_bytes(demand.reach_rows, demand.reach_compression)
    if means.memory is None or means.memory < reach_bytes + 2 * demand.streams * slot_bytes:
        return None
    return Budget(slot_bytes, depth, reach_bytes)


def share_out(
    estimates: Estimates, depth: int, demand: Demand, means: Means, slot_bytes: int = 0
) -> Budget:
    """Give the slots what they need, and keep rows in the rest if that is worth it."""
    memory, block_bytes = means.memory, slot_bytes or estimates.block_bytes
    if memory is None:
        return Budget(block_bytes, depth)
    reach_bytes = estimates.reach_bytes(demand.reach_rows, demand.reach_compression)
    if 8 * memory > reach_bytes:  # keeping a fair part saves more than reading far ahead does
        depth = min(depth, max(memory // 2 // max(block_bytes, 1), 2))
    # A GPU's arena grows in steps of 2 MiB.
    slots = align_up(
        depth * demand.streams * block_bytes, 2 * MiB if block_bytes >= MiB else SECTOR_BYTES
    )
    spare = min(memory - slots, reach_bytes)
    return Budget(block_bytes, depth, spare if spare >= min(block_bytes, reach_bytes // 32) else 0)
