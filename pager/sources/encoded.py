"""Pages with encoded vectors, seen in two ways.

The host reads a decoded file, in which all vectors seem raw. A device is sent the frames as they
are stored, and a list of the stretches that it is to decode.
"""

import ctypes
import dataclasses

import numpy as np
from numpy.typing import NDArray

from ..formats.frames import FRAME_BYTES, WORD_BYTES, frame_count
from ..formats.index import Index, Int64s
from ..formats.page import SECTOR_BYTES, VECTOR_ALIGNMENT
from ..formats.streams import align_up
from ..memory.views import address, values_at
from ..native import _core
from ..native.abi import STRETCH, AdapterStruct, DecodedFileStruct, DecodingStruct, PackStruct
from ..order.intervals import edges_of
from ..transfer.block import Job
from ..transfer.files import SourceFile
from ..transfer.workspace import Workspace
from .table import Cover, Decoded, PageTable


class DecodedFile(SourceFile):
    """A data file as if all its vectors were raw. C verifies and decodes whatever is read of it."""

    mappable = False

    def __init__(self, file: SourceFile, index: Index, bodies: Int64s, lanes: Int64s) -> None:
        """`lanes` has the lane bytes of each vector."""
        super().__init__(file.path, file.nbytes, file._open)
        self._file, self.is_remote = file, file.is_remote
        marks = address(index.marks) + index.marks.itemsize * index.first_marks
        self.stretches = STRETCH.array(  # each vector whole, by page and then by vector
            index.plain_bytes.shape,
            marks=np.where(index.first_marks < 0, 0, marks),
            nbytes=index.plain_bytes,
            lane_bytes=lanes,
            file=np.arange(len(bodies))[:, None],  # here this is the number of the page
            offset=index.payload_offsets,
        )
        decoded = DecodedFileStruct(
            offsets=address(index.plain_offsets),
            stretches=address(self.stretches),
            count=index.plain_offsets.size,
            bodies=address(bodies),
        )
        self._owned = index, bodies, decoded
        self.adapter = AdapterStruct(kind=_core.ADAPTER_DECODED, decoded=ctypes.addressof(decoded))

    def filler(self, workspace: Workspace) -> object:
        return self._file.filler(workspace)

    def explain(self, fault: _core.Fault) -> BaseException | None:
        return self._file.explain(fault)


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedTable(PageTable):
    """The table of some decoded files, with that of the data files beneath them."""

    beneath: PageTable
    stretches: Int64s  # by page, then by vector; their files are those of `beneath`
    skips: Int64s  # likewise: the plain bytes of the stored vector that come before a cut page's

    @property
    def stored(self) -> PageTable:
        return self.beneath

    def cover_stored(self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s) -> Cover:
        skips = self.skips[pages[:, None], vectors]
        lows, highs = lows + skips, highs + skips
        marks = self.stretches[pages[:, None], vectors, STRETCH.marks]
        encoded = (marks != 0) & (lows < highs)
        frames = np.stack([lows // FRAME_BYTES, frame_count(highs)])
        words = values_at((marks + 4 * frames) * encoded, 4)
        return self.beneath.cover_stored(
            pages, vectors, *np.where(marks != 0, WORD_BYTES * words, [lows, highs])
        )

    def decode(
        self,
        pages: Int64s,
        vectors: Int64s,
        ranges: tuple[Int64s, Int64s],
        origins: Int64s,
        kept: NDArray[np.bool_],
        slot_bytes: int,
    ) -> Decoded:
        skips = self.skips[pages[:, None], vectors]
        lows, highs = ranges[0] + skips, ranges[1] + skips
        stretches = self.stretches[pages[:, None], vectors]
        # Raw vectors that have landed in the slot stay where they are.
        moved = (stretches[..., STRETCH.marks] != 0) | kept[:, None]
        sizes = align_up(highs - lows, VECTOR_ALIGNMENT) * moved
        edges = slot_bytes + edges_of(sizes.ravel())
        targets = edges[:-1].reshape(sizes.shape)
        stretches[..., STRETCH.source] = origins
        stretches[..., STRETCH.in_slot] = kept[:, None] - 1
        stretches[..., STRETCH.target] = targets
        stretches[..., STRETCH.start], stretches[..., STRETCH.stop] = lows, highs
        origins = np.where(moved, targets - lows, origins) + skips
        if not sizes.any():
            return Decoded(None, origins, slot_bytes)
        job = self._decoding_job(stretches[sizes > 0], align_up(int(edges[-1]), SECTOR_BYTES))
        return Decoded(job, origins, job.target + job.nbytes)

    def _decoding_job(self, stretches: Int64s, target: int) -> Job:
        """Make the job, whose own bytes are the list of its frames. They go to `target`."""
        skipped = stretches[:, STRETCH.start] // FRAME_BYTES
        edges = edges_of(frame_count(stretches[:, STRETCH.stop]) - skipped)
        stretches[:, STRETCH.first_frame], frames = edges[:-1], int(edges[-1])
        decoding = DecodingStruct(
            stretches=address(stretches), count=len(stretches), frames=frames, origin=target
        )
        nbytes = _list_bytes(frames)
        pack = bytes(PackStruct(nbytes=nbytes, decoding=decoding))
        return Job(self.beneath.files, nbytes, pack=pack, owner=(stretches, self), target=target)


def _list_bytes(frames: int) -> int:
    return align_up(frames * _core.FRAME_ENTRY_BYTES, SECTOR_BYTES)


def decoding_bytes(plain_bytes: int, stretches: int) -> int:
    """Return the most that `EncodedTable.decode` adds to a slot."""
    frames = plain_bytes // FRAME_BYTES + 2 * stretches
    return align_up(plain_bytes + stretches * VECTOR_ALIGNMENT, SECTOR_BYTES) + _list_bytes(frames)
