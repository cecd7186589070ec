"""Files as the transports need them."""

import ctypes
import dataclasses
import os
from collections.abc import Callable

from ..native._core import Fault
from ..native.abi import AdapterStruct
from .open_files import OpenFile
from .pins import PinnedFile
from .workspace import Workspace


@dataclasses.dataclass
class History:
    """What transports remember about one source, from one reader to the next."""

    rows_read: int = 0
    # Registering is too slow to repeat, so these mappings outlive their files' descriptors.
    registered: dict[str, PinnedFile] = dataclasses.field(default_factory=dict)


class SourceFile:
    """A file of a source. It holds no descriptor, but borrows one of the source's few."""

    adapter: AdapterStruct | None = None  # makes it read as plain rows; see adapter.h
    mappable = True
    is_remote = False  # its `filler` fetches its bytes by requests

    def __init__(self, path: str, nbytes: int, open: Callable[[], OpenFile] | None) -> None:
        """`open` is None for a file that has no descriptor, such as a URL or a folder of chunks."""
        self.path, self.nbytes, self._open = path, nbytes, open
        self.native_path = ctypes.create_string_buffer(os.fsencode(path))

    def open(self) -> OpenFile:
        assert self._open
        return self._open()

    def hold(self) -> OpenFile | None:
        """Open it, unless it is of a kind that has no descriptor."""
        return self._open() if self._open else None

    def filler(self, workspace: Workspace) -> object:
        """Return the filler of filler.h, or None if C reads this file by itself."""
        return None

    def explain(self, fault: Fault) -> BaseException | None:
        """Return the error for a fault that only this kind of file can have."""
        return None
