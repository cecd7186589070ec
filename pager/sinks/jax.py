"""Batches of JAX arrays. JAX offers no empty arrays and no stream, so these start as ours."""

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..devices import Device
from ..devices.lending import lender_for
from ..formats.dtypes import DTYPES
from ..formats.streams import align_up
from ..values import Csr, Ragged
from .base import Output, Sink

_HOST_ALIGNMENT = 64  # with this, JAX takes a NumPy array over instead of copying it


@functools.cache
def _register_containers() -> None:
    """So that a batch can be passed to a compiled function as it is."""
    from jax.tree_util import register_pytree_node

    register_pytree_node(Ragged, lambda r: ((r.values, r.offsets), None), lambda _, a: Ragged(*a))
    register_pytree_node(
        Csr,
        lambda c: ((c.data, c.indices, c.indptr), c.shape),
        lambda shape, arrays: Csr(arrays[0], arrays[1], arrays[2], shape),
    )


class JaxSink(Sink):
    def __init__(self, outputs: Sequence[Output], device: Device) -> None:
        import jax

        _register_containers()
        self._jax = jax
        super().__init__([self._unnarrowed(output) for output in outputs], device)
        self._lender = None if device.ordinal is None else lender_for(device)
        if self._lender is not None:
            weakref.finalize(self, self._lender.drain).atexit = False
        self._cpu = jax.local_devices(backend="cpu")[0] if self._lender is None else None

    @staticmethod
    def can_use_gpu() -> bool:
        import jax

        return any(device.platform == "gpu" for device in jax.local_devices())

    def _unnarrowed(self, output: Output) -> Output:
        name, _, dtype, small, castable = output
        narrow = self._jax.dtypes.canonicalize_dtype(dtype)
        if narrow != dtype and not small:
            cast = f', or, if its values fit, ask for that with dtypes={{{name!r}: "{narrow}"}}'
            raise ValueError(
                f"field {name!r} {'is' if castable else 'has indices of'} {dtype}, which JAX would "
                f"narrow to {narrow}. Turn on jax_enable_x64{cast if castable else ''}"
            )
        return output._replace(dtype=narrow)

    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        if max(lengths) >= 1 << 31 and any(o.small and o.dtype.itemsize < 8 for o in self.outputs):
            raise ValueError(
                f"a batch of {max(lengths)} items needs 64-bit offsets; lower batch_size, or turn "
                "on jax_enable_x64"
            )
        shapes = [(n, *output.shape) for output, n in zip(self.outputs, lengths, strict=True)]
        pairs = zip(shapes, (output.dtype for output in self.outputs), strict=True)
        if self._lender is None:
            arrays = [_aligned_empty(*pair) for pair in pairs]
            return arrays, [array.ctypes.data for array in arrays], 0
        arrays = [self._lender.lend(shape, _exportable(dtype)) for shape, dtype in pairs]
        return arrays, [array.data.ptr for array in arrays], self._lender.stream.ptr

    def close(self) -> None:
        if self._lender is not None:
            self._lender.drain()

    def finish(self, arrays: list[Any]) -> list[Any]:
        jax = self._jax
        if self._lender is None:
            made = [jax.device_put(array, self._cpu) for array in arrays]
        else:
            with self._lender.current():  # the export orders JAX's work after the current stream
                made = [jax.dlpack.from_dlpack(array) for array in arrays]
        for at, (array, output) in enumerate(zip(made, self.outputs, strict=True)):
            if array.dtype != output.dtype:
                self._unnarrowed(output._replace(small=False))  # x64 may have been turned off since
                made[at] = array.view(output.dtype)
        return made


def _exportable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return DTYPES["uint8"] if "float8" in dtype.name else dtype


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    nbytes = math.prod(shape) * dtype.itemsize
    raw = np.empty(nbytes + _HOST_ALIGNMENT, np.uint8)
    skip = align_up(raw.ctypes.data, _HOST_ALIGNMENT) - raw.ctypes.data
    return raw[skip : skip + nbytes].view(dtype).reshape(shape)
