"""The arena: equal slots of device memory, added when needed and then used over and over."""

import collections
import dataclasses
import weakref

from ..devices import Device
from ..devices.base import Grow
from ..memory.resource import Allocation
from ..native import _core
from .faults import capture_error


@dataclasses.dataclass(slots=True, eq=False)
class Slot:
    memory: Allocation
    fence: _core.Fence  # work that must finish before the slot is filled again
    exposed: bool = False  # views of it were handed out, and may have been read on any stream


class _Token:
    """A slot is in use for as long as its token exists."""


class Lease:
    """The use of one slot, until `release` or until the last reference to the lease is gone."""

    __slots__ = ("beside", "slot", "token")

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.token: _Token | None = _Token()
        self.beside: object = None  # other memory that the slot's tables point to

    def release(self) -> None:
        self.token = None


class _Claim(weakref.ref[_Token | None]):
    """Its callback is a deque's `append`: no Python runs, so it is safe in any thread, at any
    moment, and cannot swallow a Ctrl-C."""

    slot: Slot | None = None


class Arena:
    def __init__(
        self, device: Device, slot_bytes: int, limit_bytes: int | None, grow: Grow | None = None
    ) -> None:
        """With `grow`, its slots come from there, and not from new memory of the device."""
        self.slot_bytes, self.limit_bytes = slot_bytes, limit_bytes
        self.nbytes = 0
        self._device = device
        self._grow = grow or device.slots(slot_bytes, limit_bytes)
        self._claims: dict[Slot, _Claim] = {}  # each slot's latest
        self._ended: collections.deque[_Claim] = collections.deque()

    def lease(self) -> Lease | None:
        """A slot to fill once its fence has passed. None if all are in use at the limit."""
        slot = self._free_slot() or self._new_slot()
        if slot is None:
            return None
        if slot.exposed and self._device.capturing():
            raise capture_error()
        lease = Lease(slot)
        claim = _Claim(lease.token, self._ended.append)
        claim.slot, self._claims[slot] = slot, claim  # the one step that takes the slot
        if slot.exposed:
            slot.fence.cover_context()
            slot.exposed = False
        return lease

    def _free_slot(self) -> Slot | None:
        """The slot that has been free the longest, and so is the likeliest to be past its fence."""
        while self._ended:
            claim = self._ended[0]
            if claim.slot is not None and self._claims.get(claim.slot) is claim:
                return claim.slot
            self._ended.popleft()
        return None

    def _new_slot(self) -> Slot | None:
        if self.limit_bytes is not None and self.nbytes + self.slot_bytes > self.limit_bytes:
            return None
        if (memory := self._grow()) is None:
            return None
        slot = Slot(memory, _core.Fence(self._device.native))
        self.nbytes += self.slot_bytes
        return slot
