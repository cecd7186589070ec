"""The manifest: a line of JSON that names a dataset's fields and files, then its checksum."""

import contextlib
import dataclasses
import itertools
import json
import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ._crc32c import crc32c, crc32c_combine
from .dtypes import DTYPES
from .errors import CorruptionError, FormatError
from .frames import frame_count
from .lazy import lazy
from .limits import MAX_COUNT, MAX_DIMENSIONS, MAX_FIELDS, MAX_NESTING, nests_too_deeply
from .page import SECTOR_BYTES
from .schema import (
    KINDS,
    Field,
    Schema,
    field_vectors,
    schema_row_bytes,
    stored_order,
    stored_vectors,
)

FORMAT = "gpu-pager"
VERSION = 1
MANIFEST_NAME = "manifest.pager"
DATA_NAME = re.compile(r"[0-9a-f]{32}-[0-9]{6,32}\.pages")
MAX_BYTES = 256 << 20

_CHECKSUM_LINE_BYTES = 9
_USUAL = {"max_page_bytes": 64 << 20, "max_plain_bytes": 64 << 20, "pages": 4096}
_T = TypeVar("_T")


class FileEntry(NamedTuple):
    """One data file: enough to budget and plan without opening it. The names are stored keys."""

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

    @lazy
    def boldest_files(self) -> set[int]:
        """The numbers of those that claim the largest pages or the most, if beyond the usual."""
        found = set()
        for key, usual in _USUAL.items():
            claims = list(map(operator.attrgetter(key), self.files))
            if (most := max(claims, default=0)) > usual:
                found.add(claims.index(most))
        return found


def _checksum_line(body: bytes) -> bytes:
    return b"%08x\n" % crc32c(body)


def _check_field_count(count: int, place: str) -> None:
    if count > MAX_FIELDS:
        raise FormatError(f"{place} has {count} fields; the limit is {MAX_FIELDS}")


def _check_nesting(fields: Schema, attrs: dict[str, Any], place: str) -> None:
    if any(map(nests_too_deeply, [attrs, *(field.attrs for field in fields.values())])):
        raise FormatError(f"{place} has attrs that nest beyond the limit of {MAX_NESTING} levels")


def encode_manifest(manifest: Manifest) -> bytes:
    _check_field_count(len(manifest.fields), "the dataset")
    _check_nesting(manifest.fields, manifest.attrs, "the dataset")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "fields": [
            {"name": name, **vars(field), "dtype": field.dtype.name}
            for name, field in manifest.fields.items()
        ],
        "attrs": manifest.attrs,
        "totals": manifest.totals,
        "files": [entry._asdict() for entry in manifest.files],
    }
    body = json.dumps(document, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    if len(body) + _CHECKSUM_LINE_BYTES > MAX_BYTES:
        raise FormatError(
            f"the manifest would take {len(body)} bytes; the limit is {MAX_BYTES}. It lists "
            f"{len(manifest.files)} files, which pager.convert can merge into a new dataset"
        )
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
        return _parse(json.loads(body, parse_float=_finite, parse_constant=_finite), path)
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
    _check_field_count(len(listed), f"{path}: the dataset")
    fields = {_member(item, "name", str): _parse_field(item, path) for item in listed}
    if len(fields) != len(listed):
        raise ValueError("a field is listed twice")
    attrs = _member(document, "attrs", dict)
    _check_nesting(fields, attrs, f"{path}: the dataset")
    files = _parse_files(_member(document, "files", list), fields)
    totals = _parse_totals(_member(document, "totals", list), len(stored_vectors(fields)))
    _check_totals(totals, fields, files)
    return Manifest(fields, files, attrs, totals)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def _member(parent: object, key: str, kind: type[_T]) -> _T:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f"{key!r} is missing or not of type {kind.__name__}")
    return value


def _count(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise ValueError(f"{what} is {value!r:.80}, not a number from 0 to {MAX_COUNT}")
    return value


def _parse_field(item: Any, path: str) -> Field:
    kind, dtype = _member(item, "kind", str), _member(item, "dtype", str)
    if kind not in KINDS or dtype not in DTYPES:
        raise FormatError(
            f"{path}: field {item['name']!r} has kind {kind!r} and dtype {dtype!r}, "
            "which this release cannot read; upgrade gpu-pager"
        )
    shape = tuple(_member(item, "shape", list))
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"a row has {len(shape)} dimensions; the limit is {MAX_DIMENSIONS}")
    if (kind == "ragged" and shape[:1] != (None,)) or (kind == "sparse" and len(shape) != 1):
        raise ValueError(f"a {kind} row cannot have the shape {shape}")
    for size in shape[kind == "ragged" :]:
        _count(size, "a dimension")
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


