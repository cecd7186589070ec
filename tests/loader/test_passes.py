"""The conformance suite of streams. Every way to make them is a line of `KINDS`.

Its datasets are views of one table, whose field "y" is the number of each row there.
"""

import itertools
import json
import pickle

import numpy as np
import pytest
from support import assert_same, joined, mixed_sample, rows_of, to_host, vectors_of

import pager

ROWS, GLOBAL_BATCH = 1800, 96
DATA = {name: mixed_sample(ROWS)[name] for name in ("x", "y", "tokens", "sparse")}
DATA["name"] = [f"row {row}" * (row % 3) for row in range(ROWS)]
PARTS = [slice(1100), np.arange(1790, 1110, -2), slice(1795, None)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    options = {"a": {"page_bytes": "40KiB"}, "b": {"page_bytes": "70KiB", "compression": "auto"}}
    return [pager.write(folder / name, DATA, **each) for name, each in options.items()]


def mixed(raw, compressed):
    parts = raw.subset(PARTS[0]), compressed.subset(PARTS[1]), raw.subset(PARTS[2])
    return pager.mix(parts, [5, 3, 0.1], source="s")


def dense(raw, compressed):
    return mixed(raw.select(["y", "x"]), compressed.select(["x", "y"]))


def plain(raw, compressed):
    return raw.subset(slice(1001))


WEIGHTS = np.arange(1001) % 4
KINDS = {
    "epochs": (plain, {}),
    "steps": (plain, {"steps": 7}),
    "lanes": (plain, {"lanes": 12}),
    "uneven lanes": (plain, {"lanes": 12, "even_steps": False}),
    "weights, steps and lanes": (plain, {"weights": WEIGHTS, "steps": 7, "lanes": 6}),
    "mix": (mixed, {}),
    "dense mix in lanes": (dense, {"lanes": 12, "steps": 9}),
    "weighted mix in lanes": (mixed, {"lanes": 6, "weights": [np.arange(1100), None, None]}),
}


@pytest.fixture(params=KINDS)
def make(request, stored, shuffle):
    data, own = KINDS[request.param]
    if "weights" in own and not shuffle:
        own = own | {"weights": None}

    def make(rank=0, world_size=1, **options):
        usual = {"shuffle": shuffle, "shuffle_bytes": "400KiB", "index": "i", "device": "cpu"}
        ranks = {"rank": rank, "world_size": world_size}
        return pager.Loader(
            data(*stored), GLOBAL_BATCH // world_size, **usual | own | ranks | options
        )

    make.has_lanes = "lanes" in own
    return make


def checked(batches):
    """The numbers of each batch's rows, after comparing all their values."""
    numbers = []
    for batch in batches:
        rows = to_host(batch.pop("i"))
        sources = to_host(batch.pop("s")) if "s" in batch else 0 * rows
        assert sources.tolist() == np.digitize(rows, [1100, 1795]).tolist()
        assert_same(batch, rows_of({name: DATA[name] for name in batch}, rows))
        numbers.append(rows.tolist())
    return numbers


def passes(loader, count=2):
    return checked(itertools.chain(*[loader] * count))


@pytest.mark.parametrize("memory", [None, "6MiB", "64MiB"])
def test_the_order_is_that_of_the_cpu_with_any_memory(make, device, memory):
    with make(device=device, memory=memory) as loader:
        assert passes(loader) == passes(make())
        assert len(list(loader)) == len(loader)
    stats = loader.stats
    assert sum(stats.dataset_rows.values()) == stats.rows
    assert memory is None or stats.arena_bytes <= pager.sizes.parse_size(memory, "")


def test_the_order_is_the_same_from_pinned_files(make, pinning):
    with make(device="cuda") as loader:
        assert passes(loader, 4) == passes(make(), 4)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks(make, device, framework):
    pytest.importorskip(framework)
    casts = {"y": "int32", "s": "int8"} if isinstance(make().dataset, pager.Mix) else {"y": "int32"}
    got = joined(make(device=device, framework=framework, dtypes=casts))
    want = joined(make(dtypes=casts))
    assert got.pop("name", None) == want.pop("name", None)
    for name, value in want.items():  # JAX narrows offsets and row numbers
        pairs = zip(vectors_of(got[name]), vectors_of(value), strict=True)
        assert all(a.astype(b.dtype).tobytes() == b.tobytes() for a, b in pairs)


def states_and_batches(loader, count):
    states, batches = [json.dumps(loader.state_dict())], []
    for batch in itertools.chain(*[loader] * count):
        states.append(json.dumps(loader.state_dict()))
        batches += checked([batch])
    return list(map(json.loads, states)), batches


def test_it_resumes_at_any_step(make):
    (states, _), (_, batches) = (states_and_batches(make(rank, 2), 3) for rank in (0, 1))
    length = len(make(1, 2))
    for step in (0, 1, length // 2, length - 1, length, length + 2):
        assert states[step].keys() == states[0].keys()
        assert not any(isinstance(value, list | dict) for value in states[step].values())
        resumed = make(1, 2)
        resumed.load_state_dict(states[step])
        assert (resumed.state_dict(), resumed.epoch) == (states[step], step // length)
        resumed = pickle.loads(pickle.dumps(resumed))
        assert passes(resumed) == batches[step : (step // length + 2) * length]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_loads_into_fresh_and_started_loaders(make, tmp_path):
    checkpoints = pytest.importorskip("torch.distributed.checkpoint")
    first, second, started = make(0, 2), make(), make(1, 3)
    next(iter(first)), next(iter(started))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    checkpoints.save({"loader": second}, checkpoint_id=tmp_path)
    for loader in (make(), started):
        checkpoints.load({"loader": loader}, checkpoint_id=tmp_path)
        assert loader.state_dict() == second.state_dict()


def test_set_epoch_goes_to_any_pass(make):
    loader, length = make(), len(make())
    batches = passes(loader, 3)
    for epoch in (1, 0, 2):
        loader.set_epoch(epoch)
        resumed = make()
        resumed.load_state_dict(loader.state_dict())
        assert checked(loader) == checked(resumed) == batches[epoch * length :][:length]


def test_other_ranks_go_on_with_the_same_global_batches_or_at_least_the_same_rows(make):
    def global_batches(world_size, state=None, count=3):
        loaders = [make(rank, world_size) for rank in range(world_size)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        own = [[checked(loader) for _ in range(count)] for loader in loaders]
        steps = (itertools.zip_longest(*each, fillvalue=[]) for each in zip(*own, strict=True))
        return [list(itertools.chain(*step)) for step in itertools.chain(*steps)]

    (states, _), unbroken = states_and_batches(make(1, 2), 1), global_batches(2)
    resumed = global_batches(3, states[4])
    if make.has_lanes:
        assert resumed == unbroken[4:] and global_batches(6, count=1) == unbroken[: len(states) - 1]
    else:
        counts = np.bincount(np.concatenate(unbroken[:4] + resumed))[:1001]
        assert len(resumed) == len(unbroken) - 4 and np.ptp(counts) <= 1
