"""Checks every byte of a dataset."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..devices.cpu import CpuDevice
from ..errors import CorruptionError
from ..formats._crc32c import crc32c
from ..formats.frames import decode, frame_count
from ..formats.index import Index
from ..formats.manifest import MANIFEST_NAME
from ..formats.page import VECTOR_ALIGNMENT, trailer_bytes
from ..formats.schema import Field, field_vectors, stored_order
from ..formats.streams import AlignedReadStream, read_vec
from ..progress import progress_bar
from ..stats import Stats
from ..store.bucket import Bucket
from ..transfer.block import Block, Part
from ..transfer.prefetch import Plan, Prefetcher, depth_for
from ..transfer.transport import Transport
from .snapshot import Snapshot
from .stored_files import DataFile


def _check_trailer(file: DataFile, page: int, body_bytes: int) -> None:
    offset, expected = int(file.index.trailer_offsets[page]), file.index.trailer_crcs[page]
    if (found := crc32c(file.read(offset, trailer_bytes(body_bytes)))) != expected:
        raise CorruptionError(
            f"{file.path}: the trailer of page {page}, at offset {offset}, fails its "
            f"checksum: expected {expected:08x}, found {found:08x}"
        )


def _whole_pages(snapshot: Snapshot, _share: None, start: int, _keep: object) -> Iterator[Block]:
    """Each page's body, padding included, after a check of its trailer."""
    first = int(snapshot.file_edges.searchsorted(start, "right")) - 1
    for number in range(first, len(snapshot.manifest.files)):
        (file := snapshot.file(number)).check_size()
        edges = (file.index.row_edges + snapshot.file_edges[number]).tolist()
        for page, (row, stop) in enumerate(itertools.pairwise(edges)):
            if row >= start:
                nbytes = int(file.bodies[page, 2])
                _check_trailer(file, page, nbytes)
                part = Part([file], nbytes, file.bodies[page].tobytes())
                yield Block(None, row, stop - row, [part], nbytes, (file, page), row)


def _problem(field: Field, vectors: list[NDArray[Any]]) -> str | None:
    """The rule of a ragged or sparse field that its vectors break, if any."""
    offsets, items = vectors[0], vectors[1].nbytes // field_vectors(field)[1].width
    if offsets[0] != 0 or offsets[-1] != items or (offsets[1:] < offsets[:-1]).any():
        return f"its offsets do not ascend from 0 to its {items} items"
    if (
        field.kind == "sparse"
        and items
        and not 0 <= vectors[1].min() <= vectors[1].max() < field.shape[0]
    ):
        return f"it has an entry outside its {field.shape[0]} columns"
    if field.kind == "sparse":
        falls = np.flatnonzero(vectors[1][1:] <= vectors[1][:-1]) + 1
        if (offsets[offsets.searchsorted(falls)] != falls).any():
            return "the columns of a row do not ascend"
    return None


def _read_vector(
    stream: AlignedReadStream, index: Index, page: int, at: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    first, nbytes, stored = index.first_marks[page, at], int(index.plain_bytes[page, at]), None
    with contextlib.suppress(CorruptionError):
        stored = read_vec(stream, dtype if first < 0 else np.uint64)
    if stored is None or stored.nbytes != index.payload_bytes[page, at]:
        raise CorruptionError("a vector does not have the size that the index gives it")
    if first < 0:
        return np.asarray(stored)
    marks = index.marks[first : first + frame_count(nbytes) + 1]
    return decode(stored, marks, dtype, nbytes // dtype.itemsize)


def _check_vectors(snapshot: Snapshot, file: DataFile, page: int, body: object) -> None:
    """Other readers may walk a page's vectors, so their counts must agree with the index."""
    stream = AlignedReadStream(body, VECTOR_ALIGNMENT)
    numbers = itertools.count()
    for name in stored_order(snapshot.manifest.fields):
        field, offset = snapshot.manifest.fields[name], file.bodies[page, 1] + stream.tell()
        try:
            vectors = [
                _read_vector(stream, file.index, page, next(numbers), vector.dtype)
                for vector in field_vectors(field)
            ]
            problem = None if field.kind == "dense" else _problem(field, vectors)
        except CorruptionError as error:
            problem = str(error)
        if problem:
            raise CorruptionError(f"{file.path}: field {name!r} at offset {offset}: {problem}")


def verify(snapshot: Snapshot, progress: bool | None) -> None:
    home = snapshot.home
    if home.read_manifest() is None:
        raise CorruptionError(f"{home.join(MANIFEST_NAME)}: the manifest is missing")
    home = Bucket(home.url.with_cache(None)) if isinstance(home, Bucket) else home
    snapshot = Snapshot(home, snapshot.manifest)  # files may have changed since opening
    snapshot.check_claims()
    files, device = snapshot.manifest.files, CpuDevice()
    total = sum(entry.index_offset for entry in files)
    largest = max((entry.max_page_bytes for entry in files), default=0)
    callers = snapshot.calling_threads(list(snapshot.fields))
    depth = depth_for(device, largest, snapshot.pages)
    plan = Plan(functools.partial(_whole_pages, snapshot), largest, depth, None, callers)
    transport = Transport("auto", device, snapshot.history, snapshot.rows, total)
    prefetcher = Prefetcher(plan, device, transport, Stats(), memory=None, verify=True)
    with contextlib.closing(prefetcher), progress_bar(progress, "verify", total) as advance:
        row = 0
        while row < snapshot.rows:
            block, lease = prefetcher.take(None, row)
            body = device.view(lease.slot.memory.ptr, (block.nbytes,), np.dtype(np.uint8), lease)
            file, page = block.contents
            _check_vectors(snapshot, file, page, body)
            advance(block.nbytes + trailer_bytes(block.nbytes))
            row += block.rows
