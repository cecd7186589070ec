"""From a path or a URL to a dataset's home, and from there to a writer's transaction."""

import os
from collections.abc import Mapping
from typing import Any

from ..remote.urls import Url, parse_place
from .bucket import Bucket, BucketTransaction
from .folder import Folder, FolderTransaction
from .home import Home
from .transaction import Transaction


def home_of(
    place: str | os.PathLike[str] | Url, storage_options: Mapping[str, Any] | None = None
) -> Home:
    place = place if isinstance(place, Url) else parse_place(os.fsdecode(place), storage_options)
    return Bucket(place) if isinstance(place, Url) else Folder(place)


def begin_writing(home: Home, mode: str) -> Transaction:
    if isinstance(home, Bucket):
        return BucketTransaction(home, mode)
    assert isinstance(home, Folder)
    return FolderTransaction(home, mode)
