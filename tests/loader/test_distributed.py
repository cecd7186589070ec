"""Real processes under torchrun, Lightning and Accelerate, talking over loopback."""

import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import pager

pytestmark = pytest.mark.full

ROWS = 2001  # on two ranks with batches of 50 or 100, one rank's share ends with a full batch


@pytest.fixture
def dataset(path):
    x = np.random.default_rng(0).normal(size=(ROWS, 4)).astype(np.float32)
    pager.write(path, {"x": x, "y": x @ np.arange(4, dtype=np.float32)})
    return path


def run(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "PET_MASTER_ADDR": "127.0.0.1",  # torchrun's options
        "PET_MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, command)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=250)


def torchrun(ranks, script, *arguments):
    return run("-m", "torch.distributed.run", "--nproc-per-node", ranks, ROOT / script, *arguments)


def logs(folder, name):
    """For each rank and step: the epoch, the rows and the loss."""
    files = sorted(folder.glob(f"{name}-*.jsonl"))
    return [list(map(json.loads, file.read_text().splitlines())) for file in files]


def rows_in(ranks, epoch):
    return sorted(row for log in ranks for at, rows, _ in log if at == epoch for row in rows)


def test_two_ranks_are_killed_mid_epoch_and_three_go_on(dataset, tmp_path):
    killed = torchrun(2, "tests/loader/ddp_worker.py", dataset, tmp_path, 7)
    assert killed.returncode and "SIGKILL" in killed.stderr
    resumed = torchrun(3, "tests/loader/ddp_worker.py", dataset, tmp_path, -1)
    assert resumed.returncode == 0, resumed.stderr
    before, after = logs(tmp_path, "2"), logs(tmp_path, "3")
    assert list(map(len, before + after)) == [7, 7, 9 + 14, 9 + 14, 9 + 14]
    assert rows_in(before + after, 0) == rows_in(after, 1) == list(range(ROWS))
    assert after[0][-1][2] < after[0][0][2] < before[0][0][2]


def test_a_mix_is_killed_on_two_ranks_and_four_have_the_losses_of_an_unbroken_run(
    dataset, tmp_path
):
    def steps(ranks, fatal_step):
        """The rows of each global batch, and its loss."""
        done = torchrun(ranks, "tests/loader/mix_worker.py", dataset, tmp_path, fatal_step)
        assert ("SIGKILL" in done.stderr) if fatal_step > 0 else not done.returncode, done.stderr
        return [
            ([row for _, rows, _ in step for row in rows], np.mean([loss for *_, loss in step]))
            for step in zip(*logs(tmp_path, str(ranks)), strict=True)
        ]

    rows, losses = zip(*steps(1, -1), strict=True)
    broken_rows, broken_losses = zip(*steps(2, 7), *steps(4, -1), strict=True)
    assert len(rows) == 20 and broken_rows == rows
    assert broken_losses == pytest.approx(losses, rel=1e-4) and losses[-1] < losses[0] / 10


@pytest.mark.parametrize("devices", [1, 2])
def test_lightning_takes_a_loader_as_it_is(dataset, tmp_path, devices):
    done = run(ROOT / "tests/loader/lightning_worker.py", dataset, tmp_path, devices)
    assert done.returncode == 0, done.stderr
    whole, resumed = logs(tmp_path, "whole"), logs(tmp_path, "resumed")
    assert len(whole) == len(resumed) == devices
    assert rows_in(whole, 0) == rows_in(whole, 1) == list(range(ROWS))
    for own, again in zip(whole, resumed, strict=True):
        assert own[0][1] != own[len(own) // 2][1] and own[-1][2] < own[0][2] / 10
        assert [step[:2] for step in again] == [step[:2] for step in own[5:]]


def test_the_recipe_for_accelerate(dataset, tmp_path):
    def epochs(*arguments):
        script = "docs/examples/with_accelerate.py"
        done = torchrun(2, script, dataset, tmp_path / "checkpoints", *arguments)
        assert done.returncode == 0, done.stderr
        found = re.findall(r"epoch (\d): (\d+) rows, loss (\S+), rate (\S+)", done.stdout)
        return [tuple(map(float, numbers)) for numbers in found]

    ((_, early_rows, early_loss, early_rate),) = epochs("--stop-after", 8)
    (epoch, rest, _, halfway_rate), (_, rows, loss, rate) = epochs()
    assert (epoch, early_rows, early_rows + rest, rows) == (0, 8 * 128, ROWS, ROWS)
    assert (early_rate, halfway_rate, rate) == (0.075, 0.05, 0) and loss < early_loss / 100
