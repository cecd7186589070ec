"""What a loader and its Pillow workers say to each other."""

from typing import NamedTuple

from ..formats.index import Int64s
from .boxes import Keys
from .options import Images


class Task(NamedTuple):
    """Some pictures of a batch. They lie in a file in memory that starts with its rows."""

    fd: int
    images: Images
    rows: Int64s
    starts: Int64s  # of each picture's bytes in the file
    stops: Int64s
    keys: Keys


class Verdict(NamedTuple):
    """It is short, so that a worker never waits to send it. A damaged picture's row is black."""

    damaged: int  # a bit for each picture of the task
    reason: str  # for the first of those
