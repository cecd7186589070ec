"""The index at the end of a data file: where each page and each of its vectors lies."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from ._crc32c import crc32c
from .errors import CorruptionError, FormatError
from .frames import MAX_FRAME_WORDS, MAX_PLAIN_BYTES, WORD_BYTES, frame_count
from .manifest import FileEntry
from .page import VECTOR_ALIGNMENT, encode_sectors, lay_out, trailer_bytes
from .schema import Schema, stored_vectors
from .streams import AlignedReadStream, read_vec

RAW, FRAMES = range(2)  # the encodings of a vector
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
    plain_bytes: Int64s  # once decoded
    plain_offsets: Int64s  # if the bodies were raw, and lay end to end
    plain_edges: Int64s  # of those bodies
    first_marks: Int64s  # where each vector's start in `marks`; -1 if it is raw
    marks: NDArray[np.uint32]


def encode_index(
    pages: list[PageRecord], vectors: list[VectorRecord], marks: list[NDArray[np.uint32]]
) -> bytes:
    joined = np.concatenate([np.empty(0, np.uint32), *marks])
    return encode_sectors([np.array(pages, np.uint64), np.array(vectors, np.uint64), joined])


def _marks_fit(marks: NDArray[np.uint32], edges: Int64s, stored: Int64s) -> bool | np.bool_:
    """Whether they cut each encoded vector into frames of possible sizes."""
    if len(marks) != edges[-1] or marks[edges[:-1]].any():
        return False
    sizes = np.diff(marks)
    sizes[edges[1:-1] - 1] = 1
    ends = WORD_BYTES * marks[edges[1:] - 1].astype(np.int64)
    return (ends == stored).all() and ((sizes > 0) & (sizes <= MAX_FRAME_WORDS)).all()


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
        marks = read_vec(stream, np.uint32)
    except CorruptionError as error:
        raise CorruptionError(f"{place} is malformed: {error}") from None
    require(
        (pages.size, vectors.size) == (4 * entry.pages, 4 * entry.pages * len(listed)),
        f"it does not list {entry.pages} pages of {len(listed)} vectors",
    )
    offsets, rows, body_bytes, trailer_crcs = pages.reshape(-1, 4).T.copy()
    payloads, stored, elements, encodings = vectors.reshape(-1, 4).T.reshape(4, entry.pages, -1)
    encoded = encodings == FRAMES
    if len(unknown := encodings[~encoded & (encodings != RAW)]):
        raise FormatError(
            f"{place} names encoding {unknown[0]}, which this release "
            "cannot read; upgrade gpu-pager"
        )

    require(
        rows.min() > 0 and rows.max() == entry.max_page_rows and rows.sum() == entry.rows,
        "its rows are not those in the manifest",
    )
    widths = np.array([vector.width for vector in listed])
    roles = np.array([vector.role for vector in listed])
    items = roles == "items"
    itemsizes = np.array([vector.dtype.itemsize for vector in listed])
    plain = np.where(encoded, elements.clip(0, MAX_PLAIN_BYTES + 1) * itemsizes, stored)
    entries = np.where(items, plain // widths.clip(1), rows[:, None] + (roles == "offsets"))
    paired = np.flatnonzero(items[1:] & items[:-1])  # the indices and the values of a sparse field
    require(
        (plain == entries * widths).all()
        and (elements == plain // itemsizes).all()
        and (plain[:, items].astype(np.uint64) <= MAX_ITEM_BYTES).all()
        and (entries[:, paired] == entries[:, paired + 1]).all(),
        "the size of a vector does not fit its rows",
    )
    mark_edges = np.append(0, np.cumsum(frame_count(plain[encoded]) + 1))
    require(
        (plain[encoded] <= MAX_PLAIN_BYTES).all()
        and (stored <= plain).all()
        and _marks_fit(marks, mark_edges, stored[encoded]),
        "the marks of an encoded vector do not fit it",
    )
    (starts, bodies), (plain_starts, plain_bodies) = lay_out(stored), lay_out(plain)
    require(
        (payloads == offsets[:, None] + starts).all()
        and (body_bytes == bodies).all()
        and (body_bytes.max(), plain_bodies.max()) == (entry.max_page_bytes, entry.max_plain_bytes),
        "the vectors of a page do not lie end to end",
    )
    page_ends = offsets + body_bytes + trailer_bytes(body_bytes)
    require(
        np.array_equal(np.append(offsets, entry.index_offset), np.append(0, page_ends))
        and page_ends.min() > 0,
        "the pages do not lie end to end",
    )
    row_edges = np.append(0, np.cumsum(rows))
    plain_edges, first_marks = np.append(0, np.cumsum(plain_bodies)), np.full(plain.shape, -1)
    first_marks[encoded] = mark_edges[:-1]
    return Index(
        row_edges,
        offsets,
        offsets + body_bytes,
        trailer_crcs,
        payloads.copy(),
        stored.copy(),
        plain,
        np.ascontiguousarray(plain_edges[:-1, None] + plain_starts),
        plain_edges,
        first_marks,
        marks.copy(),
    )
