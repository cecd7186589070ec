"""The arithmetic of order, with no file: permutations, windows, shares and stages."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pager.native import _core
from pager.order.epochs import EpochPass, Place
from pager.order.settings import Settings
from pager.order.shares import Stage
from pager.order.shuffle import Shuffle


def permutation(count, key):
    numbers = np.arange(count)
    _core.permute(numbers, count, key)
    return numbers


def keys(count):
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64).tolist()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 15, 16, 17, 63, 64, 65, 4095, 4096, 100_003])
def test_a_permutation_is_one(count):
    assert np.array_equal(np.sort(permutation(count, 7)), np.arange(count))
    with pytest.raises(ValueError, match="not below"):
        _core.permute(np.array([count]), count, 7)


def test_all_orders_of_a_few_rows_are_equally_likely():
    seen = collections.Counter(tuple(permutation(5, key)) for key in keys(24_000))
    assert len(seen) == 120
    assert sum((times - 200) ** 2 / 200 for times in seen.values()) < 119 + 4 * 15.5  # 4 sigma


@pytest.mark.parametrize("count", [4096, 2**20 + 1])
def test_rows_that_start_near_each_other_end_up_anywhere(count):
    for distance in (1, 2, 64, 1024):
        images = np.concatenate([permutation(count, key)[:4096] for key in keys(8)])
        cells = images[:-distance] * 16 // count * 16 + images[distance:] * 16 // count
        expected = len(cells) / 256
        assert ((np.bincount(cells) - expected) ** 2 / expected).sum() < 255 + 4 * 22.6


def test_permutations_are_pinned():
    assert permutation(10, 1).tolist() == [9, 7, 8, 1, 6, 2, 0, 4, 3, 5]
    numbers = np.array([0, 1, 10**6, 10**12 - 1])
    _core.permute(numbers, 10**12, 0x0123456789ABCDEF)
    assert numbers.tolist() == [237636335876, 516197972866, 886050046364, 278543114840]


def permuted_by_definition(number, count, key):
    def scramble(half, round):
        mixed = (half ^ (key + round * (key >> 32 | 1)) % 2**32) * 0x9E3779B1 % 2**32
        mixed = (mixed ^ mixed >> 15) * 0x85EBCA77 % 2**32
        return (mixed ^ mixed >> 13) * 0xC2B2AE3D % 2**32

    bits = max((count.bit_length() - 1) // 2, 2)
    highs, (high, low) = max(-(-count >> bits), 4), divmod(number, 1 << bits)
    for round in range(0, 16 if bits < 6 else 6, 2):
        high = (high + (scramble(low, round) * highs >> 32)) % highs
        low = (low + (scramble(high, round + 1) >> 32 - bits)) % (1 << bits)
    number = high << bits | low
    return number if number < count else permuted_by_definition(number, count, key)


@pytest.mark.parametrize(
    "count", [9, 5000, 2**21, 65535 << 14, 2**30 - 1, 65535 << 15, 2**31, 2**62]
)
def test_vector_instructions_give_the_same_permutation(count):
    """They multiply in another way while the high half has fewer than 2^16 values."""
    (key,), numbers = keys(1), np.random.default_rng(count).integers(count, size=500)
    want = [permuted_by_definition(number, count, key) for number in numbers.tolist()]
    _core.permute(numbers, count, key)
    assert numbers.tolist() == want


@given(st.integers(1, 3000), st.integers(1, 7), st.integers(1, 500), st.integers(1, 40))
@settings(max_examples=150)
def test_windows_are_even_and_hold_each_row_once(rows, ranks, window_rows, block_rows):
    shuffle, start, seen, sizes = Shuffle(rows, 5, 2, ranks, window_rows, block_rows), 0, [], []
    while start < rows:
        first, stop = shuffle.window_at(start)
        assert first == start and shuffle.window_at(stop - 1) == (start, stop)
        held = np.concatenate(list(map(np.arange, *shuffle.rows_of(start, stop))))
        assert len(held) == stop - start and (np.diff(held) > 0).all()
        seen.append(held)
        sizes.append(stop - start)
        start = stop
    assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(rows))
    assert max(sizes) == shuffle.largest_window <= window_rows
    assert ranks > 1 or max(sizes) - min(sizes) <= 1


def pass_of(settings, place, stage, rank):
    return EpochPass(settings, place, stage, range(rank, rank + 1))


def batches_of(each_pass):
    positions = [p for pair in each_pass.shares[0].positions for p in range(*pair)]
    runs = (run for own, _ in each_pass.batches() for run in own)
    batches = [positions[row : row + rows] for _, _, row, rows in runs]
    assert sum(map(len, batches)) == each_pass.rows_left
    return batches


@pytest.mark.filterwarnings("ignore:the last .* rows")
@given(
    st.integers(0, 300),
    st.lists(
        st.tuples(st.integers(1, 6), st.integers(2, 20), st.integers(0, 9)), min_size=1, max_size=4
    ),
    st.booleans(),
)
@settings(max_examples=400)
def test_any_series_of_changes_gives_each_row_once(rows, changes, drop_last):
    plain, place, seen = Settings(rows, rows, 1, False, 0, 1), Place(0), []
    for number, (world_size, batch_size, steps) in enumerate(changes):
        stage = Stage(world_size, batch_size, drop_last)
        if 0 < rows < world_size and not drop_last:
            with pytest.raises(ValueError, match="none empty"):
                pass_of(plain, place, stage, 0)
            return
        passes = [pass_of(plain, place, stage, rank) for rank in range(world_size)]
        batches = list(map(batches_of, passes))
        (count,) = set(map(len, batches))
        sizes = {len(batch) for own in batches for batch in own[: None if drop_last else -2]}
        assert sizes <= {batch_size} and all(batch for own in batches for batch in own)
        steps = count if number == len(changes) - 1 else min(steps, count)
        seen += [row for own in batches for batch in own[:steps] for row in batch]
        for each in passes:
            each.steps += steps
        (place,) = {each.place for each in passes}
        if steps == count:
            break
    assert len(set(seen)) == len(seen) and set(seen) <= set(range(rows))
    lost = rows - len(seen)
    assert (
        lost < world_size * batch_size
        if drop_last
        else lost == 0 or (not count and lost < world_size)
    )


def test_a_rank_plans_its_place_in_a_trillion_rows_without_listing_them():
    huge = Settings(10**12, 1000 * 10**12, 1, True, 0, 1 << 30)
    resumed = pass_of(
        huge, Place(3, (Stage(1024, 8192, False, 50_000),)), Stage(1000, 4096, False), 999
    )
    assert resumed.shares[0].rows == (10**12 - 1024 * 8192 * 50_000) // 1000
    shuffle = resumed.shares[0].shuffle
    start, stop = shuffle.window_at(resumed.shares[0].positions[0][0])
    starts, stops = shuffle.rows_of(start, stop)
    assert (stops - starts).sum() == stop - start and 500 < len(starts) < 520
