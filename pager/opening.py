"""Opening a dataset, or files of any other format."""

import functools
import os
from typing import Any

from .conversion import convert_items
from .dataset import Dataset, dataset_of, read_snapshot
from .sources.cache import cached, find_cached
from .sources.datasets import is_dataset
from .sources.in_place import open_in_place
from .sources.options import Options
from .sources.paths import expand, listed
from .store.snapshot import Snapshot


def _as_it_is(item: Any, options: Options) -> Snapshot | None:
    """A dataset's folder, if the options do no more than pick and rename its fields."""
    names = {new: old for new, old in (options.fields or {}).items() if isinstance(old, str)}
    stacks = len(names) < len(options.fields or {})
    if options.format or options.own or stacks or not is_dataset(item):
        return None
    snapshot = read_snapshot(item)
    if names:
        dataset_of(snapshot).select(set(names.values()))
        snapshot = Snapshot(snapshot.folder, snapshot.manifest, names)
    like = options.like or {}
    is_like = all(like.get(name, field) == field for name, field in snapshot.fields.items())
    return snapshot if is_like else None


def open(
    source: Any, *, cache: str | os.PathLike[str] | None = None, **source_options: Any
) -> Dataset:
    """Open a dataset at its last commit, or files of another format.

    `source` is a path, a pattern, an open Zarr array or group, or a list of those. Arrays are read
    where they lie. What must be converted goes into the folder `cache`, once for each state of the
    source and its options. docs/your-data.md has the formats and their options.
    """
    options, items = Options.of(source_options), listed(source)
    files, folder = expand(items), None if cache is None else os.fsdecode(cache)
    if folder == "":
        raise ValueError("the path of the cache is empty")
    found = (
        (_as_it_is(files[0], options) if len(files) == 1 else None)
        or (find_cached(folder, items, options) if folder else None)
        or open_in_place(files, options, may_convert=folder is not None)
    )
    if found is None:
        assert folder
        convert = functools.partial(convert_items, items, options, None, {})
        found = cached(folder, items, options, convert)
    return dataset_of(found)
