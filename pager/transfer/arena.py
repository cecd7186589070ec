"""The arena: equal slots of device memory, added when needed and then used over and over."""

import collections
import dataclasses
import weakref

from ..devices import Device
from ..errors import BudgetError
from ..memory.resource import Allocation
from ..native import _core


@dataclasses.dataclass(slots=True, eq=False)
class Slot:
    memory: Allocation
    fence: _core.Fence  # work that must finish before the slot is filled again
    exposed: bool = False  # views of it were handed out, and may have been read on any stream


class Lease:
    """The use of one slot, until `release` or until the last reference to the lease is gone."""

    __slots__ = ("_home", "slot")

    def __init__(self, slot: Slot, home: "weakref.ref[collections.deque[Slot]]") -> None:
        self.slot = slot
        self._home: weakref.ref[collections.deque[Slot]] | None = home

    def release(self) -> None:
        """This only enqueues, so it is safe in a finalizer and in any thread."""
        home, self._home = getattr(self, "_home", None), None
        if home is not None and (free := home()) is not None:
            free.append(self.slot)

    __del__ = release


class Arena:
    def __init__(self, device: Device, slot_bytes: int, limit_bytes: int | None) -> None:
        if limit_bytes is not None and limit_bytes < slot_bytes:
            raise BudgetError(
                f"memory={limit_bytes} cannot hold a page: the minimum is {slot_bytes} bytes, and "
                f"a loop over pages() needs {2 * slot_bytes}, as it holds one while taking the "
                "next. Raise memory, select fewer fields, or write with a smaller page_bytes"
            )
        self.slot_bytes, self.limit_bytes = slot_bytes, limit_bytes
        self.nbytes = 0
        self._native = device.native
        self._grow = device.slots(slot_bytes, limit_bytes)
        self._free: collections.deque[Slot] = collections.deque()

    def lease(self) -> Lease | None:
        """A slot to fill once its fence has passed. None if all are in use at the limit."""
        if self._free:
            slot = self._free.popleft()
        elif self.limit_bytes is None or self.nbytes + self.slot_bytes <= self.limit_bytes:
            slot = Slot(self._grow(), _core.Fence(self._native))
            self.nbytes += self.slot_bytes
        else:
            return None
        lease = Lease(slot, weakref.ref(self._free))
        if slot.exposed:
            slot.fence.mark_context()
            slot.exposed = False
        return lease
