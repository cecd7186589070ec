"""Row numbers that are on the GPU already, and are checked there."""

import ctypes

from ..devices import Device
from ..native import _core
from ..native.abi import ListingStruct
from ..sinks.base import DeviceNumbers


def can_be_read(numbers: DeviceNumbers) -> bool:
    address, stride, size = numbers
    return size in (4, 8) and address != 0 and (address | stride) % size == 0


class Lister:
    """Turns a caller's numbers into a list of source rows, of which none is out of range.

    So the rows can be picked at once, and the host learns meanwhile whether they are right.
    """

    def __init__(self, first: int, rows: int, device: Device) -> None:
        """The numbers count so many `rows`, from the source row `first` on."""
        self._memory = device.allocate_pinned(ctypes.sizeof(ctypes.c_int64))
        self._any_wrong = ctypes.c_int64.from_address(self._memory.ptr)
        self._listing = ListingStruct(first=first, rows=rows, any_wrong=self._memory.ptr)
        self._fence = _core.Fence(device.native)

    def start(self, numbers: DeviceNumbers, count: int, target: int, stream: int) -> None:
        listing, self._any_wrong.value = self._listing, 0
        listing.numbers, listing.stride, listing.size = numbers
        listing.count, listing.list = count, target
        _core.list_rows(listing, stream, self._fence)

    def were_in_range(self) -> bool:
        """Wait for the list, and so for the work that makes the numbers."""
        self._fence.wait()
        return not self._any_wrong.value
