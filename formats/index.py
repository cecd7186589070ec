"""The index at the end of a data file: where each page and each of its vectors lies."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from ._crc32c import crc32c
from .errors import CorruptionError, FormatError
from .manifest import FileEntry
from .page import SECTOR_BYTES, VECTOR_ALIGNMENT, encode_sectors, trailer_bytes
from .schema import Schema, stored_vectors
from .streams import AlignedReadStream, align_up, read_vec

RAW = 0  # the encoding of a vector that is stored as it is
MAX_INDEX_BYTES = 1 << 30
MAX_ITEM_BYTES = (1 << 40) - 1  # of one vector of a ragged or sparse field in one page

Int64s = NDArray[np.int64]
PageRecord = tuple[int, int, int, int]  # offset, rows, body bytes, trailer CRC
VectorRecord = tuple[int, int, int, int]  # payload offset, stored bytes, elements, encoding


@dataclasses.dataclass(frozen=True)
class Index:
    """A validated index, as one array per column. Offsets count from the start of the file."""

    row_edges: Int64s  # page p holds the file's rows from row_edges[p] up to row_edges[p + 1]
    page_offsets: Int64s
    trailer_offsets: Int64s
    trailer_crcs: Int64s
    payload_offsets: Int64s  # by page, then by vector in stored order
    payload_bytes: Int64s


def encode_index(pages: list[PageRecord], vectors: list[VectorRecord]) -> bytes:
    return encode_sectors([np.array(pages, np.uint64), np.array(vectors, np.uint64)])


def decode_index(raw: bytes, entry: FileEntry, schema: Schema, path: str) -> Index:
    """Check the index against the manifest, and prove that its pages cover the file exactly."""
    place = f"{path}: the index at offset {entry.index_offset}"
    if (found := crc32c(raw, entry.salt)) != entry.index_crc:
        raise CorruptionError(
            f"{place} fails its checksum: expected {entry.index_crc:08x}, found {found:08x}"
        )

    def require(holds: bool | np.bool_, rule: str) -> None:
        if not holds:
            raise CorruptionError(f"{place} is malformed: {rule}")

    listed = stored_vectors(schema)
    stream = AlignedReadStream(raw, VECTOR_ALIGNMENT)
    try:
        pages, vectors = read_vec(stream, np.int64), read_vec(stream, np.int64)
    except CorruptionError as error:
        raise CorruptionError(f"{place} is malformed: {error}") from None
    require(
        (pages.size, vectors.size) == (4 * entry.pages, 4 * entry.pages * len(listed)),
        f"it does not list {entry.pages} pages of {len(listed)} vectors",
    )
    offsets, rows, body_bytes, trailer_crcs = pages.reshape(-1, 4).T.copy()
    payloads, stored, elements, encodings = vectors.reshape(-1, 4).T.reshape(4, entry.pages, -1)
    if (encodings != RAW).any():
        raise FormatError(
            f"{place} names encoding {encodings[encodings != RAW][0]}, which this release "
            "cannot read; upgrade gpu-pager"
        )

    require(
        rows.min() > 0 and rows.max() == entry.max_page_rows and rows.sum() == entry.rows,
        "its rows are not those in the manifest",
    )
    widths = np.array([vector.width for vector in listed])
    roles = np.array([vector.role for vector in listed])
    items = roles == "items"
    entries = np.where(items, stored // widths.clip(1), rows[:, None] + (roles == "offsets"))
    paired = np.flatnonzero(items[1:] & items[:-1])  # the indices and the values of a sparse field
    require(
        (stored == entries * widths).all()
        and (elements == stored // [vector.dtype.itemsize for vector in listed]).all()
        and (stored[:, items].astype(np.uint64) <= MAX_ITEM_BYTES).all()
        and (entries[:, paired] == entries[:, paired + 1]).all(),
        "the size of a vector does not fit its rows",
    )
    padded = align_up(stored, VECTOR_ALIGNMENT)
    ends = np.cumsum(padded + VECTOR_ALIGNMENT, axis=1)
    require(
        (payloads == offsets[:, None] + ends - padded).all()
        and (body_bytes == align_up(ends[:, -1], SECTOR_BYTES)).all()
        and body_bytes.max() == entry.max_page_bytes,
        "the vectors of a page do not lie end to end",
    )
    page_ends = offsets + body_bytes + trailer_bytes(body_bytes)
    require(
        np.array_equal(np.append(offsets, entry.index_offset), np.append(0, page_ends))
        and page_ends.min() > 0,
        "the pages do not lie end to end",
    )
    row_edges = np.append(0, np.cumsum(rows))
    return Index(
        row_edges, offsets, offsets + body_bytes, trailer_crcs, payloads.copy(), stored.copy()
    )
