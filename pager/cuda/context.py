"""One GPU's primary context: checked driver calls, and freeing memory that kernels may be using."""

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import frameworks
from ..errors import DeviceError
from . import queries
from .extras import install_advice, missing_packages

_contexts: dict[int, "Context"] = {}


def get_context(device: int | None = None) -> "Context":
    """Returns the context of a GPU, by default the current one. An error names the remedy."""
    if not queries.device_count():
        raise DeviceError(
            queries.driver_problem()
            or "no GPU was found. It takes an NVIDIA driver for CUDA 12 or 13, then CuPy and "
            f'cuda-bindings; {install_advice()}. Without a GPU, use device="cpu"'
        )
    if problem := missing_packages():
        raise DeviceError(f"the GPU cannot be used: {problem}")
    ordinal = (queries.current_device() or 0) if device is None else queries.existing_device(device)
    context = _contexts.get(ordinal) or _contexts.setdefault(ordinal, Context(ordinal))
    context.free_retired()
    return context


class Context:
    def __init__(self, ordinal: int) -> None:
        from cuda.bindings import driver

        self.ordinal = ordinal
        self.handle = queries.primary_context(ordinal)
        self.api: Any = driver
        self._pid = os.getpid()
        self._retired: collections.deque[Callable[[], object]] = collections.deque()

    def _checked(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, function)(*arguments)
        if status:
            reason = queries.describe_status(int(status))
            raise DeviceError(f"{function} failed on GPU {self.ordinal}: {reason}")
        return results[0] if results else None

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current, in a mode that does not break a graph capture."""
        if os.getpid() != self._pid:
            raise DeviceError("CUDA cannot be used in a forked process; use the spawn start method")
        exchange = "cuThreadExchangeStreamCaptureMode"
        with contextlib.ExitStack() as undo:
            self._checked("cuCtxPushCurrent", self.api.CUcontext(self.handle))
            undo.callback(self._checked, "cuCtxPopCurrent")
            relaxed = self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            undo.callback(self._checked, exchange, self._checked(exchange, relaxed))
            yield

    def call(self, function: str, *arguments: Any) -> Any:
        """Call a driver function and return its first result."""
        with self.current():
            return self._checked(function, *arguments)

    def free_after(self, owner: object, free: Callable[[], object]) -> None:
        """Call `free` once `owner` is gone and the GPU has finished all that was queued by then.

        Memory may be read on streams that we never see, so freeing waits for the whole context, as
        cudaFree does. That would break a graph capture, and only a thread's own capture can be
        seen. So it happens at once only in the main thread while that is not capturing, and
        otherwise when gpu-pager next takes or frees memory.
        """
        weakref.finalize(owner, self.retire, free).atexit = False

    def retire(self, free: Callable[[], object]) -> None:
        """Do as `free_after` does for an owner that is gone."""
        if os.getpid() == self._pid:
            self._retired.append(free)
            if threading.get_ident() == threading.main_thread().ident:
                self.free_retired()

    def free_retired(self) -> None:
        if not self._retired or self.capturing():
            return
        batch = []
        with contextlib.suppress(IndexError):  # another thread may be taking them too
            while True:
                batch.append(self._retired.popleft())
        # If the context has failed, its memory is lost anyway, and the next real call will say so.
        with contextlib.suppress(DeviceError):
            self.call("cuCtxSynchronize")
            for free in batch:
                free()

    def capturing(self) -> bool:
        """Tells whether CuPy or torch is capturing a graph in this thread."""
        import cupy

        try:
            stream = cupy.cuda.get_current_stream(self.ordinal)
            return bool(stream.is_capturing()) or frameworks.torch_is_capturing()
        except RuntimeError:  # asking the default stream fails while another is being captured
            return True
