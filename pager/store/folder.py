"""A dataset's folder on a file system.

A writer holds a lock on its marker while it lives, and a reader one on the first data file. Where
there are no locks, a writer counts as alive for as long as its marker is there, and readers for the
grace period after an overwrite.
"""

import contextlib
import errno
import fcntl
import io
import os
import stat
import time
import weakref
from collections.abc import Iterator
from typing import Any

from .. import linux
from ..errors import FormatError
from ..file_systems import refuses_folder_sync, thread_turns, try_to_lock, warn_of_lacks
from ..formats.manifest import MANIFEST_NAME, MAX_BYTES, FileEntry, Manifest, encode_manifest
from ..formats.streams import AlignedWriteStream
from ..memory.host import map_descriptor
from ..memory.resource import Allocation
from ..sizes import MiB
from . import disk, locks
from .home import GRACE_SECONDS, Home, marker_name, retired_name, unlocked_name, writer_of
from .transaction import Change, Transaction

_LOCK_NAME = "commit.lock"
_WRITEBACK_BYTES = 8 * MiB
_WITHOUT_LOCKS = (
    "only one process at a time may write here, or commits can be lost. A killed writer's files "
    "stay until its *.writing file is deleted, and readers keep overwritten rows for 24 hours only"
)


def sync_folder(path: str) -> bool:
    """Makes the names in a folder durable. Returns False if the file system cannot do that."""
    try:
        disk.sync_folder(path)
    except OSError as error:
        if not refuses_folder_sync(error):
            raise
        return False
    return True


def make_folders(path: str) -> bool:
    """Create a folder and its parents durably. Returns whether the folder is new."""
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        make_folders(parent)
    try:
        disk.make_folder(path)
    except FileExistsError:
        return False
    sync_folder(parent)
    return True


class _NewFile:
    def __init__(self, path: str, mode: str = "xb") -> None:
        self._file, self._nbytes, self._written_back = disk.open_file(path, mode), 0, 0

    def write(self, data: Any) -> int:
        self._nbytes += (count := disk.write(self._file, data))
        # Keep the disk busy from the start, so that the commit has little left to wait for.
        if (fresh := (self._nbytes - self._written_back) & -MiB) >= _WRITEBACK_BYTES:
            linux.start_writeback(self._file.fileno(), self._written_back, fresh)
            self._written_back += fresh
        return count

    def seal(self) -> None:
        with self._file:
            disk.sync(self._file)

    def abandon(self) -> None:
        self._file.close()


def _hold(path: str) -> object:
    """Take a shared lock on a file, for as long as the result lives.

    A lock lasts until its open file has neither a descriptor nor a mapping. So a mapping holds it
    where there can be one, and any number of datasets can be open.
    """
    with contextlib.ExitStack() as closing:
        file = closing.enter_context(io.FileIO(path))
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            return map_descriptor(file.fileno(), 0, 1)
        except OSError:
            holder = Allocation()
            weakref.finalize(holder, closing.pop_all().close).atexit = False
            return holder


