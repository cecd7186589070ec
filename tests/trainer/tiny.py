"""Small documents, models and runs for the tests in this folder. It imports the large libraries."""

import pathlib

import numpy as np
import torch
import transformers

import pager
from pager.transformers import Trainer, causal_lm

VOCABULARY, LENGTH = 50, 16


def documents(count, seed=0):
    """Each one's tokens, and labels that leave out its first few, or all."""
    random = np.random.default_rng(seed)
    tokens = [random.integers(1, VOCABULARY, n) for n in random.integers(1, LENGTH + 1, count)]
    labels = [np.where(np.arange(len(row)) < random.integers(6), -100, row) for row in tokens]
    return tokens, labels


def ragged(rows, dtype):
    return pager.Ragged(np.concatenate(rows).astype(dtype), np.cumsum([0, *map(len, rows)]))


def pack(path, tokens, labels, dtype="uint16", mode="best_fit"):
    fields = {"input_ids": ragged(tokens, dtype), "answers": ragged(labels, "int32")}
    return pager.write(path, fields).pack(LENGTH, mode=mode)


def packed_rows(path, rows, seed=0):
    return pack(path, *documents(3 * rows, seed)).subset(slice(rows))


def loader(ds, batch_size, **options):
    options = {"framework": "torch", "device": "cpu", "index": "row"} | options
    return pager.Loader(ds, batch_size, **options)


def model(attention="sdpa"):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_dropout=0.1,
        initializer_range=0.5,  # so that whatever a token attends to shows in its loss
        attn_implementation=attention,
    )
    return transformers.LlamaForCausalLM(config).eval()


def answers(batch):
    return causal_lm(batch, labels="answers")


class Run(Trainer):
    """Notes the rows and the loss of each batch that it trains on."""

    def __init__(self, folder, train=None, *, options=None, **arguments):
        defaults = {"num_train_epochs": 2, "save_steps": 1, "learning_rate": 0.01}
        quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}
        arguments = transformers.TrainingArguments(str(folder), **defaults | quiet | arguments)
        options = {"model": model(), "data_collator": self.collate} | (options or {})
        super().__init__(args=arguments, train_dataset=train, **options)
        self.remove_callback(transformers.PrinterCallback)
        self.seen = []

    def collate(self, batch):
        """It draws random numbers, as an augmentation does."""
        inputs = answers(batch) | {"rows": batch["row"].tolist()}
        if self.is_in_train:
            inputs["labels"][torch.rand(inputs["labels"].shape) < 0.1] = -100
        return inputs

    def training_step(self, model, inputs, *more):
        rows = inputs.pop("rows", None)
        loss = super().training_step(model, inputs, *more)
        self.seen.append([self.state.global_step, rows, loss.item()])
        return loss

    def checkpoint(self, step):
        return str(pathlib.Path(self.args.output_dir, f"checkpoint-{step}"))

    def since(self, step):
        return [each for each in self.seen if each[0] >= step]

    def rows(self):
        return [rows for _, rows, _ in self.seen]


def check_evaluation(folder, ds, batch_size, **loader_options):
    """Evaluating and predicting must give what the model gives for all rows as one batch."""
    given = []

    def compute_metrics(results):
        given.append(results)
        return {"rows": len(results.label_ids)}

    options = {"data_collator": answers, "compute_metrics": compute_metrics}
    run = Run(folder, options=options, include_for_metrics=["inputs", "loss"])
    batches = loader(ds, batch_size, **loader_options)
    metrics, predicted = run.evaluate(batches), run.predict(batches)
    inputs = answers(next(iter(loader(ds, len(ds), world_size=1))))
    with torch.no_grad():
        expected = model()(**inputs)
    assert metrics["eval_rows"] == predicted.metrics["test_rows"] == len(ds)
    losses = [metrics["eval_loss"], predicted.metrics["test_loss"]]
    np.testing.assert_allclose(losses, expected.loss.item(), rtol=1e-5)
    for results in (*given, predicted):
        np.testing.assert_allclose(results.predictions, expected.logits, atol=1e-4)
        np.testing.assert_array_equal(results.label_ids, inputs["labels"])
    np.testing.assert_array_equal(given[0].inputs, inputs["input_ids"])
    assert given[0].losses.shape == (len(ds),)


def check_metrics_by_batch(folder, ds, batch_size, **loader_options):
    calls = []

    def compute_metrics(results, compute_result):
        calls.append((len(results.label_ids), compute_result))
        return {"rows": sum(rows for rows, _ in calls)}

    options = {"data_collator": answers, "compute_metrics": compute_metrics}
    run = Run(folder, options=options, batch_eval_metrics=True)
    assert run.evaluate(loader(ds, batch_size, **loader_options))["eval_rows"] == len(ds)
    assert [is_last for _, is_last in calls] == [False] * (len(calls) - 1) + [True]
