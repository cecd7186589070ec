"""Asks the driver directly, so the answers do not depend on which packages are installed.

Only `set_device` creates a context. `device=None` means the current GPU.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from ..errors import DeviceError
from ..sizes import parse_count

COMPUTE_MAJOR = 75
COMPUTE_MINOR = 76
PAGEABLE_MEMORY = 88
REGISTERED_AT_HOST_ADDRESS = 91
HOST_PAGE_TABLES = 100
VIRTUAL_MEMORY = 102
READ_ONLY_REGISTER = 113

_NOT_INITIALIZED = 3
_STUB_LIBRARY = 34
_NO_DEVICE = 100


@functools.cache
def _driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def describe_status(status: int) -> str:
    """Puts a CUresult into words."""
    name, text = ctypes.c_char_p(), ctypes.c_char_p()
    _driver().cuGetErrorName(status, ctypes.byref(name))
    _driver().cuGetErrorString(status, ctypes.byref(text))
    if name.value is None or text.value is None:
        return f"CUDA error {status}"
    return f"{text.value.decode()} ({name.value.decode()})"


def _ask(function: str, kind: Any, *arguments: Any) -> Any:
    answer = kind()
    if status := getattr(_driver(), function)(ctypes.byref(answer), *arguments):
        raise DeviceError(f"{function} failed: {describe_status(status)}")
    return answer.value


def driver_problem() -> str | None:
    """Why a driver that is installed, and may have GPUs, does not start."""
    status = _driver().cuInit(0) if _driver() else 0
    if status in (0, _STUB_LIBRARY, _NO_DEVICE):
        return None
    if status == _NOT_INITIALIZED:
        return "CUDA cannot start in a process forked after it was used; use the spawn start method"
    return f"the NVIDIA driver does not start: {describe_status(status)}"


def device_count() -> int:
    """How many GPUs this process can see."""
    if _driver() is None or _driver().cuInit(0):
        return 0
    return int(_ask("cuDeviceGetCount", ctypes.c_int))


def current_device() -> int | None:
    """The calling thread's GPU, as CuPy and torch see it too. None if there is no GPU."""
    if not device_count():
        return None
    has_context = _ask("cuCtxGetCurrent", ctypes.c_void_p)
    return int(_ask("cuCtxGetDevice", ctypes.c_int)) if has_context else 0


def existing_device(device: int) -> int:
    device = parse_count(device, "device")
    if device >= (count := device_count()):
        problem = driver_problem() or f"this process sees {count}"
        raise DeviceError(f"there is no GPU {device}: {problem}")
    return device


def set_device(device: int | None) -> None:
    """Make a GPU current in the calling thread. None, as from `current_device`, does nothing."""
    if device is None:
        return
    context = ctypes.c_void_p(primary_context(existing_device(device)))
    if status := _driver().cuCtxSetCurrent(context):
        raise DeviceError(f"GPU {device} cannot be made current: {describe_status(status)}")


@functools.cache
def primary_context(device: int) -> int:
    """The context that all frameworks share. It is retained until the process ends."""
    return int(_ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, device))


def _chosen(device: int | None) -> int | None:
    return current_device() if device is None else existing_device(device)


def attribute(number: int, device: int | None = None) -> int:
    """Returns a CUdevice_attribute of a GPU, or 0 if there is no GPU."""
    device = _chosen(device)
    return 0 if device is None else int(_ask("cuDeviceGetAttribute", ctypes.c_int, number, device))


def pointer_attributes(ptr: int, numbers: Sequence[int]) -> list[int]:
    """Returns each CUpointer_attribute. All are 0 for memory that the driver does not know."""
    count, answers = len(numbers), [ctypes.c_uint64() for _ in numbers]
    places = (ctypes.c_void_p * count)(*map(ctypes.addressof, answers))
    arguments = count, (ctypes.c_int * count)(*numbers), places, ctypes.c_uint64(ptr)
    if _driver() is None or _driver().cuPointerGetAttributes(*arguments):
        return [0] * count
    return [answer.value for answer in answers]


def total_memory(device: int | None = None) -> int:
    """The GPU's memory in bytes; 0 if there is no GPU."""
    device = _chosen(device)
    return 0 if device is None else int(_ask("cuDeviceTotalMem_v2", ctypes.c_size_t, device))


def device_name(device: int) -> str:
    name = ctypes.create_string_buffer(256)
    _driver().cuDeviceGetName(name, len(name), existing_device(device))
    return name.value.decode(errors="replace")


def supports_pageable_memory(device: int | None = None) -> bool:
    """Whether kernels can read ordinary host memory, through HMM or ATS."""
    return bool(attribute(PAGEABLE_MEMORY, device))


def supports_ats(device: int | None = None) -> bool:
    """Whether the GPU reaches host memory through the host's own page tables."""
    return bool(attribute(HOST_PAGE_TABLES, device))


def _version(number: int) -> tuple[int, int] | None:
    return (number // 1000, number % 1000 // 10) if number else None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA version that the driver runs, such as (13, 0). None without a driver."""
    number = ctypes.c_int()
    if _driver() is not None:
        _driver().cuDriverGetVersion(ctypes.byref(number))
    return _version(number.value)


def runtime_version() -> tuple[int, int] | None:
    """The version of CuPy's CUDA runtime. None without CuPy or a GPU."""
    if not device_count():
        return None
    try:
        import cupy
    except ImportError:
        return None
    return _version(cupy.cuda.runtime.runtimeGetVersion())


def compute_capability(device: int | None = None) -> tuple[int, int]:
    """Returns the GPU's generation, such as (7, 0) for a V100, or (0, 0) if there is no GPU."""
    return attribute(COMPUTE_MAJOR, device), attribute(COMPUTE_MINOR, device)


def check_compute_capability(device: int | None = None) -> bool:
    """Whether the installed compiler can build kernels for the GPU. False without CuPy or a GPU."""
    if runtime_version() is None:
        return False
    from cupy_backends.cuda.libs import nvrtc

    major, minor = compute_capability(device)
    return bool(10 * major + minor >= min(nvrtc.getSupportedArchs()))
