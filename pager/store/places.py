"""From a path or a URL to a dataset's home, its latest snapshot, or a writer's transaction."""

import os
from collections.abc import Mapping
from typing import Any

from ..errors import CorruptionError, FormatError
from ..formats.errors import not_found_error
from ..formats.manifest import MANIFEST_NAME
from ..remote.urls import Url, parse_place
from ..sources.snapshot import Snapshot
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


def read_snapshot(home: Home) -> Snapshot:
    """At the last commit. Only the manifest is read."""
    while True:
        if (manifest := home.read_manifest()) is None:
            if not isinstance(error := _not_a_dataset(home), CorruptionError):
                raise error
            # A writer may have committed or given up while that looked.
            if (manifest := home.read_manifest()) is None:
                raise _not_a_dataset(home)
        snapshot = Snapshot(home, manifest)
        # An overwrite that came before the snapshot's hold may have overlooked it.
        if isinstance(home, Bucket) or not manifest.files:
            return snapshot
        if manifest.files[0].name.encode() in (home.read_small(MANIFEST_NAME) or b""):
            return snapshot
        if home.read_manifest() == manifest:  # JSON has other ways to spell a name
            return snapshot


def _not_a_dataset(home: Home) -> Exception:
    path = home.path
    if not (home.names() if isinstance(home, Bucket) else os.path.exists(path)):
        return not_found_error(path)
    if home.has_orphans():
        return CorruptionError(f"{path}: there are data files, but {MANIFEST_NAME} is missing")
    return FormatError(f"{path}: no dataset has been committed here: there is no {MANIFEST_NAME}")
