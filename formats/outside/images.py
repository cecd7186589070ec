"""A folder with a folder of pictures for each class. The files are taken as they are."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from .ahead import ahead
from .contents import CellBatch, Cells, Contents, Member, Request
from .image_tree import ImageTree, Oddities
from .members import check_piece
from .strings import printable_name, string_cells

_MOST_ROWS = 1 << 14  # of a batch

Pictures = Iterable[tuple[str, float]]  # paths from the folder on, each with the share done


class _Files:
    """Reads files end to end into one array, so that no `bytes` are made and joined."""

    def __init__(self, folder: int, room: int) -> None:
        self._folder = folder
        self._buffer: NDArray[np.uint8] = np.empty(room, np.uint8)
        self._view = self._buffer.data
        self.offsets = [0]

    def add(self, path: str) -> None:
        used = self.offsets[-1]
        file = os.open(path, os.O_RDONLY, dir_fd=self._folder)
        try:
            while count := os.readv(file, [self._view[used:]]):
                if (used := used + count) == len(self._view):
                    self._grow(path, os.fstat(file).st_size)
        finally:
            os.close(file)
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

    def batches(folder: int, request: Request) -> Iterator[CellBatch]:
        nbytes = request.batch_bytes // 2
        names, files = list[str](), _Files(folder, 2 * nbytes)
        for name, done in pictures:
            names.append(name)
            if "image" in request.names:
                try:
                    files.add(name)
                except OSError as error:
                    error.filename = os.path.join(path, name)
                    raise
            if files.offsets[-1] >= nbytes or len(names) == _MOST_ROWS:
                yield CellBatch(batch_of(names, files), done)
                names, files = [], _Files(folder, 2 * nbytes)
        yield CellBatch(batch_of(names, files), 1.0)

    def stream(request: Request) -> Iterator[CellBatch]:
        with contextlib.ExitStack() as resources:
            resources.callback(os.close, folder := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
            yield from ahead(batches(folder, request))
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
