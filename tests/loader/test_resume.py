"""Ranks, epochs and saved states."""

import itertools
import json
import pickle

import numpy as np
import pytest
from support import checked_order, data_files, flip, offset_of_row, order_of, sample

import pager


@pytest.fixture
def make(ds, shuffle):
    def make(batch_size=400, source=ds, **options):
        usual = {"shuffle": shuffle, "shuffle_bytes": "150KiB", "index": "i", "device": "cpu"}
        return pager.Loader(source, batch_size, **usual | options)

    return make


def numbers(batches):
    return [batch["i"].tolist() for batch in batches]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize(
    ("world_size", "batch_size"), [(2, 300), (3, 833), (7, 714), (8, 1), (9, 5000)]
)
def test_ranks_get_disjoint_rows_in_the_same_number_of_batches(make, world_size, batch_size):
    for drop_last in (False, True):
        ranks = range(world_size)
        loaders = [
            make(batch_size, rank=r, world_size=world_size, drop_last=drop_last) for r in ranks
        ]
        batches = list(map(numbers, loaders))
        assert len({*map(len, batches), *map(len, loaders)}) == 1
        sizes = [len(batch) for own in batches for batch in own]
        rows = {row for own in batches for batch in own for row in batch}
        assert set(sizes) <= ({batch_size} if drop_last else set(range(1, batch_size + 1)))
        assert len(rows) == sum(sizes) == 5000 - drop_last * (5000 % (world_size * batch_size))


@pytest.mark.parametrize(("rows", "batch_size"), [(2, 10), (100, 1)])
def test_an_even_count_that_is_impossible_is_an_error_on_every_rank(make, ds, rows, batch_size):
    for rank, use in itertools.product(range(3), (len, list)):
        with pytest.raises(ValueError, match=f"{rows} rows cannot give 3 ranks.*drop_last"):
            use(make(batch_size, ds.subset(slice(rows)), rank=rank, world_size=3))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_reads_little_more_than_its_share_and_nothing_before_a_resume(make, path):
    ds = pager.write(path / "large", {"x": np.zeros((1 << 17, 256), np.uint8)})
    options = {"source": ds, "shuffle_bytes": "2MiB", "rank": 1, "world_size": 4}
    loader, resumed = make(1024, **options), make(1024, **options)
    states = [saved(loader) for _ in loader]
    assert ds.nbytes / 4 <= loader.stats.bytes_read < 1.1 * ds.nbytes / 4
    resumed.load_state_dict(states[23])
    assert len(list(resumed)) == 8 and resumed.stats.bytes_read < 1.1 * ds.nbytes / 16


@pytest.mark.parametrize("shuffle", [True])
def test_blocks_grow_with_the_fields_that_each_cost_a_sector(make, path):
    ds = pager.write(path / "wide", {f"f{at}": np.zeros(1 << 19, np.float32) for at in range(32)})
    loader = make(8192, ds, shuffle_bytes="1GiB", rank=0, world_size=4)
    assert len(list(loader)) == 16 and loader.stats.bytes_read < 1.3 * ds.nbytes / 4


