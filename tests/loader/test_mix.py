"""What is particular to `steps`, `lanes`, `even_steps` and mixes. test_passes.py has the rest."""

import itertools
import json

import numpy as np
import pytest
from support import data_files, flip, joined, offset_of_row, order_of, rows_of, run_python, sample

import pager


def loader_of(data, batch_size=50, **options):
    usual = {"shuffle": True, "shuffle_bytes": "100KiB", "index": "i", "device": "cpu"}
    return pager.Loader(data, batch_size, **usual | options)


@pytest.fixture
def parts(ds):
    return {
        "a": ds.subset(slice(3000)),
        "b": ds.subset(slice(3000, 4900)),
        "c": ds.subset(slice(4900, 4937)),
    }


def mix_of(parts, **weights):
    return pager.mix({name: parts[name] for name in weights}, weights, source="s")


def in_epochs(rows, count):
    """Whether these rows are whole epochs of so many, and then a part of one."""
    return all(
        len(set(rows[at : at + count])) == len(rows[at : at + count])
        for at in range(0, len(rows), count)
    )


def test_steps_are_full_batches_of_the_usual_epochs(ds, shuffle):
    plain, loader = (
        loader_of(ds, 300, shuffle=shuffle),
        loader_of(ds, 300, shuffle=shuffle, steps=7),
    )
    rows = [row for _ in range(5) for row in order_of(loader)]
    assert (len(loader), loader.epoch, len(rows)) == (7, 4, 10_500)
    assert rows == [row for _ in range(3) for row in order_of(plain)][:10_500]
    assert loader.stats.dataset_epochs == {0: 2.1} and plain.stats.dataset_epochs == {0: 3}
    assert loader.stats.bytes_read < 1.1 * plain.stats.bytes_read


