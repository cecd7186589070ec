"""Whatever fails and whenever, a dataset opens as its last commit, and the next writer goes on."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from faulty_disk import FaultyDisk
from support import ROOT, assert_tidy, python_command

import pager

OLD, FIRST, SECOND = [7] * 5, list(range(25)), [-1] * 3


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(pager.writing.datafiles, "FILE_BYTES", 16384)  # two pages


class Story:
    """A writer that commits twice, beside what a dead one has left."""

    def __init__(self, path, mode):
        self.path, self.mode = path, mode
        shutil.rmtree(path, ignore_errors=True)
        self.states = [None if mode.startswith("create") else OLD]
        if self.states[0]:
            pager.write(path, np.array(OLD), attrs={"rows": len(OLD)})
        if mode != "create anew":
            path.mkdir(exist_ok=True)
            (path / f"{'a' * 32}.writing").touch()
            (path / f"{'a' * 32}-000000.pages").write_bytes(b"debris")

    def run(self):
        """`states` has the last commit that returned, and any that has begun since."""
        rows = OLD if self.mode == "append" else []
        with pager.Writer(self.path, mode=self.mode.split()[0], page_bytes=80) as writer:
            for batch in (FIRST, SECOND):
                writer.write(np.array(batch))
                self.states.append(rows := rows + batch)
                writer.commit({"rows": len(rows)})
                del self.states[0]


def check_recovery(path, states):
    try:
        ds = pager.open(path)
        ds.verify()
        rows = ds[:]["data"].tolist()
        assert ds.attrs == {"rows": len(rows)}
        del ds
    except (FileNotFoundError, pager.FormatError) as error:
        assert not isinstance(error, pager.CorruptionError)
        rows = None
    assert rows in states
    after = pager.write(path, np.array([9]), mode="append" if rows else "create")
    assert after[:]["data"].tolist() == [*(rows or ()), 9]
    assert_tidy(path)


def restored(path, files):
    shutil.rmtree(path, ignore_errors=True)
    if files is not None:
        path.mkdir()
        for name, contents in files.items():
            (path / name).write_bytes(contents)
    return path


MODES = ["create anew", "create", "append", "overwrite"]
FAULTS = {
    "full disk": lambda nth, number, name: (
        errno.ENOSPC * (number >= nth and name in ("write", "sync"))
    ),
    "one error": lambda nth, number, name: errno.EIO * (number == nth),
    "dead disk": lambda nth, number, name: errno.EIO * (number >= nth),
    "short write": lambda nth, number, name: "short" * (number == nth),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=[] if f == "one error" else pytest.mark.full) for f in FAULTS]
)
def test_the_nth_operation_fails_for_every_n(path, mode, fault, no_fsync):
    failures = 0
    for nth in itertools.count():
        story = Story(path, mode)
        with pytest.MonkeyPatch.context() as patch:
            disk = FaultyDisk(path, lambda *at, n=nth: FAULTS[fault](n, *at)).install(patch)
            try:
                story.run()
            except OSError:
                failures += 1
        if path.exists():  # nothing has gone round the seam
            assert disk.files() == {file.name: file.read_bytes() for file in path.iterdir()}
        check_recovery(path, story.states)
        if disk.count <= nth:
            break
    assert nth > 50 and (failures == 0 if fault == "short write" else failures > 30)


@pytest.mark.parametrize("mode", MODES)
def test_the_power_fails_at_every_moment(path, tmp_path, mode, long, no_fsync):
    story, outcomes = Story(path, mode), {}

    def lose_power(_):
        for seed in range(40 if long else 5):
            files = disk.after_power_loss(seed)
            outcomes[repr((files, story.states))] = files, list(story.states)

    with pytest.MonkeyPatch.context() as patch:
        disk = FaultyDisk(path, before=lose_power).install(patch)
        story.run()
        lose_power(None)
    assert len(outcomes) > 60
    for files, states in outcomes.values():
        check_recovery(restored(tmp_path / "copy", files), states)


def test_a_commit_is_durable_in_a_folder_that_a_failed_writer_made(path):
    with pytest.MonkeyPatch.context() as patch:
        disk = FaultyDisk(path, lambda number, _: errno.EIO * (number == 1)).install(patch)
        with pytest.raises(OSError, match="EIO"):
            pager.Writer(path)
        pager.write(path, np.arange(3))
    assert "manifest.pager" in disk.after_power_loss(0)


WRITER = """
    import os, sys, numpy as np, pager
    pager.writing.datafiles.FILE_BYTES = 1 << 16
    path = sys.argv[1]
    for line in sys.stdin:  # a fork is quicker than a new interpreter
        if child := os.fork():
            os.waitpid(child, 0)
            print("dead", flush=True)
            continue
        os.write(1, b"%d\\n" % os.getpid())
        while True:
            mode = "overwrite" if np.random.default_rng().random() < 0.2 else "append"
            with pager.Writer(path, mode=mode, page_bytes="16KiB", compression="auto") as writer:
                known = os.path.exists(f"{path}/manifest.pager") and pager.open(path).attrs
                first, stop = known.values() if known else (0, 0)
                first = stop if mode == "overwrite" else first
                for _ in range(3):
                    writer.write(np.arange(stop, stop := stop + 9000) ** 3)
                    writer.commit({"first": first, "stop": stop})
                    os.write(1, b"%d\\n" % stop)
"""


def test_a_real_writer_is_killed_at_random_moments(path, long):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    chance, stop, debris = random.Random(0), 0, 0
    with subprocess.Popen(python_command(WRITER, path), cwd=ROOT, **pipes) as parent:
        for _ in range(200 if long else 20):
            print(file=parent.stdin, flush=True)
            child = int(parent.stdout.readline())
            stop = int(parent.stdout.readline()) if not stop or chance.random() < 0.5 else stop
            time.sleep(chance.random() * 0.03)
            os.kill(child, signal.SIGKILL)
            *_, stop = stop, *map(int, iter(parent.stdout.readline, "dead\n"))
            ds = pager.open(path)
            ds.verify()
            assert ds.attrs["stop"] in (stop, stop + 9000)
            first, stop = ds.attrs.values()
            assert np.array_equal(ds[:]["data"], np.arange(first, stop) ** 3)
            debris += len(os.listdir(path)) > len(ds._source.manifest.files) + 1
            del ds
    pager.write(path, [], mode="append")
    assert_tidy(path)
    assert debris > 5


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_interrupted_convert_is_simply_run_again(tmp_path, path, jobs):
    (tmp_path / "1.csv").write_text("a\n" + "1\n" * 500)
    (tmp_path / "2.csv").write_text("a\n2\n")
    code = "import sys, pager.cli; sys.exit(pager.cli.main(sys.argv[1:]))"
    arguments = "convert", tmp_path / "*.csv", path, "--page-bytes", "8", "--jobs", jobs
    command = python_command(code, *arguments)
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as first:
        while first.poll() is None and not list(path.glob("*.pages")):
            time.sleep(0.001)
        first.kill()
        first.stdout.read()  # until its workers have gone too
    with contextlib.suppress(pager.FormatError):
        pager.open(path)
        pytest.skip("it was too quick to be interrupted")
    assert list(path.glob("*.pages"))
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    assert pager.open(path)[:]["a"].tolist() == [1] * 500 + [2]
    assert_tidy(path)