@pytest.mark.parametrize("shuffle", [False])
def test_rows_before_a_resume_are_not_even_touched(make, path, data):
    loader, (file,) = make(), data_files(path)
    states = [saved(loader) for _ in loader]
    flip(file, offset_of_row(file, data, 1500))
    resumed = make(source=pager.open(path))
    resumed.load_state_dict(states[3])
    assert order_of(resumed) == list(range(1600, 5000))


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (2, 3)])
def test_resuming_at_every_step_gives_the_batches_that_would_have_followed(
    make, mixed_ds, mixed, device, rank, world_size
):
    options = {"source": mixed_ds, "world_size": world_size, "device": device}
    loader, first = make(333, rank=rank, **options), make(333, rank=0, **options)
    states, batches = [saved(first)], []
    for _ in range(3):
        states += [saved(first) for _ in first]  # one rank's state resumes all
        batches += numbers(loader)
    for step, state in enumerate(states[: 2 * len(loader)]):
        resumed = make(333, rank=rank, **options)
        resumed.load_state_dict(state)
        assert (resumed.epoch, len(resumed), saved(resumed)) == (
            step // len(loader),
            len(loader),
            state,
        )
        rest = list(resumed)
        checked_order(rest, mixed)
        stop = (step // len(loader) + 2) * len(loader)
        assert numbers([*rest, *resumed]) == batches[step:stop]


@pytest.mark.parametrize(
    "changes",
    [
        [(2, 100, 9), (3, 100, None)],
        [(4, 64, 7), (1, 333, 3), (5, 50, None)],
        [(1, 2000, 1), (3, 7, 100), (3, 8, 0), (2, 100, 1), (2, 100, None)],
    ],
    ids=str,
)
def test_other_ranks_and_batch_sizes_get_the_rest_of_the_epoch_once(make, data, device, changes):
    state, seen = None, []
    for world_size, batch_size, steps in changes:
        loaders = [
            make(batch_size, rank=rank, world_size=world_size, device=device)
            for rank in range(world_size)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        batches = [list(itertools.islice(loader, steps)) for loader in loaders]
        assert len(set(map(len, batches))) == 1
        seen += [row for own in batches if own for row in checked_order(own, data).tolist()]
        state = saved(loaders[-1])
        assert state == saved(loaders[0])
    assert sorted(seen) == list(range(5000))
    fresh = make(batch_size, rank=world_size - 1, world_size=world_size)
    fresh.set_epoch(1)
    assert order_of(loaders[-1]) == order_of(fresh)


def test_fewer_rows_than_ranks_are_skipped_with_a_warning(make):
    loader, resumed = make(4998), make(10, rank=1, world_size=3)
    next(iter(loader))
    resumed.load_state_dict(saved(loader))
    with pytest.warns(RuntimeWarning, match="last 2 rows of epoch 0 are skipped"):
        assert list(resumed) == []
    assert len(order_of(resumed)) == 1667 and resumed.epoch == 1


def test_a_state_counts_batches_handed_out_not_those_prefetched(make):
    loader, expected = make(), numbers(make())
    for step, _ in enumerate(loader):
        if step == 2:
            break
    state = saved(loader)
    assert len(json.dumps(state)) < 300
    loader.load_state_dict(state)
    assert numbers(loader) == expected[3:]


def test_set_epoch_and_the_boundary_of_an_epoch(make):
    loader = make()
    states, epochs = [saved(loader) for _ in loader], [numbers(make()), numbers(loader)]

    def resumed(state, *set_epochs):
        other = make()
        other.load_state_dict(state)
        for epoch in set_epochs:
            other.sampler.set_epoch(epoch)
        return numbers(other), other.epoch, numbers(other)

    assert resumed(states[4], 0) == resumed(states[4], 1, 0) == (epochs[0][5:], 0, epochs[1])
    assert resumed(states[-1], 0) == ([], 0, epochs[1])
    for set_epochs, state in (((1,), states[4]), ((1,), states[-1]), ((), states[-1])):
        assert resumed(state, *set_epochs)[:2] == (epochs[1], 1)
    loader.set_epoch(1)
    assert resumed(saved(loader))[:2] == (epochs[1], 1)
    loader.load_state_dict(states[4])
    list(loader)
    loader.set_epoch(0)  # the restored position serves one pass
    assert numbers(loader) == epochs[0]


def test_a_finished_epoch_stays_finished_under_other_settings(make):
    loader, other = make(3000, drop_last=True), make(10, rank=1, world_size=2)
    list(loader)
    other.load_state_dict(saved(loader))
    other.set_epoch(0)
    assert list(other) == [] and len(list(other)) == 250


def test_a_copy_keeps_a_restored_position(make):
    loader, other = make(), make()
    states = [(saved(loader), batch["i"].tolist()) for batch in loader]
    other.load_state_dict(states[0][0])
    assert numbers(pickle.loads(pickle.dumps(other))) == [batch for _, batch in states[1:]]


@pytest.mark.parametrize("shuffle", [True])
def test_a_state_is_of_the_values_not_of_the_files(make, ds, data, tmp_path):
    loader = make(source=ds.subset(slice(4000)))
    next(iter(loader))
    state = saved(loader)
    halves = [
        {name: value[part] for name, value in data.items()} for part in (slice(9), slice(9, None))
    ]
    for half in halves:
        again = pager.write(tmp_path / "again", half, mode="append", page_bytes="9KiB")
    make(source=again.subset(np.arange(4000))).load_state_dict(state)

    data["odd"][3999, 2] ^= 1
    others = [
        pager.write(tmp_path / "changed", data).subset(slice(4000)),
        pager.write(tmp_path / "other", sample(5000, 1)).subset(slice(4000)),
        ds,
        ds.subset(slice(1, 4001)),
        ds.subset(slice(4000)).select(["x", "y"]),
        ds.subset(slice(4000)).windows(1),
    ]
    for other in others:
        with pytest.raises(ValueError, match="other data"):
            make(source=other).load_state_dict(state)
    for name, value in (
        ("seed", 1),
        ("shuffle", "full"),
        ("shuffle", False),
        ("shuffle_bytes", 99),
    ):
        with pytest.raises(ValueError, match=f"other shuffle settings: it has {name}="):
            make(source=ds.subset(slice(4000)), **{name: value}).load_state_dict(state)


@pytest.mark.parametrize("shuffle", [True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3.*upgrade"),
        ({"version": "1"}, "not a state.*its version is '1'"),
        ({"version": 0}, "not a state.*its version is 0"),
        ({"epoch": -1}, "malformed"),
        ({"epoch": "1"}, "malformed"),
        ({"stages": None}, "not a state"),
        ({"stages": "[]"}, "not a state"),
        ({"stages": "{}"}, "malformed"),
        ({"stages": '{"nbytes": -1, "stages": []}'}, "malformed"),
        ({"stages": '{"nbytes": 9, "stages": [[1, 1]]}'}, "malformed"),
        ({"stages": '{"nbytes": 9, "stages": [[0, 1, false, 1]]}'}, "malformed"),
        ({"stages": '{"nbytes": 9, "stages": [[1, 5000, false, 2]]}'}, "counts 2"),
        ({"stages": '{"nbytes": 9, "overlap": 5, "stages": []}'}, "malformed"),
        ({"stages": [{"steps": 1}]}, "not a state"),
        ({"stages": [[1, 1, False, 1]]}, "a stage must have just the keys"),
        (
            {
                "stages": [
                    {"world_size": 1, "batch_size": 1, "drop_last": False, "steps": 1, "x": 1}
                ]
            },
            "just the keys world_size, batch_size, drop_last, steps, and one is .*'x'",
        ),
        (
            {"stages": [{"world_size": 1, "batch_size": 1, "drop_last": "no", "steps": 1}]},
            "malformed",
        ),
        (
            {"stages": [{"world_size": 0, "batch_size": 1, "drop_last": False, "steps": 1}]},
            "malformed",
        ),
        (
            {"stages": [{"world_size": 1, "batch_size": 5000, "drop_last": False, "steps": 2}]},
            "counts 2",
        ),
    ],
)
def test_a_malformed_state_is_refused_and_changes_nothing(make, change, message):
    state = saved(loader := make())
    if isinstance(change.get("stages"), list):
        state |= {"version": 1, "data": state["data"].partition("-")[0]}
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(state | change)
    assert order_of(loader) == order_of(make())


@pytest.mark.parametrize("shuffle", [False])
@pytest.mark.parametrize("key", ["version", "data", "rows", "shuffle", "epoch", "stages"])
def test_a_missing_key_is_named(make, key):
    state = saved(loader := make())
    del state[key]
    with pytest.raises(ValueError, match=f"not a state.*(its|it lacks) {key}"):
        loader.load_state_dict(state)


@pytest.mark.parametrize("shuffle", [False])
def test_ranks_are_resolved_at_first_use(make, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make()
    for use in (len, list):
        with pytest.raises(ValueError, match=r"WORLD_SIZE is 2.*init_process_group"):
            use(loader)
    assert len(make(world_size=1)) == 13
    with pytest.raises(ValueError, match="rank and world_size both"):
        len(make(world_size=2))
    monkeypatch.delenv("WORLD_SIZE")
    assert len(order_of(loader)) == 5000 and loader.epoch == 0


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_the_way_out_of_a_distributed_checkpoint_of_version_1(make, tmp_path):
    torch, checkpoints = map(pytest.importorskip, ["torch", "torch.distributed.checkpoint"])
    utilities = pytest.importorskip("torch.distributed.checkpoint.format_utils")
    loader = make(100)
    stage = {"world_size": 1, "batch_size": 100, "drop_last": False, "steps": 3}
    state = loader.state_dict()
    state |= {"version": 1, "data": state["data"].partition("-")[0], "stages": [stage]}
    checkpoints.save({"loader": state}, checkpoint_id=tmp_path / "old")
    with pytest.raises(checkpoints.CheckpointException, match="Missing key"):
        checkpoints.load({"loader": loader}, checkpoint_id=tmp_path / "old")
    utilities.dcp_to_torch_save(tmp_path / "old", tmp_path / "new")
    loader.load_state_dict(torch.load(tmp_path / "new")["loader"])
    assert order_of(loader) == order_of(make(100))[300:]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")
@pytest.mark.filterwarnings("error:each worker")
def test_a_loader_in_a_worker_warns(make):
    data = pytest.importorskip("torch.utils.data")

    class Wrapped(data.IterableDataset):
        def __iter__(self):
            return iter(make(2500, device="cpu"))

    assert len(list(data.DataLoader(Wrapped(), None))) == 2
    with pytest.raises(RuntimeWarning, match="rows and epochs can repeat"):
        list(data.DataLoader(Wrapped(), None, num_workers=1, multiprocessing_context="fork"))


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")
def test_each_worker_of_a_data_loader_has_a_whole_copy(make):
    data = pytest.importorskip("torch.utils.data")

    class Wrapped(data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    loader = make(2500, device="cpu")
    state = loader.state_dict()
    workers = data.DataLoader(Wrapped(), None, num_workers=2, multiprocessing_context="fork")
    first, second = ([batch["i"].tolist() for batch in workers] for _ in range(2))
    assert first == second and first[::2] == first[1::2] and loader.state_dict() == state
    assert order_of(loader) == first[0] + first[2]
    with pytest.raises(pager.PagerError, match="did not survive the fork"):
        list(workers)
