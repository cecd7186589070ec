"""Room for one batch of decoded pictures, on the device and where Pillow's workers can write."""

import math
import os
import weakref

import numpy as np

from .. import linux
from ..devices import Device
from ..formats.index import Int64s
from ..memory.host import map_descriptor
from ..native import _core
from ..values import Ragged
from .options import Images, decoded_field


class Canvas:
    """Workers find their pictures in the file `fd`, behind the rows that they write there.

    On the CPU, those rows are the `memory`. The file takes RAM only where it has been written.
    """

    def __init__(self, images: Images, rows: int, device: Device) -> None:
        self.row_bytes = math.prod(decoded_field(images).shape)
        self._nbytes = rows * self.row_bytes
        self.fd = linux.above_standard_streams(linux.memfd_create("gpu-pager pictures"))
        weakref.finalize(self, os.close, self.fd)
        os.ftruncate(self.fd, self._nbytes)
        self._mapping = map_descriptor(self.fd, 0, self._nbytes)
        self.memory = self._mapping if device.ordinal is None else device.allocate(self._nbytes)
        self.fence = _core.Fence(device.native)  # the gathers that may still read `memory`

    def put_files(self, files: Ragged, rows: Int64s) -> tuple[Int64s, Int64s]:
        """Show the workers these ascending rows, and return where each starts and ends."""
        places = self._nbytes + files.offsets
        os.ftruncate(self.fd, places[-1])  # which gives back what larger files have taken
        for first, stop in _runs(rows):
            view = memoryview(files.values[files.offsets[first] : files.offsets[stop]])
            while view:
                view = view[os.pwrite(self.fd, view, places[stop] - len(view)) :]
        return places[rows], places[rows + 1]

    def upload(self, rows: Int64s) -> None:
        """Bring the ascending rows that workers have written to the device."""
        if self.memory is not self._mapping:
            ranges = [(a * self.row_bytes, (b - a) * self.row_bytes) for a, b in _runs(rows)]
            words = np.array(ranges, np.int64)
            _core.upload(self.memory.ptr, self._mapping.ptr, words, self.fence)


def _runs(rows: Int64s) -> list[tuple[int, int]]:
    """Join consecutive numbers into ranges."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
