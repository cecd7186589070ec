"""`ds.split`. tests/project/test_released.py pins its choices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import order_of

import pager
from pager.order.split import classes_of, parse_fractions, split_rows


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=25),
    st.lists(st.integers(0, 9), min_size=2, max_size=7).filter(any),
    st.booleans(),
)
@settings(max_examples=300)
def test_every_class_and_every_part_is_within_a_row(counts, weights, stratified):
    fractions = np.array(weights[1:]) / sum(weights)
    strata = np.arange(len(counts)).repeat(counts)
    parts = split_rows(
        len(strata), parse_fractions(fractions), 0, strata if stratified else None, None
    )
    sizes = np.zeros((len(counts), len(weights)))
    np.add.at(sizes, (strata, parts), 1)
    assert np.abs(sizes.sum(0)[:-1] - fractions * len(strata)).max() < 1
    assert weights[0] or not sizes[:, -1].any()
    assert not stratified or np.abs(sizes[:, :-1] - np.outer(counts, fractions)).max() <= 1 + 1e-9


def test_parts_are_disjoint_random_and_in_storage_order(ds):
    backwards = ds.subset(slice(None, 999, -1))
    parts = backwards.split([0.8, 0.1, 0.1, 0])
    rows = [part[:]["y"] for part in parts]
    assert list(map(len, rows)) == [3200, 400, 400, 0]
    assert sorted(np.concatenate(rows)) == list(range(1000, 5000))
    assert all((np.diff(own) > 0).all() for own in rows)
    assert np.histogram(rows[1], 4, (1000, 5000))[0].min() > 70
    assert order_of(pager.Loader(parts[1], 99, index="i", device="cpu")) == rows[1].tolist()
    assert backwards.split([0.8], seed=1)[0][:]["y"].tolist() != rows[0].tolist()
    assert [len(part) for part in ds.subset(slice(9)).split([1 / 3] * 3)] == [3, 3, 3]
    assert [len(part) for part in ds.subset([]).split([0.5, 0.5], stratify="y")] == [0, 0]


@pytest.mark.parametrize("stratify", [None, "label"])
def test_groups_stay_together(path, stratify):
    groups = np.random.default_rng(0).integers(600, size=6000)
    ds = pager.write(path, {"group": groups / 2, "label": groups % 7 // 3})
    train, test = (part[:] for part in ds.split([0.8, 0.2], groups="group", stratify=stratify))
    assert not set(train["group"]) & set(test["group"])
    assert len(train["group"]) == 6000 - len(test["group"]) == pytest.approx(4800, abs=40)
    wanted = np.bincount(groups % 7 // 3) / 5
    assert not stratify or np.abs(np.bincount(test["label"]) - wanted).max() < 25


def test_classes_are_whole_rows_and_nan_is_one():
    assert classes_of(np.array([np.nan, 2, np.nan, -0.0, 0])).tolist() == [2, 1, 2, 0, 0]
    assert classes_of(np.eye(3, dtype=bool)[[0, 2, 0, 1]]).tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(
    ("fractions", "options", "error", "message"),
    [
        (0.9, {}, TypeError, "a list such as"),
        (["a"], {}, TypeError, "numbers"),
        ([], {}, ValueError, "one or more"),
        ([80, 20], {}, ValueError, "from 0 to 1"),
        ([np.nan], {}, ValueError, "from 0 to 1"),
        ([0.9, 0.2], {}, ValueError, "make 1.1"),
        ([1], {"stratify": "none"}, ValueError, "no field 'none'"),
        ([1], {"stratify": np.ones(3)}, TypeError, "name of a field"),
        ([1], {"groups": "tokens"}, ValueError, "dense field"),
        ([1], {"seed": 0.5}, TypeError, "seed"),
    ],
)
def test_bad_arguments(mixed_ds, fractions, options, error, message):
    with pytest.raises(error, match=message):
        mixed_ds.split(fractions, **options)


def test_groups_that_leave_a_part_empty_are_warned_of(path):
    ds = pager.write(path, {"user": np.arange(100) // 50})
    with pytest.warns(RuntimeWarning, match="part 1 of the split has no rows.*'user'"):
        assert list(map(len, ds.split([0.9, 0.1], groups="user"))) == [100, 0]
