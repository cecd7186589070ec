"""Views of many runs are built a portion at a time, with the same result and in little memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pager
from pager.order import runs
from pager.order import view as views
from pager.order.intervals import interval
from pager.order.reshaping import windows_of
from pager.order.view import View

ROWS = 200
KEYS = st.lists(
    st.tuples(st.sampled_from(["mask", "rows", "runs", "sort", "windows"]), st.integers(0, 999)),
    max_size=4,
)


def built(steps):
    """Returns a view, and what NumPy makes of the source row at which each of its rows starts."""
    view, starts = View.of(*interval(0, ROWS)), np.arange(ROWS)
    for kind, seed in steps:
        random = np.random.default_rng(seed)
        if kind == "mask":
            key = random.random(view.rows) < 0.8
            view = view.where(key)
        elif kind == "rows":
            view = view.pick(key := random.integers(max(view.rows, 1), size=view.rows))
        elif kind == "runs":
            lows = random.integers(max(view.rows, 1), size=9 * bool(view.rows))
            highs = (lows + random.integers(1, 60, size=len(lows))).clip(0, view.rows)
            view, key = (
                view.take(lows, highs),
                np.concatenate([lows[:0], *map(np.arange, lows, highs)]),
            )
        else:
            view = view.in_storage_order() if kind == "sort" else windows_of(view, 2, 2)
            starts, key = view.source_starts(np.arange(view.rows)), slice(None)
        starts = starts[key]
    return view, starts


@given(KEYS)
def test_portions_change_nothing(steps):
    whole, _ = built(steps)
    facts = [whole.source_rows(), whole.source_rows(3), whole.source_bounds, whole.last_number]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "PORTION", 3), patch.setattr(views, "PORTION", 3)
        view, starts = built(steps)
        found = [view.source_rows(), view.source_rows(3), view.source_bounds, view.last_number]
        assert view.is_ascending == (np.diff(view.firsts) >= 0).all()
    assert np.array_equal(view.source_starts(np.arange(view.rows)), starts)
    for name in ("edges", "firsts", "numbers"):
        assert np.array_equal(getattr(view, name), getattr(whole, name)), name
    assert all(map(np.array_equal, found, facts))


@pytest.mark.parametrize("top", [5, 1 << 40, 1 << 62])
def test_the_stable_order_is_numpys(top):
    values = np.random.default_rng(0).integers(top, size=999)
    assert np.array_equal(runs.stable_order(values), values.argsort(kind="stable"))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_mask_takes_few_bytes_a_row(tmp_path, shuffle):
    rows = 10**7
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (rows, 64))
    ds, mask = pager.open(tmp_path / "a.npy"), np.random.default_rng(0).random(rows, "f4") < 0.8
    options = {"shuffle": shuffle, "shuffle_bytes": "8MiB", "index": "i", "device": "cpu"}
    tracemalloc.start()
    try:
        with pager.Loader(ds.subset(mask), 1000, **options) as loader:
            assert mask[next(iter(loader))["i"]].all() and loader.state_dict()["rows"] == mask.sum()
        assert tracemalloc.get_traced_memory()[1] < 6 * rows
    finally:
        tracemalloc.stop()
