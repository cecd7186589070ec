"""Windows that overlap are drawn from all over, and all others keep their order."""

import itertools

import numpy as np
import pytest
from support import checked_order, order_of

import pager
from pager.order import overlap

LENGTH, TOKENS = 64, np.arange(400_000, dtype=np.int32)
MOST = np.random.default_rng(0).random(len(TOKENS) - LENGTH + 1) < 0.9


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    return pager.write(tmp_path_factory.mktemp("overlap") / "a", TOKENS, page_bytes="100KiB")


def windows(ds, stride=1):
    return ds.windows(LENGTH, stride=stride)


def halves(ds, *strides):
    parts = ds.subset(slice(200_000)), ds.subset(slice(200_000, None))
    return pager.concat(map(windows, parts, strides))


@pytest.mark.parametrize("shuffle_bytes", ["512KiB", "1GiB"])
@pytest.mark.parametrize(
    "view",
    [
        windows,
        lambda ds: windows(ds, 5),
        lambda ds: windows(ds).subset(MOST),
        lambda ds: windows(ds.subset(TOKENS % 1000 < 900)),
        lambda ds: halves(ds, 1, 1),
        lambda ds: halves(ds, 1, 2).subset(slice(180_000, 220_000)),
    ],
)
def test_they_cover_about_as_much_as_random_starts(tokens, view, shuffle_bytes):
    ds = view(tokens)
    steps = len(ds) // 16_000
    loader = pager.Loader(ds, 100, shuffle=True, shuffle_bytes=shuffle_bytes, device="cpu")
    served = np.concatenate([batch["data"] for batch in itertools.islice(loader, steps)])
    at_random = ds[np.random.default_rng(0).integers(len(ds), size=100 * steps)]["data"]
    assert len(np.unique(served)) > 0.8 * len(np.unique(at_random))


@pytest.mark.parametrize("most_runs", [1 << 23, 100, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_row_comes_with_its_number(tokens, device, monkeypatch, most_runs, weighted):
    monkeypatch.setattr(overlap, "_MOST_RUNS", most_runs)
    rows = np.r_[5000:9000, 10:3000, 3100:3105]
    data, weights = {"data": TOKENS[np.arange(9000)[:, None] * 3 + np.arange(LENGTH)]}, rows % 2
    options = {"shuffle": True, "shuffle_bytes": "200KiB", "weights": weights if weighted else None}
    ds, orders = windows(tokens, 3).subset(rows), []
    for memory in (None, "40KiB" if not weighted else "300KiB", "9MiB"):
        loader = pager.Loader(ds, 333, index="i", device=device, memory=memory, **options)
        orders.append(checked_order(loader, data).tolist())
    assert orders[0] == orders[1] == orders[2] and len(orders[0]) == len(rows)
    assert set(orders[0]) == set(rows[weights > 0] if weighted else rows)


def test_windows_that_barely_overlap_keep_their_order(tokens):
    apart = windows(tokens).subset(np.arange(0, 300_000, LENGTH))
    for ds in (windows(tokens, LENGTH - 1), windows(tokens, LENGTH // 2 + 1), apart):
        assert overlap.overlap_of(ds._selection.view) == 1


def test_a_version_1_state_keeps_the_old_order_in_all_later_epochs(tokens):
    """The rows are those that the release of version 1 gives."""
    ds = windows(tokens.subset(slice(20_000)))

    def loader():
        return pager.Loader(ds, 4, shuffle=True, shuffle_bytes="200KiB", index="i", device="cpu")

    first, second = loader(), loader()
    new_order, new_state = order_of(loader())[:4], first.state_dict()
    next(iter(first))
    stage = {"world_size": 1, "batch_size": 4, "drop_last": False, "steps": 2}
    old = {"version": 1, "data": new_state["data"].partition("-")[0], "stages": [stage]}
    first.load_state_dict(new_state | old)
    assert next(iter(first))["i"].tolist() == [2969, 2970, 11747, 321]
    second.load_state_dict(first.state_dict())
    second.set_epoch(3)
    assert next(iter(second))["i"].tolist() == [13224, 4243, 19508, 1568]
    second.load_state_dict(new_state)
    assert next(iter(second))["i"].tolist() == new_order
