"""Tries each transport on a file, by the engine's own means."""

import warnings

from ..devices import Device
from ..formats.page import SECTOR_BYTES
from ..memory.host import allocate_host
from ..native.abi import EXTENT
from ..sizes import MiB
from ..transfer.files import History, SourceFile
from ..transfer.open_files import OpenFile
from ..transfer.transport import Transport


def refusal(transport: str, device: Device, path: str) -> str | None:
    """Say why a transport falls back to staging, if it does. The file needs a sector or more."""
    opened = OpenFile(path)
    files = [SourceFile(path, min(opened.nbytes, 2 * MiB), lambda: opened)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        table = Transport(transport, device, History(), 1, 0).table(files, register=True)
    if caught:
        return str(caught[0].message).partition(": ")[2]
    sector, target = EXTENT.array((), nbytes=SECTOR_BYTES), allocate_host(SECTOR_BYTES)
    outcome = table.read(target.ptr, SECTOR_BYTES, extents=sector, verify=False, threads=1)
    if transport == "direct" and not outcome.direct_bytes:
        return f"{path} opens with O_DIRECT, but its file system refuses such reads"
    return None
