"""Opening a dataset, or files of any other format."""

import functools
import os
from typing import Any, Unpack

from .choices import SourceOptions
from .conversion import convert_items
from .dataset import Dataset, dataset_of
from .errors import FormatError
from .formats.outside.labels import class_labels
from .ingest.cache import cached, find_cached
from .ingest.datasets import is_dataset
from .ingest.in_place import open_in_place
from .ingest.inventory import Inventory
from .ingest.kinds import KINDS, have_kinds, spelled
from .ingest.objects import ForeignObject
from .ingest.options import Options
from .ingest.paths import listed
from .remote.disk_cache import DiskCache
from .remote.urls import Url, parse_place
from .sizes import parse_size
from .sources.snapshot import Snapshot, read_snapshot
from .store.places import home_of


def _as_it_is(item: Any, options: Options) -> Snapshot | None:
    """The item's snapshot, if it is a dataset and the options do no more than pick and rename its
    fields.
    """
    names = {new: old for new, old in (options.fields or {}).items() if isinstance(old, str)}
    stacks = len(names) < len(options.fields or {})
    if options.format or options.own or options.mask_and_scale or stacks or not is_dataset(item):
        return None
    snapshot = read_snapshot(home_of(item))
    if names:
        dataset_of(snapshot).select(set(names.values()))
        snapshot = Snapshot(snapshot.home, snapshot.manifest, names)
    like = options.like or {}
    is_like = all(like.get(name, field) == field for name, field in snapshot.fields.items())
    labels = class_labels(snapshot.attrs)
    is_like &= all(options.like_labels.get(name, own) == own for name, own in labels.items())
    return snapshot if is_like and have_kinds(snapshot.fields, options.kinds) else None


def _may_stay_in_place(files: list[Any], options: Options, may_convert: bool) -> bool:
    """Whether the kinds allow that. Where they do not, it must be possible to convert."""
    for name, kind in options.kinds.items():
        if KINDS[kind].needs_values:
            if may_convert:
                return False
            raise FormatError(
                f"{files[0]}: with {spelled(name, kind)} it cannot be read in place. Make a "
                "dataset of it with pager.convert, or open its files with cache=DIR"
            )
    return True


def _cache_folder(cache: str | os.PathLike[str] | None) -> str | None:
    if not isinstance(cache, str | bytes | os.PathLike | None):
        raise TypeError(f"cache= must be the path of a folder, not {cache!r:.60}")
    place = None if cache is None else parse_place(os.fsdecode(cache), None)
    if isinstance(place, Url):
        raise ValueError(f"cache= must be a local folder, not {place}")
    if place == "":
        raise ValueError("the path of the cache is empty")
    return place and os.path.abspath(place)


def open(
    source: Any,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_bytes: int | str | None = None,
    storage_options: dict[str, Any] | None = None,
    **source_options: Unpack[SourceOptions],
) -> Dataset:
    """Open a dataset at its last commit, or files of another format.

    `source` is a path, a URL, a pattern, an open Zarr array or group, or a list of those. Arrays
    are read where they lie. What must be converted goes into the folder `cache`, once for each
    state of the source and its options. So do up to `cache_bytes` of what is read from URLs.
    docs/your-data.md has the formats and their options.
    """
    options, items = Options.of(source_options), listed(source, storage_options)
    for item in items:
        if isinstance(item, ForeignObject):
            raise TypeError(
                f"{item} cannot be opened; make a dataset of it with pager.convert(source, path)"
            )
    folder, inventory = _cache_folder(cache), Inventory(items)
    files = inventory.matches()
    limit = None if cache_bytes is None else parse_size(cache_bytes, "cache_bytes")
    if folder:
        inventory.check_apart_from(folder, options)
        on_disk = DiskCache(os.path.join(folder, "objects"), limit)
        files = [item.with_cache(on_disk) if isinstance(item, Url) else item for item in files]
    elif limit is not None:
        raise ValueError("cache_bytes= limits a cache, so it needs cache=")
    if len(files) == 1 and (snapshot := _as_it_is(files[0], options)):
        return dataset_of(snapshot)
    if folder and (snapshot := find_cached(folder, items, options)):
        return dataset_of(snapshot)
    may_stay = _may_stay_in_place(files, options, may_convert=folder is not None)
    if may_stay and (in_place := open_in_place(files, options, may_convert=folder is not None)):
        inventory.warn_of_strays()
        return dataset_of(in_place)
    assert folder
    convert = functools.partial(convert_items, items, options, None, {})
    return dataset_of(cached(folder, items, options, convert))
