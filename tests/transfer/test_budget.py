"""The arena grows to what is needed, never past `memory`, and then no more."""

import itertools
import re

import numpy as np
import pytest
from support import PAGE_ROWS, assert_same, joined, rows_of

import pager
from pager.transfer.arena import Arena


def minimum(ds, device):
    with pytest.raises(pager.BudgetError) as caught:
        ds.pages(device=device, memory=1)
    return int(re.search(r"the minimum is (\d+) bytes", str(caught.value))[1])


def test_the_minimum_that_is_named_is_enough_and_no_less_is(ds, data, device):
    least = minimum(ds, device)
    with pytest.raises(pager.BudgetError):
        next(iter(pager.Loader(ds, 10, device=device, memory=least - 1)))
    assert_same(joined(pager.Loader(ds, 3000, device=device, memory=least)), data)
    assert_same(joined(ds.pages(device=device, memory=2 * least)), data)
    assert minimum(ds.select("y"), device) < least / 4


def test_held_pages_that_exhaust_the_budget_are_an_error_that_passes(ds, data, device):
    pages = ds.pages(device=device, memory=3 * minimum(ds, device))
    held = list(itertools.islice(pages, 3))
    with pytest.raises(pager.BudgetError, match=r"3 pages .* still held"):
        next(pages)
    assert_same(joined(held), rows_of(data, slice(3 * PAGE_ROWS)))
    held.clear()
    assert_same(joined(pages), rows_of(data, slice(3 * PAGE_ROWS, None)))


def test_pages_held_by_garbage_do_not_count(ds, device):
    pages, rows = ds.pages(device=device, memory=minimum(ds, device)), 0
    for _ in range(3):
        cycle = [next(pages)]
        cycle.append(cycle)
        rows += cycle[0].rows
        del cycle
    assert rows == 3 * PAGE_ROWS


@pytest.mark.parametrize("memory", [None, 100_000, 10**12])
def test_the_arena_stops_growing(path, device, memory):
    ds = pager.write(path, np.arange(200_000), page_bytes="8KiB")
    pages, sizes, addresses = ds.pages(device=device, memory=memory), [], set()
    for page in pages:
        sizes.append(pages.stats.arena_bytes)
        view = page["data"]
        addresses.add(view.ctypes.data if device == "cpu" else view.data.ptr)
    assert sizes[2] == sizes[-1] == len(addresses) * 12288 <= min(memory or 10**6, ds.nbytes / 3)


def test_a_loader_allocates_nothing_after_its_first_batch(ds, device):
    loader = pager.Loader(ds, 100, device=device, memory="300KiB")
    sizes = {loader.stats.arena_bytes for _ in range(3) for _ in loader}
    assert len(sizes) == 1 and 0 < sizes.pop() <= 300 << 10


def test_a_device_that_runs_out_of_memory_only_slows_reading(ds, data, device, monkeypatch):
    real = Arena._new_slot

    def two_slots(arena):
        if arena.nbytes == 2 * arena.slot_bytes:
            raise pager.DeviceError("out of memory")
        return real(arena)

    monkeypatch.setattr(Arena, "_new_slot", two_slots)
    assert_same(joined(ds.pages(device=device)), data)
    with pytest.raises(pager.DeviceError, match="out of memory"):
        list(ds.pages(device=device))
