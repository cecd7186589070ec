"""Modes, and commits that are atomic and durable."""

import errno
import gc
import os
import pickle
import shutil
import signal
import subprocess

import numpy as np
import pytest
from support import (
    ROOT,
    assert_same,
    assert_tidy,
    checked_order,
    joined,
    python_command,
    run_python,
    run_together,
    sample,
)

import pager
from pager.formats.streams import AlignedWriteStream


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


def test_appenders_in_threads_and_processes_lose_no_commit(path):
    code = """
        import sys, numpy as np, pager
        from concurrent.futures import ThreadPoolExecutor
        def append(first):
            for step in range(5):
                with pager.Writer(sys.argv[1], mode="append") as writer:
                    for value in (first + 2 * step, first + 2 * step + 1):
                        writer.write(np.full(3, value))
                        writer.commit({str(value): True})
        print(flush=True), input()
        list(ThreadPoolExecutor().map(append, (int(sys.argv[2]), int(sys.argv[2]) + 10)))
    """
    run_together([python_command(code, path, str(20 * number)) for number in range(4)])
    ds = pager.open(path)
    ds.verify()
    assert sorted(ds[:]["data"]) == list(np.arange(80).repeat(3)) and len(ds.attrs) == 80
    assert_tidy(path)


def test_overwrite_replaces_at_the_commit(ds, path, data):
    unread = pager.open(path)
    with pager.Writer(path, mode="overwrite", attrs={"new": True}) as writer:
        writer.write(ds[:10]["y"])
        assert_same(pager.open(path)[:], data)
        writer.commit()
        writer.write(np.array([10]))
    assert_same(pager.open(path)[:], {"data": np.arange(11)})
    assert_same(unread[:], data)


def test_readers_keep_their_snapshots_and_the_space_comes_back_after_them(
    path, shuffle, monkeypatch
):
    monkeypatch.setattr(pager.writing.datafiles, "FILE_BYTES", 1)  # more than a reader keeps open
    versions = [sample(1200, seed) for seed in range(3)]
    first = pager.write(path, versions[0], page_bytes="4KiB")
    loader = pager.Loader(
        first, 100, shuffle=shuffle, shuffle_bytes="8KiB", index="i", memory="1MiB"
    )
    batches = iter(loader)
    early = [next(batches)]
    pager.write(path, sample(5), mode="append")
    second = pickle.loads(pickle.dumps(pager.write(path, versions[1], mode="overwrite")))
    count = len(list(path.glob("*.pages")))
    pager.write(path, versions[2], mode="overwrite")
    assert len(checked_order([*early, *batches], versions[0])) == 1200
    first.verify()
    assert_same(second[:], versions[1])
    del first, loader, batches
    gc.collect()
    pager.write(path, [], mode="append")
    assert count > 40 and len(list(path.glob("*.pages"))) == 2
    assert_same(second[:], versions[1])
    del second
    assert_same(pager.write(path, [], mode="append")[:], versions[2])
    assert_tidy(path)


def test_an_overwrite_just_before_a_reader_takes_hold_is_noticed(path, monkeypatch):
    pager.write(path, np.arange(3))
    hold = pager.store.folder.Folder.hold

    def overwrite_first(*arguments):
        monkeypatch.undo()
        pager.write(path, np.arange(7), mode="overwrite")
        return hold(*arguments)

    monkeypatch.setattr(pager.store.folder.Folder, "hold", overwrite_first)
    assert pager.open(path)[:]["data"].tolist() == list(range(7))


def test_a_reader_that_cannot_lock_gets_an_error_once_it_is_overtaken(path, monkeypatch):
    monkeypatch.setattr(pager.store.folder.Folder, "hold", lambda *arguments: None)
    old = pager.write(path, np.arange(3))
    pager.write(path, np.arange(3) + 1, mode="overwrite")
    with pytest.raises(pager.PagerError, match="overwritten after it was opened"):
        old[0]


def test_a_forked_child_does_not_keep_a_dead_writer_alive(path):
    code = """
        import os, signal, sys, pager
        writer = pager.Writer(sys.argv[1])
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        print(flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python_command(code, path), cwd=ROOT, **pipes) as parent:
        parent.stdout.readline(), parent.wait()
        assert len(pager.write(path, np.arange(3))) == 3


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
