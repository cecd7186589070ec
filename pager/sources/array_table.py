"""The table of pages of arrays in place, and the chunks that are worth decoding early for them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from .. import linux
from ..formats.index import Int64s
from ..formats.outside.arrays import Array, Chunked
from ..native.abi import EXTENT
from ..order.intervals import cut, edges_of, union
from ..sizes import MiB
from .chunks import Upcoming
from .computed import sliced_band_bytes
from .table import PageTable, landed_bytes

_LARGE_CHUNK_BYTES = 1 * MiB  # most that are no larger fit one of the pump's slices

Shard = dict[str, Array]


def chunked_parts(array: Array) -> list[Chunked]:
    return [part for part in array.parts() if isinstance(part, Chunked) and part.row_bytes]


def chunk_bytes(array: Chunked) -> int:
    return math.prod(map(min, array.chunks, array.shape)) * array.dtype.itemsize


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayTable(PageTable):
    """A table in which each vector has a file of its own, so `bodies` go by vector, then page."""

    shards: list[Shard]  # all of the source's
    shard_edges: Int64s
    names: Sequence[str]

    def cover(self, pages: Int64s, lows: Int64s, highs: Int64s) -> tuple[Int64s, Int64s]:
        extents = EXTENT.array(
            (lows.size,),
            file=self.bodies[:, pages, EXTENT.file].T.ravel(),
            offset=lows.ravel(),
            nbytes=(highs - lows).ravel(),
        )
        return extents, edges_of(landed_bytes(extents))[:-1].reshape(lows.shape)

    def first_extents(self, pages: Int64s, extents: Int64s) -> Int64s:
        return np.arange(len(pages)) * len(self.names)

    def upcoming(
        self, starts: Int64s, stops: Int64s, names: Sequence[str] | None = None
    ) -> Upcoming | None:
        """List the bands under these rows whose chunks are large enough to be decoded early."""
        if not self.takes_notices:
            return None
        packed, names = names is not None, self.names if names is None else names
        starts, stops, numbers = cut(starts, stops, self.shard_edges)
        found, band_bytes = [], 0
        for number in np.unique(numbers).tolist():
            shard, first = self.shards[number], int(self.shard_edges[number])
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
