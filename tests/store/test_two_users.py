"""Folders that several users may write."""

import contextlib
import errno
import fcntl
import os
import pathlib
import tempfile
import threading

import numpy as np
import pytest
from support import assert_tidy

import pager
from pager.store import locks

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")

ANN, BOB, TEAM = 60_001, 60_002, 60_000


@contextlib.contextmanager
def user(number):
    """Each has a group of their own, is in the team too, and has the usual umask."""
    groups, group, umask = os.getgroups(), os.getegid(), os.umask(0o022)
    os.setgroups([TEAM]), os.setegid(number), os.seteuid(number)
    try:
        yield
    finally:
        os.seteuid(0), os.setegid(group), os.setgroups(groups), os.umask(umask)


@pytest.fixture(params=[0o777, 0o2775, 0o775], ids=oct)
def common(request, tmp_path):
    """A folder of the team. Only its owner can reach pytest's own folders."""
    (tmp_path / "a.csv").write_text("a\n1\n")
    pager.open(tmp_path / "a.csv", cache=tmp_path)[:]  # the users may not be able to import
    pager.write(f"memory://{tmp_path.name}", np.arange(1))[:]
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, 0, TEAM), os.chmod(name, request.param)
        yield pathlib.Path(name)


@pytest.fixture(params=["local", "NFS"])
def kind_of_locks(request, monkeypatch):
    def flock(file, operation, real=fcntl.flock):
        is_read_only = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if operation & fcntl.LOCK_EX and is_read_only:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        real(file, operation)

    if request.param == "NFS":
        monkeypatch.setattr(fcntl, "flock", flock)


def append(path, value):
    return pager.write(path, np.array([value]), mode="append")[:]["data"].tolist()


def test_one_waits_for_the_others_lock(common, kind_of_locks):
    with user(ANN):
        append(common, 0)
        lock, *_ = locks._take(str(common / "commit.lock"))
    (release := threading.Timer(0.1, lock.close)).start()  # and its file stays, as after a kill
    with user(BOB):
        assert append(common, 1) == [0, 1] and lock.closed
    release.join()
    assert_tidy(common)


def test_their_commits_interleave_and_each_removes_the_others_debris(common):
    with user(ANN):
        writer = pager.Writer(common, mode="append", page_bytes=8)
        writer.write(np.array([1, 2]))
        for name in ("commit.lock", f"{'a' * 32}.writing", f"{'a' * 32}-000000.pages"):
            (common / name).touch()
    with user(BOB):
        append(common, 0)
    with user(ANN):
        writer.close()
        assert append(common, 3) == [0, 1, 2, 3]
    with user(BOB):
        pager.write(common, np.arange(1), mode="overwrite")
    assert_tidy(common)


def test_a_sticky_folder_is_named_as_the_obstacle(common):
    common.chmod(0o1777)
    with user(ANN):
        append(common, 0)
    with user(BOB):
        (common / f"{'b' * 32}.writing").touch()
        with pytest.raises(PermissionError, match="chmod -t"):
            append(common, 1)
    with user(ANN):
        assert append(common, 2) == [0, 2]


def test_either_converts_into_a_cache(common):
    for number, who in enumerate([ANN, BOB, ANN]):
        (common / "a.csv").write_text("a\n" + "1\n" * (number + 1))
        with user(who):
            assert len(pager.open(common / "a.csv", cache=common)) == number + 1
    assert len(list(common.glob("*/*"))) == 1


def test_either_fills_the_cache_of_urls(common, monkeypatch):
    urls = {who: f"memory://{common.name}/{who}" for who in (ANN, BOB)}
    for who, url in urls.items():
        pager.write(url, np.array([who]))
        with user(who):
            pager.open(url, cache=common)[:]
    datasets = [pager.open(url, cache=common) for url in urls.values()]
    monkeypatch.setattr(pager.remote.urls.Url, "read", None)
    assert [ds[0]["data"] for ds in datasets] == [ANN, BOB]


@pytest.mark.parametrize(("mode", "umask"), [(0o1777, 0o022), (0o755, 0o022), (0o777, 0o077)])
def test_a_cache_opens_nothing_up_that_was_closed(tmp_path, mode, umask):
    (tmp_path / "a.csv").write_text("a\n1\n")
    tmp_path.chmod(mode)
    usual = os.umask(umask)
    try:
        pager.open(tmp_path / "a.csv", cache=tmp_path)
    finally:
        os.umask(usual)
    assert {folder.stat().st_mode & 0o777 for folder in tmp_path.glob("*/**/")} == {0o777 & ~umask}
