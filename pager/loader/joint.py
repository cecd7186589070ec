"""Batches with text or bytes, whose streams stay on the host in step with those of the device."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from ..background import Helper, Task
from ..errors import CorruptionError, PagerError
from ..formats.schema import Field
from ..images.decoder import Decoding
from ..order.passes import Step
from ..values import InvalidString, Ragged, join_vectors
from .batcher import Batcher
from .fields import Ways
from .pictures import BATCHES_AHEAD, Damage, Pictures

STEPS_AHEAD = BATCHES_AHEAD + 1  # with pictures: the last one's files are still being gathered


@dataclasses.dataclass
class _Begun:
    """A batch whose fields on the host are being gathered, or else decoded."""

    step: Step
    values: dict[str, Any]
    gathering: Task
    decodings: list[Decoding] = dataclasses.field(default_factory=list)


class JointBatcher:
    """Joins the batches of two batchers. With pictures, the one on the host runs ahead."""

    def __init__(
        self, ways: Ways, on_device: Batcher | None, on_host: Batcher, pictures: Pictures | None
    ) -> None:
        self._on_device, self._on_host, self._pictures = on_device, on_host, pictures
        self._names = list(ways.stored)
        self._strings = {n: field for n, field in ways.on_host.items() if n not in ways.decode}
        self._split = on_host.meter.timed(_split)
        self._gatherer = Helper("pager-gather-pictures")
        self._await = on_host.meter.timed(Task.wait)
        self._begun: collections.deque[_Begun] = collections.deque()
        self._in_step = True  # the decoder is working on just the batches in `_begun`

    @property
    def arena_bytes(self) -> int:
        return self._on_device.arena_bytes if self._on_device else 0

    def batch(self, runs: Any, rows: int, later: Sequence[Step] = ()) -> dict[str, Any]:
        """As `Batcher.batch`. A `DecodeError` carries the batch, which counts as handed out."""
        self._on_host.check_process()
        damage: Damage | None = None
        if self._pictures:
            values, damage = self._decoded(self._pictures, (runs, rows), later)
        else:
            values = self._on_host.batch(runs, rows)
        if self._on_device:
            values |= self._on_device.batch(runs, rows)
        self._split(values, self._strings)
        batch = {name: values[name] for name in self._names}
        if damage:
            raise damage.error(batch)
        return batch

    def _decoded(
        self, pictures: Pictures, step: Step, later: Sequence[Step]
    ) -> tuple[dict[str, Any], Damage | None]:
        # An error or Ctrl-C can leave a batch half begun. Unless all of this ran, start afresh.
        in_step, self._in_step, begun = self._in_step, False, self._begun
        if not in_step:
            begun.clear()
            pictures.stop()
        wanted = [step, *later]
        if not all(_is_same(each.step, own) for each, own in zip(begun, wanted, strict=False)):
            while begun:
                pictures.drop(begun.popleft().decodings)
        for each in wanted[len(begun) :]:
            self._decode_last(pictures)
            try:
                values, gather = self._on_host.begin(*each)
            except (PagerError, OSError, MemoryError):
                if not begun:
                    raise
                break  # a later batch is no error yet, and is tried again when it is wanted
            begun.append(_Begun(each, values, self._gatherer.submit(gather)))
        if len(begun) <= STEPS_AHEAD:
            self._decode_last(pictures)
        first = begun.popleft()
        arrays, damage = pictures.finish(first.decodings, step[0], first.values)
        self._in_step = True
        return first.values | arrays, damage

    def _decode_last(self, pictures: Pictures) -> None:
        """Have all batches that are begun in the decoder. Only the last one can be missing."""
        if self._begun and not (last := self._begun[-1]).decodings:
            self._await(last.gathering)
            last.decodings = pictures.start(last.step[0], last.values)

    def close(self) -> None:
        self._gatherer.stop()
        self._begun.clear()
        for part in (self._pictures, self._on_host, self._on_device):
            if part:
                part.close()


def _is_same(first: Step, second: Step) -> bool:
    """Shares that are not shuffled are equal in all epochs, but their crops are not."""
    epochs = ([share.epoch for _, share, _, _ in runs] for runs, _ in (first, second))
    return first == second and next(epochs) == next(epochs)


def _split(values: dict[str, Any], fields: dict[str, Field]) -> None:
    for name, field in fields.items():
        stored: Ragged = values[name]
        try:
            values[name] = join_vectors(field.kind, field.shape, [stored.offsets, stored.values])
        except InvalidString as error:
            raise CorruptionError(f"field {name!r}: {error}; ds.verify() finds its row") from None
