"""The transports: by which route the bytes of each file travel."""

import contextlib
import ctypes
import itertools
import struct
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import linux
from ..devices import Device
from ..errors import DeviceError
from ..formats.page import SECTOR_BYTES
from ..memory.host import allocate_host
from ..memory.resource import Allocation
from ..native import _core
from ..sources.chunks import ChunkCache
from .faults import fault_error
from .files import History, OpenFile, SourceFile

TRANSPORTS = ("auto", "mmap", "staged", "direct")
FEW_FILES = 16  # a job with more holds no descriptors: the pump opens each file when it reads it

_FILE = struct.Struct("9q")


def check_transport(transport: str) -> str:
    if transport not in TRANSPORTS:
        raise ValueError(f"transport must be one of {', '.join(TRANSPORTS)}, not {transport!r}")
    return transport


def cacheable_bytes() -> int:
    """The most that "auto" brings into the page cache."""
    return linux.available_ram() * 3 // 4


class Routes(NamedTuple):
    files: Sequence[SourceFile]
    table: bytes  # a row of file.h's File for each
    owners: list[object]  # of the descriptors and mappings in it
    chunks: ChunkCache
    mapped: bool

    def read(
        self,
        target: int,
        capacity: int,
        *,
        extents: Any = b"",
        pack: bytes = b"",
        verify: bool,
        threads: int,
    ) -> tuple[int, int]:
        """Run one job on these files into host memory, and raise its fault.

        Returns the bytes read, and how many of them with O_DIRECT.
        """
        outcome = _core.read(self.table, extents, pack, target, capacity, verify, threads)
        if fault := outcome[0]:
            raise fault_error(fault, self.files)
        return outcome[1:3]


class _Route(NamedTuple):
    route: int
    opened: OpenFile | None
    mapping: Allocation | None = None
    verified: Allocation | None = None


def _routes(files: Sequence[SourceFile], routes: list[_Route], chunks: ChunkCache) -> Routes:
    fillers = [file.filler(chunks) for file in files]
    rows = [
        _FILE.pack(
            _core.ROUTE_CALLED if file.is_called else route,
            opened.fd if opened else -1,
            opened.direct_fd() if opened and route in _DIRECT else -1,
            mapping.ptr if mapping else 0,
            ctypes.addressof(file.native_path),
            file.nbytes,
            verified.ptr if verified else 0,
            file.form,
            id(filler) if filler else 0,
        )
        for file, filler, (route, opened, mapping, verified) in zip(
            files, fillers, routes, strict=True
        )
    ]
    mapped = any(route[0] in _MAPPED for route in routes)
    return Routes(files, b"".join(rows), [routes, fillers], chunks, mapped)


_DIRECT = (_core.ROUTE_DIRECT, _core.ROUTE_DIRECT_IF_COLD)
_MAPPED = (_core.ROUTE_MAPPED, _core.ROUTE_REGISTERED)


def buffered(files: Sequence[SourceFile]) -> Routes:
    few = len(files) <= FEW_FILES
    routes = [_Route(_core.ROUTE_BUFFERED, file.hold() if few else None) for file in files]
    return _routes(files, routes, ChunkCache())


class Transport:
    """Routes for one reader, whose every pass takes `pass_rows` from among `reach_bytes`.

    "auto" takes from the page cache what is there. The rest it reads with O_DIRECT, which is faster
    than filling the cache and evicts nothing. Only data that is being read again and that fits in
    RAM goes through the cache, which from then on is many times faster than any disk.
    """

    def __init__(
        self, name: str, device: Device, history: History, pass_rows: int, reach_bytes: int
    ) -> None:
        self._name, self._device, self._history = check_transport(name), device, history
        self._pass_rows = pass_rows
        self._fits = name == "auto" and reach_bytes <= cacheable_bytes()
        self.chunks = ChunkCache()
        self._may_register = True
        self._warned = False
        self._by_row: Routes | None = None

    def count(self, rows: int) -> None:
        self._history.rows_read += rows

    def routes(self, files: Sequence[SourceFile], *, register: bool) -> Routes:
        """With `register`, the device may copy from the files by itself."""
        few = len(files) <= FEW_FILES
        return _routes(files, [self._route(file, few, register) for file in files], self.chunks)

    def by_row(self, files: Sequence[SourceFile]) -> Routes:
        """For taking single rows from mappings. It remembers which sectors have been verified."""
        if self._by_row is None or self._by_row.files is not files:
            try:
                self._by_row = _routes(files, list(_by_row(files)), self.chunks)
            except OSError as error:
                self._warn(f"{error.filename} cannot be mapped ({error.strerror}), so it is read")
                self._by_row = buffered(files)
        return self._by_row

    def close(self) -> None:
        self.chunks.clear()
        self._by_row = None

    def _route(self, file: SourceFile, few: bool, register: bool) -> _Route:
        opened = file.hold() if few else None
        if self._name == "mmap" and file.mappable:
            try:
                return self._mapped(file, opened, register)
            except OSError as error:
                self._warn(f"{file.path} cannot be mapped ({error.strerror}), so it is read")
        if self._name in ("mmap", "staged"):
            return _Route(_core.ROUTE_BUFFERED, opened)
        route, mapping = _core.ROUTE_DIRECT, None
        if self._name == "auto":
            again = self._fits and self._history.rows_read >= self._pass_rows
            route = _core.ROUTE_BUFFERED if again else _core.ROUTE_DIRECT_IF_COLD
            with contextlib.suppress(OSError):  # see is_cold and `hurry` in file.c
                mapping = opened.mapping() if opened else None
        if route in _DIRECT and opened and opened.direct_fd() < 0:
            route = _core.ROUTE_BUFFERED
            if self._name == "direct":
                self._warn(f"{file.path} does not open with O_DIRECT, so it is read without")
        return _Route(route, opened, mapping)

    def _mapped(self, file: SourceFile, opened: OpenFile | None, register: bool) -> _Route:
        known = self._history.registered
        if file.path not in known:
            mapper = opened or file.open()
            with mapper.lock:
                if file.path not in known:
                    mapping = mapper.mapping()
                    if not register or (registered := self._register(file, mapping)) is None:
                        return _Route(_core.ROUTE_MAPPED, opened, mapping)
                    known.setdefault(file.path, registered)
        return _Route(_core.ROUTE_REGISTERED, opened, known[file.path])

    def _register(self, file: SourceFile, mapping: Allocation) -> Allocation | None:
        try:
            return self._device.register(mapping, file.nbytes) if self._may_register else None
        except DeviceError as error:
            self._may_register = False
            self._warn(f"the CPU copies from {file.path} and later files, because {error}")
            return None

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"transport={self._name!r}: {message}", RuntimeWarning, stacklevel=2)


def _by_row(files: Sequence[SourceFile]) -> Iterator[_Route]:
    """Each file's bits start after those of the groups before it; see group_bit in spans.c."""
    sectors = [file.nbytes // SECTOR_BYTES for file in files]
    starts = [0, *itertools.accumulate(8 * (count // 1024 + 1) for count in sectors)]
    bits = allocate_host(starts[-1] + sum(sectors) // 8 + 8)
    for file, start in zip(files, starts, strict=False):
        opened = file.open()
        held = opened if len(files) <= FEW_FILES else None
        yield _Route(_core.ROUTE_MAPPED, held, opened.mapping(), Allocation(bits.ptr + start, bits))
