"""Commits in a store without locks."""

import functools
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, joined, python_command, run_python, run_together, sample

import pager
from pager.store import bucket


@pytest.fixture
def url(s3):
    return f"{s3.url}/ds"


def assert_tidy(s3):
    files = pager.open(f"{s3.url}/ds")._source.manifest.files
    assert s3.names("ds") == sorted(["manifest.pager", *(entry.name for entry in files)])


@pytest.fixture
def set_clock(s3, monkeypatch):
    """Puts the clocks of the store and of its writers ahead by a share of the grace period."""

    def set_clock(share):
        s3.set_clock(seconds := share * bucket.GRACE_SECONDS)
        clock = types.SimpleNamespace(time=lambda: time.time() + seconds, sleep=time.sleep)
        monkeypatch.setattr(bucket, "time", clock)

    return set_clock


def test_the_three_modes_with_faults(s3, url, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket.Bucket, "file_bytes", 30_000)
    options = {"storage_options": s3.options, "page_bytes": "16KiB"}
    s3.faults(busy=0.05, dropped=0.05, lost=0.1, cut=0.05, short=0.05)
    pager.write(url, sample(1000), attrs={"a": 1}, **options)
    with pytest.raises(FileExistsError, match="holds a dataset"):
        pager.Writer(url, **options)
    ds = pager.write(url, sample(9, 1), mode="append", attrs={"b": 2}, **options)
    assert s3.faults()["faults"] > 5 and ds.attrs == {"a": 1, "b": 2}
    assert_tidy(s3)
    s3.system.get(f"{url}/", f"{tmp_path}/copy/", recursive=True)
    assert_same(pager.open(tmp_path / "copy")[:], joined([sample(1000), sample(9, 1)]))
    assert_same(pager.write(url, sample(5), mode="overwrite", **options)[:], sample(5))


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_a_commit_whose_reply_is_lost_happens_once(s3, url, mode):
    if mode != "create":
        pager.write(url, np.arange(2))
    s3.faults(lost=1, only="PUT manifest.pager", most=1)
    ds = pager.write(url, np.arange(3), mode=mode, storage_options=s3.options)
    assert s3.faults()["faults"] == 1
    assert ds[:]["data"].tolist() == [0, 1] * (mode == "append") + [0, 1, 2]


def test_files_stay_while_a_commit_is_in_doubt(s3, url, monkeypatch):
    def lands_later(target, data, old):
        late.append(lambda: replace(target, data, old))
        raise OSError("no reply")

    writer, replace, late = pager.Writer(url), pager.remote.urls.Url.replace, []
    writer.write(np.arange(3))
    monkeypatch.setattr(pager.remote.urls.Url, "replace", lands_later)
    with pytest.raises(OSError, match="no reply"):
        writer.commit()
    assert late[0]() and pager.open(url)[:]["data"].tolist() == [0, 1, 2]


def after_first_call(monkeypatch, owner, name, then):
    real = getattr(owner, name)

    def once(*arguments):
        monkeypatch.setattr(owner, name, real)
        result = real(*arguments)
        then()
        return result

    monkeypatch.setattr(owner, name, once)


def test_an_overwrite_in_the_middle_of_a_sweep_keeps_its_grace_period(s3, url, monkeypatch):
    with pager.Writer(url) as writer:
        writer.write(np.arange(3))
        writer.commit()
        reader, sweep = pager.open(url), writer._transaction._sweep
        overwrite = functools.partial(pager.write, url, np.arange(9), mode="overwrite")
        after_first_call(monkeypatch, pager.remote.urls.Url, "children", overwrite)
        sweep(leaving=True)
        assert len(pager.open(url)) == 9 and reader[:]["data"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("use", [pager.open, lambda url: pager.write(url, [], mode="append")])
def test_a_first_commit_just_now_is_not_taken_for_damage(s3, url, monkeypatch, use):
    writer = pager.Writer(url, mode="append")
    writer.write(np.arange(3))
    after_first_call(monkeypatch, bucket.Bucket, "read_manifest", writer.close)
    assert len(use(url)) == 3


def test_an_upload_that_lands_after_its_writer_has_gone_blocks_nobody(s3, url):
    with pytest.raises(KeyboardInterrupt), pager.Writer(url) as writer:
        raise KeyboardInterrupt
    s3.system.pipe(f"{url}/{writer._transaction.writer_id}-000000.pages", b"late")
    assert len(pager.write(url, np.arange(3))) == 3


def test_processes_append_at_once(s3, url):
    code = """
        import sys, numpy as np, pager
        with pager.Writer(sys.argv[1], mode="append") as writer:
            print(flush=True), input()
            for value in range(int(sys.argv[2]), int(sys.argv[2]) + 5):
                writer.write(np.full(3, value))
                writer.commit()
    """
    s3.faults(delay=0.02)
    run_together([python_command(code, url, str(5 * number)) for number in range(3)])
    assert sorted(pager.open(url)[:]["data"]) == list(np.arange(15).repeat(3))
    assert_tidy(s3)


@pytest.mark.parametrize("mode", ["create", "overwrite"])
def test_of_two_writers_that_would_replace_each_other_one_wins(s3, url, mode):
    writers = [pager.Writer(url, mode=mode) for _ in range(2)]
    for number, writer in enumerate(writers):
        writer.write(np.array([number]))
    writers[1].close()
    with pytest.raises(pager.PagerError, match="another writer has changed"):
        writers[0].close()
    assert pager.open(url)[:]["data"].tolist() == [1]
    assert_tidy(s3)


@pytest.mark.parametrize("habit", ["careless", "unconditional"])
def test_a_store_that_ignores_or_refuses_conditions_serves_one_writer(s3, url, habit):
    s3.faults(**{habit: True})
    pager.write(url, np.arange(2))
    with pager.Writer(url, mode="append"), pytest.warns(RuntimeWarning, match="no conditional"):
        assert len(pager.write(url, np.arange(2), mode="append")) == 4


@pytest.mark.filterwarnings("ignore:.*no conditional")
def test_threads_take_turns_in_any_store(tmp_path):
    url = f"memory://{tmp_path.name}"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: pager.write(url, np.array([n]), mode="append"), range(20)))
    assert sorted(pager.open(url)[:]["data"]) == list(range(20))


