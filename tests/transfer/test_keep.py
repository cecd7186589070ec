"""`memory` under a loader: its minimum, and data that stays on the device between epochs."""

import itertools
import re

import numpy as np
import pytest
from support import checked_order, data_files, flip, mixed_sample, offset_of_row, order_of, sample

import pager
from pager.plan.estimates import Estimates

ROWS = 40_000
SLOW_CASES = [pytest.param(name, marks=pytest.mark.full) for name in ("mixed", "filtered")]


@pytest.fixture(scope="module", params=["dense", *SLOW_CASES])
def case(request, tmp_path_factory):
    data = sample(ROWS) if request.param == "dense" else mixed_sample(ROWS)
    ds = pager.write(tmp_path_factory.mktemp("keep") / "data", data, page_bytes="96KiB")
    if request.param == "filtered":
        ds = ds.subset(np.random.default_rng(0).random(ROWS) < 0.8)
    return ds, data


def loader_of(ds, **options):
    return pager.Loader(ds, 1000, **{"shuffle_bytes": "1MiB", "index": "i"} | options)


def moved_in_each_epoch(loader, reference, data, epochs=3):
    totals = [0]
    for _ in range(epochs):
        assert checked_order(loader, data).tolist() == order_of(reference)
        totals.append(loader.stats.bytes_read)
    return np.diff(totals)


def test_the_minimum_that_is_named_is_enough(case, shuffle, device):
    ds, data = case
    with pytest.raises(pager.BudgetError, match="window" if shuffle is True else "page") as caught:
        next(iter(loader_of(ds, shuffle=shuffle, device=device, memory=1000)))
    least = int(re.search(r"the minimum is (\d+) bytes", str(caught.value))[1])
    loader = loader_of(ds, shuffle=shuffle, device=device, memory=least)
    moved_in_each_epoch(loader, loader_of(ds, shuffle=shuffle, device="cpu"), data, 2)
    assert loader.stats.arena_bytes <= least < 2 << 20


def test_data_that_fits_is_read_once(case, shuffle, device):
    ds, data = case
    loader = loader_of(ds, shuffle=shuffle, device=device, memory=4 * ds.nbytes)
    moved = moved_in_each_epoch(loader, loader_of(ds, shuffle=shuffle, device="cpu"), data)
    assert moved[0] >= ds.nbytes and moved[1:].tolist() == [0, 0]
    assert ds.nbytes * 0.9 < loader.stats.kept_bytes <= loader.stats.arena_bytes <= 4 * ds.nbytes


def test_later_epochs_move_only_the_rest(case, shuffle, device):
    ds, data = case
    transport = "staged" if shuffle == "full" else "auto"  # slots for picking are larger
    loader = loader_of(ds, shuffle=shuffle, device=device, transport=transport)
    plain = moved_in_each_epoch(loader, loader_of(ds, shuffle=shuffle, device="cpu"), data, 2)
    assert loader.stats.kept_bytes == 0 and plain[1] > 0.9 * plain[0]
    memory = loader.stats.arena_bytes + ds.nbytes * 2 // 5
    loader = loader_of(ds, shuffle=shuffle, device=device, memory=memory)
    moved = moved_in_each_epoch(loader, loader_of(ds, shuffle=shuffle, device="cpu"), data)
    assert loader.stats.arena_bytes <= memory and 0.3 < moved[2] / plain[1] < 0.8


@pytest.mark.parametrize("share", [0.9, 4])
def test_passes_that_are_broken_off_or_overlap_leave_the_keep_right(case, shuffle, device, share):
    ds, data = case
    options = {"shuffle": shuffle, "device": device, "memory": int(share * ds.nbytes)}
    loader = loader_of(ds, rank=1, world_size=2, **options)
    for steps in (1, 3, 7):
        checked_order(itertools.islice(loader, steps), data)
    checked_order(itertools.chain(*zip(loader, loader, strict=True)), data)
    assert len(set(checked_order(loader, data))) == len(ds) // 2


def test_a_block_that_failed_is_not_kept(ds, path, data, shuffle, device):
    (file,) = data_files(path)
    offset = offset_of_row(file, data, 3000)
    flip(file, offset)
    loader = loader_of(ds, shuffle=shuffle, shuffle_bytes="200KiB", device=device, memory="9MiB")
    for _ in range(2):
        with pytest.raises(pager.CorruptionError):
            list(loader)
    flip(file, offset)
    assert sorted(checked_order(loader, data)) == list(range(5000))


def test_a_keep_that_was_planned_too_small_is_given_up_for_room(ds, data, device, monkeypatch):
    monkeypatch.setattr(Estimates, "reach_bytes", lambda *_: 200_000)
    loader = loader_of(ds, device=device, memory=210_000)
    for _ in range(2):
        assert checked_order(loader, data).tolist() == list(range(5000))
    assert loader.stats.kept_bytes == 0 and loader.stats.arena_bytes <= 210_000
