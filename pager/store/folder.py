"""A dataset's folder: its manifest, its lock, and the removal of what dead writers left.

Each writer has a random id that starts the name of every file it makes, and holds a lock on its
marker file while it lives. A file is debris if no manifest lists it and its writer is dead.
"""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator

from ..errors import naming
from ..formats.manifest import (
    MANIFEST_NAME,
    MAX_BYTES,
    Manifest,
    decode_manifest,
    encode_manifest,
)

_LOCK_NAME = "commit.lock"
_WRITERS_FILE = re.compile(r"([0-9a-f]{32})(\.writing|\.manifest|-[0-9]+\.pages)")


def marker_name(writer: str) -> str:
    return f"{writer}.writing"


def _is_named(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with naming(path):
            os.fsync(fd)
    finally:
        os.close(fd)


def make_folders(path: str) -> bool:
    """Create a folder and its parents durably. Returns whether the folder is new."""
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        make_folders(parent)
    try:
        os.mkdir(path)
    except FileExistsError:
        return False
    sync_folder(parent)
    return True


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not (name := os.fsdecode(path)):
            raise ValueError("the path is empty")
        self.path = os.path.realpath(name)  # unaffected by a later change of folder or of a link

    def join(self, name: str) -> str:
        return os.path.join(self.path, name)

    def read_manifest(self) -> Manifest | None:
        path = self.join(MANIFEST_NAME)
        try:
            with open(path, "rb") as file, naming(path):
                raw = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return decode_manifest(raw, path)

    def names(self) -> list[str]:
        return sorted(name for name in os.listdir(self.path) if name != _LOCK_NAME)

    def may_be_a_dataset(self) -> bool:
        """Whether it is empty, or has files of writers."""
        names = self.names()
        return not names or any(map(_WRITERS_FILE.fullmatch, names))

    def has_orphans(self) -> bool:
        """For a folder without a manifest: whether it has files that may have been committed."""
        matches = filter(None, map(_WRITERS_FILE.fullmatch, self.names()))
        return not all(self._never_committed(match[1]) for match in matches)

    def _never_committed(self, writer: str) -> bool:
        try:
            return os.path.getsize(self.join(marker_name(writer))) == 0
        except FileNotFoundError:
            return False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other writers. The lock is a file, since NFS does not share a folder's lock."""
        path = self.join(_LOCK_NAME)
        while True:
            with open(path, "ab") as file:
                with naming(path):
                    fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    if _is_named(file.fileno(), path):  # else its last holder has removed it
                        try:
                            yield
                        finally:
                            with contextlib.suppress(OSError):
                                os.unlink(path)
                        return
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing would not, if we forked meanwhile

    # The methods below need the lock.

    def mark_alive(self, writer: str) -> int:
        """Returns a descriptor. The writer counts as alive while it is open and locked."""
        path = self.join(marker_name(writer))
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            with naming(path):
                fcntl.flock(fd, fcntl.LOCK_EX)
            sync_folder(self.path)  # no data file may outlive a power loss without its marker
        except BaseException:
            os.close(fd)
            raise
        return fd

    def mark_committed(self, marker: int) -> None:
        """From now on the writer's files are not debris just because the manifest is lost."""
        os.ftruncate(marker, 1)

    def publish(self, manifest: Manifest, writer: str) -> None:
        """Replace the manifest atomically and durably. Its data files are already synced."""
        raw, draft = encode_manifest(manifest), self.join(f"{writer}.manifest")
        with naming(draft), open(draft, "wb") as file:
            file.write(raw)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(self.path)  # the names of the data files, before anything refers to them
        os.replace(draft, self.join(MANIFEST_NAME))
        sync_folder(self.path)

    def sweep(self, manifest: Manifest | None) -> list[str]:
        """Remove debris. Returns the names that are someone else's or a damaged dataset's."""
        kept = {MANIFEST_NAME, *(entry.name for entry in manifest.files)} if manifest else set()
        debris, foreign = [], []
        for name in sorted(set(self.names()) - kept):
            match = _WRITERS_FILE.fullmatch(name)
            if match is None or not (manifest or self._never_committed(match[1])):
                foreign.append(name)
            elif not self._is_alive(match[1]):
                debris.append(name)
        if debris:
            sync_folder(self.path)  # the manifest that dropped them must not be undone
        for name in debris:  # sorted, so each marker goes after the files it accounts for
            os.unlink(self.join(name))
        return foreign

    def _is_alive(self, writer: str) -> bool:
        try:
            with open(self.join(marker_name(writer)), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        except FileNotFoundError:
            pass
        return False
