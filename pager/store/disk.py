"""Every operation of a writer on a local folder. Tests replace these to fail one, or to lose what
was not synced, so call them by way of the module."""

import fcntl
import io
import os
from typing import Any

from ..errors import naming


def open_file(path: str, mode: str) -> io.FileIO:
    """Opens a file without a buffer, so that a forked child has nothing to flush."""
    return io.FileIO(path, mode)


def write(file: io.FileIO, data: Any) -> int:
    """Writes some or all of the data, and returns how many bytes that was."""
    with naming(file.name):
        return file.write(data)


def sync(file: io.FileIO) -> None:
    with naming(file.name):
        os.fsync(file.fileno())


def resize(file: io.FileIO, nbytes: int) -> None:
    with naming(file.name):
        file.truncate(nbytes)


def lock(file: io.FileIO, operation: int) -> None:
    with naming(file.name):
        fcntl.flock(file, operation)


def read(path: str, most: int) -> bytes:
    with open(path, "rb") as file, naming(path):
        return file.read(min(os.fstat(file.fileno()).st_size, most))


def names(folder: str) -> list[str]:
    return os.listdir(folder)


def rename(source: str, target: str) -> None:
    os.replace(source, target)


def remove(path: str) -> None:
    os.unlink(path)


def make_folder(path: str) -> None:
    os.mkdir(path)


def remove_folder(path: str) -> None:
    os.rmdir(path)


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with naming(path):
            os.fsync(fd)
    finally:
        os.close(fd)
