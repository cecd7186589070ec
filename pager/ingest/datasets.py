"""Opens any one source: a dataset is one too, so that `convert` can copy, join and reshape them."""

import contextlib
import dataclasses
import functools
import os
from typing import Any

from ..dataset import Dataset, dataset_of
from ..errors import FormatError
from ..formats.manifest import MANIFEST_NAME
from ..formats.outside import open_outside
from ..formats.outside.arrays import Reader
from ..formats.outside.contents import Cells, Contents, Member
from ..formats.outside.members import coded_cells
from ..formats.outside.packing import unpack
from ..formats.outside.partitions import partition_of
from ..formats.outside.strings import string_cells
from ..formats.outside.zarr import METADATA, is_zarr_folder
from ..formats.schema import STRING_KINDS
from ..plan.on_host import rows_within
from ..remote.objects import downloaded
from ..remote.urls import Url
from ..sources.snapshot import read_snapshot
from ..store.bucket import Bucket
from ..store.folder import Folder
from ..store.places import home_of
from ..values import Csr, Ragged
from .objects import ForeignObject
from .options import Options
from .parts import Part


@functools.lru_cache(8)
def _remote_kind(url: Url) -> str:
    if url.is_surely_a_file:
        return "file"
    kinds = {MANIFEST_NAME: "dataset"} | dict.fromkeys(METADATA, "zarr")
    marks = {url / name: kind for name, kind in kinds.items()} | {url: "file"}
    for mark, kind in marks.items():
        if mark.known_info:
            return kind
    for mark in (url, *marks):  # a refusal may have meant "absent", but nothing else is there
        mark.check_allowed()
    if Bucket(url).may_be_a_dataset():
        return "dataset"
    return "folder"


def is_dataset(item: Any) -> bool:
    """Whether the item is a dataset's folder.

    A damaged or uncommitted one counts, for the error that says so.
    """
    if isinstance(item, Url):
        return _remote_kind(item) == "dataset"
    if not isinstance(item, str) or not os.path.isdir(item) or is_zarr_folder(item):
        return False
    folder = Folder(item)
    return os.path.lexists(folder.join(MANIFEST_NAME)) or folder.may_be_a_dataset()


def is_plain_folder(item: Any) -> bool:
    """Whether the item is a folder that is neither a dataset nor a Zarr store."""
    if isinstance(item, Url):
        return _remote_kind(item) == "folder"
    is_folder = isinstance(item, str) and os.path.isdir(item)
    return is_folder and not (is_zarr_folder(item) or is_dataset(item))


def must_be_downloaded(item: Any) -> bool:
    return isinstance(item, Url) and _remote_kind(item) == "file"


def _open_remote(url: Url, options: Options) -> Contents:
    if options.format == "images":
        raise FormatError(f"{url}: format='images' takes a local folder; copy it to one first")
    if not must_be_downloaded(url):
        from ..remote.zarr_store import UrlStore

        contents = open_outside(store := UrlStore(url), options.format or "zarr", options.own)
        store.warn_of_a_blind_cache()
        return contents
    with contextlib.ExitStack() as resources:
        path = resources.enter_context(downloaded(url))
        partition = partition_of(str(url), options.partition_keys)
        contents = open_outside(path, options.format, options.own, partition)
        resources.enter_context(contents.resources)

        @resources.callback
        def name_the_url() -> None:
            contents.doubts[:] = [doubt.replace(path, str(url)) for doubt in contents.doubts]

        contents.path, contents.resources = str(url), resources.pop_all()
        return contents


@dataclasses.dataclass(kw_only=True)
class _FieldMember(Member):
    dataset: Dataset  # of that field alone

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        return start + rows_within(self.dataset._selection, start, nbytes)

    def read(self, reader: Reader, start: int, stop: int) -> Cells:
        (value,) = self.dataset[start:stop].values()
        if self.string_kind:
            return string_cells(value, self.string_kind)
        if isinstance(value, Csr):
            width = value.shape[1]
            return Cells(value.data, offsets=value.indptr, indices=value.indices, width=width)
        values, offsets = (
            (value.values, value.offsets) if isinstance(value, Ragged) else (value, None)
        )
        cells = coded_cells(values, self.categories, self.dataset._source.path)
        return dataclasses.replace(cells, offsets=offsets)


def open_source(item: Any, options: Options) -> Contents:
    contents = _open_as_stored(item, options)
    if options.mask_and_scale:
        unpack(contents)
    return contents


def _open_as_stored(item: Any, options: Options) -> Contents:
    if isinstance(item, Part):
        return item.open()
    if isinstance(item, ForeignObject):
        if option := "format" if options.format else min(options.own, default=None):
            raise ValueError(f"{option}= is an option of files, and the source is {item}")
        return item.open()
    if options.format is None and is_dataset(item):
        item = dataset_of(read_snapshot(home_of(item)))
    if isinstance(item, Url):
        return _open_remote(item, options)
    if not isinstance(item, Dataset):
        partition = partition_of(item, options.partition_keys) if isinstance(item, str) else None
        return open_outside(item, options.format, options.own, partition)
    if options.own:
        raise ValueError(f"{item._source.path}: {min(options.own)}= is no option of a dataset")
    members: dict[str, Member] = {
        name: _FieldMember(
            rows=len(item),
            attrs=field.attrs,
            categories=field.categories,
            ragged=True,
            string_kind=field.kind if field.kind in STRING_KINDS else None,
            dataset=item.select(name),
        )
        for name, field in item.fields.items()
    }
    return Contents(item._source.path, members, item.attrs)
