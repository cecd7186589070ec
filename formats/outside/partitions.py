"""Columns that a table keeps in the names of its folders, as in `year=2024/`."""

import re
import urllib.parse
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

_MISSING = "__HIVE_DEFAULT_PARTITION__"


class PartitionKey(NamedTuple):
    """What all files of a source together show about one partition column."""

    is_integer: bool  # as in pyarrow: int32 if all values are that, and else text
    by_default: bool  # it lies below a folder that was opened as a whole


class PartitionValue(NamedTuple):
    """The value of one partition column in all rows of one file."""

    key: PartitionKey
    text: str | None


def _written(path: str) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in path.split("/")[:-1])
    return {
        urllib.parse.unquote(key): None if value == _MISSING else urllib.parse.unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _is_int32(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,20}", text)) and -(1 << 31) <= int(text) < 1 << 31


def partition_keys(paths: Iterable[str], below: Collection[str]) -> dict[str, PartitionKey]:
    """The partition columns of these files.

    `below` are the parts of the paths that lie within folders that were opened as a whole.
    """
    is_integer: dict[str, bool] = {}
    for path in paths:
        for key, text in _written(path).items():
            is_integer[key] = is_integer.get(key, True) and (text is None or _is_int32(text))
    defaults = {key for path in below for key in _written(path)}
    return {key: PartitionKey(integer, key in defaults) for key, integer in is_integer.items()}


def partition_of(path: str, keys: Mapping[str, PartitionKey]) -> dict[str, PartitionValue]:
    """The file's value of each partition column.

    It is missing where the file lies in no folder of that name.
    """
    written = _written(path)
    return {name: PartitionValue(key, written.get(name)) for name, key in keys.items()}
