"""Batches of NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import Sink


class NumpySink(Sink):
    def empty(self, lengths: Sequence[int]) -> tuple[list[Any], list[int], int]:
        arrays = [
            np.empty((length, *output.shape), output.dtype)
            for output, length in zip(self.outputs, lengths, strict=True)
        ]
        return arrays, [array.ctypes.data for array in arrays], 0
