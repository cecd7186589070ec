"""A loader's passes: where it stands, what the next pass is, and the state that says so."""

from collections.abc import Mapping
from typing import Any, Generic

from . import states
from .passes import Order, Pass, Place, Ranks


class Schedule(Generic[Place]):
    def __init__(self, order: Order[Place], shuffle_settings: dict[str, Any]) -> None:
        self.order, self._shuffle_settings = order, shuffle_settings
        self._own_order = order  # a loaded state may bring sizes of its own
        self.epoch = 0
        # The one that handed out a batch since the next pass was decided.
        self.latest: Pass[Place] | None = None
        self._next = self._stated = order.start_of(0, None)
        self._restored: Place | None = None

    @property
    def _place(self) -> Place:
        return self.latest.place if self.latest else self._stated

    def set_epoch(self, epoch: int) -> None:
        place = self._restored
        if place is None or place.epoch != epoch:
            place = self.order.start_of(epoch, self._place)
        self._next = self._stated = place
        self.epoch, self.latest = epoch, None

    def next_pass(self, ranks: Ranks) -> Pass[Place]:
        """Nothing changes until it is begun."""
        return self.order.pass_from(self._next, ranks)

    def begin(self, begun: Pass[Place]) -> None:
        self.epoch, self.latest, self._restored = begun.place.epoch, begun, None
        self._next = self.order.start_of(self.epoch + 1, begun.place)

    def state(self) -> dict[str, Any]:
        place = self._place
        header = {"version": states.VERSION, "epoch": place.epoch}
        return header | self._shuffle_settings | self.order.stated(place)

    def restore(self, state: Mapping[str, Any]) -> None:
        states.check_state(state, self._shuffle_settings)
        try:
            order, place = self._own_order.restored(state)
        except (AttributeError, LookupError, TypeError) as error:
            raise states.malformed_error(repr(error)) from None
        self.order, self._restored, self._stated = order, place, place
        self._next = order.start_of(place.epoch + 1, place) if order.is_finished(place) else place
        self.epoch, self.latest = self._next.epoch, None
