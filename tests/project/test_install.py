"""The project as users get it: built from its own files alone, and run outside the checkout."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

pytestmark = [pytest.mark.packaging, pytest.mark.full]


def run(*command, cwd, check=True, **environment):
    env = os.environ | environment
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    source, built = tmp_path / "source", shutil.ignore_patterns("*.so", "__pycache__")
    for name in ("pager", "formats"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    shutil.copytree(ROOT / ".ci", source / ".ci")
    return source


def check_installed(requirement, tmp_path, **environment):
    site = tmp_path / "site"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    run(*pip, "--target", site, requirement, cwd=tmp_path, **environment)
    assert {entry.name for entry in site.iterdir() if "." not in entry.name} == {"bin", "pager"}
    assert {file.name for file in site.rglob("*.cu")} == {
        f.name for f in (ROOT / "pager").rglob("*.cu")
    }
    (tmp_path / "formats.py").write_text("raise SystemExit('the wrong formats')")
    options = {"cwd": tmp_path, "PYTHONPATH": str(site), **environment}
    where = run(sys.executable, "-c", "import pager; print(pager.formats.__file__)", **options)
    assert where.stdout.startswith(str(site))
    assert "GB/s" in run(site / "bin/pager", "demo", "--size", "8MiB", **options).stdout
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(site / "bin/pager", "--version", **options).stdout == f"gpu-pager {version}\n"


def test_the_manylinux_wheel_needs_no_compiler(source, tmp_path):
    """The script behind `make wheel` builds it from the sdist, so that is tested too."""
    run(source / ".ci/wheel", cwd=source, PYTHON=sys.executable)
    (wheel,) = source.glob("dist/*")
    tag = re.search(rf"-cp311-abi3-.*manylinux_2_(\d+)_{platform.machine()}", wheel.name)
    assert tag and int(tag[1]) <= 34, "CONTRIBUTING.md says that glibc 2.34 is enough"
    no_programs = tmp_path / "empty"
    no_programs.mkdir()
    check_installed(wheel, tmp_path, PATH=str(no_programs))


def test_a_git_url(source, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "all"]):
        run("git", *command, cwd=source)
    check_installed(f"git+{source.as_uri()}", tmp_path)


def test_the_build_fails_without_the_link(source):
    (source / "pager/formats").unlink()
    done = run(sys.executable, "-m", "build", "--no-isolation", "--wheel", cwd=source, check=False)
    assert done.returncode and "pager/formats" in done.stdout + done.stderr


@pytest.mark.parametrize("free_threaded", [False, True])
def test_the_stable_abi_is_used_wherever_python_has_it(source, free_threaded):
    code = f"""if True:
        import sysconfig, setuptools
        from distutils.core import run_setup
        sysconfig.get_config_vars()["Py_GIL_DISABLED"] = {free_threaded:d}
        project = run_setup("setup.py", stop_after="config")
        for extension in project.ext_modules:
            *_, flag = (each for each in extension.extra_compile_args if "LIMITED_API" in each)
            print(extension.py_limited_api, flag.startswith("-D"))
        print("py_limited_api" in project.command_options["bdist_wheel"])
    """
    answers = run(sys.executable, "-c", code, cwd=source).stdout.split()
    assert len(answers) > 1 and set(answers) == {str(not free_threaded)}
