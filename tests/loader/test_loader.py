"""The loader's own arguments and epochs. test_contract.py has what it shares with `pages()`."""

import pickle

import numpy as np
import pytest
from support import PAGE_ROWS, assert_same, checked_order, joined, pump_threads, rows_of

import pager
from pager.plan.batches import BatchPlanner
from pager.transfer.prefetch import Prefetcher


@pytest.mark.parametrize(("batch_size", "batches"), [(1000, 5), (1500, 3), (4999, 1)])
def test_drop_last(ds, data, device, batch_size, batches):
    loader = pager.Loader(ds, batch_size, drop_last=True, device=device)
    assert (len(loader), loader.batch_size, loader.dataset) == (batches, batch_size, ds)
    for _ in range(2):
        assert_same(joined(loader), rows_of(data, slice(batches * batch_size)))
    assert list(pager.Loader(ds, 5001, drop_last=True, device=device)) == []


def test_every_pass_is_an_epoch_from_its_first_batch(ds):
    loader = pager.Loader(ds, 2000, device="cpu")
    iter(loader)
    assert [loader.epoch for _ in range(2) for _ in loader] == [0, 0, 0, 1, 1, 1]
    next(iter(loader))
    assert loader.epoch == 2
    loader.set_epoch(7)
    assert [loader.epoch for _ in range(2) for _ in loader] == [7, 7, 7, 8, 8, 8]


def test_reading_is_bounded_and_runs_on_into_the_next_epoch(ds, device, monkeypatch):
    planned, real = [], BatchPlanner._blocks_from

    def record(*arguments):
        for block in real(*arguments):
            planned.append(block.start // PAGE_ROWS)
            yield block

    monkeypatch.setattr(BatchPlanner, "_blocks_from", record)
    loader = pager.Loader(ds, 100, device=device, memory="150KiB")
    list(loader)
    assert planned == [*range(11), 0, 1, 2]  # the last has no slot yet
    list(loader)
    assert planned == [*range(11), *range(11), 0, 1, 2]


def test_nothing_starts_before_the_first_batch_or_runs_after_close(ds):
    before = pump_threads()
    with pager.Loader(ds, 100, device="cpu") as loader:
        batches = iter(loader)
        assert (pump_threads(), str(loader.stats)) == (before, "nothing read yet")
        next(batches)
        assert pump_threads() > before and "100 rows" in str(loader.stats)
    for late in (batches, iter(loader)):
        with pytest.raises(ValueError, match="closed"):
            next(late)


def test_progress(ds, capsys):
    list(pager.Loader(ds, 100, device="cpu"))
    assert capsys.readouterr().err == ""
    list(pager.Loader(ds, 100, device="cpu", progress=True))
    assert "epoch 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 2.0}, TypeError),
        ({"device": "tpu"}, ValueError),
        ({"device": "cuda:-1"}, ValueError),
        ({"framework": "paddle"}, ValueError),
        ({"framework": "numpy", "device": "cuda:0"}, ValueError),
        ({"framework": "cupy", "device": "cpu"}, ValueError),
        ({"memory": "lots"}, ValueError),
        ({"memory": -1}, ValueError),
        ({"transport": "post"}, ValueError),
        ({"shuffle": "yes"}, ValueError),
        ({"seed": 0.5}, TypeError),
        ({"shuffle_bytes": 0}, ValueError),
        ({"rank": -1}, ValueError),
        ({"rank": 2, "world_size": 2}, ValueError),
        ({"world_size": 0}, ValueError),
        ({"index": "y"}, ValueError),
        ({"index": True}, TypeError),
        ({"dtypes": "float16"}, TypeError),
        ({"dtypes": {"z": "float16"}}, ValueError),
        ({"dtypes": {"x": "text"}}, TypeError),
        ({"dtypes": {"x": None}}, TypeError),
        ({"dtypes": {"x": "float8_e8m0fnu"}}, TypeError),
        ({"dtypes": {"i": "int8"}, "index": "i"}, ValueError),
        ({"ds": "a path"}, TypeError),
    ],
)
def test_bad_arguments_are_refused_at_once(ds, options, error):
    with pytest.raises(error, match=next(iter(options))):
        pager.Loader(**{"ds": ds, "batch_size": 1} | options)


def test_a_copy_has_the_settings_and_the_epoch(ds, data):
    loader = pager.Loader(ds, 999, device="cpu")
    list(loader)
    copy = pickle.loads(pickle.dumps(loader))
    loader.close()
    assert_same(joined(copy), data)
    assert (copy.epoch, copy.stats.rows, len(copy)) == (1, 5000, 6)


def test_closing_from_a_signal_handler_while_waiting(ds, monkeypatch):
    loader, real = pager.Loader(ds, 999, device="cpu"), Prefetcher._take_oldest
    monkeypatch.setattr(Prefetcher, "_take_oldest", lambda *given: loader.close() or real(*given))
    with pytest.raises(ValueError, match="closed"):
        list(loader)


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_large_enough_for_several_threads(path, shuffle):
    random, rows = np.random.default_rng(0), 150_000
    offsets = np.append(0, random.integers(9, size=rows).cumsum())
    values = random.integers(1000, size=(offsets[-1], 3), dtype=np.int16)
    data = {"x": random.random((rows, 7), np.float32), "r": pager.Ragged(values, offsets)}
    casts = {"x": np.float64, "r": np.int32}
    loader = pager.Loader(
        pager.write(path, data), 140_000, shuffle=shuffle, dtypes=casts, index="i", device="cpu"
    )
    cast = {"x": data["x"].astype(np.float64), "r": pager.Ragged(values.astype(np.int32), offsets)}
    assert sorted(checked_order(loader, cast)) == list(range(rows))
