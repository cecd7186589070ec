"""Checks every byte of a dataset."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from ..devices.cpu import CpuDevice
from ..errors import CorruptionError
from ..formats._crc32c import crc32c
from ..formats.manifest import MANIFEST_NAME
from ..formats.page import VECTOR_ALIGNMENT, trailer_bytes
from ..formats.schema import row_bytes, stored_order
from ..formats.streams import AlignedReadStream, read_vec
from ..progress import progress_bar
from ..stats import Stats
from ..transfer.block import Block, History
from ..transfer.prefetch import Plan, Prefetcher
from .snapshot import DataFile, Snapshot


def _check_trailer(file: DataFile, page: int, body_bytes: int) -> None:
    offset, expected = int(file.index.trailer_offsets[page]), file.index.trailer_crcs[page]
    if (found := crc32c(file.read(offset, trailer_bytes(body_bytes)))) != expected:
        raise CorruptionError(
            f"{file.path}: the trailer of page {page}, at offset {offset}, fails its "
            f"checksum: expected {expected:08x}, found {found:08x}"
        )


def _whole_pages(snapshot: Snapshot, start: int) -> Iterator[Block]:
    """Each page's body, padding included, after a check of its trailer."""
    for number in range(snapshot.file_number(start), len(snapshot.manifest.files)):
        # Opened anew, since the file may have changed under the snapshot's descriptor.
        file = DataFile(snapshot.folder, snapshot.manifest, number, History())
        index = file.index
        edges = (index.row_edges + snapshot.file_edges[number]).tolist()
        for page in range(file.entry.pages):
            if edges[page] < start:
                continue
            pages = np.array([page])
            extents = file.extents(pages, index.page_offsets[pages], index.trailer_offsets[pages])
            nbytes = int(extents[0, 2])
            _check_trailer(file, page, nbytes)
            offsets = index.payload_offsets[pages] - index.page_offsets[page]
            yield Block(file, extents, nbytes, offsets, edges[page], edges[page + 1] - edges[page])


def _check_counts(snapshot: Snapshot, block: Block, body: object) -> None:
    """Other readers may walk a page's vectors, so their counts must agree with the index."""
    fields = snapshot.manifest.fields
    stream = AlignedReadStream(body, VECTOR_ALIGNMENT)
    for name in stored_order(fields):
        offset = block.extents[0, 1] + stream.tell()
        with contextlib.suppress(CorruptionError):
            if read_vec(stream, fields[name].dtype).nbytes == block.rows * row_bytes(fields[name]):
                continue
        raise CorruptionError(
            f"{block.file.path}: the vector of field {name!r} at offset {offset} does not hold "
            f"the {block.rows} rows that the index gives it"
        )


def verify(snapshot: Snapshot, progress: bool | None) -> None:
    if snapshot.folder.read_manifest() is None:
        raise CorruptionError(f"{snapshot.folder.join(MANIFEST_NAME)}: the manifest is missing")
    files = snapshot.manifest.files
    total = sum(entry.index_offset for entry in files)
    largest = max((entry.max_page_bytes for entry in files), default=0)
    plan = Plan(
        functools.partial(_whole_pages, snapshot), largest, snapshot.pages, snapshot.rows, total
    )
    device = CpuDevice()
    prefetcher = Prefetcher(plan, device, Stats(), memory=None, transport="auto", verify=True)
    with contextlib.closing(prefetcher), progress_bar(progress, "verify", total) as advance:
        row = 0
        while row < snapshot.rows:
            block, lease = prefetcher.take(row)
            body = device.view(lease.slot.memory.ptr, (block.nbytes,), np.dtype(np.uint8), lease)
            _check_counts(snapshot, block, body)
            advance(block.nbytes + trailer_bytes(block.nbytes))
            row += block.rows
