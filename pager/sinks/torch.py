"""Batches of torch tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..devices import Device
from ..errors import FormatError
from .base import DeviceNumbers, Output, Sink


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Of a contiguous tensor whose rows have this shape."""
    return tuple(math.prod(max(n, 1) for n in shape[axis:]) for axis in range(len(shape) + 1))


class TorchSink(Sink):
    """torch's public calls cost several times what those of its compiled code do, and a batch needs
    one for each field. So the latter are used where this torch has them."""

    def __init__(self, outputs: Sequence[Output], device: Device) -> None:
        import torch

        super().__init__(outputs, device)
        for name, _, dtype, *_ in outputs:
            if not hasattr(torch, dtype.name):
                raise FormatError(
                    f"field {name!r} is {dtype}, which this torch lacks; cast it with dtypes"
                )
        self._layout = [
            (shape, _strides(shape), getattr(torch, dtype.name)) for _, shape, dtype, *_ in outputs
        ]
        self._lengths: Sequence[int] = ()
        self._arguments: list[tuple[Any, ...]] = []  # for those lengths
        self._ordinal, where = device.ordinal, torch.device(device.name)
        self._address = torch.Tensor.data_ptr
        self._make = lambda shape, _, dtype: torch.empty(shape, dtype=dtype, device=where)
        guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self._make_on_current = getattr(guards, f"_empty_strided_{where.type}", self._make)
        self._current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
        self._current_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda at: torch.cuda.current_stream(at).cuda_stream,
        )
        if device.ordinal is not None:
            torch.cuda.init()

    @staticmethod
    def can_use_gpu() -> bool:
        import torch

        return bool(torch.cuda.is_available())

    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        if lengths != self._lengths:
            pairs, self._lengths = zip(lengths, self._layout, strict=True), ()
            self._arguments = [((n, *shape), step, dtype) for n, (shape, step, dtype) in pairs]
            self._lengths = lengths
        ordinal, make = self._ordinal, self._make_on_current
        if ordinal is not None and self._current_device() != ordinal:
            make = self._make
        arrays = list(itertools.starmap(make, self._arguments))
        stream = 0 if ordinal is None else self._current_stream(ordinal)
        return arrays, list(map(self._address, arrays)), stream

    def locate(self, vector: Any) -> DeviceNumbers | None:
        import torch

        is_here = type(vector) is torch.Tensor and vector.get_device() == self._ordinal
        if not (is_here and vector.is_cuda and vector.dtype in (torch.int32, torch.int64)):
            return None
        if vector.layout != torch.strided or vector.is_neg():  # its memory has other numbers
            return None
        size = vector.element_size()
        return DeviceNumbers(vector.data_ptr(), vector.stride(0) * size, size)
