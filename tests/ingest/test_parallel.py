"""`convert` with an executor gives what it gives without one."""

import multiprocessing
import os
import signal
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT, assert_same, assert_tidy, rows_of, sample, saved

import pager
from pager.cli import main


@pytest.fixture
def pool():
    with ThreadPoolExecutor(3) as threads:
        yield threads


def outcome(convert, source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            ds = convert(source, **options)
        except pager.PagerError as error:
            return type(error), None
    ds.verify()
    assert_tidy(type(source[0])(ds._source.path))
    return (ds.fields, ds.attrs, ds._selection.fingerprint, {str(w.message) for w in caught}), ds[:]


def assert_as_serial(convert, pool, source, **options):
    (ours, rows), (serial, expected) = (
        outcome(convert, source, executor=executor, **options) for executor in (pool, None)
    )
    assert ours == serial
    if expected:
        assert_same(rows, expected)
    return ours


CELLS = {
    "integers": ["1", "22", "-3"],
    "gaps": ["4", ""],
    "fractions": ["0.5", "7"],
    "blank": [""],
    "words": ["a", "b", ""],
    "others": ["d", "c", "b", "e"],
}
SHARDS = st.lists(
    st.tuples(st.sampled_from(list(CELLS)), st.sampled_from([0, 1, 4, 200])), min_size=1, max_size=5
)


@given(SHARDS, st.sampled_from([{}, {"max_categories": 3}, {"fields": {"x": ["n", "v"]}}]))
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_types_and_codes_that_only_later_shards_tell(tmp_path, convert, pool, shards, options):
    files = [tmp_path / f"{number}.csv" for number in range(len(shards))]
    for file, (kind, rows) in zip(files, shards, strict=True):
        cells = CELLS[kind] * rows
        file.write_text("n,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells[:rows])))
    assert_as_serial(convert, pool, files, header=True, **options)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ([["1"], ["1.5"], ["", "2"]], {"fill": {"v": 0.5}}),
        ([[""], ["a"], ["9007199254740993", ""]], {}),
        ([[""], ["a"], ["7"] * 500 + ["b"]], {}),
    ],
)
def test_a_shard_that_fails_only_for_want_of_what_earlier_ones_tell(
    tmp_path, convert, pool, columns, options
):
    files = [tmp_path / f"{number}.csv" for number in range(3)]
    for file, cells in zip(files, columns, strict=True):
        file.write_text("n,v\n" + "".join(f"0,{cell}\n" for cell in cells))
    assert "v" in assert_as_serial(convert, pool, files, header=True, **options)[0]


def test_lists_sparse_widths_and_compression(tmp_path, convert, pool):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    tables = [tmp_path / f"{n}.parquet" for n in range(3)]
    for file, length in zip(tables, (2, 2, 3), strict=True):
        parquet.write_table(pa.table({"even": [[1, 2]] * 900, "odd": [[5] * length] * 900}), file)
    fields, *_ = assert_as_serial(convert, pool, tables, compression="auto")
    assert (fields["even"].kind, fields["odd"].kind) == ("dense", "ragged")
    texts = [tmp_path / f"{n}.svm" for n in range(3)]
    for file, column in zip(texts, (3, 90, 7), strict=True):
        file.write_text(f"1 {column}:2.5\n" * 50)
    assert assert_as_serial(convert, pool, texts)[0]["data"].shape == (91,)


def test_it_commits_once_or_not_at_all(tmp_path, ds, path, data, pool, monkeypatch):
    shards = [pager.write(tmp_path / str(seed), sample(50, seed)) for seed in range(4)]
    odd = saved(tmp_path, np.arange(3))
    for sources in ([*shards, odd, *shards], [odd, odd]):
        with pytest.raises(pager.SchemaError):
            pager.convert(sources, path, mode="append", executor=pool)
    assert_tidy(path)
    renames, rename = [], pager.store.disk.rename
    monkeypatch.setattr(pager.store.disk, "rename", lambda *a: renames.append(rename(*a)))
    after = pager.convert(shards, path, mode="append", executor=pool)
    assert len(renames) == 1 and len(after) == 5200
    assert_same(after[:5000], data)
    assert_same(after[5100:5150], rows_of(sample(50, 2), slice(None)))
    with pytest.raises(TypeError, match="Executor"):
        pager.convert(shards, tmp_path / "new", executor=4)


@pytest.fixture
def shards(tmp_path):
    return [saved(tmp_path, np.arange(n * 3000, (n + 1) * 3000), f"{n}.npy") for n in range(12)]


def die_once_in_mid_shard(token):
    """Run in each worker. The first to seal a file of the seventh shard is killed instead."""
    seal = pager.writing.datafiles._DataFile.seal
    add_page = pager.writing.datafiles._DataFile.add_page

    def note(file, vectors, *rest):
        file.is_doomed = 20_000 in vectors[0] or getattr(file, "is_doomed", False)
        add_page(file, vectors, *rest)

    def seal_or_die(file):
        if file.is_doomed and not os.path.exists(token):
            os.mkdir(token)
            os.kill(os.getpid(), signal.SIGKILL)
        return seal(file)

    pager.writing.datafiles._DataFile.add_page = note
    pager.writing.datafiles._DataFile.seal = seal_or_die


def test_a_dask_cluster_that_loses_a_worker(shards, path, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        folders = [os.path.dirname(__file__), str(ROOT / "tests")]
        client.run(exec, f"import sys; sys.path += {folders!r}")
        client.run(die_once_in_mid_shard, tmp_path / "died")
        ds = pager.convert(shards, path, executor=client.get_executor(), page_bytes="4KiB")
    assert (tmp_path / "died").exists() and ds[:]["data"].tolist() == list(range(36_000))
    assert_tidy(path)


def test_a_pool_that_loses_a_worker_leaves_nothing(shards, path, tmp_path):
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(2, spawn, die_once_in_mid_shard, [tmp_path / "died"]) as pool,
        pytest.raises(BrokenExecutor),
    ):
        pager.convert(shards, path, executor=pool)
    assert not path.exists()


def test_a_worker_that_outlives_the_conversion_leaves_nothing(shards, path, monkeypatch):
    class Late(ThreadPoolExecutor):
        def submit(self, *call):
            calls.append(call)
            raise KeyboardInterrupt

    calls, observe = [], pager.ingest.shards.observe
    path.mkdir()
    with pytest.raises(KeyboardInterrupt):
        pager.convert(shards, path, executor=Late())
    ((function, task, *arguments),) = calls
    with pytest.raises(pager.PagerError, match="has ended, or this worker does not share"):
        function(task, *arguments)
    (marker := path / f"{task.writer}.writing").touch()
    monkeypatch.setattr(pager.ingest.shards, "observe", lambda *a: marker.unlink() or observe(*a))
    assert function(task, *arguments).files and not list(path.iterdir())


def test_jobs(shards, path, capsys):
    assert main(["convert", *map(str, shards), str(path), "--jobs", "2"]) == 0
    assert pager.open(path)[:]["data"].tolist() == list(range(36_000))
    assert main(["convert", str(shards[0]), str(path), "--jobs", "0"]) == 1
    assert "--jobs must be at least 1" in capsys.readouterr().err