class Folder(Home):
    has_locks = True  # as of the last time that it was locked

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not (name := os.fsdecode(path)):
            raise ValueError("the path is empty")
        # It is unaffected by a later change of folder or of a link.
        self.path = self.scratch = os.path.realpath(name)

    def join(self, name: str) -> str:
        return os.path.join(self.path, name)

    def names(self) -> list[str]:
        return sorted(name for name in disk.names(self.path) if name != _LOCK_NAME)

    def size_of(self, name: str) -> int | None:
        try:
            return os.path.getsize(self.join(name))
        except FileNotFoundError:
            return None

    def read_small(self, name: str) -> bytes | None:
        try:
            return disk.read(self.join(name), MAX_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def new_file(self, name: str) -> _NewFile:
        return _NewFile(self.join(name))

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            disk.remove(self.join(name))

    def hold(self, first: FileEntry) -> object:
        try:
            return _hold(self.join(first.name))
        except OSError:  # a missing file is reported when it is read
            return None

    def has_readers(self, first: FileEntry) -> bool:
        """Tells whether a reader may be holding this first file of a manifest."""
        path = self.join(first.name)
        try:
            return locks.is_held(path, "rb", fcntl.LOCK_EX) is not False
        except OSError as error:
            if error.errno != errno.EBADF:  # as NFS says of a file that is not open for writing
                raise
            return locks.is_held(path, "r+b", fcntl.LOCK_EX) is not False

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Excludes other writers, or without locks at least those of this process.

        The lock is a file, since NFS does not share a folder's lock.
        """
        with locks.exclusive(self.join(_LOCK_NAME)) as has_locks:
            self.has_locks = has_locks
            with contextlib.nullcontext() if has_locks else thread_turns:
                yield

    # The methods below need the lock.

    def mark_alive(self, writer: str) -> io.FileIO:
        """Makes a writer's marker. Where there are locks, it is alive while the result is open."""
        marker = locks.open_lock(self.join(marker_name(writer)), "x+b")
        try:
            if not (try_to_lock(disk.lock, marker, fcntl.LOCK_EX) and self.has_locks):
                # Another machine may have locks here, and would take this writer for dead.
                disk.open_file(self.join(unlocked_name(writer)), "xb").close()
        except BaseException:
            marker.close()
            raise
        return marker

    def is_alive(self, writer: str) -> bool | None:
        """Returns None for a writer that has not left, if no lock can tell whether it lives."""
        if self.size_of(marker_name(writer)) is None:
            return False
        if not self.has_locks or self.size_of(unlocked_name(writer)) is not None:
            return None
        return locks.is_held(self.join(marker_name(writer)), "rb", fcntl.LOCK_SH)

    def _may_have_readers(self, retired: str, first: FileEntry) -> bool:
        if self.has_locks:
            return self.has_readers(first)
        with contextlib.suppress(FileNotFoundError):
            return time.time() - os.path.getmtime(self.join(retired)) < GRACE_SECONDS
        return False

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        raw, file = encode_manifest(manifest), _NewFile(self.join(name), "wb")
        try:
            AlignedWriteStream(file, alignment=1).write(raw)
            file.seal()
        finally:
            file.abandon()

    def publish(self, manifest: Manifest, writer: str) -> None:
        """Replace the manifest atomically and durably. Its data files are already synced."""
        self.write_manifest(draft := f"{writer}.manifest", manifest)
        sync_folder(self.path)  # the names of the data files, before anything refers to them
        try:
            disk.rename(self.join(draft), self.join(MANIFEST_NAME))
        except PermissionError as error:
            if os.stat(self.path).st_mode & stat.S_ISVTX:
                reason = "in a sticky folder only its owner can replace the manifest; chmod -t it"
                raise PermissionError(error.errno, reason, self.path) from None
            raise
        sync_folder(self.path)

    def sweep(self, manifest: Manifest | None, leaving: str = "") -> list[str]:
        """Removes debris. Returns the names that are someone else's or a damaged dataset's.

        The writer whose id is `leaving` counts as dead.
        """
        while True:
            debris, foreign = self.sort_out(
                self.names(),
                manifest,
                lambda writer: writer != leaving and self.is_alive(writer) is not False,
                self._may_have_readers,
            )
            # A writer without locks may have committed and left since the manifest was read.
            if not (debris or foreign) or (latest := self.read_manifest()) == manifest:
                break
            manifest = latest
        # A power loss must neither undo the manifest that dropped a file, nor bring back a file
        # without the marker that accounts for it.
        kept = set()
        for markers in (False, True):
            if names := [name for name in debris if name.endswith(".writing") == markers]:
                sync_folder(self.path)
            for name in names:
                try:
                    if writer_of(name) not in kept:
                        self.remove(name)
                except PermissionError:  # it is another user's, in a sticky folder
                    kept.add(writer_of(name))
        return foreign


class FolderTransaction(Transaction):
    home: Folder

    def __init__(self, folder: Folder, mode: str) -> None:
        super().__init__(folder, mode)
        while not self._try_to_join():
            pass
        try:
            # No data file may outlive a power loss without its marker.
            can_sync = sync_folder(folder.path)
            warn_of_lacks(folder.path, None if folder.has_locks else _WITHOUT_LOCKS, can_sync)
        except BaseException:
            self.leave()
            raise

    def _try_to_join(self) -> bool:
        folder = self.home
        self._made_folder = make_folders(folder.path)
        try:
            with folder.locked():
                self._join()
        except NotADirectoryError:
            raise self._refusal("it is a file") from None
        except FileNotFoundError:
            if os.path.lexists(folder.path):
                raise
            return False  # a writer that gave up has just removed its empty folder
        return True

    def _join(self) -> None:
        folder = self.home
        self._base = folder.read_manifest()
        self._check_base()
        self._check_foreign(folder.sweep(self._base))
        # Where a dead writer looks like a live one, both may start, and the first commit wins.
        writers = filter(None, map(writer_of, folder.names())) if self._mode == "create" else ()
        if any(map(folder.is_alive, writers)):
            raise self._refusal("another writer is at work in it")
        if self._base is None and not self._made_folder:  # whoever made it may not have synced that
            sync_folder(os.path.dirname(folder.path))
        self._marker = folder.mark_alive(self.writer_id)

    def _publish(self, change: Change, files: list[FileEntry]) -> None:
        folder = self.home
        with folder.locked():
            names = [marker_name(self.writer_id), *(entry.name for entry in files)]
            self._check_present(names, lambda name: folder.size_of(name) is not None)
            if (manifest := change(current := folder.read_manifest())) is None:
                return
            if replaced := current if self._mode == "overwrite" else None:
                folder.write_manifest(retired_name(self.writer_id), replaced)
            folder.publish(manifest, self.writer_id)
            with contextlib.suppress(OSError):  # the commit stands; the next writer sweeps
                disk.resize(self._marker, 1)  # its files are now no debris if the manifest is lost
                if replaced:
                    folder.sweep(manifest)

    def leave(self) -> None:
        self._marker.close()
        with contextlib.suppress(OSError, FormatError):
            with self.home.locked():
                self.home.sweep(self.home.read_manifest(), leaving=self.writer_id)
            if self._made_folder:
                disk.remove_folder(self.home.path)  # fails unless it is empty
