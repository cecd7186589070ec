"""`Loader(weights=)`."""

import numpy as np
import pytest
from lazy_device import eventually
from support import checked_order, order_of

import pager
from pager.order.weights import Weights


def loader_of(ds, weights, **options):
    usual = {"shuffle": True, "shuffle_bytes": "100KiB", "index": "i", "device": "cpu"}
    return pager.Loader(ds, 333, weights=weights, **usual | options)


@pytest.mark.parametrize("shuffle", [True, "full"])
@pytest.mark.parametrize("memory", [None, "700KiB", "64MiB"])
def test_each_row_comes_as_often_as_it_should(mixed_ds, mixed, device, shuffle, memory):
    rows = np.random.default_rng(0).permutation(3000)[:2500]
    weights = (rows % 10) ** 3 * (rows % 7 > 0)
    expected = np.bincount(rows, weights * 2500 / weights.sum(), 3000)
    options = {"ds": mixed_ds.subset(rows), "weights": weights, "shuffle": shuffle}
    loader, plain = loader_of(device=device, memory=memory, **options), loader_of(**options)
    orders = [checked_order(loader, mixed).tolist() for _ in range(2)]
    assert orders == [order_of(plain), order_of(plain)] and sorted(orders[0]) != sorted(orders[1])
    for order in orders:
        assert len(order) == 2500 and np.abs(np.bincount(order, None, 3000) - expected).max() < 1


def test_rounding_is_fair_and_not_in_step():
    weights = np.array([0.5] * 6 + [0, 0.1, 0.9, 1, 2.25, 3.75, 1])
    draws = Weights(weights)
    counts = np.array([np.bincount(draws.line(key * 2654435761), None, 13) for key in range(4000)])
    assert np.abs(counts.mean(0) - weights * 13 / 12).max() < 0.03
    assert len(np.unique(counts[:, :6], axis=0)) > 10


@pytest.mark.parametrize("value", [1, 0.1, 1e-320, 1e308, True])
def test_equal_weights_give_every_row_once(ds, value):
    assert sorted(order_of(loader_of(ds, [value] * 5000))) == list(range(5000))


def test_repeats_are_spread_over_the_epoch(ds):
    weights = np.where(np.arange(5000) < 50, 100.0, 1)
    weights[77] = 5000
    order = np.array(order_of(loader_of(ds, weights)))
    assert np.histogram(np.flatnonzero(order == 77), 4, (0, 5000))[0].min() > 250
    assert min(np.ptp(np.flatnonzero(order == row)) for row in range(50)) > 3000


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_the_gpu_picks_weighted_rows(path, pinning, shuffle):
    data = {"x": np.arange(400_000).reshape(-1, 20), "y": np.arange(20_000, dtype=np.int16)}
    ds, weights = pager.write(path, data, page_bytes="500KiB"), np.arange(20_000) % 5
    options = {"shuffle": shuffle, "shuffle_bytes": "1MiB"}
    plain = loader_of(ds, weights, **options)
    with loader_of(ds, weights, device="cuda", **options) as loader:

        def is_picked():
            assert checked_order(loader, data).tolist() == order_of(plain)
            return loader.stats.pinned_bytes > ds.nbytes

        eventually(is_picked)
        assert all(is_picked() for _ in range(3))


@pytest.mark.parametrize(
    ("weights", "options", "error", "message"),
    [
        ([1, 1, 1], {"shuffle": False}, ValueError, "needs shuffle"),
        ([1, -1, 1], {}, ValueError, "row 1 has -1"),
        ([1, 1, np.nan], {}, ValueError, "row 2 has nan"),
        ([np.inf, 1, 1], {}, ValueError, "row 0 has inf"),
        ([0, 0, 0], {}, ValueError, "all zero"),
        ([1, 1], {}, ValueError, r"shape \(3,\)"),
        ([[1], [1], [1]], {}, ValueError, r"shape \(3,\)"),
        ("y", {}, TypeError, "a real number for each row"),
        ([1, None, 1], {}, TypeError, "a real number for each row"),
    ],
)
def test_bad_weights(ds, weights, options, error, message):
    with pytest.raises(error, match=message):
        loader_of(ds.subset(slice(3)), weights, **options)


def test_a_state_is_of_its_weights(ds):
    weights = np.arange(5000.0)
    state = loader_of(ds, weights).state_dict()
    loader_of(ds, 4 * weights).load_state_dict(state)
    for other in (None, weights[::-1]):
        with pytest.raises(ValueError, match="the weights differ"):
            loader_of(ds, other).load_state_dict(state)
    assert list(loader_of(ds.subset([]), [])) == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int16"])
def test_weights_may_be_a_tensor(ds, device, dtype):
    torch, weights = pytest.importorskip("torch"), np.arange(5000) % 7
    tensor = torch.tensor(weights, dtype=getattr(torch, dtype), device=device)
    tensor.requires_grad_(tensor.is_floating_point())
    assert order_of(loader_of(ds, tensor)) == order_of(loader_of(ds, weights))


def test_windows_allow_for_weights_that_favour_long_rows(path):
    lengths = np.r_[np.full(20, 10_000), np.full(9980, 10)]
    ds = pager.write(path, pager.Ragged(np.zeros(lengths.sum(), "i4"), np.r_[0, lengths.cumsum()]))
    with pager.Loader(
        ds, 16, shuffle=True, shuffle_bytes="4MiB", weights=lengths, device="cpu"
    ) as loader:
        assert sum(map(len, (batch["data"] for batch in loader))) == 10_000
    assert loader.stats.arena_bytes < 24 << 20  # an epoch has 270 MB