@pytest.mark.parametrize("rows", [1, 3, 5])
def test_fewer_rows_than_ranks_come_equally_often(ds, rows):
    ranks = [loader_of(ds.subset(slice(rows)), 5, steps=3, rank=r, world_size=4) for r in range(4)]
    assert np.bincount(np.concatenate(list(map(order_of, ranks)))).tolist() == [60 // rows] * rows


def test_steps_may_change_between_runs(ds):
    rows, loader = order_of(loader_of(ds, steps=60)), loader_of(ds, steps=10)
    states = [loader.state_dict() for _ in loader]
    for done, steps, first_pass in ((10, 20, 20), (4, 20, 16), (8, 5, 5)):
        resumed = loader_of(ds, steps=steps)
        resumed.load_state_dict(states[done - 1])
        got = order_of(resumed), order_of(resumed)
        assert len(got[0]) == 50 * first_pass
        assert got[0] + got[1] == rows[50 * done :][: 50 * (first_pass + steps)]
        resumed.set_epoch(0)
        assert order_of(resumed) == rows[: 50 * steps]


def test_lanes_have_the_order_of_so_many_ranks(ds, shuffle):
    options = {"shuffle": shuffle, "shuffle_bytes": 25_600, "world_size": 4}
    steps = zip(*(loader_of(ds, 30, rank=rank, **options) for rank in range(4)), strict=True)
    expected = [row for step in steps for batch in step for row in batch["i"].tolist()]
    assert order_of(loader_of(ds, 120, shuffle=shuffle, lanes=4)) == expected


@pytest.mark.parametrize(("rows", "batch_size"), [(0, 5), (2, 10), (100, 1), (301, 50), (5000, 64)])
def test_without_even_steps_no_row_is_dropped(ds, shuffle, rows, batch_size):
    options = {"shuffle": shuffle, "even_steps": False, "world_size": 3}
    ranks = [loader_of(ds.subset(slice(rows)), batch_size, rank=r, **options) for r in range(3)]
    batches = [[batch["i"].tolist() for batch in loader] for loader in ranks]
    assert list(map(len, batches)) == list(map(len, ranks))
    assert all(len(batch) == batch_size for own in batches for batch in own[:-1])
    assert sorted(row for own in batches for batch in own for row in batch) == list(range(rows))
    assert ranks[0].state_dict() == ranks[2].state_dict()


def test_each_rank_keeps_to_the_weights_and_each_dataset_to_its_epochs(parts, shuffle):
    blend, weights = mix_of(parts, a=0.5, b=0.3, c=0.2), np.array([0.5, 0.3, 0.2])
    ranks = [
        loader_of(blend, 1, shuffle=shuffle, steps=200, rank=r, world_size=10) for r in range(10)
    ]
    got = [joined(loader) for loader in ranks]
    sources = np.array([own["s"] for own in got])
    assert sources.dtype == np.int32 and list(got[0]) == ["x", "y", "odd", "i", "s"]
    counts = (sources[..., None] == np.arange(3)).cumsum(1)
    assert np.abs(counts - np.outer(np.arange(1, 201), weights)).max() < 2
    assert min(len(set(step)) for step in sources.T) >= 2
    small = np.concatenate([own["i"][own["s"] == 2] for own in got])
    assert np.ptp(np.bincount(small)[4900:]) <= 1
    assert ranks[3].stats.dataset_rows == dict(zip("abc", counts[3, -1], strict=True))
    assert ranks[3].stats.dataset_epochs == pytest.approx(
        {"a": 1 / 3, "b": 6 / 19, "c": 400 / 37}, rel=0.03
    )
    assert len(loader_of(blend)) == round(len(blend) / 50) == 99


def test_datasets_of_one_length_get_different_orders(ds):
    got = joined(loader_of(pager.mix([ds, ds], [1, 1], source="s"), steps=4))
    assert got["i"][got["s"] == 0].tolist() != got["i"][got["s"] == 1].tolist()


@pytest.mark.parametrize("world_sizes", [[1] * 5, [2] * 5, [2, 3, 1, 4, 4]], ids=str)
def test_each_dataset_goes_on_under_other_weights_and_company(parts, shuffle, world_sizes):
    phases = [
        {"a": 1, "c": 1},
        {"c": 1, "b": 3, "a": 5},
        {"b": 1},
        {"a": 0, "b": 2, "c": 1},
        {"a": 9, "b": 1},
    ]
    state, seen = None, {name: [] for name in parts}
    for weights, world_size in zip(phases, world_sizes, strict=True):
        for rank in range(world_size):
            ranks = {"rank": rank, "world_size": world_size}
            loader = loader_of(
                mix_of(parts, **weights), 120 // world_size, shuffle=shuffle, steps=999, **ranks
            )
            if state:
                loader.load_state_dict(state)
            got = joined(itertools.islice(loader, 19))
            for place, (name, weight) in enumerate(weights.items()):
                seen[name] += (rows := got["i"][got["s"] == place].tolist())
                assert abs(len(rows) - len(got["i"]) * weight / sum(weights.values())) < 2
        state = json.loads(json.dumps(loader.state_dict()))
    for name, rows in seen.items():
        counts = np.unique(rows, return_counts=True)[1]
        assert len(counts) == len(parts[name]) and np.ptp(counts) <= 1
        assert world_sizes[0] > 1 or in_epochs(rows, len(parts[name]))


def test_frequent_changes_do_not_starve_a_rare_dataset(parts):
    state, rare = None, 0
    for step in range(60):
        loader = loader_of(mix_of(parts, a=9 + step % 2, c=1), 2, shuffle=False, steps=999)
        if state:
            loader.load_state_dict(state)
        rare += next(iter(loader))["s"].sum()
        state = loader.state_dict()
    assert 5 <= rare <= 20


def test_a_resume_reads_nothing_that_came_before(parts, path, data):
    loader = loader_of(mix_of(parts, a=3, b=2), shuffle=False, steps=60)
    states, (file,) = [loader.state_dict() for _ in loader], data_files(path)
    flip(file, offset_of_row(file, data, 1000)), flip(file, offset_of_row(file, data, 3500))
    loader.load_state_dict(states[49])
    assert sorted(order_of(loader)) == [*range(1500, 1800), *range(4000, 4200)]


def test_damage_is_an_error_of_the_batch_that_has_it(tmp_path, device):
    datasets = [
        pager.write(tmp_path / str(n), sample(5000, n), page_bytes="64KiB") for n in range(6)
    ]
    (file,) = data_files(tmp_path / "4")
    flip(file, offset_of_row(file, sample(5000, 4), 1000))
    loader = loader_of(
        pager.mix(datasets, [1] * 6), 600, shuffle=False, shuffle_bytes="1GiB", device=device
    )
    batches = iter(loader)
    assert all(len(next(batches)["i"]) for _ in range(9))
    with pytest.raises(pager.CorruptionError, match=file.name):
        next(batches)
    flip(file, offset_of_row(file, sample(5000, 4), 999) + 128)
    loader.load_state_dict(loader.state_dict())
    rest = joined(loader)["y"]
    assert sorted(rest) == [n * 10**6 + row for n in range(6) for row in range(900, 5000)]


def test_hundreds_of_datasets_need_few_descriptors_threads_and_bytes(tmp_path):
    code = """
        import os, resource, sys, numpy as np, pager
        sys.path.insert(0, "tests")
        from support import pump_threads
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        os.fsync = lambda descriptor: None
        rows = np.arange(40_000).reshape(-1, 20)
        datasets = [pager.write(f"{sys.argv[1]}/{n}", rows + n) for n in range(200)]
        with pager.Loader(datasets[0], 1, device="cpu") as loader:
            next(iter(loader))
            threads = pump_threads()
        blend = pager.mix(datasets, np.arange(1, 201), source="s")
        for shuffle in (False, True, "full"):
            options = {"shuffle": shuffle, "shuffle_bytes": "20MiB", "steps": 50, "index": "i"}
            with pager.Loader(blend, 1000, device="cpu", **options) as loader:
                for batch in loader:
                    assert (batch["data"] == rows[batch["i"]] + batch["s"][:, None]).all()
                assert pump_threads() == threads and loader.stats.arena_bytes <= 40 << 20
    """
    run_python(code, tmp_path)


def test_what_does_not_fit_is_refused(ds, parts):
    none, pair = ds.subset([]), [ds, ds]
    for call, error, message in [
        (lambda: pager.mix(pair, [1]), ValueError, "2 datasets, but 1 weights"),
        (lambda: pager.mix(pair, [1, -1]), ValueError, "dataset 1 must be finite and not negative"),
        (lambda: pager.mix(pair, [np.nan, 1]), ValueError, "dataset 0 must be finite"),
        (lambda: pager.mix(pair, [0, 0]), ValueError, "positive number"),
        (lambda: pager.mix(pair, ["1", 1]), TypeError, "must be a number"),
        (lambda: pager.mix(pair, {0: 1, 1: 1}), TypeError, "must be a list"),
        (lambda: pager.mix(parts, [1, 1, 1]), TypeError, "must be a dict"),
        (lambda: pager.mix(parts, {"a": 1, "b": 1}), ValueError, "'c' is not in both"),
        (lambda: pager.mix([], []), ValueError, "at least one"),
        (lambda: pager.mix([ds, none], [1, 1]), ValueError, "dataset 1 has a weight, but no rows"),
        (lambda: pager.mix([ds, ds.select("x")], [1, 1]), pager.SchemaError, "has the fields"),
        (lambda: pager.mix(pair, [1, 1], source="y"), ValueError, "name of a field"),
        (lambda: loader_of(pager.mix(pair, [1, 1], source="i")), ValueError, "name of a field"),
        (lambda: loader_of(pager.mix(pair, [1, 1]), weights=[1, 1]), ValueError, r"\(10000,\)"),
        (lambda: loader_of(none, steps=1), ValueError, "it has none"),
        (lambda: loader_of(ds, steps=0), ValueError, "steps must be at least 1"),
        (lambda: len(loader_of(ds, lanes=4)), ValueError, "must divide the global batch"),
        (lambda: loader_of(ds, lanes=5, rank=0, world_size=2), ValueError, "multiple of the 2"),
        (lambda: len(loader_of(ds, 3, lanes=3)), ValueError, "3 lanes.*even_steps=False"),
        (lambda: list(loader_of(ds, lanes=10, memory="50KiB")), pager.BudgetError, "each lane"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert len(order_of(loader_of(pager.mix([ds, none], [1, 0])))) == 5000


def test_a_state_fits_only_its_kind_of_loader(ds, parts):
    loaders = [
        loader_of(ds),
        loader_of(ds, steps=5),
        loader_of(pager.mix([ds], [1])),
        loader_of(pager.mix([ds, ds], [1, 1])),
        loader_of(pager.mix({"a": ds}, {"a": 1})),
    ]
    for first, second in itertools.permutations(loaders, 2):
        with pytest.raises(ValueError, match="is of a loader over"):
            second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="other data in dataset 'a'"):
        loader_of(mix_of(parts, a=1)).load_state_dict(loaders[-1].state_dict())


def test_a_changed_state_is_refused_or_gives_true_rows(parts):
    loader = loader_of(mix_of(parts, b=2, c=1), 6, steps=4, rank=1, world_size=2)
    next(iter(loader))
    state, loader = loader.state_dict(), loader_of(mix_of(parts, b=1, c=1), 6, steps=3)
    loader.load_state_dict(state)
    next(iter(loader))
    state, refused = loader.state_dict(), 0

    def changed(value):
        yield from (None, -1, 0, "x", [], 10**30)
        items = (
            value.items()
            if isinstance(value, dict)
            else enumerate(value)
            if isinstance(value, list)
            else ()
        )
        for key, item in items:
            for other in changed(item):
                copy = value.copy()
                copy[key] = other
                yield copy

    for stages in changed(json.loads(state["stages"])):
        try:
            loader.load_state_dict(state | {"stages": json.dumps(stages)})
        except ValueError:
            refused += 1
        else:
            assert all(batch["y"].tolist() == batch["i"].tolist() for batch in loader)
    assert refused > 300


@pytest.mark.parametrize("options", [{}, {"steps": 70, "lanes": 2}], ids=str)
def test_a_state_from_before_an_append_fits_the_old_rows(mixed_ds, mixed, tmp_path, options):
    loader = loader_of(mixed_ds, **options)
    expected = [(b["i"].tolist(), loader.state_dict()) for b in itertools.chain(loader, loader)]
    state = expected[4][1]
    for step in (5, 6):
        grown = pager.write(tmp_path / "mixed", rows_of(mixed, slice(990, 1010)), mode="append")
        with pytest.raises(ValueError, match=r"appended.*ds.subset\(slice\(3000\)\)"):
            loader_of(grown, **options).load_state_dict(state)
        with pytest.raises(ValueError, match="other data"):
            loader_of(grown.subset(slice(1, 3001)), **options).load_state_dict(state)
        resumed = loader_of(grown.subset(slice(3000)), **options)
        resumed.load_state_dict(state)
        rest = [(b["i"].tolist(), resumed.state_dict()) for b in itertools.chain(resumed, resumed)]
        assert [rows for rows, _ in rest] == [rows for rows, _ in expected[step:]]
        state = rest[0][1]


def test_a_pass_goes_on_after_a_removal_has_shortened_it(path):
    ds = pager.write(path, np.arange(100))
    both = pager.Loader(pager.mix({"a": ds, "b": ds}, {"a": 1, "b": 1}), 2, device="cpu")
    list(itertools.islice(both, 70))
    one = pager.Loader(pager.mix({"a": ds}, {"a": 1}), 2, device="cpu")
    one.load_state_dict(both.state_dict())
    assert np.concatenate([batch["data"] for batch in one]).tolist() == list(range(70, 100))


def test_a_weight_that_vanishes_beside_the_others_is_refused(ds):
    with pytest.raises(ValueError, match="dataset 0 vanishes"):
        pager.mix([ds, ds], [1e-320, 1e308])
    loader = pager.Loader(pager.mix([ds, ds], [1e-99, 1], source="s"), 9, shuffle=True)
    assert next(iter(loader))["s"].tolist() == [1] * 9
