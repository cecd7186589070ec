"""Batches of torch tensors."""

from collections.abc import Sequence
from typing import Any

from ..devices import Device
from ..errors import FormatError
from .base import Output, Sink


class TorchSink(Sink):
    def __init__(self, outputs: Sequence[Output], device: Device) -> None:
        import torch

        super().__init__(outputs, device)
        for name, _, dtype, *_ in outputs:
            if not hasattr(torch, dtype.name):
                raise FormatError(
                    f"field {name!r} is {dtype}, which this torch lacks; cast it with dtypes"
                )
        self._layout = [(shape, getattr(torch, dtype.name)) for _, shape, dtype, *_ in outputs]
        self._ordinal, self._where, self._make = (
            device.ordinal,
            torch.device(device.name),
            torch.empty,
        )
        # The public call builds a Stream object, which costs more than the launch that follows.
        self._current_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda at: torch.cuda.current_stream(at).cuda_stream,
        )

    @staticmethod
    def can_use_gpu() -> bool:
        import torch

        return bool(torch.cuda.is_available())

    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        arrays, addresses, make, where = [], [], self._make, self._where
        for (shape, dtype), length in zip(self._layout, lengths, strict=True):
            arrays.append(tensor := make(length, *shape, dtype=dtype, device=where))
            addresses.append(tensor.data_ptr())
        return (
            arrays,
            addresses,
            0 if self._ordinal is None else self._current_stream(self._ordinal),
        )
