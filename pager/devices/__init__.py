"""Choosing a device. Past this point the data path is the same on all of them."""

import re

from ..cuda import queries
from ..cuda.context import get_context
from ..cuda.extras import missing_packages, unfit_packages
from ..errors import DeviceError, warn
from .base import Device
from .cpu import CpuDevice
from .gpu import GpuDevice

__all__ = ["Device", "check_device_name", "choose_gpu", "open_device"]


def check_device_name(device: object) -> str:
    """The name of a device. A `torch.device` will do too."""
    name = re.sub(r"^cpu:[0-9]+$", "cpu", str(device))
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    return name


def _has_usable_gpu() -> bool:
    found = queries.device_count() > 0
    if problem := (missing_packages() or unfit_packages()) if found else queries.driver_problem():
        warn(f"using the CPU instead of the GPU: {problem}")
    return found and not problem


def choose_gpu(device: object) -> int | None:
    """The ordinal of the GPU that a name stands for; None for the CPU."""
    name = check_device_name(device)
    if name == "cpu" or (name == "auto" and not _has_usable_gpu()):
        return None
    ordinal = name.partition(":")[2]
    return get_context(int(ordinal) if ordinal else None).ordinal


def open_device(device: object) -> Device:
    if (ordinal := choose_gpu(device)) is None:
        return CpuDevice()
    if problem := unfit_packages(ordinal):
        raise DeviceError(f"the GPU cannot be used: {problem}")
    return GpuDevice(get_context(ordinal))
