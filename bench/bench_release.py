"""Staging on two cores, with no pinning, against the built checkout that --release names.

Each version runs this file in a process of its own, and they take turns.
"""

import contextlib
import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from corpus import BATCH_SIZE, make_cached
from measure import confined, timed, verdict
from readers import consume

import pager

CORES, TURNS, EPOCHS = 2, 3, 5
CASES = ("the first epoch", "later epochs")


def refuse(*arguments):
    raise pager.DeviceError("this host cannot register files")


def epoch_speeds(path):
    """Return the bytes per second of a first epoch and from the third on, in order and shuffled."""
    with contextlib.suppress(ImportError):  # version 0.1 pins nothing by default
        from pager.devices.gpu import GpuDevice

        GpuDevice.pin_piece = refuse
    ds, speeds, on_gpu = pager.open(path), [], torch.cuda.is_available()
    with pager.Loader(ds, BATCH_SIZE, shuffle=True, framework="torch") as loader:
        next(iter(loader))  # which loads the kernels
    for shuffle in (False, True):
        with pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, framework="torch") as loader:
            seconds = [timed(consume, loader.__iter__, on_gpu) for _ in range(EPOCHS)]
        speeds.append([ds.nbytes / seconds[0], ds.nbytes / np.median(seconds[2:])])
    return speeds


def in_a_process(checkout, path):
    paths = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, __file__, path], os.environ | {"PYTHONPATH": paths}
    package, speeds = json.loads(subprocess.check_output(command, env=environment))
    assert pathlib.Path(package).parent.parent.samefile(checkout)
    return speeds


def test_against_the_release(request, results):
    if not (release := request.config.getoption("--release")):
        pytest.skip("give --release")
    path = make_cached(request.getfixturevalue("corpus").dataset_path)
    checkouts = pathlib.Path(pager.__file__).parent.parent, release
    with confined(CORES):
        turns = [[in_a_process(each, path) for each in checkouts] for _ in range(TURNS)]
    for shuffle, *both in zip((False, True), *np.median(turns, axis=0), strict=True):
        for case, ours, theirs in zip(CASES, *both, strict=True):
            results.note(
                f"{case} without pinning, shuffle={shuffle}: {ours / 1e9:.1f} GB/s, "
                f"{ours / theirs:.2f} of the release{verdict(ours >= theirs, 1)}"
            )


if __name__ == "__main__":
    print(json.dumps([pager.__file__, epoch_speeds(sys.argv[1])]))
