"""Tries each transport on a file, by the engine's own routes."""

import warnings

import numpy as np

from ..devices import Device
from ..formats.page import SECTOR_BYTES
from ..memory.host import allocate_host
from ..sizes import MiB
from ..transfer.files import History, OpenFile, SourceFile
from ..transfer.transport import Transport


def refusal(transport: str, device: Device, path: str) -> str | None:
    """Why it falls back to staging; None if it works. The file must have a sector or more."""
    opened = OpenFile(path)
    files = [SourceFile(path, min(opened.nbytes, 2 * MiB), lambda: opened)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        routes = Transport(transport, device, History(), 1, 0).routes(files, register=True)
    if caught:
        return str(caught[0].message).partition(": ")[2]
    sector, target = np.array([0, 0, SECTOR_BYTES, 0, 0]), allocate_host(SECTOR_BYTES)
    _, direct_bytes = routes.read(target.ptr, SECTOR_BYTES, extents=sector, verify=False, threads=1)
    if transport == "direct" and not direct_bytes:
        return f"{path} opens with O_DIRECT, but its file system refuses such reads"
    return None
