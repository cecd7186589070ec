"""The real Trainer in one process, and on two ranks that talk over loopback."""

import os
import pathlib
import socket
import subprocess
import sys

import numpy as np
import pytest

import pager


@pytest.fixture
def rows(tiny, path):
    """In batches of 4 they make five, the last of them short."""
    return tiny.packed_rows(path, 18)


def batches_of(loader, passes):
    return [batch["row"].tolist() for _ in range(passes) for batch in loader]


@pytest.mark.parametrize(
    ("kind", "accumulation", "stops"),
    [
        ("epochs", 1, [2, 5, 7]),  # within an epoch, at its end, and within a later one
        ("epochs", 2, [2, 3, 4]),  # an epoch has groups of 2, 2 and 1
        ("steps", 2, [1, 2, 3]),
        ("mix", 3, [1, 3, 5]),
    ],
)
def test_a_resumed_run_is_like_an_unbroken_one(tiny, rows, tmp_path, kind, accumulation, stops):
    if kind == "mix":
        rows = pager.mix([rows, tiny.packed_rows(tmp_path / "other", 10, seed=1)], [2, 1])

    def loader():
        return tiny.loader(rows, 4, shuffle=True, steps=3 if kind == "steps" else None)

    def run(name, **arguments):
        arguments["gradient_accumulation_steps"] = accumulation
        return tiny.Run(tmp_path / name, loader(), **arguments)

    whole = run("whole")
    whole.train()
    assert whole.rows() == batches_of(loader(), 2)
    for step in stops:
        resumed = run("resumed", save_strategy="no")
        resumed.train(whole.checkpoint(step))
        assert resumed.seen == whole.since(step) != []
        assert resumed.state.epoch == whole.state.epoch == 2


def test_a_run_is_resumed_twice_from_its_last_checkpoint(tiny, rows, tmp_path):
    def run(name, steps, resume):
        arguments = {"max_steps": steps, "save_steps": 99, "lr_scheduler_type": "constant"}
        run = tiny.Run(tmp_path / name, tiny.loader(rows, 4, shuffle=True), **arguments)
        run.train(resume_from_checkpoint=resume)
        return run.seen

    parts = run("parts", 2, False) + run("parts", 4, True) + run("parts", 7, True)
    assert parts == run("whole", 7, None)


