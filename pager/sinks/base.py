"""What the loader asks of a framework."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..devices import Device


class Output(NamedTuple):
    """One array of a batch."""

    name: str  # of its field
    shape: tuple[int, ...]  # after the first axis
    dtype: np.dtype[Any]
    small: bool = False  # it holds int64 offsets or row numbers that are known to fit in int32
    castable: bool = True  # it holds the field's values, which `dtypes` applies to


class DeviceNumbers(NamedTuple):
    """Where a vector of signed integers lies on the device."""

    address: int
    stride: int  # in bytes
    size: int  # of each


class Sink(abc.ABC):
    def __init__(self, outputs: Sequence[Output], device: Device) -> None:
        self.outputs = list(outputs)  # a sink may narrow those that are `small`

    @staticmethod
    def can_use_gpu() -> bool:
        return True

    @abc.abstractmethod
    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        """An array of the given length for each output, their addresses, and a stream."""

    def locate(self, vector: Any) -> DeviceNumbers | None:
        """Return None unless it has signed integers, and is this framework's on this GPU."""
        return None

    def close(self) -> None:  # noqa: B027
        """Give back what is held for batches that have been dropped."""

    def finish(self, arrays: list[Any]) -> list[Any]:
        """What the caller gets, once the work that fills these arrays is on the stream."""
        return arrays
