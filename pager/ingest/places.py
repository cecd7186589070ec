"""The same few questions to a local folder and to one under a URL."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator

from ..formats.manifest import MANIFEST_NAME
from ..formats.outside.zarr import is_zarr_folder
from ..remote.urls import Url

Place = str | Url


def name_of(place: Place) -> str:
    return str(place).rstrip("/").rpartition("/")[2]


def within(folder: Place, name: str) -> Place:
    return folder / name if isinstance(folder, Url) else os.path.join(folder, name)


def parent_of(place: Place) -> Place | None:
    """The folder above. There is none above the root or a bucket, nor on a web server."""
    if isinstance(place, str):
        return None if (above := os.path.dirname(place)) == place else above
    above = place._path.rstrip("/").rpartition("/")[0]
    has_parent = above and not place._store.is_web
    return dataclasses.replace(place, _own_path=above) if has_parent else None


def names_in(folder: Place) -> list[str]:
    """The names within a folder, or none if it is absent or may not be listed."""
    with contextlib.suppress(OSError):
        return list(folder.children()) if isinstance(folder, Url) else os.listdir(folder)
    return []


def start_of(file: Place, nbytes: int) -> bytes:
    """At most so many of the file's first bytes."""
    if isinstance(file, Url):
        file.check_allowed()
        size = file.known_info.nbytes if file.known_info else 0
        return bytes(file.read(0, nbytes if size is None else min(nbytes, size)))
    with open(file, "rb") as opened:
        return opened.read(nbytes)


def is_hidden(name: str) -> bool:
    """Whether Hadoop, Spark and pyarrow pass over a file or folder of this name."""
    return name.startswith((".", "_"))


def visible_files(folder: Place) -> Iterator[str]:
    """The paths, from the folder on, of what is not hidden below it.

    A Zarr store counts as one file, and so does a dataset within a local folder.
    """
    if isinstance(folder, Url):
        for path in folder.all_files():
            below = path.removeprefix(folder._path.rstrip("/")).lstrip("/")
            is_marker = re.search(r"(^|/|_\$folder\$)$", below)  # stands for a folder in a bucket
            if not (is_marker or any(map(is_hidden, below.split("/")))):
                yield re.sub(r"(?<=\.zarr)/.*", "", below)
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if not entry.is_dir() or _is_one_source(entry.path):
            yield entry.name
        else:
            yield from (f"{entry.name}/{below}" for below in visible_files(entry.path))


def _is_one_source(folder: str) -> bool:
    return is_zarr_folder(folder) or os.path.exists(os.path.join(folder, MANIFEST_NAME))