def test_debris_and_overwritten_files_go_after_the_grace_period(s3, url, set_clock):
    code = """
        import os, sys, numpy as np, pager
        pager.store.bucket.Bucket.file_bytes = 1
        writer = pager.Writer(sys.argv[1], page_bytes=800)
        writer.write(np.arange(250))
        os._exit(0)
    """
    run_python(code, url)
    debris = s3.names("ds")
    with pytest.raises(pager.FormatError, match="no dataset has been committed"):
        pager.open(url)
    early, late = pager.write(url, np.arange(3)), pager.open(url)
    pager.write(url, np.arange(4), mode="overwrite")
    set_clock(0.99)
    pager.write(url, [], mode="append")
    assert len(debris) == 3 and set(debris) < set(s3.names("ds"))
    assert early[:]["data"].tolist() == [0, 1, 2]
    set_clock(1.01)
    assert len(pager.write(url, [], mode="append")[:]["data"]) == 4
    assert_tidy(s3)
    for overtaken in (early, late):
        with pytest.raises(pager.PagerError, match="overwritten after it was opened"):
            overtaken[:]


def test_a_writer_that_was_idle_too_long_does_not_commit_what_others_may_remove(
    s3, url, monkeypatch, set_clock
):
    monkeypatch.setattr(bucket.Bucket, "file_bytes", 1)
    uploading, buffering = (
        pager.Writer(url, mode="append", page_bytes=size) for size in (80, 8000)
    )
    for writer in (uploading, buffering):
        writer.write(np.arange(25))
    set_clock(0.51)
    buffering.close()
    with pytest.raises(pager.PagerError, match="was idle"):
        uploading.close()
    assert len(pager.open(url)) == 25
    assert_tidy(s3)


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_no_mode_touches_what_is_not_a_dataset(s3, url, mode):
    pager.write(url, np.arange(3))
    s3.system.rm(f"{url}/manifest.pager")
    s3.system.pipe(f"{s3.url}/notes/thesis.tex", b"years of work")
    before = s3.system.find(s3.url)
    for target in (url, f"{s3.url}/notes", f"{s3.url}/notes/thesis.tex"):
        with pytest.raises(FileExistsError if mode == "create" else pager.FormatError):
            pager.Writer(target, mode=mode)
    assert s3.system.find(s3.url) == before


def test_shards_are_converted_from_a_url_to_a_url(s3, url):
    for number in range(6):
        s3.system.pipe(f"{s3.url}/in/{number}.csv", b"a,b\n%d,word%d\n" % (number, number % 4))
    with ThreadPoolExecutor(3) as pool:
        ds = pager.convert(f"{s3.url}/in/*.csv", url, executor=pool, storage_options=s3.options)
    assert (ds[:]["a"].tolist(), ds[:]["b"].tolist()) == (list(range(6)), [0, 1, 2, 3, 0, 1])
    assert_tidy(s3)


def test_one_part_of_a_large_upload_is_repeated_without_the_others(s3, url, monkeypatch):
    monkeypatch.setattr(pager.remote.clients, "_IN_PARTS_BYTES", 10 << 20)
    monkeypatch.setattr(pager.remote.retries, "TRIES", 1)
    kind = type(s3.system)
    monkeypatch.setattr(
        kind, "_put_file", functools.partialmethod(kind._put_file, chunksize=5 << 20)
    )
    s3.faults(busy=1, only="PUT .pages", most=2)
    assert len(pager.write(url, np.zeros((11, 1 << 20), np.uint8))) == 11
    assert s3.faults()["faults"] == 2
