"""Files that stand for locks, in folders that other processes and other users write too."""

import contextlib
import errno
import fcntl
import io
import os
import time
import weakref
from collections.abc import Iterator

from ..file_systems import keeps_locks_local, share_like_its_folder, try_to_lock
from . import disk

_TRIES, _PAUSE_SECONDS = 40, 0.05  # while another user makes a lock's file writable

_open_locks: "weakref.WeakSet[io.FileIO]" = weakref.WeakSet()


def open_lock(path: str, mode: str) -> io.FileIO:
    """Opens a file that every forked child closes at once."""
    _open_locks.add(file := disk.open_file(path, mode))
    return file


def _drop_inherited_locks() -> None:
    """A forked worker that outlives a writer would otherwise make it seem alive."""
    for file in list(_open_locks):
        file.close()


os.register_at_fork(after_in_child=_drop_inherited_locks)


def is_held(path: str, mode: str, operation: int) -> bool | None:
    """Tells whether someone's lock is in the way of this one. None means there are no locks."""
    try:
        with open_lock(path, mode) as file:
            return False if try_to_lock(disk.lock, file, operation | fcntl.LOCK_NB) else None
    except (BlockingIOError, PermissionError):
        return True
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def exclusive(path: str) -> Iterator[bool]:
    """Waits for the lock of this name, whose file is there only while it is needed.

    It yields False where the file system has no lock that excludes other machines.
    """
    file, is_new, is_locked = _take(path)
    with file:
        try:
            yield is_locked and not keeps_locks_local(os.path.dirname(path))
        finally:
            if is_locked or is_new:  # or it may be held on a machine that has locks
                with contextlib.suppress(OSError):
                    disk.remove(path)


def _take(path: str) -> tuple[io.FileIO, bool, bool]:
    """Returns the lock's file, whether this call made it, and whether it could be locked."""
    refusals = 0
    while True:
        with contextlib.ExitStack() as undo:
            try:
                file, is_new = _open_or_make(path)
                is_locked = try_to_lock(disk.lock, undo.enter_context(file), fcntl.LOCK_EX)
            except OSError as error:
                # NFS locks only what is open for writing, and its maker may be about to allow that.
                if error.errno not in (errno.EACCES, errno.EBADF):
                    raise
                if (refusals := refusals + 1) > _TRIES:
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path) from None
                time.sleep(_PAUSE_SECONDS if os.path.lexists(path) else 0)
                continue
            if not is_locked or _is_named(file):  # or its last holder has removed it
                undo.pop_all()
                return file, is_new, is_locked


def _open_or_make(path: str) -> tuple[io.FileIO, bool]:
    while True:
        with contextlib.suppress(FileExistsError):
            file = open_lock(path, "xb")
            share_like_its_folder(path, is_lock=True)
            return file, True
        try:
            with contextlib.suppress(PermissionError):
                return open_lock(path, "r+b"), False
            return open_lock(path, "rb"), False
        except FileNotFoundError:
            if os.path.islink(path):  # or its holder has just removed it
                raise


def _is_named(file: io.FileIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except FileNotFoundError:
        return False
