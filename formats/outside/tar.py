"""WebDataset's shards: tar archives in which neighbouring files of one stem make a row.

No file is decoded beyond text and integers, so nothing is ever unpickled.
"""

import contextlib
import itertools
import re
import tarfile
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import FormatError
from .ahead import ahead
from .contents import CellBatch, Cells, Contents, Member, Request
from .oddities import Oddities
from .strings import printable_name, string_cells
from .tar_entries import Archive

KEY = "key"
MAX_EXTENSIONS = 1 << 10
_INTEGERS = ("cls", "cls2", "id", "index", "inx")  # as WebDataset decodes them
_TEXTS = (
    *("txt", "text", "transcript", "caption", "json", "jsn", "jsonl"),
    *("csv", "tsv", "md", "html", "xml", "yaml", "yml"),
)
_METADATA = re.compile(
    r"__[^/]*__($|/)|(.*/)?\.[^/]*$", re.DOTALL
)  # WebDataset's, and hidden files
_NO_PLAIN_NUMBER = re.compile(rb"^\s*0[0-9]|_")  # codes such as 007 and 12_3, which `int` takes
_FIRST_ROWS, _FIRST_BYTES = 16, 1 << 24  # tell the members when a shard is opened
_CELL_BYTES = 64  # about what Python adds to a string
_REMEMBERED_KEYS = 1 << 16


class _File(NamedTuple):
    key: str
    member: str
    entry: tarfile.TarInfo


class _Row(NamedTuple):
    key: str
    files: dict[str, bytes]  # by member; those that are not wanted are empty


def _member(name: str) -> Member:
    last = name.rpartition(".")[2]
    if last in _INTEGERS:
        return Member()
    return Member(string_kind="text" if name == KEY or last in _TEXTS else "bytes")


def _files(archive: Archive, oddities: Oddities) -> Iterator[_File]:
    """Yields the files that count. Their names divide at the first dot behind the last slash."""
    for entry in archive.entries():
        if entry.isdir() or _METADATA.match(entry.name):
            continue
        folder, slash, name = printable_name(entry.name).rpartition("/")
        stem, _, extension = name.partition(".")
        if not entry.isreg():
            what = "links are left out, unless tar is given --dereference --hard-dereference"
            oddities.note(what, entry.name)
        elif not extension:
            oddities.note("files without an extension are left out", entry.name)
        else:
            member = extension.lower()
            yield _File(folder + slash + stem, f".{KEY}" if member == KEY else member, entry)


def _rows(
    path: str, archive: Archive, wanted: Collection[str], oddities: Oddities
) -> Iterator[_Row]:
    keys = set[str]()
    for key, files in itertools.groupby(_files(archive, oddities), lambda file: file.key):
        if key in keys:
            what = "files of one key lie apart, and make several rows; use tar --sort=name"
            oddities.note(what, key)
        if len(keys) < _REMEMBERED_KEYS:
            keys.add(key)
        row = _Row(key, {})
        for _, member, entry in files:
            if member in row.files:
                raise FormatError(f"{path}: the key {key!r} has two files that end in .{member}")
            row.files[member] = archive.read(entry) if member in wanted else b""
            _check_count(len(row.files), path)
        yield row


def _check_count(extensions: int, path: str) -> None:
    if extensions > MAX_EXTENSIONS:
        raise FormatError(
            f"{path}: its different extensions exceed the limit of {MAX_EXTENSIONS}; a file's "
            "extension is all that follows the first dot of its name"
        )


def _integers(path: str, rows: list[_Row], name: str, oddities: Oddities) -> Cells:
    values, missing = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    for at, (key, files) in enumerate(rows):
        try:
            values[at], missing[at] = int(files.get(name, 0)), name not in files
        except (ValueError, OverflowError):
            raise FormatError(
                f"{path}: {key}.{name} holds {files[name][:60]!r}, which is no int64; "
                f"kinds={{{name!r}: 'text'}} takes it as it is"
            ) from None
        if _NO_PLAIN_NUMBER.search(files.get(name, b"")):
            what = f"zeros in front and underscores are lost, unless kinds={{{name!r}: 'text'}}"
            oddities.note(what, f"{key}.{name}")
    return Cells(values, missing if missing.any() else None)


def _cells(path: str, rows: list[_Row], name: str, as_strings: bool, oddities: Oddities) -> Cells:
    if name == KEY:
        return string_cells([row.key for row in rows], "text")
    if not any(name in row.files for row in rows):
        return Cells(np.zeros(len(rows)), np.ones(len(rows), bool), untyped=True)
    if as_strings or _member(name).string_kind:
        return string_cells([row.files.get(name) for row in rows], "bytes")
    return _integers(path, rows, name, oddities)


def _first_members(path: str) -> dict[str, Member]:
    names, nbytes = dict.fromkeys([KEY]), 0
    with contextlib.ExitStack() as resources:
        files = _files(Archive(path, resources), Oddities(path))
        groups = itertools.groupby(files, lambda file: file.key)
        for _, group in itertools.islice(groups, _FIRST_ROWS):
            for file in group:
                names[file.member], nbytes = None, nbytes + file.entry.size
                _check_count(len(names) - 1, path)
            if nbytes > _FIRST_BYTES:
                break
    return {name: _member(name) for name in names}


def open_tar(path: str) -> Contents:
    """Opens a shard by its first rows.

    If a later one brings another extension, and the members were not picked, the rest of the shard
    is only searched for more. They join the members, and the caller has to start again.
    """
    members, oddities = _first_members(path), Oddities(path)

    def batch_of(rows: list[_Row], request: Request, done: float) -> CellBatch:
        cells = {n: _cells(path, rows, n, n in request.texts, oddities) for n in request.names}
        return CellBatch(dict(cells), done)

    def batches(archive: Archive, request: Request) -> Iterator[CellBatch]:
        wanted, batch, nbytes = set(request.names), list[_Row](), 0
        rows = _rows(path, archive, wanted, oddities)
        for row in rows:
            if not request.is_picked and row.files.keys() - members.keys():
                wanted.clear()
                for later in itertools.chain([row], rows):
                    members.update({n: _member(n) for n in later.files if n not in members})
                    _check_count(len(members) - 1, path)
                break
            batch.append(row)
            nbytes += len(row.key) + sum(map(len, row.files.values())) + _CELL_BYTES * len(members)
            if nbytes >= request.batch_bytes // 2:
                yield batch_of(batch, request, archive.done)
                batch, nbytes = [], 0
        yield batch_of(batch, request, 1.0)

    def stream(request: Request) -> Iterator[CellBatch]:
        with contextlib.ExitStack() as resources:
            yield from ahead(batches(Archive(path, resources), request))
        contents.doubts += oddities.doubts()

    contents = Contents(path, members, stream=stream, make_member=_member)
    return contents
