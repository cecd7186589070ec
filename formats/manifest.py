"""The manifest: a line of JSON that names a dataset's fields and files, then its checksum."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ._crc32c import crc32c, crc32c_combine
from .dtypes import DTYPES
from .errors import CorruptionError, FormatError
from .frames import FRAME_BYTES
from .page import SECTOR_BYTES
from .schema import KINDS, Field, schema_row_bytes, stored_vectors

FORMAT = "gpu-pager"
VERSION = 1
MANIFEST_NAME = "manifest.pager"
DATA_NAME = re.compile(r"[0-9a-f]{32}-[0-9]{6,32}\.pages")
MAX_BYTES = 256 << 20
MAX_DIMENSIONS = 31
MAX_COUNT = 1 << 60  # sums of a few counts or offsets stay within int64

_CHECKSUM_LINE_BYTES = 9
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class FileEntry:
    """One data file: enough to budget and plan without opening it."""

    name: str
    nbytes: int
    salt: int
    rows: int
    pages: int
    max_page_rows: int
    max_page_bytes: int
    max_plain_bytes: int  # what that would be, were all vectors raw
    index_offset: int
    index_crc: int


class Total(NamedTuple):
    """Of one vector over all rows. The first three do not depend on how they are stored."""

    nbytes: int = 0
    crc: int = 0
    longest: int = 0  # for offsets, the most items in a row
    saved: int = 0  # bytes, by encoding
    kinds: int = 0  # a bit for each kind of frame; none if it is raw in all pages


def join_totals(first: Sequence[Total], second: Sequence[Total]) -> tuple[Total, ...]:
    """Those of two runs of rows end to end. Either may be empty, for no rows."""
    return tuple(
        Total(
            a.nbytes + b.nbytes,
            crc32c_combine(a.crc, b.crc, b.nbytes),
            max(a.longest, b.longest),
            a.saved + b.saved,
            a.kinds | b.kinds,
        )
        for a, b in itertools.zip_longest(first, second, fillvalue=Total())
    )


@dataclasses.dataclass(frozen=True)
class Manifest:
    fields: dict[str, Field]
    files: tuple[FileEntry, ...]
    attrs: dict[str, Any]
    totals: tuple[Total, ...]  # by vector, in stored order


def _checksum_line(body: bytes) -> bytes:
    return b"%08x\n" % crc32c(body)


def encode_manifest(manifest: Manifest) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "fields": [
            {"name": name, **vars(field), "dtype": field.dtype.name}
            for name, field in manifest.fields.items()
        ],
        "attrs": manifest.attrs,
        "totals": manifest.totals,
        "files": [vars(entry) for entry in manifest.files],
    }
    body = json.dumps(document, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    if len(body) + _CHECKSUM_LINE_BYTES > MAX_BYTES:
        raise FormatError(f"the manifest would take {len(body)} bytes; the limit is {MAX_BYTES}")
    return body + _checksum_line(body)


def decode_manifest(raw: bytes, path: str) -> Manifest:
    """Parse and validate a manifest. `path` is for messages."""
    if len(raw) > MAX_BYTES:
        raise FormatError(f"{path}: the manifest is larger than the limit of {MAX_BYTES} bytes")
    body, line = raw[:-_CHECKSUM_LINE_BYTES], raw[-_CHECKSUM_LINE_BYTES:]
    if line != _checksum_line(body):
        raise CorruptionError(
            f"{path}: the manifest fails its checksum: it ends in {line!r}, "
            f"but its first {len(body)} bytes give {_checksum_line(body)!r}"
        )
    try:
        return _parse(json.loads(body), path)
    except (ValueError, RecursionError) as error:
        raise CorruptionError(f"{path}: the manifest is malformed: {error}") from None


def _parse(document: object, path: str) -> Manifest:
    if _member(document, "format", str) != FORMAT:
        raise FormatError(f"{path}: this is not a {FORMAT} manifest")
    if (version := _member(document, "version", int)) != VERSION:
        raise FormatError(
            f"{path}: the dataset has format version {version}, and this release reads "
            f"version {VERSION}; upgrade gpu-pager"
        )
    listed = _member(document, "fields", list)
    fields = {_member(item, "name", str): _parse_field(item, path) for item in listed}
    row_bytes = schema_row_bytes(fields)
    files = tuple(_parse_file(item, row_bytes) for item in _member(document, "files", list))
    if len(fields) != len(listed) or len({entry.name for entry in files}) != len(files):
        raise ValueError("a field or a file is listed twice")
    if files and not fields:
        raise ValueError("there are files but no fields")
    if (rows := sum(entry.rows for entry in files)) > MAX_COUNT:
        raise ValueError(f"{rows} rows exceed the limit of {MAX_COUNT}")
    totals = tuple(
        Total(*(_count(number, "a total") for number in numbers))
        for numbers in _member(document, "totals", list)
        if isinstance(numbers, list) and len(numbers) == len(Total._fields)
    )
    if len(totals) != len(stored_vectors(fields)):
        raise ValueError(f"the totals are not {len(stored_vectors(fields))} lists of five numbers")
    return Manifest(fields, files, _member(document, "attrs", dict), totals)


def _member(parent: object, key: str, kind: type[_T]) -> _T:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f"{key!r} is missing or not of type {kind.__name__}")
    return value


def _count(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise ValueError(f"{what} is {value!r}, not a number from 0 to {MAX_COUNT}")
    return value


def _parse_field(item: Any, path: str) -> Field:
    kind, dtype = _member(item, "kind", str), _member(item, "dtype", str)
    if kind not in KINDS or dtype not in DTYPES:
        raise FormatError(
            f"{path}: field {item['name']!r} has kind {kind!r} and dtype {dtype!r}, "
            "which this release cannot read; upgrade gpu-pager"
        )
    shape = tuple(_member(item, "shape", list))
    if (kind == "ragged" and shape[:1] != (None,)) or (kind == "sparse" and len(shape) != 1):
        raise ValueError(f"a {kind} row cannot have the shape {shape}")
    for size in shape[kind == "ragged" :]:
        _count(size, "a dimension")
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"a row has {len(shape)} dimensions; the limit is {MAX_DIMENSIONS}")
    if kind != "sparse":
        _count(math.prod(filter(None, shape)) * DTYPES[dtype].itemsize, "the size of a row")
    if kind == "ragged" and 0 in shape:
        raise ValueError(f"the items of a ragged row cannot have the shape {shape[1:]}")
    categories = None
    if item.get("categories") is not None:
        categories = tuple(_member(item, "categories", list))
        if not all(isinstance(category, str) for category in categories):
            raise ValueError("a category is not a string")
    return Field(kind, DTYPES[dtype], shape, categories, _member(item, "attrs", dict))


def _parse_file(item: Any, row_bytes: int) -> FileEntry:
    name = _member(item, "name", str)
    if not DATA_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a data file")
    keys = [field.name for field in dataclasses.fields(FileEntry)[1:]]
    entry = FileEntry(name, *(_count(item.get(key), f"{key!r} of {name}") for key in keys))
    if not (
        0 < entry.pages <= entry.rows <= entry.pages * entry.max_page_rows <= MAX_COUNT
        and entry.max_page_rows * row_bytes < entry.max_plain_bytes
        and entry.max_page_bytes <= min(entry.index_offset, entry.max_plain_bytes)
        and entry.max_plain_bytes <= entry.max_page_bytes * FRAME_BYTES
        and entry.index_offset < entry.nbytes
        and (entry.max_page_bytes | entry.index_offset | entry.nbytes) % SECTOR_BYTES == 0
        and (entry.salt | entry.index_crc) >> 32 == 0
    ):
        raise ValueError(f"the numbers of {entry} contradict each other")
    return entry
