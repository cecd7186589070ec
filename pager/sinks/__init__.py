"""Sinks: each framework's empty arrays, and the stream to fill them on.

Batches are allocated by the caller's own framework where that can be done, so they are never
reused under the caller, and keeping one field costs that field's bytes alone.
"""

import importlib

from ..cuda import queries
from ..devices import Device, open_device
from ..errors import DeviceError, warn
from .base import Output, Sink
from .cupy import CupySink
from .jax import JaxSink
from .numpy import NumpySink
from .torch import TorchSink

__all__ = ["FRAMEWORKS", "Output", "Sink", "check_framework", "choose_sink"]

_SINKS: dict[str, type[Sink]] = {
    "numpy": NumpySink,
    "cupy": CupySink,
    "torch": TorchSink,
    "jax": JaxSink,
}
FRAMEWORKS = tuple(_SINKS)


def check_framework(framework: str | None, device: str) -> None:
    if framework is not None and framework not in _SINKS:
        raise ValueError(f"framework must be one of {', '.join(_SINKS)}, not {framework!r}")
    if (framework, device[:4]) in (("numpy", "cuda"), ("cupy", "cpu")):
        raise ValueError(f"framework={framework!r} has no arrays on device={device!r}")


def _check_installed(framework: str) -> None:
    """No extra is there just for torch or JAX, as the right build depends on the machine."""
    try:
        importlib.import_module(framework)
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        raise ModuleNotFoundError(
            f"{framework} is not installed; install it, or leave out framework={framework!r} for "
            "CuPy's arrays on a GPU and NumPy's on the CPU",
            name=framework,
        ) from None


def choose_sink(framework: str | None, device_name: str) -> tuple[Device, type[Sink]]:
    """Settle the device and the framework together."""
    if framework in ("torch", "jax"):
        _check_installed(framework)
    if device_name == "auto":
        device_name = {"numpy": "cpu", "cupy": "cuda"}.get(framework or "", "auto")
    on_gpu = device_name != "cpu" and queries.device_count()
    if framework and on_gpu and not _SINKS[framework].can_use_gpu():
        problem = f"this {framework} cannot use the GPU; install a CUDA build that fits the driver"
        if device_name != "auto":
            raise DeviceError(problem)
        warn(f"using the CPU: {problem}")
        device_name = "cpu"
    device = open_device(device_name)
    return device, _SINKS[framework or ("numpy" if device.ordinal is None else "cupy")]
