"""Questions to libraries that the caller may have imported. Nothing here imports one.

A module is in `sys.modules` from the start of its import. A finalizer or another thread can ask at
that time, and then gets the answer for a framework that is absent.
"""

import sys
from typing import Any


def imported(module: str, name: str) -> Any:
    """A member of a module that has been imported, or None.

    A package has a submodule as its member only once that one's import has ended.
    """
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def is_tensor(value: object) -> bool:
    return isinstance(value, imported("torch", "Tensor") or ())


def is_cupy_array(value: object) -> bool:
    return isinstance(value, imported("cupy", "ndarray") or ())


def torch_is_capturing() -> bool:
    cuda = imported("torch", "cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def process_group() -> Any:
    """`torch.distributed` if it has been initialised; otherwise None."""
    group = imported("torch", "distributed")
    return group if group and group.is_available() and group.is_initialized() else None


def is_data_loader_worker() -> bool:
    data = imported("torch.utils", "data")
    return bool(data and data.get_worker_info())
