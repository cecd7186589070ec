"""File systems that cannot lock files or sync folders, as Lustre, NFS and FUSE may be."""

import errno
import fcntl
import os
import signal
import stat
import subprocess
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, assert_tidy, cut, data_files, python_command

import pager
from pager import file_systems, opening
from pager.store import folder
from pager.store.home import GRACE_SECONDS

pytestmark = pytest.mark.filterwarnings("ignore:.*this file system")


def refuse_locks(patch, number=errno.ENOSYS):
    def flock(file, operation):
        raise OSError(number, os.strerror(number))

    patch.setattr(fcntl, "flock", flock)


def refuse_folder_syncs(patch, number=errno.EINVAL):
    def fsync(descriptor, real=os.fsync):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))
        real(descriptor)

    patch.setattr(os, "fsync", fsync)


def mount_with(option, patch, tmp_path):
    """Locks then succeed without excluding anyone, as those of two machines do."""
    device = tmp_path.stat().st_dev
    line = f"9 1 {os.major(device)}:{os.minor(device)} / /data rw - nfs a:/b rw,{option}\n"
    (tmp_path / "mounts").write_text(line)
    patch.setattr(file_systems, "_MOUNTS", tmp_path / "mounts")
    patch.setattr(fcntl, "flock", lambda file, operation: None)


@pytest.fixture(params=["refused", "local"])
def no_locks(request, monkeypatch, tmp_path):
    if request.param == "refused":
        refuse_locks(monkeypatch)
    else:
        mount_with("localflock", monkeypatch, tmp_path)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n2\n")
    return tmp_path / "a.csv"


def rows(source, **options):
    (values,) = pager.open(source, **options)[:].values()
    return values.tolist()


LACKS = [
    *((number, None) for number in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)),
    *((None, number) for number in (errno.EINVAL, errno.EOPNOTSUPP, errno.EBADF, errno.EACCES)),
    (errno.ENOLCK, errno.EINVAL),
]


@pytest.mark.parametrize("use", ["write", "cache"])
@pytest.mark.parametrize(("lock_error", "sync_error"), LACKS)
def test_all_works_with_one_warning(tmp_path, table, monkeypatch, use, lock_error, sync_error):
    if lock_error:
        refuse_locks(monkeypatch, lock_error)
    if sync_error:
        refuse_folder_syncs(monkeypatch, sync_error)
    path = tmp_path / "new/place"
    with pytest.warns(RuntimeWarning) as caught:
        if use == "write":
            pager.write(path, np.arange(2))
            pager.write(path, np.arange(1), mode="append").to_zarr(tmp_path / "more/a.zarr")
            assert rows(path) == rows(tmp_path / "more/a.zarr") == [0, 1, 0]
            assert_tidy(path)
            pager.write(path, np.arange(1), mode="overwrite")
            assert rows(path) == [0]
        else:
            assert rows(table, cache=path) == rows(table, cache=path) == [1, 2]
            assert len(list(path.glob("*/*"))) == 1
            table.write_text("a\n345\n")
            assert rows(table, cache=path) == [345]
    (warning,) = (each for each in caught if each.category is RuntimeWarning)
    text = str(warning.message)
    assert text.startswith(f"{path}: ") and warning.filename == __file__
    assert ("flock" in text, "fsync" in text) == (bool(lock_error), bool(sync_error))


@pytest.mark.parametrize(
    ("option", "count"),
    [("nolock", 1), ("local_lock=all", 1), ("local_lock=none", 0), ("flock", 0)],
)
def test_mounts_whose_locks_stay_on_one_machine(path, tmp_path, monkeypatch, option, count):
    mount_with(option, monkeypatch, tmp_path)
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        pager.write(path, np.arange(2))
    assert len(caught) == count


@pytest.mark.parametrize("refuse", [refuse_locks, refuse_folder_syncs])
def test_a_failing_disk_is_still_an_error(path, monkeypatch, refuse):
    refuse(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        pager.write(path, np.arange(2))


def test_a_warning_that_is_an_error_leaves_nothing(path, no_locks):
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="flock"):
        pager.Writer(path)
    assert not path.exists()


@pytest.mark.parametrize("lacking", ["first", "second", "both"])
def test_the_files_of_a_live_writer_stay_however_old(path, monkeypatch, lacking):
    if lacking != "second":
        refuse_locks(monkeypatch)
    with pager.Writer(path, mode="append", page_bytes=80) as first:
        first.write(np.arange(50))
        for file in (files := set(path.iterdir())):
            os.utime(file, (0, 0))
        monkeypatch.undo() if lacking == "first" else refuse_locks(monkeypatch)
        pager.write(path, np.array([-1]), mode="append")
        assert any(path.glob(f"{first._transaction.writer_id}-*")) and files < set(path.iterdir())
    assert rows(path) == list(range(-1, 50))
    assert_tidy(path)


