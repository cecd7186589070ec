"""Turns what native code reports into the package's errors."""

import os
import traceback
from collections.abc import Sequence

from ..cuda.queries import describe_status
from ..errors import CorruptionError, DeviceError
from ..formats.errors import cut_short_error
from ..formats.page import SECTOR_BYTES
from ..native import _core
from .files import SourceFile

_CAPTURE_UNSUPPORTED = 900


def capture_error() -> DeviceError:
    return DeviceError(
        "data cannot be taken while a CUDA graph is being captured; take it before the capture, "
        "and copy it into the graph's inputs"
    )


def driver_error(status: int) -> DeviceError:
    if status == _CAPTURE_UNSUPPORTED:
        return capture_error()
    return DeviceError(f"the GPU failed while moving data: {describe_status(status)}")


def _forget_frames(error: BaseException | None) -> None:
    """A filler's frames hold views of memory that is about to be freed."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def fault_error(fault: _core.Fault, files: Sequence[SourceFile], doing: str = "") -> BaseException:
    kind, code, offset = fault.kind, fault.code, fault.offset
    if kind == _core.FAULT_DRIVER:
        return driver_error(code)
    if files and (error := files[fault.file].explain(fault)):
        _forget_frames(error)
        return error
    path = files[fault.file].path if files else "the data"
    if kind == _core.FAULT_OS:
        return OSError(code, f"{os.strerror(code)} at offset {offset}", path)
    note = doing and f" ({doing})"
    if kind == _core.FAULT_SHORT:
        return cut_short_error(path, offset, note)
    if kind == _core.FAULT_FRAME:
        problem = f"the encoded frame at offset {offset} is malformed"
    elif kind == _core.FAULT_CHECKSUM:
        problem = (
            f"the {SECTOR_BYTES} bytes at offset {offset} fail their checksum: "
            f"expected {fault.expected:08x}, found {fault.found:08x}"
        )
    else:
        return RuntimeError(f"{path}: the read was cancelled")
    return CorruptionError(f"{path}: {problem}{note}")
