"""A folder with a folder of pictures for each class. The files are taken as they are."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .ahead import ahead
from .contents import CellBatch, Cells, Contents, Member, Request
from .image_tree import ImageTree
from .members import check_piece
from .oddities import Oddities
from .strings import printable_name, string_cells

_MOST_ROWS = 1 << 14  # of a batch
_FILES_AHEAD, _BYTES_AHEAD = 32, 1 << 20  # the second is of each file

Pictures = Iterable[tuple[str, float]]  # paths from the folder on, each with the share done


@contextlib.contextmanager
def _naming(folder: str, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = os.path.join(folder, name)
        raise


def _opened(path: str, pictures: Pictures) -> Generator[tuple[str, float, int], None, None]:
    """Adds a descriptor to each picture, which is valid until the next one is taken.

    The next few are open too, and the kernel is asked to fetch them, so that a disk is kept busy.
    """
    coming = collections.deque[tuple[str, float, int]]()
    folder, left = os.open(path, os.O_RDONLY | os.O_DIRECTORY), iter(pictures)
    try:
        while True:
            for name, done in itertools.islice(left, _FILES_AHEAD - len(coming)):
                with _naming(path, name):
                    coming.append((name, done, file := os.open(name, os.O_RDONLY, dir_fd=folder)))
                    os.posix_fadvise(file, 0, _BYTES_AHEAD, os.POSIX_FADV_WILLNEED)
            if not coming:
                return
            yield coming[0]
            os.close(coming.popleft()[2])
    finally:
        for file in (folder, *(file for *_, file in coming)):
            os.close(file)


class _Files:
    """Reads files end to end into one array, so that no `bytes` are made and joined."""

    def __init__(self, room: int) -> None:
        self._buffer: NDArray[np.uint8] = np.empty(room, np.uint8)
        self._view = self._buffer.data
        self.offsets = [0]

    def add(self, path: str, file: int) -> None:
        used = self.offsets[-1]
        while count := os.readv(file, [self._view[used:]]):
            if (used := used + count) == len(self._view):
                self._grow(path, os.fstat(file).st_size)
        self.offsets.append(used)

    def _grow(self, path: str, file_bytes: int) -> None:
        check_piece(file_bytes, "it", path)
        full = self._buffer
        self._buffer = np.empty(len(full) + file_bytes + 1, np.uint8)
        self._buffer[: len(full)] = full
        self._view = self._buffer.data

    def cells(self) -> Cells:
        values = self._buffer[: self.offsets[-1]]
        return Cells(values, offsets=np.array(self.offsets), string_kind="bytes")


def _contents(path: str, classes: list[str], pictures: Pictures, oddities: Oddities) -> Contents:
    labels: list[str | None] = list(map(printable_name, classes))
    code_of = {name: code for code, name in enumerate(classes)}

    def batch_of(names: list[str], files: _Files) -> dict[str, Cells | str]:
        shown = list(map(printable_name, names))
        for name in (name for name, text in zip(names, shown, strict=True) if name != text):
            oddities.note("bytes of names that are not UTF-8 are spelled as escapes", name)
        for row in np.flatnonzero(np.diff(files.offsets) == 0):
            oddities.note("some pictures are empty files, which cannot be decoded", names[row])
        codes = np.array([code_of[name.partition("/")[0]] for name in names], np.int32)
        return {
            "image": files.cells(),
            "label": Cells(codes, labels=labels),
            "path": string_cells(shown, "text"),
        }

    def batches(
        listed: Iterable[tuple[str, float, int | None]], nbytes: int
    ) -> Iterator[CellBatch]:
        names, files = list[str](), _Files(2 * nbytes)
        for name, done, file in listed:
            names.append(name)
            if file is not None:
                with _naming(path, name):
                    files.add(name, file)
            if files.offsets[-1] >= nbytes or len(names) == _MOST_ROWS:
                yield CellBatch(batch_of(names, files), done)
                names, files = [], _Files(2 * nbytes)
        yield CellBatch(batch_of(names, files), 1.0)

    def stream(request: Request) -> Iterator[CellBatch]:
        unopened = ((name, done, None) for name, done in pictures)
        listed = _opened(path, pictures) if "image" in request.names else unopened
        with contextlib.closing(listed):
            yield from ahead(batches(listed, request.batch_bytes // 2))
        contents.doubts += oddities.doubts()

    members = {
        "image": Member(string_kind="bytes"),
        "label": Member(has_classes=True),
        "path": Member(string_kind="text"),
    }
    contents = Contents(path, members, stream=stream)
    return contents


def open_images(path: str) -> Contents:
    tree = ImageTree(path)
    return _contents(path, tree.classes, tree.pictures(), tree.oddities)


def _open_part(path: str, classes: list[str], joined: str, doubts: list[str]) -> Contents:
    names = joined.split("\0")
    pictures = ((name, count / len(names)) for count, name in enumerate(names, 1))
    contents = _contents(path, classes, pictures, Oddities(path))
    contents.doubts += doubts
    return contents


def image_parts(path: str, cut: Callable[[int], list[range]]) -> list[Callable[[], Contents]]:
    """Lists the folder, and gives an opener for each run of rows that `cut` makes of its count."""
    tree = ImageTree(path)
    names = [name for name, _ in tree.pictures()]
    runs = ("\0".join(names[rows.start : rows.stop]) for rows in cut(len(names)))
    doubts = tree.oddities.doubts()
    return [functools.partial(_open_part, path, tree.classes, run, doubts) for run in runs]
