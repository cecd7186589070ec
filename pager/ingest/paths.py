"""From what a user calls a source to its files."""

import contextlib
import glob
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..dataset import Dataset
from ..formats.errors import not_found_error
from ..formats.outside.megatron import check_not_tokens
from ..formats.outside.zarr import is_zarr_object
from ..remote.urls import Url, parse_place
from .objects import foreign_object

_SPARKS = re.compile(r"_(SUCCESS$|(common_)?metadata$|committed_|started_)")  # beside its shards
_NUMBERS = re.compile(r"\{([0-9]+)\.\.([0-9]+)\}")
_MOST_NUMBERED = 1 << 20


def listed(source: Any, storage_options: Mapping[str, Any] | None) -> list[Any]:
    """The items of a source.

    Paths and patterns become strings or URLs; datasets and Zarr objects stay as they are. Objects
    of other libraries are wrapped.
    """
    if _is_open(source) or isinstance(source, str | bytes | os.PathLike):
        source = [source]
    elif wrapped := foreign_object(source):
        return [wrapped]
    elif hasattr(type(source), "file_uris") and hasattr(type(source), "scan"):
        raise TypeError("a DeltaTable is no source; give its rows, as source.scan()")
    if hasattr(source, "read"):  # its lines would be taken for paths
        raise TypeError("a source cannot be an open file; give its path")
    if not isinstance(source, Iterable) or hasattr(source, "shape") or hasattr(source, "keys"):
        raise TypeError(
            "a source is a path, a pattern, an open Zarr array or group, or a list of those, not "
            f"a {type(source).__name__}; arrays in memory go to pager.write. pager.convert also "
            "takes Arrow streams, and datasets with one or more rows that are dicts or tuples"
        )
    items = [
        _item(each, storage_options)
        for given in source
        for each in _numbered(given, storage_options)
    ]
    if not items:
        raise ValueError("there are no files to read")
    if any(isinstance(item, str) and not item for item in items):
        raise ValueError("the path is empty")
    return items


def _numbered(given: Any, storage_options: Mapping[str, Any] | None) -> Iterator[Any]:
    """Spells out the ranges in a path such as `shard-{000..099}.tar`, as WebDataset writes them."""
    path = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else ""
    ranges = [sorted(map(int, ends)) for ends in _NUMBERS.findall(path)]
    if not ranges or _exists(parse_place(path, storage_options)):
        yield given
        return
    if math.prod(last - first + 1 for first, last in ranges) > _MOST_NUMBERED:
        raise ValueError(f"the ranges in braces of a path may name at most {_MOST_NUMBERED} files")
    before, first, last, after = _NUMBERS.split(path, maxsplit=1)
    is_padded = any(re.match("0[0-9]", end) for end in (first, last))
    width, step = max(len(first), len(last)) * is_padded, 1 if int(first) <= int(last) else -1
    for number in range(int(first), int(last) + step, step):
        yield from _numbered(f"{before}{number:0{width}}{after}", storage_options)


def _exists(place: str | Url) -> bool:
    if isinstance(place, str):
        return os.path.lexists(place) or bool(glob.glob(place, recursive=True))
    with contextlib.suppress(PermissionError):  # as for any absent key, without the right to list
        return place.exists()
    return False


def _item(given: Any, storage_options: Mapping[str, Any] | None) -> Any:
    if _is_open(given):
        return given
    is_path = isinstance(given, str | bytes | os.PathLike)
    wrapped = None if is_path else foreign_object(given)
    if not (is_path or wrapped):
        raise TypeError(
            f"a list of sources holds {given!r:.60}, which is no source; rows to convert are dicts "
            "or tuples, and arrays in memory go to pager.write"
        )
    return wrapped or parse_place(os.fsdecode(given), storage_options)


def _is_open(item: object) -> bool:
    return isinstance(item, Dataset) or is_zarr_object(item)


def _natural_key(path: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def _matches(pattern: str) -> list[str]:
    """The paths that a pattern matches.

    Brackets mean a set of characters only where no name has them as they stand.
    """
    if os.path.lexists(pattern):
        return [pattern]
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    rest = pattern[len(folder) :]
    for spelling in dict.fromkeys([rest.replace("[", "[[]"), rest]):
        found = glob.glob(glob.escape(folder) + spelling, recursive=True)
        if matches := [path for path in found if not _SPARKS.match(os.path.basename(path))]:
            return sorted(matches, key=_natural_key)
    check_not_tokens(pattern)
    raise not_found_error(pattern)


def _remote_matches(pattern: Url) -> list[Url]:
    found = [url for url in pattern.matches() if not _SPARKS.match(str(url).rpartition("/")[2])]
    if not found:
        raise not_found_error(str(pattern))
    return sorted(found, key=lambda url: _natural_key(str(url)))


def expand(items: list[Any]) -> list[Any]:
    """The items in the order given, with each pattern's matches in natural order: 2 before 10."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, str):
            found += map(absolute, _matches(item))
        else:
            found += _remote_matches(item) if isinstance(item, Url) else [item]
    return found


def absolute(path: str) -> str:
    """The absolute path. A link keeps its name, which may be all that tells the format."""
    folder, name = os.path.split(path.rstrip("/") or path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))
