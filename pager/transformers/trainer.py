"""The Trainer of transformers, with the hooks that let it take a loader."""

import contextlib
import copy
import pathlib
from collections.abc import Iterator
from typing import Any, TypeVar

import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from ..compose.mixes import Mix
from ..loader import Loader
from .batches import Batches
from .evaluation import EvaluationBatches
from .training import TrainingBatches

_Batches = TypeVar("_Batches", bound=Batches)


@contextlib.contextmanager
def _replaced(owner: object, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def _is_loader(dataset: object) -> bool:
    if isinstance(dataset, Mix):
        raise TypeError("the Trainer cannot take a mix itself; give it pager.Loader(mix, ...)")
    return isinstance(dataset, Loader)


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Loader` wherever `transformers.Trainer` takes a dataset.

    A `data_collator`, if one is given, gets each of the loader's batches whole. Checkpoints have
    the state of the loader that is trained on.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        self._training: TrainingBatches | None = None
        self._evaluation: EvaluationBatches | None = None
        self._checkpoint: Any = None  # that the run resumes from, until its generators are loaded
        super().__init__(model, args, data_collator, *more, **options)
        self._default_collator = self.data_collator if data_collator is None else None

    def _batches(self, kind: type[_Batches], loader: Loader) -> _Batches:
        collator = None if self.data_collator is self._default_collator else self.data_collator
        if self.args.world_size == 1:
            return kind(loader, collator, None)
        sharing_rows = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        return kind(loader, collator, self.args.world_size // sharing_rows)

    def num_examples(self, dataloader: Any) -> Any:
        if isinstance(dataloader, Batches):
            return dataloader.rows
        return super().num_examples(dataloader)

    # Training

    def train(self, resume_from_checkpoint: Any = None, *more: Any, **options: Any) -> Any:
        if not _is_loader(self.train_dataset):
            return super().train(resume_from_checkpoint, *more, **options)
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the batch_size of a Loader")
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        batches = self._batches(TrainingBatches, self.train_dataset)
        if checkpoint and not self.args.ignore_data_skip:
            batches.restore(pathlib.Path(checkpoint))
        with (
            contextlib.closing(batches),
            _replaced(self, _training=batches, _checkpoint=checkpoint),
        ):
            return super().train(checkpoint or resume_from_checkpoint, *more, **options)

    def get_train_dataloader(self) -> Any:
        if self._training is not None:
            return self._training
        if _is_loader(self.train_dataset):
            return self._batches(TrainingBatches, self.train_dataset)
        return super().get_train_dataloader()

    def get_total_train_batch_size(self, args: Any) -> Any:
        rows = super().get_total_train_batch_size(args)
        if isinstance(self.train_dataset, Loader):
            return rows // self._train_batch_size * self.train_dataset.batch_size
        return rows

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        dataloader.shorten_next_epoch(num_batches)
        # The loop would do this after the first batches, too late for a collator that draws.
        self._load_rng_state(self._checkpoint)
        return dataloader

    def _load_rng_state(self, checkpoint: Any) -> None:
        if self._training is None or self._checkpoint is not None:
            super()._load_rng_state(checkpoint)
        self._checkpoint = None

    def get_batch_samples(self, *arguments: Any, **options: Any) -> Any:
        if self._training is not None:
            self._training.begin_step(self.state.global_step)
        return super().get_batch_samples(*arguments, **options)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # The state comes first, so that no checkpoint is otherwise whole, or uploaded, without it.
        if self._training is not None and self.args.should_save:
            step = self.state.global_step
            folder = pathlib.Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            self._training.save(folder, step)
        super()._save_checkpoint(model, trial)

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]
        if _is_loader(dataset):
            return self.get_test_dataloader(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not _is_loader(test_dataset):
            return super().get_test_dataloader(test_dataset)
        if test_dataset is self.train_dataset:  # which must keep its place
            test_dataset = copy.copy(test_dataset)
        return self._batches(EvaluationBatches, test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(batches := dataloader, EvaluationBatches):
            return super().evaluation_loop(*arguments)
        metrics = self.compute_metrics and batches.metrics_by(self.compute_metrics)
        with _replaced(
            self, _evaluation=batches, gather_function=batches.gather, compute_metrics=metrics
        ):
            output = super().evaluation_loop(*arguments)
        if (loss := batches.mean_loss()) is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        predictions, labels = batches.in_order(output.predictions, output.label_ids)
        return output._replace(predictions=predictions, label_ids=labels, num_samples=batches.rows)

    def prediction_step(self, model: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        if self._evaluation is None:
            return super().prediction_step(model, inputs, *more, **options)
        # The loss is to be the mean over this process's batch alone, as another may be a stand-in.
        with _replaced(self.args, average_tokens_across_devices=False):
            label_count = self._get_num_items_in_batch([inputs], self.args.device)
            loss, logits, labels = super().prediction_step(model, inputs, *more, **options)
        if loss is not None:
            self._evaluation.add_loss(loss, label_count)
        return loss, logits, labels
