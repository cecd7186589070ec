"""Blocks: what a plan hands to the prefetcher."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .files import SourceFile
from .workspace import Notice


@dataclasses.dataclass(slots=True)
class Job:
    """One job of job.h. It has `extents` to bring as they are, or a `pack` to gather or decode."""

    files: Sequence[SourceFile]
    nbytes: int
    extents: Any = b""
    pack: bytes = b""
    owner: object = None  # keeps alive what the pack points to
    mapped: bool = False  # single rows are taken from mappings, and verified only once
    picked_bytes: int = 0  # that the GPU fetches by itself, to places after the job's own bytes
    upcoming: Notice | None = None
    kept: bool = False  # it adds to the kept rows
    target: int = 0  # an offset in the slot; an address if the job is kept


@dataclasses.dataclass(slots=True)
class Block:
    """Rows that are handed out of one slot."""

    share: Hashable  # with `start`, this names the block
    start: int
    rows: int
    jobs: list[Job]
    nbytes: int  # of the slot
    contents: Any  # says where the rows will lie
    first_row: int | None = None  # for messages, if the rows are consecutive ones of a dataset
    ahead: float = 0  # how far it reaches into epochs that may never be asked for, in epochs
    # If another thread is still planning it, this waits for that and raises its error.
    await_plan: Callable[[], object] | None = None