def test_a_checkpoint_from_within_a_step_brings_its_batches_again(tiny, rows, tmp_path):
    class SaveEarly(tiny.transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 1:  # as `enable_jit_checkpoint` does after a signal
                whole._save_checkpoint(whole.model, trial=None)

    arguments = {"gradient_accumulation_steps": 2, "save_strategy": "no"}
    whole, resumed = (
        tiny.Run(tmp_path / "run", tiny.loader(rows, 4, shuffle=True), **arguments) for _ in "ab"
    )
    whole.add_callback(SaveEarly)
    whole.train()
    resumed.train(whole.checkpoint(1))
    assert resumed.rows() == whole.rows()[2:]


@pytest.mark.parametrize("batch_size", [2, 8])
def test_the_rows_go_on_under_another_batch_size(tiny, rows, tmp_path, batch_size):
    first = tiny.Run(tmp_path / "run", tiny.loader(rows, 6, shuffle=True), max_steps=4)
    first.train()
    second = tiny.Run(tmp_path / "run", tiny.loader(rows, batch_size, shuffle=True), max_steps=14)
    second.args.save_strategy = "no"
    assert second.train(True).global_step == 14
    seen = np.concatenate(first.rows() + second.rows())
    assert sorted(seen[:18]) == sorted(seen[18:36]) == list(range(18))


def test_where_a_run_begins(tiny, rows, tmp_path):
    loader = tiny.loader(rows, 9, shuffle=True)
    expected = batches_of(loader, 5)
    run = tiny.Run(tmp_path / "run", loader, num_train_epochs=1, save_strategy="no")
    run.train()
    run.train()
    assert run.rows() == 2 * expected[:2]
    loader.set_epoch(3)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    run.train()
    assert run.rows()[4:] == expected[7:9]
    assert run.get_total_train_batch_size(run.args) == 9


def test_a_callback_can_end_an_epoch(tiny, rows, tmp_path):
    class EndEpoch(tiny.transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 2

    run = tiny.Run(tmp_path / "run", tiny.loader(rows, 4, shuffle=True), save_strategy="no")
    run.add_callback(EndEpoch)
    run.train()
    expected = batches_of(tiny.loader(rows, 4, shuffle=True), 2)
    assert run.rows() == expected[:2] + expected[5:]


def test_a_state_that_does_not_fit_is_an_error_unless_it_is_ignored(tiny, rows, tmp_path):
    def run(seed, **arguments):
        loader = tiny.loader(rows, 9, shuffle=True, seed=seed)
        return tiny.Run(tmp_path / "run", loader, save_steps=3, **arguments)

    (first := run(0)).train()
    checkpoint = pathlib.Path(first.checkpoint(3))
    with pytest.raises(ValueError, match=r"pager_loader\.json: .*seed.*ignore_data_skip"):
        run(1).train(checkpoint)
    (checkpoint / "pager_loader.json").write_text("{")
    with pytest.raises(ValueError, match="cannot go on from"):
        run(0).train(checkpoint)
    (checkpoint / "pager_loader.json").unlink()
    with pytest.raises(ValueError, match="no such file"):
        run(0).train(checkpoint)
    (ignoring := run(0, ignore_data_skip=True)).train(str(checkpoint))
    assert ignoring.rows() == [first.rows()[2]]  # the start of the checkpoint's epoch


@pytest.mark.parametrize("batch_size", [1, 4, 50])
def test_evaluation_counts_every_row_once(tiny, rows, tmp_path, batch_size):
    tiny.check_evaluation(tmp_path / "run", rows, batch_size)
    tiny.check_metrics_by_batch(tmp_path / "run", rows, batch_size)


def test_a_batch_without_labels_adds_nothing_to_the_loss(tiny, path, tmp_path):
    tokens = list(np.arange(2 * tiny.LENGTH).reshape(2, -1))
    ds = tiny.pack(path, tokens, [np.full(tiny.LENGTH, -100), tokens[1]])
    tiny.check_evaluation(tmp_path / "run", ds, 1)


def test_evaluations_are_alike_and_leave_the_training_alone(tiny, rows, tmp_path):
    train = tiny.loader(rows, 4, shuffle=True)
    loaders = {"train": train, "some": tiny.loader(rows, 2, shuffle=True, steps=2)}
    arguments = {"eval_strategy": "steps", "eval_steps": 3, "learning_rate": 0}
    run = tiny.Run(tmp_path / "run", train, options={"eval_dataset": loaders}, **arguments)
    run.data_collator = lambda batch: tiny.answers(batch) | {"rows": batch["row"].tolist()}
    run.train()
    assert run.rows() == batches_of(tiny.loader(rows, 4, shuffle=True), 2)
    for name, loss in run.evaluate(loaders).items():
        if name.endswith("_loss"):
            logged = [entry[name] for entry in run.state.log_history if name in entry]
            assert len(logged) > 3 and set(logged) == {loss}
    assert {"eval_train_loss", "eval_some_loss"} <= set(run.evaluate())


def test_without_a_collator_a_model_gets_the_fields(tiny, path, tmp_path):
    torch = tiny.torch

    class Line(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x)[:, 0] - labels).square().mean()}

    x = torch.linspace(-1, 1, 22)[:, None]
    ds = pager.write(path, {"x": x.numpy(), "labels": 3 * x[:, 0].numpy()})
    loader, model = tiny.loader(ds, 4, index=None), Line(1, 1)
    options = {"model": model, "data_collator": None}
    run = tiny.Run(tmp_path / "run", loader, options=options, save_strategy="no")
    before = run.evaluate(loader)["eval_loss"]
    run.train()
    after = run.evaluate(loader)["eval_loss"]
    assert after == pytest.approx(model(x, 3 * x[:, 0])["loss"].item()) and after < before


def test_ordinary_datasets_are_treated_as_by_the_plain_trainer(tiny, tmp_path):
    ids = tiny.torch.arange(40).view(10, 4)
    examples = [{"input_ids": row, "labels": row} for row in ids]
    arguments = tiny.Run(tmp_path / "run", per_device_train_batch_size=4, save_steps=4).args
    results = []
    for kind in (tiny.transformers.Trainer, tiny.Trainer):
        trainer = kind(tiny.model(), arguments, None, examples, {"all": examples})
        whole = trainer.train().training_loss
        resumed = trainer.train(str(tmp_path / "run/checkpoint-4")).training_loss
        predicted = trainer.predict(examples).predictions.tolist()
        results.append((whole, resumed, trainer.evaluate()["eval_all_loss"], predicted))
    assert results[0] == results[1]


def test_mistakes(tiny, rows, tmp_path):
    def check(error, words, train, **arguments):
        with pytest.raises(error, match=words):
            tiny.Run(tmp_path / "run", train, max_steps=1, **arguments).train()

    loader, by_rows = tiny.loader(rows, 4), tiny.transformers.default_data_collator
    of_numpy = tiny.loader(rows, 4, framework="numpy")
    check(ValueError, 'framework="torch"', of_numpy, options={"data_collator": None})
    check(KeyError, "a whole batch", loader, options={"data_collator": by_rows})
    check(ValueError, "no batches", tiny.loader(rows, 19, drop_last=True))
    check(ValueError, "auto_find_batch_size", loader, auto_find_batch_size=True)
    check(TypeError, r"pager\.Loader\(mix", pager.mix([rows, rows], [1, 1]))
    with pytest.raises(ValueError, match="No valid checkpoint"):
        tiny.Run(tmp_path / "run", loader).train(True)


@pytest.mark.full
def test_two_ranks(tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    worker = pathlib.Path(__file__).with_name("trainer_worker.py")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    on_cpu = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, worker, tmp_path],
        env=os.environ | on_cpu,
        capture_output=True,
        text=True,
        timeout=250,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("all checks passed") == 2
