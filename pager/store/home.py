"""Where a dataset lives: its manifest, its files, and which of them are debris.

Each writer has a random id that starts the name of every file it makes. A file is debris if its
writer is dead, and neither the manifest lists it nor a retired one that may still have readers.
"""

import abc
import contextlib
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from ..errors import FormatError
from ..formats.manifest import MANIFEST_NAME, FileEntry, Manifest, decode_manifest

GRACE_SECONDS = 24 * 3600.0  # docs/format.md states it, since all writers must agree

_NAME = operator.attrgetter("name")
_WRITERS_FILE = re.compile(r"([0-9a-f]{32})(\.(writing|unlocked|manifest|retired)|-[0-9]+\.pages)")


def marker_name(writer: str) -> str:
    return f"{writer}.writing"


def unlocked_name(writer: str) -> str:
    """Names the file which says that this writer could not lock its marker."""
    return f"{writer}.unlocked"


def retired_name(writer: str) -> str:
    """Names the copy of the manifest that this writer has overwritten."""
    return f"{writer}.retired"


def writer_of(name: str) -> str | None:
    return match[1] if (match := _WRITERS_FILE.fullmatch(name)) else None


class NewFile(Protocol):
    def write(self, data: Any) -> int: ...

    def seal(self) -> None:
        """Makes the file durable, and closes it."""

    def abandon(self) -> None: ...


class Home(abc.ABC):
    path: str
    scratch: str | None = None  # the folder for temporary files, if not the system's
    file_bytes: int | None = None  # at which data files end, if that is sooner than usual

    @abc.abstractmethod
    def join(self, name: str) -> str: ...

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Lists the names of the files, in sorted order."""

    @abc.abstractmethod
    def size_of(self, name: str) -> int | None:
        """Returns the bytes that a file takes, or None if it is absent."""

    @abc.abstractmethod
    def read_small(self, name: str) -> bytes | None:
        """Reads a whole file of a manifest's size. Returns None if it is absent."""

    @abc.abstractmethod
    def new_file(self, name: str) -> NewFile: ...

    @abc.abstractmethod
    def remove(self, name: str) -> None: ...

    def hold(self, first: FileEntry) -> object:
        """While the result lives, the files of manifests that start with this one are no debris.

        The result is None where a reader has no way to say so.
        """
        return None

    def read_manifest(self, name: str = MANIFEST_NAME) -> Manifest | None:
        raw = self.read_small(name)
        return None if raw is None else decode_manifest(raw, self.join(name))

    def may_be_a_dataset(self) -> bool:
        """Tells whether this place is empty, or has files of writers."""
        names = self.names()
        return not names or any(map(writer_of, names))

    def has_orphans(self) -> bool:
        """Tells whether a place without a manifest has files that may have been committed."""
        return not all(map(self._never_committed, {*filter(None, map(writer_of, self.names()))}))

    def _never_committed(self, writer: str) -> bool:
        return self.size_of(marker_name(writer)) == 0

    def sort_out(
        self,
        names: Iterable[str],
        manifest: Manifest | None,
        is_alive: Callable[[str], bool],
        has_readers: Callable[[str, FileEntry], bool],
    ) -> tuple[list[str], list[str]]:
        """Returns the debris, and the names that are someone else's or a damaged dataset's.

        `has_readers` gets the name of a retired manifest, and its first file.
        """
        listed = {MANIFEST_NAME, *map(_NAME, manifest.files)} if manifest else set()
        others = set(names) - listed
        for name in [name for name in others if writer_of(name) and name.endswith(".retired")]:
            with contextlib.suppress(FormatError):  # its writer died before the commit
                files = old.files if manifest and (old := self.read_manifest(name)) else ()
                if files and files[0].name not in listed and has_readers(name, files[0]):
                    others -= {name, *(entry.name for entry in files)}
        writers = {*filter(None, map(writer_of, others))}
        known = writers if manifest else set(filter(self._never_committed, writers))
        dead = {writer for writer in known if not is_alive(writer)}
        return (
            [name for name in sorted(others) if writer_of(name) in dead],
            [name for name in sorted(others) if writer_of(name) not in known],
        )