def _parse_totals(items: list[Any], vectors: int) -> tuple[Total, ...]:
    if len(items) != vectors or not all(
        isinstance(item, list) and len(item) == len(Total._fields) for item in items
    ):
        raise ValueError(f"the totals are not {vectors} lists of five numbers")
    return tuple(Total(*(_count(number, "a total") for number in item)) for item in items)


def _parse_files(items: list[Any], fields: Schema) -> tuple[FileEntry, ...]:
    """All at once, since there may be a million."""
    if not items:
        return ()
    if not fields:
        raise ValueError("there are files but no fields")
    keys = FileEntry._fields
    try:
        cells = list(itertools.chain.from_iterable(map(operator.itemgetter(*keys), items)))
    except (KeyError, TypeError):
        raise ValueError(f"a file lacks one of {', '.join(keys)}") from None
    items.clear()  # most of the memory
    files = tuple(map(FileEntry._make, zip(*[iter(cells)] * len(keys), strict=True)))
    names = cells[:: len(keys)]
    del cells[:: len(keys)]
    for name in names:
        if not (isinstance(name, str) and DATA_NAME.fullmatch(name)):
            raise ValueError(f"{name!r:.200} is not the name of a data file")
    if len(set(names)) != len(names):
        raise ValueError("a file is listed twice")
    numbers = np.array([-1])
    with contextlib.suppress(OverflowError):
        numbers = np.fromiter(cells, np.int64) if set(map(type, cells)) == {int} else numbers
    if numbers.min() < 0 or numbers.max() > MAX_COUNT:
        for (entry, key), value in zip(itertools.product(files, keys[1:]), cells, strict=True):
            _count(value, f"{key!r} of {entry.name}")
    agree = _agree(numbers.reshape(len(files), -1).T, schema_row_bytes(fields))
    for at in np.flatnonzero(~agree)[:1]:
        raise ValueError(f"the numbers of {files[at]} contradict each other")
    return files


def _agree(columns: Any, row_bytes: int) -> Any:
    """For each file. Divisions stand in for products that could overflow."""
    nbytes, salt, rows, pages, page_rows, page_bytes, plain_bytes, index_offset, crc = columns
    return (
        (pages > 0)
        & (page_rows <= MAX_COUNT // pages.clip(1))
        & (page_rows + pages - 1 <= rows)
        & (rows <= pages * page_rows)
        & (page_rows > 0)
        & (min(row_bytes, MAX_COUNT) <= (plain_bytes - 1) // page_rows.clip(1))
        & (pages <= index_offset // (2 * SECTOR_BYTES))
        & (page_bytes <= np.minimum(index_offset, plain_bytes))
        & (frame_count(plain_bytes) <= page_bytes)
        & (index_offset < nbytes)
        & ((page_bytes | index_offset | nbytes) % SECTOR_BYTES == 0)
        & ((salt | crc) >> 32 == 0)
    )


def _check_totals(totals: Sequence[Total], fields: Schema, files: Sequence[FileEntry]) -> None:
    """Memory is sized by them, so they must fit the rows and the pages."""
    rows, nbytes = sum(entry.rows for entry in files), sum(total.nbytes for total in totals)
    if max(rows, nbytes) > MAX_COUNT:
        raise ValueError(f"{rows} rows of {nbytes} bytes exceed the limit of {MAX_COUNT}")
    largest, rest = max((entry.max_plain_bytes for entry in files), default=0), iter(totals)
    for name in stored_order(fields):
        first, *items = vectors = field_vectors(fields[name])
        own = list(itertools.islice(rest, len(vectors)))
        longest, count = own[0].longest, own[1].nbytes // items[0].width if items else 0
        if not (
            [total.nbytes for total in own]
            == [rows * first.width, *(count * v.width for v in items)]
            and longest <= count <= longest * rows
            and longest * sum(vector.width for vector in items) <= largest
            and all(total.saved <= total.nbytes and total.crc >> 32 == 0 for total in own)
        ):
            raise ValueError(f"the totals of field {name!r} do not fit its {rows} rows")
    if nbytes > (room := sum(entry.pages * entry.max_plain_bytes for entry in files)):
        raise ValueError(f"the totals come to {nbytes} bytes, but the pages hold at most {room}")
