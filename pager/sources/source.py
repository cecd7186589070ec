"""The seam through which all rows are read, whatever holds them."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.schema import Field
from ..order.chunking import Bands
from ..transfer.files import History
from .table import PageTable


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Traits:
    """All that a planner knows about how some fields of a source are stored."""

    file_edges: Int64s  # the first row of each file or shard, and the count of all rows
    stored_bytes: int  # of the whole source
    pages: int  # about how many
    max_page_rows: int
    max_page_bytes: int  # the most that the sectors under these fields take in one page, decoded

    mappable: bool  # single rows can be copied out of mappings of its files
    checksummed: bool = False  # each page has a trailer with the sums of its sectors
    adjoining: bool = False  # a page has these fields in one stretch, with nothing between them
    remote: bool = False  # some bytes come by requests

    encoded: bool = False  # some vectors are stored as frames, which the device decodes
    max_encoded_bytes: int = 0  # the most that those frames take in one page

    computed: bool = False  # Python makes some rows, from chunks or from other arrays
    bands: Bands | None = None  # those that a shuffle's blocks must follow
    max_band_bytes: int = 0  # of the decoded chunks under one row
    max_chunk_bytes: int = 0

    overlap: int = 1  # about how many consecutive rows share their values, as windows can

    @property
    def needs_python(self) -> bool:
        """Whether the pump's readers call the interpreter."""
        return self.remote or self.computed


class Source(abc.ABC):
    """Rows of named fields. Readers need only `traits` and `table`.

    tests/sources/test_conformance.py holds every kind of source to the same behaviour.
    """

    path: str
    fields: dict[str, Field]
    attrs: dict[str, Any]
    rows: int
    totals: Mapping[str, Sequence[Total]]  # for each field, one for each of its vectors
    has_exact_totals = True  # or else the bytes of ragged items are estimates
    history: History

    @abc.abstractmethod
    def traits(self, names: Sequence[str]) -> Traits:
        """Describe how these fields are stored."""

    @abc.abstractmethod
    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        """Find pages that hold these intervals of rows, with vectors in the order of `names`."""

    @abc.abstractmethod
    def signature(self, name: str) -> object:
        """Return what stands for a field's values in a loader's state, wherever they are stored."""

    def lineage(self, name: str, stop: int) -> object:
        """Return what stands for a field's values before the row `stop`, whatever is appended."""
        return self.signature(name)

    def gaps(self, names: Sequence[str]) -> Int64s:
        """Return the rows that follow a gap of `subset`, if these fields are made of a view."""
        return np.empty(0, np.int64)

    @abc.abstractmethod
    def verify(self, progress: bool | None) -> None:
        """Check every stored byte as well as its format allows."""

    @abc.abstractmethod
    def storage(self) -> dict[str, Any]:
        """Return what `pager info` says about how it is stored."""
