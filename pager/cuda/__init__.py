"""Questions about this machine's GPUs. All are safe to ask with no GPU, driver or CuPy."""

from .queries import (
    check_compute_capability,
    current_device,
    device_count,
    driver_version,
    runtime_version,
    set_device,
    supports_ats,
    supports_pageable_memory,
    total_memory,
)

__all__ = [
    "check_compute_capability",
    "current_device",
    "device_count",
    "driver_version",
    "runtime_version",
    "set_device",
    "supports_ats",
    "supports_pageable_memory",
    "total_memory",
]
