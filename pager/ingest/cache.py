"""A folder of converted sources.

Each source, with its options, has a subfolder. That holds one dataset, named after the state of the
source's files and the converter's version, so a dataset that exists under the right name is
complete and current. Where what has that name is damaged and cannot be removed, the name gets a
number.
"""

import errno
import hashlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import CorruptionError, FormatError, PagerError, warn
from ..file_systems import share_like_its_folder, warn_of_lacks
from ..formats.manifest import MANIFEST_NAME, VERSION
from ..formats.outside.image_tree import ImageTree
from ..formats.outside.megatron import tokens_of
from ..formats.outside.zarr import METADATA, is_zarr_object, local_path
from ..remote.objects import doubt_of_a_cache
from ..remote.urls import Url
from ..sources.snapshot import Snapshot
from ..store import locks
from ..store.folder import Folder, make_folders, sync_folder
from .datasets import is_plain_folder
from .folders import folder_files
from .options import Options
from .paths import absolute, expand

# Raise this when the same source and options come to give other fields, values or attributes.
CONVERTER_VERSION = 2

_STATE = re.compile(r"[0-9a-f]{32}(\.[0-9]+)?")
_WITHOUT_LOCKS = (
    "processes that open a source together each convert it, and outdated or unfinished copies "
    "stay until they are deleted"
)


