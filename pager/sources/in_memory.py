"""Some rows of another source, copied into a file in memory so that they can be mapped."""

import dataclasses
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import linux
from ..formats.index import Int64s
from ..formats.outside.arrays import InFile, Stamp
from ..native.abi import EXTENT
from ..transfer.files import History
from ..transfer.open_files import OpenFile
from .array_files import ArrayFile
from .source import Source, Traits
from .table import PageTable


class MemoryFile:
    def __init__(self, nbytes: int) -> None:
        self._file = os.fdopen(linux.memfd_create("gpu-pager"), "r+b")
        weakref.finalize(self, self._file.close)
        self.bytes = np.memmap(self._file, np.uint8, "w+", shape=nbytes + 1)

    def finish(self, name: str) -> ArrayFile:
        """Open it for reading, once it is written. The result lasts only while this object does."""
        opened, stamp = OpenFile(f"/proc/self/fd/{self._file.fileno()}"), Stamp.of(self._file)
        array = InFile.packed(opened.path, self.bytes.dtype, self.bytes.shape, stamp, 0)
        file = ArrayFile(array, lambda path: opened)
        file.path = name
        return file


class InMemory(Source):
    """It stands in for a source in one reader, which asks for no other rows or fields."""

    def __init__(
        self,
        source: Source,
        memory: MemoryFile,
        rows: tuple[Int64s, Int64s],
        payloads: Int64s,
        sizes: Int64s,
    ) -> None:
        """Each interval of `rows` is a page. `payloads` and `sizes` place its vectors in memory."""
        self.path, self.fields, self.attrs = source.path, source.fields, source.attrs
        self.rows, self.totals, self.history = source.rows, source.totals, History()
        self._source, self._memory = source, memory
        bodies = EXTENT.array((len(payloads),))
        self._table = PageTable([memory.finish(source.path)], *rows, bodies, payloads, sizes)

    def traits(self, names: Sequence[str]) -> Traits:
        return dataclasses.replace(
            self._source.traits(names),
            mappable=True,
            checksummed=False,
            remote=False,
            encoded=False,
            computed=False,
        )

    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        return self._table

    def signature(self, name: str) -> object:
        return self._source.signature(name)

    def verify(self, progress: bool | None) -> None:
        self._source.verify(progress)

    def storage(self) -> dict[str, Any]:
        return self._source.storage()
