"""Batches of CuPy arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..devices import Device
from .base import DeviceNumbers, Output, Sink


class CupySink(Sink):
    def __init__(self, outputs: Sequence[Output], device: Device) -> None:
        import cupy

        def float8(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
            """CuPy holds float8 only over memory that it is given."""
            return cupy.ndarray(shape, dtype, cupy.cuda.alloc(math.prod(shape)))

        super().__init__(outputs, device)
        self._cuda, self._ordinal = cupy.cuda, device.ordinal
        self._layout = [
            (float8 if "float8" in dtype.name else cupy.ndarray, shape, dtype)
            for _, shape, dtype, *_ in outputs
        ]

    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        cuda, ordinal = self._cuda, self._ordinal
        if cuda.runtime.getDevice() != ordinal:
            with cuda.Device(ordinal):
                return self.empty(lengths)
        arrays, addresses = [], []
        for (make, shape, dtype), length in zip(self._layout, lengths, strict=True):
            arrays.append(array := make((length, *shape), dtype))
            addresses.append(array.data.ptr)
        return arrays, addresses, cuda.get_current_stream(ordinal).ptr

    def locate(self, vector: Any) -> DeviceNumbers | None:
        import cupy

        is_here = type(vector) is cupy.ndarray and vector.device.id == self._ordinal
        if not (is_here and vector.dtype.kind == "i" and vector.dtype.isnative):
            return None
        return DeviceNumbers(vector.data.ptr, vector.strides[0], vector.itemsize)
