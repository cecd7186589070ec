"""One page: a run of vectors that fills whole sectors, then a trailer with each sector's sum.

Checksums follow sectors rather than fields or rows. So any byte range can be verified by reading
the sectors it touches, which is also what `O_DIRECT` asks for.
"""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._crc32c import crc32c, crc32c_sectors
from .streams import AlignedWriteStream, align_up, write_vec

SECTOR_BYTES = 4096
VECTOR_ALIGNMENT = 256
SUM_BYTES = 4


@dataclasses.dataclass(frozen=True)
class EncodedPage:
    """A page as pieces to write end to end. They refer to the vectors' own memory."""

    pieces: list[memoryview]
    payload_offsets: list[int]  # from the start of the file
    body_bytes: int
    trailer_crc: int


def sector_tags(salt: int, first_sector: int, count: int) -> NDArray[np.uint32]:
    """What is XORed into each sector's CRC to tie the sector to its file and its place there."""
    first = salt + first_sector
    return np.arange(first, first + count, dtype=np.uint64).astype(np.uint32)


def trailer_bytes(body_bytes: Any) -> Any:
    """The size of the trailer that follows a body, or an array of them."""
    return align_up(VECTOR_ALIGNMENT + body_bytes // SECTOR_BYTES * SUM_BYTES, SECTOR_BYTES)


def lay_out(sizes: Any) -> tuple[Any, Any]:
    """For payloads of these sizes, by page: where each starts in its body, and the body's size."""
    padded = align_up(sizes, VECTOR_ALIGNMENT)
    ends = np.cumsum(padded + VECTOR_ALIGNMENT, axis=-1)
    return ends - padded, align_up(ends[..., -1], SECTOR_BYTES)


def encode_sectors(vectors: Sequence[NDArray[Any]]) -> bytes:
    """Small vectors end to end, padded to whole sectors."""
    buffer = io.BytesIO()
    stream = AlignedWriteStream(buffer, VECTOR_ALIGNMENT)
    for vector in vectors:
        write_vec(stream, vector)
    return buffer.getvalue() + bytes(-stream.tell() % SECTOR_BYTES)


def encode_page(vectors: Sequence[NDArray[Any]], offset: int, salt: int) -> EncodedPage:
    """Lay out the page that starts at `offset` of the file with this `salt`."""
    body = _SummedPieces()
    stream = AlignedWriteStream(body, VECTOR_ALIGNMENT)
    payload_offsets = []
    for vector in vectors:
        payload_offsets.append(offset + stream.tell() + VECTOR_ALIGNMENT)
        write_vec(stream, vector)
    stream.write(bytes(-stream.tell() % SECTOR_BYTES))
    crcs = np.frombuffer(body.crcs, np.uint32)
    trailer = encode_sectors([crcs ^ sector_tags(salt, offset // SECTOR_BYTES, len(crcs))])
    pieces = [*body.pieces, memoryview(trailer)]
    return EncodedPage(pieces, payload_offsets, stream.tell(), crc32c(trailer))


class _SummedPieces:
    """A file that remembers what it is given, without copying, and the CRC of every sector."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.crcs = bytearray()
        self._open_sector = bytearray()

    def write(self, data: memoryview) -> int:
        self.pieces.append(data)
        head = min(len(data), -len(self._open_sector) % SECTOR_BYTES)
        self._open_sector += data[:head]
        if len(self._open_sector) == SECTOR_BYTES:
            self.crcs += crc32c_sectors(bytes(self._open_sector))
            self._open_sector.clear()
        tail = len(data) - (len(data) - head) % SECTOR_BYTES
        self.crcs += crc32c_sectors(data[head:tail])
        self._open_sector += data[tail:]
        return len(data)
