"""Which files below a folder are pictures, and of which class, in the order of torchvision."""

import collections
import os
import re
from collections.abc import Iterator

from ..errors import FormatError
from .strings import printable_name

EXTENSIONS = (
    *(".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"),  # torchvision's
    *(".avif", ".gif", ".jfif", ".jp2", ".jpe", ".pbm", ".pnm"),
)
_TOOL_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN")
_EXPECTED_STRAYS = re.compile(r"\.|(thumbs\.db|desktop\.ini|icon\r)$|readme|licen[cs]e", re.I)
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def has_a_pictures_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def _is_visible(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name not in _TOOL_FOLDERS


class Oddities:
    """Counts the files that call for each warning, and remembers the first of them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._counts = collections.Counter[str]()
        self._firsts: dict[str, str] = {}

    def note(self, what: str, name: str) -> None:
        self._counts[what] += 1
        self._firsts.setdefault(what, name)

    def doubts(self) -> list[str]:
        return [
            f"{self._path}: {what}: {printable_name(self._firsts[what])!r}"
            + f" and {count - 1} more" * (count > 1)
            for what, count in self._counts.items()
        ]


class ImageTree:
    """A folder with a folder for each class. Only the names of one class are held at a time."""

    def __init__(self, path: str) -> None:
        if not os.path.isdir(path):
            raise FormatError(
                f"{path}: format='images' takes a folder with a folder for each class, not a file"
            )
        self.path, self.oddities = path, Oddities(path)
        classes, loose = list[str](), list[str]()
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir():
                    classes += [entry.name] * _is_visible(entry.name)
                elif has_a_pictures_name(entry.name) and not entry.name.startswith("."):
                    loose.append(entry.name)
        self.classes = sorted(classes)
        if not classes:
            raise FormatError(
                f"{path}: format='images' needs a folder for each class in it, and it has none"
                + "; name the folder above, or move its pictures into one" * bool(loose)
            )
        for name in sorted(loose):
            self.oddities.note("pictures outside the folders of the classes are left out", name)
        if {name.lower() for name in classes} <= _SPLITS:
            what = "folders that are named like splits are taken for classes; open one of them"
            for name in self.classes:
                self.oddities.note(f"{what} if they are splits", name)

    def pictures(self) -> Iterator[tuple[str, float]]:
        """Yields the path of each picture from the folder on, and the share done up to it."""
        is_empty = True
        for number, name in enumerate(self.classes):
            folders = sorted(self._walk(name, ()))
            paths = [f"{folder}/{file}" for folder, files in folders for file in files]
            if not paths:
                self.oddities.note("some classes have no picture, but keep their number", name)
            for count, path in enumerate(paths, 1):
                is_empty = False
                yield path, (number + count / len(paths)) / len(self.classes)
        if is_empty:
            raise FormatError(
                f"{self.path}: its folders hold no picture, which is a file whose name ends in "
                f"{', '.join(EXTENSIONS)}"
            )

    def _walk(self, folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        """Yields this folder and each below it, with the sorted names of its own pictures."""
        whole = os.path.join(self.path, folder)
        if (real := os.path.realpath(whole)) in above:
            raise FormatError(f"{whole}: it is a link to a folder that holds it")
        pictures, others, inner = list[str](), list[str](), list[str]()
        with os.scandir(whole) as entries:
            for entry in entries:
                name = entry.name
                if entry.is_dir():
                    inner += [name] * _is_visible(name)
                elif name[0] != "." and has_a_pictures_name(name) and _is_file_or_gone(entry):
                    pictures.append(name)
                else:
                    others.append(name)
        for name in sorted(others):
            if name[0] == "." and has_a_pictures_name(name) and not name.startswith("._"):
                self.oddities.note("hidden pictures are left out", f"{folder}/{name}")
            elif not _EXPECTED_STRAYS.match(name):
                what = "files that are not named like pictures are left out"
                self.oddities.note(what, f"{folder}/{name}")
        yield folder, sorted(pictures)
        for name in sorted(inner):
            yield from self._walk(f"{folder}/{name}", (*above, real))


def _is_file_or_gone(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, for the error that says so. A pipe does not, as it would block."""
    return entry.is_file() or not os.path.exists(entry.path)
