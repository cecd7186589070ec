"""A job's files as native code takes them, each with the access by which it is to be read."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..memory.resource import Allocation
from ..native import _core
from ..native.abi import FileStruct
from .faults import fault_error
from .files import SourceFile
from .open_files import OpenFile
from .workspace import Workspace

FEW_FILES = 16  # a job with more holds no descriptors: the pump opens each file when it reads it
DIRECT = (_core.ACCESS_DIRECT, _core.ACCESS_DIRECT_IF_COLD)
_MAPPED = (_core.ACCESS_MAPPED, _core.ACCESS_REGISTERED)


class Access(NamedTuple):
    """How one file is to be read."""

    kind: int  # one of the ACCESS constants of file.h
    opened: OpenFile | None
    mapping: Allocation | None = None
    verified: Allocation | None = None  # bits for the parts of the mapping that have passed


class FileTable:
    """It keeps alive the descriptors, mappings and fillers that `native` refers to."""

    def __init__(
        self, files: Sequence[SourceFile], accesses: list[Access], workspace: Workspace
    ) -> None:
        fillers = [file.filler(workspace) for file in files]
        self.files, self.workspace = files, workspace
        self.native = b"".join(map(_native_file, files, accesses, fillers))
        self.mapped = any(access.kind in _MAPPED for access in accesses)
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
    kind, opened, mapping, verified = access
    return FileStruct(
        access=_core.ACCESS_REQUESTS if file.is_remote else kind,
        fd=opened.fd if opened else -1,
        direct_fd=opened.direct_fd() if opened and kind in DIRECT else -1,
        mapping=mapping.ptr if mapping else 0,
        path=ctypes.addressof(file.native_path),
        nbytes=file.nbytes,
        verified=verified.ptr if verified else 0,
        adapter=ctypes.addressof(file.adapter) if file.adapter else 0,
        filler=id(filler) if filler else 0,
    )


def buffered(files: Sequence[SourceFile]) -> FileTable:
    """Have these files read through the page cache, apart from any reader's transport."""
    few = len(files) <= FEW_FILES
    accesses = [Access(_core.ACCESS_BUFFERED, file.hold() if few else None) for file in files]
    return FileTable(files, accesses, Workspace())
