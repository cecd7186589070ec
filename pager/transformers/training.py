"""A loader's batches for one run of the Trainer, and its state in that run's checkpoints."""

import json
import pathlib
from collections.abc import Generator, Iterator
from typing import Any

from ..loader import Loader
from .batches import Batches, Collator

_STATE_FILE = "pager_loader.json"


class TrainingBatches(Batches):
    """The loader's passes, end to end, of which each epoch of the Trainer takes `len` batches.

    The Trainer's epochs are normally the loader's. After a resume with another batch size they are
    not, since the Trainer works out its epoch from a count of steps. The rows still go on from
    where they stood, because only the first `set_epoch` of a run can move the loader.
    """

    def __init__(self, loader: Loader, collator: Collator | None, replicas: int | None) -> None:
        super().__init__(loader, collator, replicas)
        if min(self._lengths) != len(self):
            raise ValueError(
                f"ranks train in step, but their Loaders have from {min(self._lengths)} to "
                f"{len(self)} batches; even_steps=False is only for evaluation"
            )
        self._stream = self._passes()
        self._has_begun = self._is_within_epoch = False
        self._skipped = 0
        self._state_before: dict[int, dict[str, Any]] = {}

    def _passes(self) -> Generator[dict[str, Any], None, None]:
        while True:
            yield from self.loader

    def set_epoch(self, epoch: int) -> None:
        """Begin the run at this epoch, unless the loader has been told where to begin."""
        is_used = self.loader._schedule.latest is not None
        if not self._has_begun and (epoch or is_used):
            self.loader.set_epoch(epoch)
        self._has_begun = True

    def shorten_next_epoch(self, batches: int) -> None:
        self._skipped = batches

    def __iter__(self) -> Iterator[Any]:
        if self._is_within_epoch:  # a callback has ended the last one early
            self.close()
            self._stream = self._passes()
        count, self._skipped = len(self) - self._skipped, 0
        for taken in range(1, count + 1):
            self._is_within_epoch = taken < count
            yield self._collated(next(self._stream))

    def close(self) -> None:
        """End the current pass. The loader stays open."""
        self._stream.close()

    def begin_step(self, steps_done: int) -> None:
        """Note the state before the Trainer takes all the batches of an optimizer step.

        A checkpoint that is saved within the step, as on a signal, must bring them again.
        """
        self._state_before = {steps_done: self.loader.state_dict()}

    def save(self, checkpoint: pathlib.Path, steps_done: int) -> None:
        state = self._state_before.get(steps_done) or self.loader.state_dict()
        checkpoint.mkdir(parents=True, exist_ok=True)
        (checkpoint / _STATE_FILE).write_text(json.dumps(state))

    def restore(self, checkpoint: pathlib.Path) -> None:
        file = checkpoint / _STATE_FILE
        try:
            self.loader.load_state_dict(json.loads(file.read_text()))
        except (FileNotFoundError, TypeError, ValueError) as error:
            problem = "there is no such file" if isinstance(error, OSError) else error
            raise ValueError(
                f"the Loader cannot go on from {file}: {problem}. To resume the rest of the "
                "checkpoint without it, set ignore_data_skip=True"
            ) from error
        self._has_begun = True
