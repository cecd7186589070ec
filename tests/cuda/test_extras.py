"""The advice on `cuda12` and `cuda13`, for machines that are made up."""

import json
import os
import subprocess
import sys

import pytest
from support import ROOT

import pager
from pager import devices
from pager.cuda import extras, queries

V100, P100, T4, H100, B200 = (7, 0), (6, 0), (7, 5), (9, 0), (10, 0)
MACHINES = [
    (13, [H100], "cuda13"),
    (13, [T4], "cuda13"),
    (13, [B200], "cuda13"),
    (13, [V100], "cuda12"),
    (13, [H100, P100], "cuda12"),
    (12, [H100], "cuda12"),
]


@pytest.fixture
def machine(monkeypatch):
    def machine(driver, gpus, cupy=None):
        def attribute(number, device=None):
            return gpus[device or 0][number - queries.COMPUTE_MAJOR]

        def compiles(device=None):
            return cupy == 12 or gpus[device or 0] >= T4

        monkeypatch.setattr(queries, "driver_version", lambda: (driver, 0))
        monkeypatch.setattr(queries, "device_count", lambda: len(gpus))
        monkeypatch.setattr(queries, "attribute", attribute)
        monkeypatch.setattr(queries, "check_compute_capability", compiles)
        monkeypatch.setattr(extras, "_is_installed", lambda name: name == f"cupy-cuda{cupy}x")
        if cupy is None:
            monkeypatch.setitem(sys.modules, "cupy", None)

    return machine


@pytest.mark.parametrize(("driver", "gpus", "extra"), MACHINES)
def test_messages_name_the_extra_that_fits(ds, machine, driver, gpus, extra):
    machine(driver, gpus)
    advice = rf"with: pip install 'gpu-pager\[{extra}\]'"
    with pytest.raises(pager.DeviceError, match=advice):
        ds.pages(device="cuda")
    with pytest.warns(RuntimeWarning, match=advice):
        assert ds.pages().stats.device == "cpu"


@pytest.mark.parametrize(("driver", "gpus", "extra"), [*MACHINES, (11, [V100], "")])
def test_the_makefile_installs_the_extra_that_fits(tmp_path, driver, gpus, extra):
    lines = " ".join(f"{major}.{minor}" for major, minor in gpus)
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\n[ $# = 0 ] && echo '| CUDA Version: {driver}.0 |' || printf '%s\\n' {lines}\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = ["make", "--dry-run", "--always-make", "demo"]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    commands = subprocess.check_output(command, cwd=ROOT, env=env, text=True)
    assert (f'-e ".[{extra}]"' if extra else '-e "."') in commands


@pytest.mark.parametrize(("driver", "gpu", "why"), [(13, V100, "7.0"), (12, H100, "the driver")])
def test_cupy_for_the_wrong_cuda_is_named(ds, machine, monkeypatch, driver, gpu, why):
    machine(driver, [gpu], cupy=13)
    monkeypatch.setattr(devices, "missing_packages", lambda: None)
    remedy = rf"{why}.*pip uninstall cupy-cuda13x.* && pip install 'gpu-pager\[cuda12\]'"
    with pytest.warns(RuntimeWarning, match=remedy):
        assert ds.pages().stats.device == "cpu"
    monkeypatch.setattr(devices, "choose_gpu", lambda name: None if name == "cpu" else 0)
    with pytest.raises(pager.DeviceError, match=remedy):
        ds.pages(device="cuda")


def test_the_doctor_gives_the_advice(machine, run, tmp_path, monkeypatch):
    machine(13, [V100])
    monkeypatch.setattr(pager.cli.doctor, "SCRATCH_BYTES", 1 << 20)
    monkeypatch.setattr(pager.probe.samples, "SCRATCH_BYTES", 1 << 20)
    assert "gpu-pager[cuda12]" in json.loads(run("doctor", tmp_path, "--json"))["gpu_problem"]


def test_a_gpu_that_the_installed_cupy_fits_is_used(machine):
    machine(13, [H100, V100], cupy=13)
    assert extras.unfit_packages(0) is None and "7.0" in extras.unfit_packages(1)
    machine(13, [V100], cupy=12)
    assert extras.unfit_packages() is None


def test_a_driver_for_neither(machine):
    machine(11, [V100])
    assert extras.install_advice().startswith("update the driver")


def test_what_is_installed():
    assert extras._is_installed("numpy") and not extras._is_installed("cupy-cuda1x")