def _digest(parts: Iterator[Any] | list[Any]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()


def _path(item: Any) -> str:
    path = item if isinstance(item, str) else local_path(item) if is_zarr_object(item) else None
    if path is None:
        raise FormatError(
            f"cache= cannot tell when {item!r} changes, as it is no local file; use pager.convert"
        )
    return path


def _remote_state(url: Url) -> tuple[object, str | None]:
    """Returns what changes with a file or a folder, and a warning if some changes would not."""
    if info := url.known_info or (url / MANIFEST_NAME).known_info:
        return info, doubt_of_a_cache(url, [info])
    documents = {name: info for name in METADATA if (info := (url / name).known_info)}
    if documents and not url.can_list(*METADATA):
        return documents, (
            f"{url}: its store does not list it, so cache= cannot tell when its chunks change. If "
            "they do, delete the cache or use another folder"
        )
    files = url.all_files()
    return sorted(files.items()), doubt_of_a_cache(url, files.values())


def _states(items: list[Any], options: Options, may_warn: bool = False) -> Iterator[Any]:
    yield CONVERTER_VERSION
    for item in expand(items):
        if isinstance(item, Url):
            state, doubt = _remote_state(item)
            if doubt and may_warn:
                may_warn = False
                warn(doubt)
            yield item.in_full, state
            continue
        top = _path(item)
        if options.format == "images":
            yield (tree := ImageTree(top)).classes
            paths: Any = (f"{top}/{name}" for name, _ in tree.pictures())
        elif os.path.exists(manifest := os.path.join(top, MANIFEST_NAME)):
            paths = [manifest]
        elif is_plain_folder(top):
            paths = folder_files(top)
        elif tokens := tokens_of(top):
            paths = [top, tokens]
        else:
            walk = os.walk(top, followlinks=True) if os.path.isdir(top) else [("", [], [top])]
            paths = sorted(
                os.path.join(folder, name) for folder, _, names in walk for name in names
            )
        for path in paths:
            status = os.stat(path)
            yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _spelled(options: Options) -> Iterator[Any]:
    """Yields the options in a form that is alike in every process."""
    yield VERSION, options.format, options.fields, options.max_categories
    yield sorted(options.fill.items(), key=str)
    for name, value in sorted(options.own.items()):
        yield (
            name,
            sorted(map(str, value))
            if isinstance(value, set)
            else np.asarray(value, object).tolist(),
        )
    if options.mask_and_scale or options.like_labels:
        yield options.mask_and_scale, options.like_labels
    if options.kinds:
        yield "kinds", sorted(options.kinds.items())
    for name, field in (options.like or {}).items():
        yield name, field.kind, field.dtype.name, field.shape, field.categories, field.attrs


def _name(item: Any) -> str:
    if isinstance(item, Url):
        return str(item)
    return absolute(item) if isinstance(item, str) else f"{_path(item)}/{item.path}"


def _remove_unless_read(path: str) -> None:
    snapshot = _finished(path)
    folder, files = Folder(path), snapshot.manifest.files[:1] if snapshot else ()
    del snapshot  # which is a reader itself
    if not any(map(folder.has_readers, files)):
        shutil.rmtree(path, ignore_errors=True)


def _home(cache: str, items: list[Any], options: Options) -> str:
    names = list(map(_name, items))
    label = re.sub(r"[^\w.-]+", "_", os.path.basename(names[0].rstrip("/")), flags=re.ASCII)
    return os.path.join(cache, f"{label[:40].lstrip('.')}-{_digest([names, *_spelled(options)])}")


def _finished(path: str) -> Snapshot | None:
    folder = Folder(path)
    try:
        manifest = folder.read_manifest()
    except CorruptionError:
        return None
    if manifest is None:
        return None
    paths = {folder.join(entry.name): entry.nbytes for entry in manifest.files}
    whole = all(os.path.isfile(p) and os.path.getsize(p) == size for p, size in paths.items())
    return Snapshot(folder, manifest) if whole else None


def _find(home: str, state: str) -> Snapshot | None:
    """Returns the first complete copy for this state of the source."""
    names = sorted(name for name in os.listdir(home) if name.partition(".")[0] == state)
    return next(filter(None, (_finished(os.path.join(home, name)) for name in names)), None)


def find_cached(cache: str, items: list[Any], options: Options) -> Snapshot | None:
    """Looks for a current copy, without taking a lock or opening the source."""
    try:
        home = _home(cache, items, options)
    except FormatError:
        return None
    if not os.path.isdir(home):
        return None
    return _find(home, _digest(_states(items, options, may_warn=True)))


def cached(
    cache: str, items: list[Any], options: Options, convert: Callable[[str], object]
) -> Snapshot:
    """Returns a current copy. Of several processes, one converts and the others wait for it."""
    if is_new := make_folders(home := os.path.realpath(_home(cache, items, options))):
        share_like_its_folder(home)
    with locks.exclusive(os.path.join(home, "lock")) as has_locks:
        warn_of_lacks(cache, None if has_locks else _WITHOUT_LOCKS, sync_folder(home))
        state = _digest(_states(items, options, may_warn=is_new))  # or else `find_cached` has
        if snapshot := _find(home, state):
            return snapshot
        # Without locks another process may be converting too, so each has a folder of its own.
        path = os.path.join(home, state if has_locks else f"draft-{secrets.token_hex(8)}")
        shutil.rmtree(path, ignore_errors=True)
        try:
            if make_folders(path):
                share_like_its_folder(path)
            convert(path)
            items = [item.afresh() if isinstance(item, Url) else item for item in items]
            if _digest(_states(items, options)) != state or not (snapshot := _finished(path)):
                raise PagerError(f"{items[0]}: it changed while it was converted; open it again")
            if not has_locks:
                del snapshot  # NFS would keep its open file, and with it the folder
                return _adopt(path, home, state)
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise
        for name in filter(_STATE.fullmatch, set(os.listdir(home)) - {state}):
            _remove_unless_read(os.path.join(home, name))
        return snapshot


def _adopt(draft: str, home: str, state: str) -> Snapshot:
    """Gives a finished draft its name, or drops it if another process was quicker."""
    for number in itertools.count():
        path = os.path.join(home, f"{state}.{number}" if number else state)
        try:
            os.rename(draft, path)  # which fails rather than replace a folder with files
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        if snapshot := _finished(path):
            shutil.rmtree(draft, ignore_errors=True)
            sync_folder(home)
            return snapshot
        if not os.path.exists(draft):
            break
    raise PagerError(f"{path}: it was removed as soon as it was converted; open it again")
