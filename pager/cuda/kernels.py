"""Compiles the `.cu` files, and packs what native code needs to drive a GPU."""

import functools
import re
import threading
from importlib import resources
from typing import Any

from .. import formats, native
from ..errors import DeviceError
from ..forks import fork_safe
from ..native import _core
from ..native.abi import GpuStruct
from . import queries
from .context import Context
from .extras import install_advice

# The file that defines each kernel of the `Gpu` in gpu.h.
KERNELS = {
    "checksum": "checksum",
    "gather": "gather",
    "decode": "decode",
    "copy": "fetch",
    "pick": "fetch",
}
OPTIONS = ("--std=c++17",)

_loading = fork_safe(threading.RLock())


def kernel_source(name: str) -> str:
    return _with_headers(resources.files(__package__).joinpath(f"{name}.cu").read_text())


def _with_headers(source: str) -> str:
    """Pastes in the headers shared with the C, so that they count in the key of CuPy's cache."""

    def header(match: re.Match[str]) -> str:
        files = (resources.files(package).joinpath(match[1]) for package in (native, formats))
        return _with_headers(next(file for file in files if file.is_file()).read_text())

    return re.sub(r'^#include "(\w+\.h)"$', header, source, flags=re.MULTILINE)


def load_kernel(context: Context, name: str, function: str | None = None) -> Any:
    """Compile a kernel, or take it from CuPy's cache on disk. It stays loaded.

    Native code keeps only its address. Were two threads to load it at once, the cache would drop
    one of the two, and CuPy would unload that one.
    """
    with _loading:
        return _load_once(context, name, function)


@functools.cache
def _load_once(context: Context, name: str, function: str | None) -> Any:
    import cupy

    try:
        with context.current():
            return cupy.RawKernel(kernel_source(name), function or name, OPTIONS).kernel
    except Exception as error:  # CuPy's errors have no common base
        raise DeviceError(
            f"the kernel {name!r} cannot be built for GPU {context.ordinal}: {error}. "
            f"CuPy and CUDA's compiler must fit the driver and the GPU; {install_advice()}"
        ) from error


@functools.cache
def native_gpu(context: Context) -> bytes:
    """Pack the `Gpu` of gpu.h. A function that is newer than the driver stays NULL."""
    major, minor = queries.driver_version() or (0, 0)
    legacy_stream = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM: stream 0 is the ordinary default stream
    kernels = {f"{name}_kernel": load_kernel(context, KERNELS[name], name).ptr for name in KERNELS}
    functions = {
        name: int(context.call("cuGetProcAddress", name.encode(), version, legacy_stream))
        for name, version in _core.DRIVER_FUNCTIONS
        if version <= 1000 * major + 10 * minor
    }
    return bytes(GpuStruct(context=context.handle, **kernels, **functions))
