"""No test falls between `make test` and `make test-all`."""

import re
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

SUITE = """
import pytest

def test_small(): pass
@pytest.mark.full
def test_long(): pass
def test_imports(): import torch
def test_asks(): pytest.importorskip("torch")
def test_lacks(): pytest.importorskip("no_such_library", reason="it has its own words")
def test_is_broken(): import no_such_library
"""


def outcomes(folder, *options):
    command = [sys.executable, "-m", "pytest", "-v", "-p", "tiers", *options]
    env = {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return dict(re.findall(r"::test_(\w+) ([A-Z]+)", done.stdout))


def test_the_full_tier_runs_all_that_the_quick_one_has_not_passed(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "torch.py").touch()
    assert outcomes(tmp_path, "--tier=quick", "--list-passed=passed") == {
        "small": "PASSED",
        **dict.fromkeys(["imports", "asks", "lacks"], "SKIPPED"),
        "is_broken": "FAILED",
    }
    assert outcomes(tmp_path, "--tier=all", "--omit-listed=passed") == {
        **dict.fromkeys(["long", "imports", "asks"], "PASSED"),
        **dict.fromkeys(["lacks", "is_broken"], "FAILED"),
    }


def test_each_requirement_of_ci_is_pinned_by_name_and_version():
    _, *lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for text in project["dependencies"] + extras["test"] + extras["dev"] + extras["nvrtc"]:
        if (wanted := Requirement(text)).name != project["name"]:
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, text
