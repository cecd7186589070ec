"""A job's files as native code takes them, each with the access by which it is to be read."""

import contextlib
import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..memory.resource import Allocation
from ..native import _core
from ..native.abi import FileStruct
from .faults import fault_error
from .files import SourceFile
from .open_files import OpenFile
from .pins import PinnedFile
from .workspace import Workspace

FEW_FILES = 16  # a job with more holds no descriptors: the pump opens each file when it reads it
DIRECT = (_core.ACCESS_DIRECT, _core.ACCESS_DIRECT_IF_COLD)


class Access(NamedTuple):
    """How one file is to be read."""

    kind: int  # one of the ACCESS constants of file.h
    opened: OpenFile | None
    mapping: Allocation | None = None
    verified: Allocation | None = None  # bits for the parts of the mapping that have passed
    pins: PinnedFile | None = None
    if_cached: bool = False  # single rows come from the mapping only where they are cached


class FileTable:
    """It keeps alive the descriptors, mappings and fillers that `native` refers to."""

    def __init__(
        self, files: Sequence[SourceFile], accesses: list[Access], workspace: Workspace
    ) -> None:
        fillers = [file.filler(workspace) for file in files]
        self.files, self.workspace = files, workspace
        self.native = b"".join(map(_native_file, files, accesses, fillers))
        self.mapped = any(
            access.kind == _core.ACCESS_MAPPED or access.verified for access in accesses
        )
        self._owned = accesses, fillers

    def read(
        self,
        target: int,
        capacity: int,
        *,
        extents: Any = b"",
        pack: bytes = b"",
        verify: bool,
        threads: int,
    ) -> _core.Outcome:
        """Run one job on these files into host memory, and raise its fault if it has one."""
        outcome = _core.read(self.native, extents, pack, target, capacity, verify, threads)
        if outcome.fault:
            raise fault_error(outcome.fault, self.files)
        return outcome


def _native_file(file: SourceFile, access: Access, filler: object) -> FileStruct:
    kind, opened, mapping, verified, pins, if_cached = access
    return FileStruct(
        access=_core.ACCESS_REQUESTS if file.is_remote else kind,
        fd=opened.fd if opened else -1,
        direct_fd=opened.direct_fd() if opened and kind in DIRECT else -1,
        mapping=mapping.ptr if mapping else 0,
        path=ctypes.addressof(file.native_path),
        nbytes=file.nbytes,
        verified=verified.ptr if verified else 0,
        if_cached=if_cached,
        adapter=ctypes.addressof(file.adapter) if file.adapter else 0,
        filler=id(filler) if filler else 0,
        pins=pins.address if pins else 0,
    )


def buffered(files: Sequence[SourceFile]) -> FileTable:
    """Have these files read through the page cache, apart from any reader's transport."""
    few = len(files) <= FEW_FILES
    accesses = [Access(_core.ACCESS_BUFFERED, file.hold() if few else None) for file in files]
    return FileTable(files, accesses, Workspace())


def mapped_if_cached(files: Sequence[SourceFile], opened: list[OpenFile], maps: bool) -> FileTable:
    """Have open files read through the page cache, and with `maps` by way of their mappings."""
    accesses = [Access(_core.ACCESS_BUFFERED, each) for each in opened]
    with contextlib.suppress(OSError):
        if maps:
            accesses = [
                each._replace(mapping=file.mapping, if_cached=True)
                for each, file in zip(accesses, opened, strict=True)
            ]
    return FileTable(files, accesses, Workspace())


def by_path(files: Sequence[SourceFile]) -> FileTable:
    """Have each file opened anew for every read, so that the table holds no descriptors."""
    return FileTable(files, [Access(_core.ACCESS_BUFFERED, None)] * len(files), Workspace())
