"""What the plans ask of a source of rows."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..formats.index import Int64s
from ..formats.manifest import Total
from ..formats.schema import Field
from ..transfer.files import History
from .table import PageTable


class Bands(NamedTuple):
    """Runs of rows that can only be decoded together."""

    edges: Int64s  # each shard's first row, and the count of all rows
    heights: Int64s  # of the bands of each shard
    name: str  # of the field that has them


class Source(abc.ABC):
    path: str
    fields: dict[str, Field]
    attrs: dict[str, Any]
    rows: int
    pages: int
    max_page_rows: int
    history: History
    owner: object = None  # of whatever its files need to exist

    @abc.abstractmethod
    def totals(self, name: str) -> list[Total]: ...

    @abc.abstractmethod
    def max_page_bytes(self, names: Sequence[str]) -> int:
        """The most that the sectors under these fields of one page can take."""

    @abc.abstractmethod
    def table(self, starts: Int64s, stops: Int64s, names: Sequence[str]) -> PageTable:
        """With the pages that hold these rows, and vectors in the order of `names`."""

    @abc.abstractmethod
    def verify(self, progress: bool | None) -> None: ...

    @abc.abstractmethod
    def storage(self) -> dict[str, Any]:
        """What `pager info` says about how it is stored."""

    def signature(self, name: str) -> object:
        """Stands for a field's values in a loader's state."""
        return [total[:3] for total in self.totals(name)]

    def lie_together(self, names: Sequence[str]) -> bool:
        """Whether a page has these fields in one stretch."""
        return False

    def is_mappable(self, names: Sequence[str]) -> bool:
        return True

    def is_encoded(self, names: Sequence[str]) -> bool:
        """Whether any of their vectors is. Then `table` gives an `EncodedTable`."""
        return False

    def are_few(self, starts: Int64s, stops: Int64s) -> bool:
        """Whether a table of these rows is quick to make."""
        return True

    def max_encoded_bytes(self, names: Sequence[str]) -> int:
        """The most that those of one page can take."""
        return 0

    def is_decoded(self, names: Sequence[str]) -> bool:
        """Whether the interpreter makes these fields, a chunk at a time."""
        return False

    def calling_threads(self, names: Sequence[str]) -> int:
        """How many of the pump's readers are to call the interpreter; 0 if none does."""
        return 0

    def decode_ahead_bytes(self, names: Sequence[str]) -> int:
        """How far ahead reading must be for every core to have a chunk."""
        return 0

    def check_band_fits(self, names: Sequence[str]) -> None:  # noqa: B027
        """Raise `BudgetError` if the host cannot hold the chunks under one row."""

    def bands(self, names: Sequence[str]) -> Bands | None:
        """Those that a shuffle's blocks are to follow."""
        return None
