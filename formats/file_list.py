"""A manifest's list of data files.

Every commit reads and writes the whole list, and only its end is new. So the list that was decoded
last and the one that was encoded last are remembered, and a list that begins as they do costs only
its further entries.
"""

import contextlib
import itertools
import json
import operator
import re
from typing import Any, NamedTuple

import numpy as np

from .frames import frame_count
from .limits import MAX_COUNT
from .page import SECTOR_BYTES
from .schema import Schema, schema_row_bytes

DATA_NAME = re.compile(r"[0-9a-f]{32}-[0-9]{6,32}\.pages")
_BEFORE, _AFTER = b',"files":[', b"]}\n"  # the entries, at the end of a manifest's line
_REMEMBERED_BYTES = 16 << 20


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


class FileList(NamedTuple):
    """Entries that have been validated, with their sums."""

    text: bytes = b""  # their JSON, between the brackets
    entries: tuple[FileEntry, ...] = ()
    names: frozenset[str] = frozenset()
    row_bytes: int = 0  # that they were validated for
    rows: int = 0
    largest_page: int = 0  # in plain bytes
    room: int = 0  # the most plain bytes that all pages can hold


_decoded = FileList()
_encoded: tuple[tuple[FileEntry, ...], bytes] = (), b""


def encode_files(head: bytes, entries: tuple[FileEntry, ...]) -> bytes:
    """Complete a manifest's line. `head` is the JSON object with all its other keys."""
    global _encoded
    known, text = _encoded
    if entries[: len(known)] != known:
        known, text = (), b""
    new = json.dumps([entry._asdict() for entry in entries[len(known) :]], separators=(",", ":"))
    text = b",".join(filter(None, (text, new[1:-1].encode())))
    if len(text) <= _REMEMBERED_BYTES:
        _encoded = entries, text
    return b"".join((head[:-1], _BEFORE, text, _AFTER))


def split_off_files(body: bytes, loads: Any) -> tuple[Any, FileList, bytes | None]:
    """Parse a manifest's line with `loads`, but leave out the entries that are known.

    It returns the document, those entries, and the text of all entries if that is to be remembered.
    """
    known, at = _decoded, body.find(_BEFORE)
    if at >= 0 and body.endswith(_AFTER) and len(body) <= _REMEMBERED_BYTES:
        start, stop = at + len(_BEFORE), len(body) - len(_AFTER)
        rest = body[start + len(known.text) : stop]
        if known.entries and body.startswith(known.text, start, stop) and rest[:2] in (b"", b",{"):
            text, rest = known.text + rest, rest[1:]
        else:
            known, text = FileList(), (rest := body[start:stop])
        # Both parts are whole JSON only if the list is the outermost object's last member.
        with contextlib.suppress(ValueError):
            if document := loads(body[:at] + b"}"):
                return document | {"files": loads(b"[%b]" % rest)}, known, text
    return loads(body), FileList(), None


def check_count(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value <= MAX_COUNT:
        raise ValueError(f"{what} is {value!r:.80}, not a number from 0 to {MAX_COUNT}")
    return value


def extended(known: FileList, items: list[Any], fields: Schema, text: bytes | None) -> FileList:
    """Validate the entries that follow those known. With their whole `text`, remember them all."""
    global _decoded
    row_bytes = schema_row_bytes(fields)
    if (items or known.entries) and not fields:
        raise ValueError("there are files but no fields")
    if known.entries and row_bytes != known.row_bytes:
        _parse_entries([entry._asdict() for entry in known.entries], row_bytes)
    new = _parse_entries(items, row_bytes)
    names = known.names.union(entry.name for entry in new) if new else known.names
    if len(names) != len(known.entries) + len(new):
        raise ValueError("a file is listed twice")
    files = FileList(
        text=text or b"",
        entries=known.entries + new,
        names=names,
        row_bytes=row_bytes,
        rows=known.rows + sum(entry.rows for entry in new),
        largest_page=max([known.largest_page, *(entry.max_plain_bytes for entry in new)]),
        room=known.room + sum(entry.pages * entry.max_plain_bytes for entry in new),
    )
    if text:
        _decoded = files
    return files


def _parse_entries(items: list[Any], row_bytes: int) -> tuple[FileEntry, ...]:
    """All at once, since there may be a million."""
    if not items:
        return ()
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
    numbers = np.array([-1])
    with contextlib.suppress(OverflowError):
        numbers = np.fromiter(cells, np.int64) if set(map(type, cells)) == {int} else numbers
    if numbers.min() < 0 or numbers.max() > MAX_COUNT:
        for (entry, key), value in zip(itertools.product(files, keys[1:]), cells, strict=True):
            check_count(value, f"{key!r} of {entry.name}")
    agree = _agree(numbers.reshape(len(files), -1).T, row_bytes)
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
