"""What the file systems of clusters may lack, and folders that several users write."""

import contextlib
import errno
import functools
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import warn
from .forks import fork_safe

_KERNEL_ENOTSUPP = 524  # which some network file systems let out
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, _KERNEL_ENOTSUPP}
_FOLDER_REFUSES = {errno.EBADF, errno.EACCES, errno.EPERM, errno.EISDIR}

# With these options of Lustre and NFS, `flock` succeeds, but other machines do not see the lock.
_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=flock", "local_lock=all"}
_MOUNTS = Path("/proc/self/mountinfo")

thread_turns = fork_safe(threading.RLock())  # stands in for a missing `flock` within one process
_warned: set[Path] = set()


def try_to_lock(flock: Callable[[Any, int], None], file: Any, operation: int) -> bool:
    """Calls `flock`, and returns False if the file system has no such locks."""
    try:
        flock(file, operation)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def refuses_folder_sync(error: OSError) -> bool:
    """Tells a folder that cannot be synced at all from a disk that has failed to do it."""
    return error.errno in _UNSUPPORTED | _FOLDER_REFUSES


def keeps_locks_local(folder: str) -> bool:
    """Tells whether a folder is mounted so that each machine sees only its own locks."""
    return _is_mounted_with_local_locks(os.stat(folder).st_dev, _MOUNTS)


@functools.cache
def _is_mounted_with_local_locks(device: int, mounts: Path) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError):
        for line in mounts.read_text(errors="replace").splitlines():
            words = line.split(" ")
            if words[2] == number and _LOCAL_LOCKS.intersection(words[-1].split(",")):
                return True
    return False


def warn_of_lacks(folder: str, without_locks: str | None, can_sync_folders: bool = True) -> None:
    """Says what is not promised, once for a folder and all under it.

    `without_locks` is what follows from missing locks, or None if they work.
    """
    lacks = []
    if without_locks:
        lacks.append(f"has no flock that all machines see, so {without_locks}")
    if not can_sync_folders:
        lacks.append("cannot fsync a folder, so a power loss may undo or damage the last commits")
    if not lacks:
        return
    path = Path(folder).resolve()
    if not _warned.isdisjoint([path, *path.parents]):
        return
    message = f"{folder}: this file system {'. It also '.join(lacks)}"
    warn(message)
    _warned.add(path)


def share_like_its_folder(path: str, is_lock: bool = False) -> None:
    """Lets those who may write a folder also write this new file or folder in it.

    They could replace it anyway, unless the folder is sticky. What the umask keeps them from
    reading stays closed to them, except for a lock, which holds no data.
    """
    with contextlib.suppress(OSError):  # some file systems have no owners or modes
        folder, own = os.stat(os.path.dirname(path)), os.lstat(path)
        writers = folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if not writers or folder.st_mode & stat.S_ISVTX or stat.S_ISLNK(own.st_mode):
            return
        if own.st_gid != folder.st_gid and not writers & stat.S_IWOTH:
            os.chown(path, -1, folder.st_gid)  # or the wrong group would get the right
        readers = writers << 1 if is_lock else own.st_mode & writers << 1
        os.chmod(path, stat.S_IMODE(own.st_mode) | readers | readers >> 1)
