"""The manifest: a line of JSON that names a dataset's fields and files, then its checksum."""

import dataclasses
import functools
import itertools
import json
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ._crc32c import crc32c, crc32c_combine
from .dtypes import DTYPES
from .errors import CorruptionError, FormatError
from .file_list import FileEntry as FileEntry
from .file_list import FileList, check_count, encode_files, extended, split_off_files
from .lazy import lazy
from .limits import MAX_COUNT, MAX_DIMENSIONS, MAX_FIELDS, MAX_NESTING, nests_too_deeply
from .schema import (
    KINDS,
    RAGGED_KINDS,
    STRING_KINDS,
    Field,
    Schema,
    field_vectors,
    stored_order,
    stored_vectors,
)

FORMAT = "gpu-pager"
VERSION = 1
MANIFEST_NAME = "manifest.pager"
MAX_BYTES = 256 << 20

_CHECKSUM_LINE_BYTES = 9
_USUAL = {"max_page_bytes": 64 << 20, "max_plain_bytes": 64 << 20, "pages": 4096}
_T = TypeVar("_T")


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
    }
    head = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    body = encode_files(head, tuple(manifest.files))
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
        loads = functools.partial(json.loads, parse_float=_finite, parse_constant=_finite)
        return _parse(*split_off_files(body, loads), path)
    except (ValueError, RecursionError) as error:
        raise CorruptionError(f"{path}: the manifest is malformed: {error}") from None


def _parse(document: object, known: FileList, text: bytes | None, path: str) -> Manifest:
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
    files = extended(known, _member(document, "files", list), fields, text)
    totals = _parse_totals(_member(document, "totals", list), len(stored_vectors(fields)))
    _check_totals(totals, fields, files)
    return Manifest(fields, files.entries, attrs, totals)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


def _member(parent: object, key: str, kind: type[_T]) -> _T:
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, kind) or isinstance(value, bool):
        raise ValueError(f"{key!r} is missing or not of type {kind.__name__}")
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
    if kind in STRING_KINDS and (dtype, shape) != ("uint8", (None,)):
        raise ValueError(f"a {kind} row cannot be {dtype} of the shape {shape}")
    for size in shape[kind in RAGGED_KINDS :]:
        check_count(size, "a dimension")
    if kind != "sparse":
        check_count(math.prod(filter(None, shape)) * DTYPES[dtype].itemsize, "the size of a row")
    if kind == "ragged" and 0 in shape:
        raise ValueError(f"the items of a ragged row cannot have the shape {shape[1:]}")
    categories = None
    if item.get("categories") is not None:
        if kind in STRING_KINDS:
            raise ValueError(f"a {kind} field cannot have categories")
        categories = tuple(_member(item, "categories", list))
        if not all(isinstance(category, str) for category in categories):
            raise ValueError("a category is not a string")
    return Field(kind, DTYPES[dtype], shape, categories, _member(item, "attrs", dict))


def _parse_totals(items: list[Any], vectors: int) -> tuple[Total, ...]:
    if len(items) != vectors or not all(
        isinstance(item, list) and len(item) == len(Total._fields) for item in items
    ):
        raise ValueError(f"the totals are not {vectors} lists of five numbers")
    return tuple(Total(*(check_count(number, "a total") for number in item)) for item in items)


def _check_totals(totals: Sequence[Total], fields: Schema, files: FileList) -> None:
    """Memory is sized by them, so they must fit the rows and the pages."""
    rows, nbytes = files.rows, sum(total.nbytes for total in totals)
    if max(rows, nbytes) > MAX_COUNT:
        raise ValueError(f"{rows} rows of {nbytes} bytes exceed the limit of {MAX_COUNT}")
    largest, rest = files.largest_page, iter(totals)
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
    if nbytes > (room := files.room):
        raise ValueError(f"the totals come to {nbytes} bytes, but the pages hold at most {room}")