def test_a_commit_in_the_middle_of_a_sweep_is_not_taken_for_debris(path, no_locks, monkeypatch):
    pager.write(path, np.arange(1))
    other, names = pager.Writer(path, mode="append"), folder.Folder.names

    def commit_first(self):
        monkeypatch.setattr(folder.Folder, "names", names)
        other.close()
        return names(self)

    other.write(np.array([1]))
    monkeypatch.setattr(folder.Folder, "names", commit_first)
    pager.write(path, np.array([2]), mode="append")
    assert rows(path) == [0, 1, 2]


def test_after_a_killed_writer_the_next_goes_on_and_removes_only_what_it_is_told_to(path, no_locks):
    code = """
        import errno, fcntl, os, signal, sys, numpy as np, pager
        def flock(*_):
            raise OSError(errno.ENOSYS, "no locks")
        fcntl.flock = flock
        writer = pager.Writer(sys.argv[1], page_bytes=80)
        writer.write(np.arange(50))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    done = subprocess.run(python_command(code, path), cwd=ROOT, capture_output=True)
    assert done.returncode == -signal.SIGKILL
    left = set(path.iterdir())
    pager.write(path, np.arange(3))
    assert len(left) == 3 and left < set(path.iterdir())
    (marker,) = path.glob("*.writing")
    marker.unlink()
    pager.write(path, [], mode="append")
    assert rows(path) == [0, 1, 2]
    assert_tidy(path)


def test_of_two_that_create_the_first_to_commit_wins(path, no_locks):
    first, second = pager.Writer(path), pager.Writer(path)
    first.write(np.array([1])), second.write(np.array([2])), second.close()
    with pytest.raises(pager.PagerError, match="another writer has changed"):
        first.close()
    assert rows(path) == [2]
    assert_tidy(path)


def test_threads_take_turns(path, no_locks):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: pager.write(path, np.array([n]), mode="append"), range(20)))
    assert sorted(rows(path)) == list(range(20))


def test_overwritten_files_stay_for_the_grace_period(path, no_locks, monkeypatch):
    def append_at(share):
        clock = types.SimpleNamespace(time=lambda: time.time() + share * GRACE_SECONDS)
        monkeypatch.setattr(folder, "time", clock)
        pager.write(path, [], mode="append")

    early, late = pager.write(path, np.arange(3)), pager.open(path)
    pager.write(path, np.arange(4), mode="overwrite")
    append_at(0.99)
    assert early[:]["data"].tolist() == [0, 1, 2]
    append_at(1.01)
    assert_tidy(path)
    with pytest.raises(pager.PagerError, match="overwritten after it was opened"):
        late[:]


def test_two_conversions_at_once_leave_one_copy(tmp_path, table, no_locks, monkeypatch):
    cache, convert_items, others = tmp_path / "cache", opening.convert_items, []

    def overtaken(*arguments):
        monkeypatch.setattr(opening, "convert_items", convert_items)
        with pager.Writer(arguments[-1], page_bytes=8) as writer:
            writer.write({"a": np.array([1, 2])})
            others.append(pager.open(table, cache=cache))

    monkeypatch.setattr(opening, "convert_items", overtaken)
    assert rows(table, cache=cache) == others[0][:]["a"].tolist() == [1, 2]
    assert len(list(cache.glob("*/*"))) == 1


def test_a_cache_removes_no_copy_that_may_be_in_use(tmp_path, table, no_locks, monkeypatch):
    cache = tmp_path / "cache"
    old = pager.open(table, cache=cache)
    (outdated,) = cache.glob("*/*")
    table.write_text("a\n345\n")
    assert rows(table, cache=cache) == [345]
    (damaged,) = set(cache.glob("*/*")) - {outdated}
    cut(data_files(damaged)[0], -1)
    assert rows(table, cache=cache) == [345]
    monkeypatch.setattr(opening, "convert_items", None)
    assert rows(table, cache=cache) == [345] and old[:]["a"].tolist() == [1, 2]
    assert len(list(cache.glob("*/*"))) == 3


def test_the_cache_of_a_url_fills(tmp_path, no_locks, monkeypatch):
    pager.write(url := f"memory://{tmp_path.name}", np.arange(5000))
    with pytest.warns(RuntimeWarning, match="beyond cache_bytes") as caught:
        assert rows(url, cache=tmp_path / "cache") == list(range(5000))
    ds = pager.open(url, cache=tmp_path / "cache")
    monkeypatch.setattr(pager.remote.urls.Url, "read", None)
    assert len(caught) == 1 and ds[:]["data"].tolist() == list(range(5000))
