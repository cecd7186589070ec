"""The transports: by which route the bytes of each file travel."""

import contextlib
import struct
import warnings

from .. import linux
from ..devices import Device
from ..errors import DeviceError
from ..memory.resource import Allocation
from ..native import _core
from .block import Block, OpenFile

TRANSPORTS = ("auto", "mmap", "staged", "direct")


def check_transport(transport: str) -> str:
    if transport not in TRANSPORTS:
        raise ValueError(f"transport must be one of {', '.join(TRANSPORTS)}, not {transport!r}")
    return transport


def file_table(route: int, fd: int, direct_fd: int = -1, mapping: int = 0) -> bytes:
    """One row of job.h's File."""
    return struct.pack("4q", route, fd, direct_fd, mapping)


class Transport:
    """Routes for one reader, whose every pass covers so many rows and bytes.

    "auto" takes from the page cache what is there. The rest it reads with O_DIRECT, which is faster
    than filling the cache and evicts nothing. Only data that is being read again and that fits in
    RAM goes through the cache, which from then on is many times faster than any disk.
    """

    def __init__(self, name: str, device: Device, pass_rows: int, pass_bytes: int) -> None:
        self._name, self._device = check_transport(name), device
        self._pass_rows = pass_rows
        self._fits = name == "auto" and pass_bytes <= linux.available_ram() * 3 // 4
        self._may_register = True
        self._warned = False

    def route(self, block: Block) -> tuple[bytes, bool]:
        """The pump's entry for the block's file, and whether that is read through a mapping."""
        file = block.file
        worth_caching = self._fits and file.history.rows_read >= self._pass_rows
        file.history.rows_read += block.rows
        if self._name == "mmap":
            try:
                return self._mapped(file), True
            except OSError as error:
                self._warn(f"{file.path} cannot be mapped ({error.strerror}), so it is read")
        elif self._name != "staged" and not worth_caching:
            if file.direct_fd() >= 0:
                return self._direct(file), False
            if self._name == "direct":
                self._warn(f"{file.path} does not open with O_DIRECT, so it is read without")
        return file_table(_core.ROUTE_BUFFERED, file.fd), False

    def _direct(self, file: OpenFile) -> bytes:
        if self._name == "direct":
            return file_table(_core.ROUTE_DIRECT, file.fd, file.direct_fd())
        mapping = 0  # never read, so it cannot raise SIGBUS: it tells which pages are cached
        with file.lock, contextlib.suppress(OSError):
            mapping = file.mapping().ptr
        return file_table(_core.ROUTE_DIRECT_IF_COLD, file.fd, file.direct_fd(), mapping)

    def _mapped(self, file: OpenFile) -> bytes:
        known = file.history.registered
        with file.lock:
            if file.path not in known:
                mapping = file.mapping()
                registered = self._register(file, mapping) if self._may_register else None
                if registered is None:
                    return file_table(_core.ROUTE_MAPPED, file.fd, mapping=mapping.ptr)
                known.setdefault(file.path, registered)
        return file_table(_core.ROUTE_REGISTERED, file.fd, mapping=known[file.path].ptr)

    def _register(self, file: OpenFile, mapping: Allocation) -> Allocation | None:
        try:
            return self._device.register(mapping, file.nbytes)
        except DeviceError as error:
            self._may_register = False
            self._warn(f"the CPU copies from {file.path} and later files, because {error}")
            return None

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"transport={self._name!r}: {message}", RuntimeWarning, stacklevel=2)
