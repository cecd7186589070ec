"""Which extra, `cuda12` or `cuda13`, fits this machine, and what to say if another is installed."""

import importlib.metadata

from . import queries

_OLDEST_GPU_OF_CUDA_13 = (7, 5)  # Turing; CUDA 13 compiles nothing for a V100 or a P100


def missing_packages() -> str | None:
    """Says what to install, if the packages that drive a GPU do not import."""
    try:
        import cuda.bindings.driver  # noqa: F401
        import cupy  # noqa: F401
    except ImportError as error:
        return f"CuPy and cuda-bindings are needed ({error}); {install_advice()}"
    return None


def unfit_packages(device: int | None = None) -> str | None:
    """Says why the installed CuPy cannot run kernels on a GPU, by default the current one."""
    if _is_too_old(device) and not queries.check_compute_capability(device):
        major, minor = queries.compute_capability(device)
        problem = f"the installed CUDA compiles nothing for compute capability {major}.{minor}"
    elif _has_driver_before(13) and _is_installed("cupy-cuda13x"):
        problem = "CuPy is installed for CUDA 13, which the driver does not run"
    else:
        return None
    return f"{problem}, so CuPy and cuda-bindings are needed for CUDA 12; {install_advice()}"


def install_advice() -> str:
    """Gives the commands that install the extra which fits the driver and every visible GPU."""
    has_old_gpu = any(map(_is_too_old, range(queries.device_count())))
    major = 12 if has_old_gpu or _has_driver_before(13) else 13
    command = f"pip install 'gpu-pager[cuda{major}]'"
    # Both builds of CuPy own the same files, so the other one has to go first.
    if _is_installed(other := "cupy-cuda13x" if major == 12 else "cupy-cuda12x"):
        command = f"pip uninstall {other} cupy-cuda{major}x && {command}"
    update = "update the driver to one for CUDA 12, and " if _has_driver_before(12) else ""
    return f"{update}install them with: {command}"


def _is_too_old(device: int | None) -> bool:
    return (0, 0) < queries.compute_capability(device) < _OLDEST_GPU_OF_CUDA_13


def _has_driver_before(major: int) -> bool:
    return (version := queries.driver_version()) is not None and version[0] < major


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))
