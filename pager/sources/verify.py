"""Checks every byte of a dataset."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..devices.cpu import CpuDevice
from ..errors import CorruptionError
from ..formats._crc32c import crc32c
from ..formats.frames import decode, frame_count
from ..formats.index import Index, Int64s
from ..formats.manifest import Manifest
from ..formats.page import VECTOR_ALIGNMENT, trailer_bytes
from ..formats.schema import Field, Schema, field_vectors, stored_order
from ..formats.streams import AlignedReadStream, read_vec
from ..formats.utf8 import first_invalid_row
from ..native.abi import EXTENT
from ..progress import progress_bar
from ..remote import REQUESTS
from ..stats import Stats
from ..transfer.block import Block, Job
from ..transfer.files import History
from ..transfer.prefetch import Prefetcher, depth_for
from ..transfer.streams import Plan
from ..transfer.transport import Transport
from .source import Traits
from .stored_files import DataFile


def _check_trailer(file: DataFile, page: int, body_bytes: int) -> None:
    offset, expected = int(file.index.trailer_offsets[page]), file.index.trailer_crcs[page]
    if (found := crc32c(file.read(offset, trailer_bytes(body_bytes)))) != expected:
        raise CorruptionError(
            f"{file.path}: the trailer of page {page}, at offset {offset}, fails its "
            f"checksum: expected {expected:08x}, found {found:08x}"
        )


def _whole_pages(
    open_file: Callable[[int], DataFile],
    file_edges: Int64s,
    _share: None,
    start: int,
    _kept: object,
) -> Iterator[Block]:
    """Yield a block for each page's body, padding included, after a check of its trailer."""
    first = int(file_edges.searchsorted(start, "right")) - 1
    for number in range(first, len(file_edges) - 1):
        (file := open_file(number)).check_size()
        edges = (file.index.row_edges + file_edges[number]).tolist()
        for page, (row, stop) in enumerate(itertools.pairwise(edges)):
            if row >= start:
                nbytes = int(file.bodies[page, EXTENT.nbytes])
                _check_trailer(file, page, nbytes)
                job = Job([file], nbytes, file.bodies[page].tobytes())
                yield Block(None, row, stop - row, [job], nbytes, (file, page), row)


def _problem(field: Field, vectors: list[NDArray[Any]], first_row: int) -> str | None:
    """Name the rule that the vectors of a field with offsets break, if there is one."""
    offsets, items = vectors[0], vectors[1].nbytes // field_vectors(field)[1].width
    if offsets[0] != 0 or offsets[-1] != items or (offsets[1:] < offsets[:-1]).any():
        return f"its offsets do not ascend from 0 to its {items} items"
    if field.kind == "text" and (row := first_invalid_row(vectors[1], offsets)) is not None:
        return f"row {first_row + row} is not valid UTF-8"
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


def _check_vectors(fields: Schema, file: DataFile, page: int, first_row: int, body: object) -> None:
    """Other readers may walk a page's vectors, so their counts must agree with the index."""
    stream = AlignedReadStream(body, VECTOR_ALIGNMENT)
    numbers = itertools.count()
    for name in stored_order(fields):
        field, offset = fields[name], file.bodies[page, EXTENT.offset] + stream.tell()
        try:
            vectors = [
                _read_vector(stream, file.index, page, next(numbers), vector.dtype)
                for vector in field_vectors(field)
            ]
            problem = None if field.kind == "dense" else _problem(field, vectors, first_row)
        except CorruptionError as error:
            problem = str(error)
        if problem:
            raise CorruptionError(f"{file.path}: field {name!r} at offset {offset}: {problem}")


def verify_files(
    manifest: Manifest, open_file: Callable[[int], DataFile], traits: Traits, progress: bool | None
) -> None:
    """Check all files of a manifest, which `open_file` opens by their numbers."""
    device, rows = CpuDevice(), int(traits.file_edges[-1])
    total = sum(entry.index_offset for entry in manifest.files)
    largest = max((entry.max_page_bytes for entry in manifest.files), default=0)
    plan = Plan(
        functools.partial(_whole_pages, open_file, traits.file_edges),
        Transport("auto", device, History(), rows, total),
        largest,
        depth_for(device.prefetch_bytes, largest, traits.pages),
        python_threads=REQUESTS * traits.remote,
    )
    prefetcher = Prefetcher([plan], device, Stats(), verify=True)
    with contextlib.closing(prefetcher), progress_bar(progress, "verify", total) as advance:
        row = 0
        while row < rows:
            block, lease = prefetcher.take(None, row)
            body = device.view(lease.slot.memory.ptr, (block.nbytes,), np.dtype(np.uint8), lease)
            file, page = block.contents
            _check_vectors(manifest.fields, file, page, row, body)
            advance(block.nbytes + trailer_bytes(block.nbytes))
            row += block.rows
