"""Pages with encoded vectors, seen in two ways.

The host reads an image of each file, in which all vectors are raw. A device is sent the frames as
they are stored, and a list of the stretches that it is to decode.
"""

import ctypes
import dataclasses
import struct
from collections.abc import Sequence

import numpy as np

from ..formats.frames import FRAME_BYTES, WORD_BYTES, frame_count
from ..formats.index import Index, Int64s
from ..memory.views import address
from ..native import _core
from ..transfer.files import SourceFile, native_form
from .chunks import ChunkCache
from .table import PageTable

# The members of decoding.h's Stretch.
FIRST_FRAME, SOURCE, IN_SLOT, TARGET, MARKS, FROM, TO, NBYTES, LANE_BYTES, FILE, OFFSET = range(11)
STRETCH_WORDS = 11


def whole_stretches(index: Index, lanes: Int64s) -> Int64s:
    """By page, then by vector. Those of an image have the page's number for the file's."""
    stretches = np.zeros((*index.plain_bytes.shape, STRETCH_WORDS), np.int64)
    marks = address(index.marks) + index.marks.itemsize * index.first_marks
    stretches[..., MARKS] = np.where(index.first_marks < 0, 0, marks)
    stretches[..., NBYTES], stretches[..., LANE_BYTES] = index.plain_bytes, lanes
    stretches[..., FILE] = np.arange(len(stretches))[:, None]
    stretches[..., OFFSET] = index.payload_offsets
    return stretches


class Image(SourceFile):
    mappable = False

    def __init__(self, file: SourceFile, index: Index, bodies: Int64s, lanes: Int64s) -> None:
        super().__init__(file.path, file.nbytes, file._open)
        self._file, self.is_called = file, file.is_called
        self.stretches = whole_stretches(index, lanes)
        self._owned = index, bodies
        places = map(address, (index.plain_offsets, self.stretches))
        self._image = ctypes.create_string_buffer(
            struct.pack("4q", *places, index.plain_offsets.size, address(bodies))
        )
        self._form = native_form(_core.FORM_IMAGE, image=ctypes.addressof(self._image))
        self.form = ctypes.addressof(self._form)

    def filler(self, chunks: ChunkCache) -> object:
        return self._file.filler(chunks)

    def explain(self, fault: "_core.Fault") -> BaseException | None:
        return self._file.explain(fault)


def load(addresses: Int64s, nbytes: int) -> Int64s:
    """The integers at these addresses of the host; 0 at the address 0."""
    numbers = np.array(addresses, order="C")
    _core.load(numbers, nbytes)
    return numbers


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedTable(PageTable):
    """Its own members are those of the images."""

    stored: PageTable
    stretches: Int64s  # by page, then by vector; their files are those of `stored`

    def cover_stored(
        self, pages: Int64s, vectors: Int64s, lows: Int64s, highs: Int64s
    ) -> tuple[Int64s, Int64s]:
        marks = self.stretches[pages[:, None], vectors, MARKS]
        encoded = (marks != 0) & (lows < highs)
        frames = np.stack([lows // FRAME_BYTES, frame_count(highs)])
        words = load((marks + 4 * frames) * encoded, 4)
        return self.stored.cover_stored(
            pages, vectors, *np.where(marks != 0, WORD_BYTES * words, [lows, highs])
        )

    @property
    def stored_files(self) -> Sequence[SourceFile]:
        return self.stored.files
