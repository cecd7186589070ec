"""What the batches for training and those for evaluation have in common."""

from collections.abc import Callable
from typing import Any

from accelerate.utils import gather_object

from ..loader import Loader
from ..order.epochs import Epochs
from ..order.ranks import resolve_ranks

Collator = Callable[[dict[str, Any]], Any]


class Batches:
    """Stands where the Trainer expects a `DataLoader`. All processes must make it together.

    `replicas` counts the processes that need rows of their own, or is `None` if there is only one.
    """

    def __init__(self, loader: Loader, collator: Collator | None, replicas: int | None) -> None:
        if collator is None and loader._starter.framework != "torch":
            raise ValueError('the Trainer needs tensors; give its Loader framework="torch"')
        _, self._world_size = resolve_ranks(*loader._given_ranks)
        if replicas not in (None, self._world_size):
            raise ValueError(
                f"the Loader has world_size={self._world_size}, but the Trainer divides its rows "
                f"{replicas} ways"
            )
        self.loader, self._collator = loader, collator
        self.dataset, self.batch_size = loader.dataset, loader.batch_size  # for callbacks
        self._lengths: list[int] = gather_object([len(loader)])  # of each process
        if not len(self):
            raise ValueError("the Loader has no batches: it has no rows, or drop_last drops all")

    def __len__(self) -> int:
        return max(self._lengths)

    @property
    def rows(self) -> int:
        """The rows of one pass, on all ranks together."""
        if_all_are_full = len(self) * self.batch_size * self._world_size
        if isinstance(self.loader._schedule.order, Epochs):
            return min(len(self.dataset), if_all_are_full)
        return if_all_are_full

    def _collated(self, batch: dict[str, Any]) -> Any:
        if self._collator is None:
            return batch
        try:
            return self._collator(batch)
        except Exception as error:
            error.add_note(
                "With a pager.Loader, data_collator gets a whole batch as a dict of fields, not a "
                "list of rows."
            )
            raise
