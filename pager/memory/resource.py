"""The interface that all resources share.

A resource points at an allocation, and a view holds on to the allocation it was taken from. So
`resize` and `clear` only ever point the resource elsewhere, and memory is freed with its last view.
"""

import abc
import dataclasses
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ..sizes import parse_count, parse_size
from .views import device_view, host_view


@dataclasses.dataclass(eq=False)
class Allocation:
    """An address that stays valid for as long as this object lives."""

    ptr: int = 0
    base: object = None  # what the memory is a part of


class Resource:
    _allocation = Allocation()
    _nbytes = 0
    _writable = True
    _ordinal: int | None = None  # the GPU of the views; None for NumPy views

    @property
    def ptr(self) -> int:
        return self._allocation.ptr

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def view(self, dtype: DTypeLike, offset: int = 0, count: int | None = None) -> Any:
        """`count` elements from byte `offset`, by default all that fit. Nothing is copied."""
        element = np.dtype(dtype)
        if element.hasobject or not element.itemsize:
            raise TypeError(f"memory cannot be viewed as dtype {element}")
        offset = parse_count(offset, "offset")
        room = (self._nbytes - offset) // element.itemsize
        count = max(room, 0) if count is None else parse_count(count, "count")
        if count > room:
            raise ValueError(
                f"{count} elements of {element} at offset {offset} do not fit in "
                f"{self._nbytes} bytes"
            )
        ptr, owner = self.ptr + offset, (self, self._allocation)
        if self._ordinal is None:
            return host_view(ptr, (count,), element, owner, self._writable)
        alignment = element.alignment if element.names else element.itemsize
        if count and ptr % alignment:
            raise ValueError(
                f"a GPU cannot read {element} at an address that is not a multiple of {alignment} "
                f"({ptr:#x}); view it as uint8 and copy that first"
            )
        return device_view(ptr, (count,), element, owner, self._ordinal)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied; copy a view of it")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._nbytes} bytes at {self.ptr:#x}>"


class ResizableResource(Resource, abc.ABC):
    def resize(self, nbytes: int | str) -> None:
        """Change the size, keeping the contents that fit. Earlier views keep the old memory."""
        nbytes = parse_size(nbytes, "nbytes")
        if nbytes != self._nbytes:
            self._allocation = self._reallocate(nbytes, keep=min(nbytes, self._nbytes))
            self._nbytes = nbytes

    def clear(self) -> None:
        """Give up the memory. It is freed once no view refers to it."""
        self._nbytes = 0
        self._allocation = Allocation()

    @abc.abstractmethod
    def _reallocate(self, nbytes: int, keep: int) -> Allocation:
        """An allocation of `nbytes` that starts with the present one's first `keep` bytes."""
