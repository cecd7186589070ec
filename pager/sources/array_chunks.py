"""The chunks of arrays in place, and those that are worth decoding early."""

import math
from collections.abc import Sequence

import numpy as np

from .. import linux
from ..formats.index import Int64s
from ..formats.outside.arrays import Array, Chunked
from ..order.intervals import cut, union
from ..sizes import MiB
from .chunks import Upcoming
from .computed import sliced_band_bytes

_LARGE_CHUNK_BYTES = 1 * MiB  # most that are no larger fit one of the pump's slices

Shard = dict[str, Array]


def chunked_parts(array: Array) -> list[Chunked]:
    return [part for part in array.parts() if isinstance(part, Chunked) and part.row_bytes]


def chunk_bytes(array: Chunked) -> int:
    return math.prod(map(min, array.chunks, array.shape)) * array.dtype.itemsize


def upcoming(
    shards: list[Shard],
    shard_edges: Int64s,
    all_names: Sequence[str],
    starts: Int64s,
    stops: Int64s,
    names: Sequence[str] | None,
) -> Upcoming:
    """List the bands under these rows whose chunks are large enough to be decoded early."""
    packed, names = names is not None, all_names if names is None else names
    starts, stops, numbers = cut(starts, stops, shard_edges)
    found, band_bytes = [], 0
    for number in np.unique(numbers).tolist():
        shard, first = shards[number], int(shard_edges[number])
        lows, highs = starts[numbers == number] - first, stops[numbers == number] - first
        parts = dict.fromkeys(part for name in names for part in chunked_parts(shard[name]))
        band_bytes = max(band_bytes, sum(part.band_bytes for part in parts))
        sliced = [] if packed else list(filter(sliced_band_bytes, shard.values()))
        for part in parts:
            if chunk_bytes(part) > _LARGE_CHUNK_BYTES and part not in sliced:
                height = part.chunks[0]
                bands = union(lows // height, (highs - 1) // height + 1)
                for low, high in zip(*bands, strict=True):
                    found += [(first + at * height, part, at) for at in range(low, high)]
    found.sort(key=lambda each: each[0])
    return Upcoming([each[1:] for each in found], min(band_bytes, linux.available_ram() // 4))
