"""The transports: by which access the bytes of each file are read."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Sequence

from .. import linux
from ..devices import Device
from ..errors import DeviceError, warn
from ..formats.page import SECTOR_BYTES
from ..memory.host import allocate_host
from ..memory.resource import Allocation
from ..native import _core
from .file_table import DIRECT, FEW_FILES, Access, FileTable, buffered
from .files import History, SourceFile
from .open_files import OpenFile
from .pinning import Pinning
from .pins import PinnedFile
from .workspace import Workspace

TRANSPORTS = ("auto", "mmap", "staged", "direct")
# By address. A join shares its members' mappings, and the driver registers each only once.
_registered: weakref.WeakValueDictionary[int, PinnedFile] = weakref.WeakValueDictionary()


def check_transport(transport: str) -> str:
    if transport not in TRANSPORTS:
        raise ValueError(f"transport must be one of {', '.join(TRANSPORTS)}, not {transport!r}")
    return transport


def cacheable_bytes() -> int:
    """Return the most that "auto" brings into the page cache."""
    return linux.available_ram() * 3 // 4


class Transport:
    """Chooses accesses for one reader, whose every pass takes `pass_rows` out of `reach_bytes`.

    "auto" takes from the page cache what is there. The rest it reads with O_DIRECT, which is faster
    than filling the cache and evicts nothing. Only data that is being read again and that fits in
    RAM goes through the cache, which from then on is many times faster than any disk.
    """

    def __init__(
        self,
        name: str,
        device: Device,
        history: History,
        pass_rows: int,
        reach_bytes: int,
        pinning: Pinning | None = None,
        workspace: Workspace | None = None,
        few_files: int = FEW_FILES,
    ) -> None:
        """With `pinning`, "auto" has the GPU read cached files by itself where that pays.

        A job holds the descriptors of its files if it has at most `few_files`.
        """
        self._few_files = few_files
        self.pinning = pinning
        self._name, self._device, self._history = check_transport(name), device, history
        self._pass_rows = pass_rows
        self._fits = name == "auto" and reach_bytes <= cacheable_bytes()
        self.workspace = workspace or Workspace()
        self._no_files = FileTable((), [], self.workspace)  # for the jobs that upload tables
        self._may_register = True
        self._warned = False
        self._by_row: FileTable | None = None
        self.insists = False  # on mappings for single rows, even where no handler guards them

    def count(self, rows: int) -> None:
        self._history.rows_read += rows

    def table(self, files: Sequence[SourceFile], *, register: bool) -> FileTable:
        """With `register`, the device may copy from the files by itself."""
        if not files:
            return self._no_files
        few = len(files) <= self._few_files
        return FileTable(
            files, [self._access(file, few, register) for file in files], self.workspace
        )

    def by_row(self, files: Sequence[SourceFile]) -> FileTable:
        """Map the files for single rows. The table remembers which sectors have been verified."""
        if self._by_row is None or self._by_row.files is not files:
            try:
                accesses = _by_row(files, self.insists, len(files) <= self._few_files)
                self._by_row = FileTable(files, list(accesses), self.workspace)
            except OSError as error:
                if self.insists:
                    self._warn(
                        f"{error.filename} cannot be mapped ({error.strerror}), so it is read"
                    )
                self._by_row = buffered(files)
        return self._by_row

    def close(self) -> None:
        if self.pinning:
            self.pinning.close()
        self.workspace.clear()
        self._by_row = None

    def _access(self, file: SourceFile, few: bool, register: bool) -> Access:
        opened = file.hold() if few else None
        if self._name == "mmap" and file.mappable:
            try:
                return self._mapped(file, opened, register)
            except OSError as error:
                self._warn(f"{file.path} cannot be mapped ({error.strerror}), so it is read")
        if self._name in ("mmap", "staged"):
            return Access(_core.ACCESS_BUFFERED, opened)
        kind, mapping = _core.ACCESS_DIRECT, None
        if self._name == "auto":
            again = self._fits and self._history.rows_read >= self._pass_rows
            kind = _core.ACCESS_BUFFERED if again else _core.ACCESS_DIRECT_IF_COLD
            with contextlib.suppress(OSError):  # see is_cold and `streaming` in file.c
                mapping = opened.mapping if opened else None
        if kind in DIRECT and opened and opened.direct_fd() < 0:
            kind = _core.ACCESS_BUFFERED
            if self._name == "direct":
                self._warn(f"{file.path} does not open with O_DIRECT, so it is read without")
        pins = self.pinning.pins_of(file) if self.pinning and register else None
        return Access(kind, opened, mapping, pins=pins)

    def _mapped(self, file: SourceFile, opened: OpenFile | None, register: bool) -> Access:
        known = self._history.registered
        if file.path not in known:
            mapper = opened or file.open()
            with mapper.lock:
                if file.path not in known:
                    mapping = mapper.mapping
                    if (pinned := _registered.get(mapping.ptr)) is None:
                        if not register or (registered := self._register(file, mapping)) is None:
                            return Access(_core.ACCESS_MAPPED, opened, mapping)
                        pinned = PinnedFile.whole(registered, file.nbytes, self._device)
                        _registered[mapping.ptr] = pinned
                    known.setdefault(file.path, pinned)
        pins = known[file.path]
        return Access(_core.ACCESS_MAPPED, opened, pins.mapping, pins=pins)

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
            warn(f"transport={self._name!r}: {message}")


def _by_row(files: Sequence[SourceFile], insists: bool, holds: bool) -> Iterator[Access]:
    """Map each file, and give it bits for its verified groups; see group_bit in spans.c."""
    sectors = (file.nbytes // SECTOR_BYTES for file in files)
    starts = [0, *itertools.accumulate(8 * (count * 17 // 1024 + 2) for count in sectors)]
    bits = allocate_host(starts[-1] + 8)
    kind = _core.ACCESS_MAPPED if insists else _core.ACCESS_BUFFERED
    for file, start in zip(files, starts, strict=False):
        opened = file.open()
        held = opened if holds else None
        yield Access(
            kind, held, opened.mapping, Allocation(bits.ptr + start, bits), if_cached=not insists
        )
