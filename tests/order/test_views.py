"""`subset` and `windows`, alone and composed, through every way of reading."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import assert_same, checked_order, joined, random_array, rows_of

import pager

RANDOM = np.random.default_rng(0)
SUBSETS = {
    "a split": slice(700, 2900),
    "every third": slice(5, None, 3),
    "backwards": slice(None, 2000, -1),
    "most": RANDOM.random(3000) < 0.9,
    "few": RANDOM.random(3000) < 0.01,
    "two folds": np.r_[2000:3000, 0:1100],
    "repeats": RANDOM.integers(-3000, 3000, 1500),
}


@pytest.mark.parametrize("key", SUBSETS.values(), ids=SUBSETS)
@pytest.mark.parametrize("names", [["x", "y"], ["tokens", "odd", "sparse"]], ids=["dense", "mixed"])
def test_subsets(mixed_ds, mixed, device, key, names):
    data, rows = {name: mixed[name] for name in names}, np.arange(3000)[key]
    subset, expected = mixed_ds.subset(key).select(names), rows_of(data, rows)
    assert len(subset) == len(rows)
    assert_same(subset[:], expected)
    assert_same(subset[[7, 2]], rows_of(data, rows[[7, 2]]))
    assert_same(joined(subset.pages(device=device)), expected)
    for shuffle in (False, True, "full"):
        options = {"shuffle": shuffle, "shuffle_bytes": "200KiB", "index": "i", "device": device}
        order = checked_order(pager.Loader(subset, 250, **options), data).tolist()
        assert sorted(order) == sorted(rows) and (order == rows.tolist()) == (not shuffle)


def test_pages_of_a_subset_count_its_rows_and_are_aligned(ds):
    row = 0
    for page in ds.subset(slice(13, 4000)).pages(device="cpu"):
        assert (page.start, page["y"][0]) == (row, row + 13)
        assert all(view.ctypes.data % 256 == 0 for view in page.values())
        row += page.rows
    assert row == 3987


def test_a_shuffle_reads_a_scattered_subset_in_storage_order(path):
    ds = pager.write(path, np.zeros((1 << 16, 128), np.uint8))
    scattered = ds.subset(np.random.default_rng(0).permutation(len(ds)))
    loader = pager.Loader(scattered, 512, shuffle=True, shuffle_bytes="2MiB", device="cpu")
    assert len(list(loader)) == 128 and loader.stats.bytes_read < 1.1 * ds.nbytes


def test_a_sparse_filter_takes_memory_and_the_link_for_its_own_rows_only(path, device):
    ds = pager.write(path, np.arange(4_000_000)).subset(slice(None, None, 100))
    loader = pager.Loader(ds, 5000, shuffle=True, memory="400KiB", device=device)
    assert sorted(joined(loader)["data"]) == list(range(0, 4_000_000, 100))
    assert loader.stats.bytes_transferred < 1.1 * ds.nbytes


@pytest.fixture
def tokens():
    return {"token": random_array((30_000,), np.uint16), "pair": random_array((30_000, 2), np.int8)}


@pytest.fixture
def stream(path, tokens):
    for part, page_bytes in (
        (slice(9001), 4000),
        (slice(9001, 9004), 1),
        (slice(9004, None), 30_000),
    ):
        ds = pager.write(path, rows_of(tokens, part), mode="append", page_bytes=page_bytes)
    return ds


@pytest.mark.parametrize(
    ("length", "stride"), [(129, 128), (64, None), (3, 1), (5, 700), (12_000, 4000)]
)
def test_windows_cross_pages_and_files(stream, tokens, device, shuffle, length, stride):
    windows = stream.windows(length, stride=stride)
    starts = np.arange(0, 30_000 - length + 1, stride or length)
    expected = rows_of(tokens, starts[:, None] + np.arange(length))
    assert (len(windows), windows.nbytes) == (len(starts), len(starts) * length * 4)
    assert windows.fields["pair"].shape == (length, 2)
    options = {"shuffle": shuffle, "shuffle_bytes": "40KiB", "index": "i", "device": device}
    order = checked_order(pager.Loader(windows, 100, **options), expected)
    assert sorted(order) == list(range(len(starts)))
    assert_same(joined(windows.pages(device=device)), expected)


@pytest.mark.filterwarnings("ignore:windows of length")
def test_no_window_spans_a_gap(ds):
    windows = ds.select("y").subset(np.r_[0:7, 8:10, 20:26]).windows(3)
    assert windows[:]["y"].tolist() == [[0, 1, 2], [3, 4, 5], [20, 21, 22], [23, 24, 25]]
    assert windows.windows(2, stride=1)[:]["y"][:, 0, 0].tolist() == [0, 20]
    batch = next(iter(pager.Loader(windows.subset([3, 1]), 9, index="i", device="cpu")))
    assert batch["i"].tolist() == [3, 1]
    assert len(ds.windows(5001)) == len(ds.subset(slice(0, None, 2)).windows(2)) == 0
    assert ds.windows(5001)[:]["x"].shape == (0, 5001, 32)
    assert len(ds.windows(2, stride=10**30)) == 1


STEPS = st.one_of(
    st.tuples(st.just("slice"), st.integers(0, 300), st.sampled_from([1, 1, 1, 2, -1])),
    st.tuples(st.just("mask"), st.integers(0, 9), st.sampled_from([0.5, 0.99, 0.999])),
    st.tuples(st.just("windows"), st.integers(1, 6), st.integers(1, 9)),
)


@given(st.lists(STEPS, min_size=1, max_size=4), st.sampled_from([False, True, "full"]))
@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.filterwarnings("ignore:windows of length")
def test_views_compose(ds, data, device, steps, shuffle):
    view, sources = ds, np.arange(5000)
    numbers = places = np.arange(5000)  # rows are neighbours if their places are
    for kind, first, second in steps:
        if kind == "windows":
            view, starts, run = view.windows(first, stride=second), [], 0
            for stop in [*np.flatnonzero(np.diff(places) != 1) + 1, len(places)]:
                starts, run = [*starts, np.arange(run, stop - first + 1, second)], stop
            sources = sources[np.concatenate(starts)[:, None] + np.arange(first)]
            numbers = np.arange(len(sources))
            places = numbers + np.arange(len(starts)).repeat(list(map(len, starts)))
        else:
            mask = np.random.default_rng(first).random(len(view)) < second
            key = mask if kind == "mask" else slice(first, None, second)
            view, sources, numbers, places = (
                view.subset(key),
                sources[key],
                numbers[key],
                places[key],
            )
    assert_same(view[:], rows_of(data, sources))
    if len(view):
        options = {"shuffle": shuffle, "shuffle_bytes": "300KiB", "index": "i", "device": device}
        got = joined(pager.Loader(view, 300, **options))
        order = got.pop("i")
        assert sorted(order) == sorted(numbers)
        sorter = numbers.argsort()
        assert_same(got, rows_of(data, sources[sorter[numbers.searchsorted(order, sorter=sorter)]]))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda ds: ds.subset(3), ValueError, "a slice, a mask or a list"),
        (lambda ds: ds.subset([[1]]), ValueError, "shape"),
        (lambda ds: ds.subset([3000]), IndexError, "out of range"),
        (lambda ds: ds.subset([True]), IndexError, "does not fit"),
        (lambda ds: ds.subset([0.5]), TypeError, "float64"),
        (lambda ds: ds.windows(4), ValueError, "'tokens' is ragged; select the others"),
        (lambda ds: ds.select("x").windows(0), ValueError, "length"),
        (lambda ds: ds.select("x").windows(2, stride=0), ValueError, "stride"),
        (lambda ds: ds.select("x").windows(10**30), ValueError, "too large"),
    ],
)
def test_bad_views_are_refused(mixed_ds, use, error, message):
    with pytest.raises(error, match=message):
        use(mixed_ds)


def test_a_view_does_not_change_with_the_array_it_was_given(ds):
    rows = np.array([4, 9, 1])
    subset = ds.subset(rows)
    rows[:] = 0
    assert subset[:]["y"].tolist() == [4, 9, 1]
