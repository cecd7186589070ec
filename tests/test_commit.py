"""Modes, and commits that are atomic and durable."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, assert_same, data_files, joined, python_command, run_python, sample

import pager
from pager.formats.streams import AlignedWriteStream


def assert_tidy(path):
    assert sorted(path.iterdir()) == sorted([path / "manifest.pager", *data_files(path)])


def test_rows_and_attrs_appear_together_at_each_commit(path):
    with pager.Writer(path, page_bytes="4KiB", attrs={"a": np.int64(1), "b": (2, 3)}) as writer:
        writer.write(sample(100))
        with pytest.raises(pager.FormatError, match="no dataset has been committed"):
            pager.open(path)
        writer.commit({"step": 1})
        first = pager.open(path)
        writer.write(sample(50, 1))
        assert len(pager.open(path)) == 100
        writer.commit({"step": 2, "a": None})
    assert (len(first), first.attrs) == (100, {"a": 1, "b": [2, 3], "step": 1})
    assert pager.open(path).attrs == {"a": None, "b": [2, 3], "step": 2}
    assert_same(pager.open(path)[:], joined([sample(100), sample(50, 1)]))
    assert_tidy(path)
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write(sample(1))


@pytest.mark.parametrize("committed", [False, True])
def test_an_exception_drops_only_uncommitted_rows(path, committed):
    with pytest.raises(KeyError), pager.Writer(path, page_bytes="4KiB") as writer:
        writer.write(sample(100))
        if committed:
            writer.commit()
        writer.write(sample(100, 1))
        raise KeyError
    assert path.exists() == committed
    if committed:
        assert_same(pager.open(path)[:], sample(100))
        assert_tidy(path)


def test_a_writer_that_is_dropped_says_so(path):
    writer = pager.Writer(path)
    with pytest.warns(RuntimeWarning, match="not closed"):
        del writer
    assert len(pager.write(path, sample(1))) == 1


def test_create_takes_only_a_path_that_holds_nothing(tmp_path):
    pager.write(tmp_path / "new/deep/dataset", sample(1))
    (tmp_path / "empty").mkdir()
    with pager.Writer(tmp_path / "empty"), pytest.raises(FileExistsError, match="another writer"):
        pager.Writer(tmp_path / "empty")
    with pytest.raises(FileExistsError, match="append"):
        pager.Writer(tmp_path / "new/deep/dataset")


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_no_mode_touches_what_is_not_a_dataset(ds, path, tmp_path, mode):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.tex").write_text("years of work")
    (path / "manifest.pager").unlink()
    before = sorted(tmp_path.rglob("*"))
    for target in (tmp_path / "notes", tmp_path / "notes/thesis.tex", path):
        with pytest.raises(FileExistsError if mode == "create" else pager.FormatError):
            pager.Writer(target, mode=mode)
    assert sorted(tmp_path.rglob("*")) == before


def test_append_checks_the_fields_at_the_first_batch(ds, path, data):
    with pager.Writer(path, mode="append", page_bytes="1KiB") as writer:
        with pytest.raises(pager.SchemaError):
            writer.write(np.arange(3))
        writer.write(dict(reversed(sample(30, 1).items())))
    assert_same(pager.open(path)[:], joined([data, sample(30, 1)]))
    assert len(ds) == 5000


def test_first_appenders_must_agree_on_the_fields_but_not_on_their_order(path):
    writers = [pager.Writer(path, mode="append") for _ in range(3)]
    batches = [sample(3), dict(reversed(sample(4, 1).items())), np.arange(5)]
    for writer, batch in zip(writers, batches, strict=True):
        writer.write(batch)
    writers[0].close()
    writers[1].close()
    with pytest.raises(pager.SchemaError):
        writers[2].close()
    assert_same(pager.open(path)[:], joined(batches[:2]))
    assert_tidy(path)


def test_appenders_lose_no_commit(path):
    def append(worker):
        for step in range(5):
            pager.write(path, np.full(10, worker * 5 + step), mode="append")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    assert sorted(pager.open(path)[:]["data"]) == list(np.arange(20).repeat(10))
    assert_tidy(path)


def test_overwrite_replaces_at_the_commit(ds, path, data):
    unread = pager.open(path)
    with pager.Writer(path, mode="overwrite", attrs={"new": True}) as writer:
        writer.write(ds[:10]["y"])
        assert_same(pager.open(path)[:], data)
        writer.commit()
        writer.write(np.array([10]))
    assert_same(pager.open(path)[:], {"data": np.arange(11)})
    assert_tidy(path)
    assert_same(ds[:], data)  # its file was open already
    with pytest.raises(pager.PagerError, match="overwritten after it was opened"):
        unread[0]


def test_overwrite_refuses_to_undo_another_writers_commit(ds, path):
    writer = pager.Writer(path, mode="overwrite")
    writer.write(np.arange(3))
    pager.write(path, sample(7), mode="append")
    with pytest.raises(pager.PagerError, match="another writer"):
        writer.close()
    assert len(pager.open(path)) == 5007
    assert_tidy(path)


def test_everything_is_synced_before_the_manifest_names_it(ds, path, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace

    def record_fsync(fd):
        events.append(os.path.splitext(os.readlink(f"/proc/self/fd/{fd}"))[1] or "folder")
        fsync(fd)

    with pager.Writer(path, mode="append") as writer:
        writer.write(sample(5))
        monkeypatch.setattr(os, "fsync", record_fsync)
        monkeypatch.setattr(os, "replace", lambda *a: events.append("replace") or replace(*a))
        writer.commit()
        assert events == [".pages", ".manifest", "folder", "replace", "folder"]


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize(
    ("owner", "name"), [(os, "fsync"), (os, "replace"), (AlignedWriteStream, "_write_all")]
)
def test_a_failure_at_any_step_leaves_the_old_rows_or_the_new(path, monkeypatch, mode, owner, name):
    old, new, real = sample(10), sample(30, 1), getattr(owner, name)
    after = joined([old, new]) if mode == "append" else new
    for nth in itertools.count():
        shutil.rmtree(path, ignore_errors=True)
        pager.write(path, old)
        calls = itertools.count()

        def failing(*arguments, calls=calls, nth=nth):
            if next(calls) == nth:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, failing)
            try:
                pager.write(path, new, mode=mode, page_bytes="4KiB")
                failed = False
            except OSError:
                failed = True
        ds = pager.write(path, [], mode="append")
        ds.verify()
        assert_same(ds[:], old if failed and len(ds) == 10 else after)
        assert_tidy(path)
        if next(calls) <= nth:
            break
    assert nth > 0


def test_an_error_of_the_background_thread_is_not_swallowed(path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "the disk has failed")

    writer = pager.Writer(path, page_bytes="1MiB")
    monkeypatch.setattr(AlignedWriteStream, "_write_all", fail)
    with pytest.raises(OSError, match="disk has failed"):
        writer.write(np.arange(1 << 20))
    with pytest.raises(pager.PagerError, match="were dropped"):
        writer.close()
    assert not path.exists()


@pytest.mark.parametrize("commits", [0, 1])
def test_a_killed_writer_leaves_its_last_commit_and_the_next_tidies_up(path, commits):
    code = """
        import os, signal, sys, numpy as np, pager
        writer = pager.Writer(sys.argv[1], page_bytes=4096)
        for _ in range(int(sys.argv[2])):
            writer.write(np.arange(1000))
            writer.commit()
        writer.write(np.arange(5000))
        os.kill(os.getpid(), signal.SIGKILL)
    """
    done = subprocess.run(python_command(code, path, str(commits)), cwd=ROOT)
    assert done.returncode == -signal.SIGKILL
    assert len(list(path.glob("*.pages"))) == commits + 1
    ds = pager.write(path, np.arange(1000), mode="append" if commits else "create")
    assert_same(ds[:], {"data": np.tile(np.arange(1000), commits + 1)})
    assert_tidy(path)


@pytest.mark.parametrize("call", ["commit", "close"])
def test_a_call_from_a_signal_handler_in_mid_write_is_refused(path, monkeypatch, call):
    real = np.copyto

    def copy_then_handle_a_signal(*arguments, **options):
        real(*arguments, **options)
        with pytest.raises(pager.PagerError, match="signal handler"):
            getattr(writer, call)()

    with pager.Writer(path, page_bytes=80) as writer, monkeypatch.context() as patch:
        patch.setattr(np, "copyto", copy_then_handle_a_signal)
        writer.write(np.arange(25))
    assert_same(pager.open(path)[:], {"data": np.arange(25)})


def test_a_writer_whose_folder_was_replaced_does_not_harm_the_new_dataset(path):
    stale = pager.Writer(path, mode="append", page_bytes=80)
    stale.write(np.arange(25))
    shutil.rmtree(path)
    pager.write(path, np.arange(3))
    with pytest.raises(pager.PagerError, match="removed while writing"):
        stale.close()
    assert_same(pager.open(path)[:], {"data": np.arange(3)})


def test_a_thread_writes_on_after_the_main_thread_has_ended(path):
    code = """
        import sys, threading, numpy as np, pager
        def write():
            threading.main_thread().join()
            pager.write(sys.argv[1], np.arange(1 << 20), page_bytes="1MiB")
        threading.Thread(target=write).start()
    """
    run_python(code, path)
    assert_same(pager.open(path)[:], {"data": np.arange(1 << 20)})


def test_a_commit_that_failed_late_is_not_called_dropped(path, monkeypatch):
    real = os.replace

    def replace_then_interrupt(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    writer = pager.Writer(path)
    writer.write(np.arange(3))
    monkeypatch.setattr(os, "replace", replace_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        writer.commit()
    with pytest.raises(pager.PagerError, match="check the row count"):
        writer.close()
    writer.close()
    assert len(pager.open(path)[:]["data"]) == 3


def test_a_dead_writers_commits_are_kept_when_the_manifest_is_lost(path):
    writer = pager.Writer(path)
    writer.write(np.arange(3))
    writer.commit()
    with pytest.warns(RuntimeWarning):
        del writer
    (path / "manifest.pager").unlink()
    with pytest.raises(pager.CorruptionError, match="missing"):
        pager.open(path)
    with pytest.raises(FileExistsError):
        pager.Writer(path)
    assert len(list(path.glob("*.pages"))) == 1
