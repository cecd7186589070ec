"""Sinks: each framework's empty arrays, and the stream to fill them on.

Batches are allocated by the caller's own framework, so they are never reused under the caller, and
keeping one field costs that field's bytes alone.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .cuda import queries
from .devices import Device, open_device
from .errors import DeviceError, FormatError
from .formats.schema import Schema

# From a count of rows to a batch, the address of each of its fields, and a stream.
Sink = Callable[[int], tuple[dict[str, Any], list[int], int]]


def _numpy_sink(fields: Schema, device: Device) -> Sink:
    layout = [(name, field.shape, field.dtype) for name, field in fields.items()]

    def empty(rows: int) -> tuple[dict[str, Any], list[int], int]:
        batch = {name: np.empty((rows, *shape), dtype) for name, shape, dtype in layout}
        return batch, [array.ctypes.data for array in batch.values()], 0

    return empty


def _cupy_sink(fields: Schema, device: Device) -> Sink:
    import cupy

    ordinal = device.ordinal
    current_device, current_stream = cupy.cuda.runtime.getDevice, cupy.cuda.get_current_stream

    def float8(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """CuPy holds float8 only over memory that it is given."""
        return cupy.ndarray(shape, dtype, cupy.cuda.alloc(math.prod(shape)))

    layout = [
        (name, float8 if "float8" in field.dtype.name else cupy.ndarray, field.shape, field.dtype)
        for name, field in fields.items()
    ]

    def empty(rows: int) -> tuple[dict[str, Any], list[int], int]:
        if current_device() != ordinal:
            with cupy.cuda.Device(ordinal):
                return empty(rows)
        batch, addresses = {}, []
        for name, make, shape, dtype in layout:
            batch[name] = array = make((rows, *shape), dtype)
            addresses.append(array.data.ptr)
        return batch, addresses, current_stream(ordinal).ptr

    return empty


def _torch_sink(fields: Schema, device: Device) -> Sink:
    import torch

    for name, field in fields.items():
        if not hasattr(torch, field.dtype.name):
            raise FormatError(f"field {name!r} is {field.dtype}, which this torch does not have")
    layout = [(name, f.shape, getattr(torch, f.dtype.name)) for name, f in fields.items()]
    ordinal, where, make = device.ordinal, torch.device(device.name), torch.empty
    # The public call builds a Stream object, which costs more than the launch that follows.
    current_stream = getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda at: torch.cuda.current_stream(at).cuda_stream
    )

    def empty(rows: int) -> tuple[dict[str, Any], list[int], int]:
        batch, addresses = {}, []
        for name, shape, dtype in layout:
            batch[name] = tensor = make(rows, *shape, dtype=dtype, device=where)
            addresses.append(tensor.data_ptr())
        return batch, addresses, 0 if ordinal is None else current_stream(ordinal)

    return empty


_SINKS = {"numpy": _numpy_sink, "cupy": _cupy_sink, "torch": _torch_sink}


def check_framework(framework: str | None, device: str) -> None:
    if framework is not None and framework not in _SINKS:
        raise ValueError(f"framework must be one of {', '.join(_SINKS)}, not {framework!r}")
    if (framework, device[:4]) in (("numpy", "cuda"), ("cupy", "cpu")):
        raise ValueError(f"framework={framework!r} has no arrays on device={device!r}")


def _device_for(framework: str | None, device: str) -> str:
    if framework == "torch" and device != "cpu":
        import torch

        if queries.device_count() and not torch.cuda.is_available():
            problem = "this torch cannot use the GPU; install a CUDA build that fits the driver"
            if device != "auto":
                raise DeviceError(problem)
            warnings.warn(f"using the CPU: {problem}", RuntimeWarning, stacklevel=5)
            return "cpu"
    if device == "auto":
        return {"numpy": "cpu", "cupy": "cuda"}.get(framework or "", "auto")
    return device


def open_sink(framework: str | None, device_name: str, fields: Schema) -> tuple[Device, Sink]:
    """Settle the device and the framework together."""
    device = open_device(_device_for(framework, device_name))
    default = "numpy" if device.ordinal is None else "cupy"
    return device, _SINKS[framework or default](fields, device)
