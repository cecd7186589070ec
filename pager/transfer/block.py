"""Blocks: what a plan hands to the prefetcher."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

from ..sources.chunks import Upcoming
from .files import SourceFile


@dataclasses.dataclass(slots=True)
class Part:
    """One job of job.h: sectors, or packed columns."""

    files: Sequence[SourceFile]
    nbytes: int
    extents: Any = b""
    pack: bytes = b""
    owner: object = None  # keeps alive what the pack points to
    mapped: bool = False  # single rows are taken from mappings, and verified only once
    upcoming: Upcoming | None = None
    kept: bool = False
    target: int = 0  # an offset in the slot; an address if the part is kept


@dataclasses.dataclass(slots=True)
class Block:
    """Rows that are handed out of one slot."""

    share: Hashable  # with `start`, this names the block
    start: int
    rows: int
    parts: list[Part]
    nbytes: int  # of the slot
    contents: Any  # says where the rows will lie
    first_row: int | None = None  # for messages, if the rows are consecutive ones of a dataset
