"""A loader's batches for one evaluation, and the joining of what the ranks make of them.

The Trainer's loop takes for granted that all ranks have as many batches, each of one size, and
Accelerate repeats rows to make it so. A loader repeats none.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from accelerate.utils import (
    broadcast_object_list,
    gather,
    gather_object,
    recursively_apply,
    send_to_device,
)
from transformers import EvalPrediction

from ..loader import Loader
from .batches import Batches, Collator


class EvaluationBatches(Batches):
    """The loader's first pass.

    Processes must run the model in step. So one that has no batch left runs an earlier one again,
    as a *stand-in* whose results count for nothing.
    """

    def __init__(self, loader: Loader, collator: Collator | None, replicas: int | None) -> None:
        super().__init__(loader, collator, replicas)
        self._rows: list[int] = []  # of each step so far, and 0 for a stand-in
        self._losses: list[Any] = []  # of each step: the weighted loss and its weight
        self._is_loss_next = False

    def __iter__(self) -> Iterator[Any]:
        self._rows, self._losses = [], []
        self.loader.set_epoch(0)
        own, inputs = iter(self.loader), None
        for step in range(len(self)):
            batch = next(own, None)
            self._rows.append(0 if batch is None else len(next(iter(batch.values()))))
            if batch is not None:
                inputs = self._collated(batch)
            if step == 0 and not min(self._lengths):
                inputs = self._own_or_borrowed(inputs)
            yield inputs
        next(own, None)  # ends the pass

    def _own_or_borrowed(self, inputs: Any) -> Any:
        """Give a stand-in to each process that has no batch at all."""
        lender = self._lengths.index(len(self))
        (borrowed,) = broadcast_object_list([send_to_device(inputs, "cpu")], lender)
        return borrowed if inputs is None else inputs

    def add_loss(self, loss: Any, labels: Any) -> None:
        """Take this step's loss, which is a mean over so many labels, or if `None` over rows."""
        rows, loss = self._rows[-1], loss.float()
        weight = loss.new_tensor(rows) if labels is None or not rows else labels.sum().to(loss)
        weighted = torch.where(weight > 0, loss * weight, 0)  # a mean of nothing is NaN
        self._losses.append(torch.stack([weighted, weight]))
        self._is_loss_next = True

    def mean_loss(self) -> float | None:
        """Return the loss over the batches of all processes, if the model gave one."""
        if not self._losses:
            return None
        sums = torch.stack(self._losses).cpu().double().sum(0)
        weighted, weight = torch.stack(gather_object([sums])).sum(0)
        return float(weighted / weight)

    def gather(self, results: Any) -> Any:
        """Join some results of this step from all processes, however many rows each has."""
        if self._is_loss_next:  # the loop has repeated it for its own idea of the batch size
            results, self._is_loss_next = results[:1].repeat(self._rows[-1]), False
        return results if len(self._lengths) == 1 else recursively_apply(self._joined, results)

    def _joined(self, tensor: Any) -> Any:
        tensor = torch.atleast_1d(tensor)
        count = len(tensor) if self._rows[-1] else 0
        counts = gather(torch.tensor([count], device=tensor.device)).tolist()
        padded = tensor.new_zeros((max(counts), *tensor.shape[1:]))
        padded[:count] = tensor[:count]
        parts = gather(padded).chunk(len(counts))
        return torch.cat([part[:rows] for part, rows in zip(parts, counts, strict=True)])

    def in_order(self, *results: Any) -> Any:
        """Sort rows that were joined step by step by their rank, which has one run of them."""
        if len(self._lengths) == 1:
            return results
        rows_by_step = np.array(gather_object([self._rows])).T
        ranks = np.tile(np.arange(len(self._lengths)), len(rows_by_step))
        order = ranks.repeat(rows_by_step.ravel()).argsort(kind="stable")

        def has_all_rows(value: Any) -> bool:
            return isinstance(value, np.ndarray) and value.shape[:1] == order.shape

        return recursively_apply(lambda array: array[order], results, test_type=has_all_rows)

    def metrics_by(self, compute_metrics: Callable[..., Any]) -> Callable[..., Any]:
        """Adapt the user's function, which is called either once or for each step."""

        def compute(given: Any, compute_result: bool | None = None) -> Any:
            if compute_result is not None:  # the loop can only tell the end of a `DataLoader`
                return compute_metrics(given, compute_result=len(self._rows) == len(self))
            results = given.predictions, given.label_ids, given.inputs, given.losses
            return compute_metrics(EvalPrediction(*self.in_order(*results)))

        return compute
