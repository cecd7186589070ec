"""Every reader gives the packed rows that indexing does, by every route and on both devices."""

import functools
import itertools
import re

import numpy as np
import pytest
from packed import COMPUTED, concatenated, documents, with_lengths
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    joined,
    order_of,
    ragged_sample,
    random_array,
    rows_of,
)

import pager
from pager.order import line

LENGTH = 128
WAYS = {
    "concat": {"overlap": 1},
    "seeded": {"seed": 3},
    "best fit": {"mode": "best_fit"},
    "overlapping": {"overlap": 100},
}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch, no_fsync):
    monkeypatch.setattr(line, "_GROUP_ITEMS", 1)


@pytest.fixture(params=[None, "auto"], ids=["raw", "compressed"])
def corpus(request, path):
    data = documents(6000)
    for rows in (slice(2500), slice(2500, None)):
        options = {"mode": "append", "page_bytes": "200KiB", "compression": request.param}
        ds = pager.write(path, rows_of(data, rows), **options)
    return ds


@pytest.mark.parametrize("way", WAYS)
def test_a_loader(corpus, any_device, shuffle, way):
    packed = corpus.subset(slice(1500 if way == "overlapping" else None))
    packed = packed.pack(LENGTH, fill=5, **WAYS[way])
    options = {"shuffle": shuffle, "shuffle_bytes": "1300KiB", "device": any_device}
    with pager.Loader(packed, 301, index="i", **options) as loader:
        order = checked_order(loader, packed[:])
    assert sorted(order) == list(range(len(packed)))
    assert order.tolist() == order_of(
        pager.Loader(packed, 301, index="i", **options | {"device": "cpu"})
    )


@pytest.mark.parametrize("way", ["concat", "seeded", "best fit"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_only_the_stored_items_travel(path, any_device, way, shuffled, monkeypatch):
    monkeypatch.setattr(line, "_GROUP_ITEMS", 1 << 15)
    data = {"ids": documents(10_000, mu=5)["ids"]}
    packed = pager.write(path, data, page_bytes="1MiB").pack(1024, **WAYS[way])
    loader = pager.Loader(packed, 256, shuffle=shuffled, shuffle_bytes="10MiB", device=any_device)
    for _ in range(3):
        assert sum(len(batch["ids"]) for batch in loader) == len(packed)
    loader.close()
    # The loader has also read ahead. With the computed fields, it would be 12 or more.
    assert 3 < loader.stats.bytes_transferred / data["ids"].values.nbytes < 4.6


@pytest.mark.parametrize("memory", ["700KiB", "1500KiB", "20MiB"])
@pytest.mark.parametrize("way", ["concat", "best fit"])
def test_within_a_budget_and_with_kept_rows(corpus, any_device, shuffle, way, memory):
    packed = corpus.subset(slice(4000)).pack(LENGTH, **WAYS[way])
    options = {"shuffle": shuffle, "shuffle_bytes": "100KiB", "index": "i"}
    with pager.Loader(packed, 60, memory=memory, device=any_device, **options) as loader:
        free, want = pager.Loader(packed, 60, device="cpu", **options), packed[:]
        for _ in range(2):
            assert checked_order(loader, want).tolist() == order_of(free)
        assert loader.stats.arena_bytes <= pager.sizes.parse_size(memory, "memory")


@pytest.mark.parametrize("share", [0.9, 0.05])
def test_subsets_before_and_after(corpus, any_device, shuffle, share):
    random = np.random.default_rng(0)
    before = corpus.subset(random.permutation(6000)[: int(6000 * share)]).pack(LENGTH)
    whole = corpus.pack(LENGTH, mode="best_fit")
    options = {"shuffle": shuffle, "shuffle_bytes": "1300KiB", "device": any_device, "index": "i"}
    assert len(checked_order(pager.Loader(before, 200, **options), before[:])) == len(before)
    (after,) = whole.split([share])
    assert len(checked_order(pager.Loader(after, 200, **options), whole[:])) == len(after)


@pytest.mark.parametrize("names", [["seq_lengths"], ["position_ids", "labels"], ["ids"]])
def test_any_choice_of_fields(corpus, any_device, shuffle, names):
    packed = corpus.subset(slice(900)).pack(LENGTH)
    loader = pager.Loader(packed.select(names), 77, shuffle=shuffle, device=any_device, index="i")
    checked_order(loader, {name: packed[:][name] for name in names})


def test_casts_and_wide_items(path, any_device):
    data = documents(300)
    offsets = data["ids"].offsets
    data["wide"] = pager.Ragged(random_array((offsets[-1], 8), np.float32), offsets)
    data["pairs"] = pager.Ragged(data["ids"].values * (1 + 2j), offsets)
    fill = {"ids": -100, "labels": 7, "wide": 1.5, "pairs": 3 - 4j}
    packed, want = pager.write(path, data).pack(5000, fill=fill), concatenated(data, 5000, 0, fill)
    assert_same(joined(pager.Loader(packed, 2, device=any_device)), want)
    dtypes = {"ids": "int64", "pairs": "complex64", "segment_ids": "int16", "position_ids": "int32"}
    want |= {name: want[name].astype(dtype) for name, dtype in dtypes.items()}
    lengths = want["seq_lengths"]
    want["seq_lengths"] = pager.Ragged(lengths.values.astype(np.int64), lengths.offsets)
    dtypes["seq_lengths"] = "int64"
    assert_same(joined(pager.Loader(packed, 2, device=any_device, dtypes=dtypes)), want)


@pytest.mark.parametrize("way", ["concat", "best fit"])
def test_pages_lookups_and_weights(corpus, device, way):
    packed = corpus.pack(LENGTH, **WAYS[way])
    want, rows = packed[:], np.random.default_rng(0).integers(len(packed), size=500)
    assert_same(joined(packed.pages(device=device)), want)
    for memory in (None, "1MiB"):
        with pager.Lookup(packed, device=device, memory=memory) as lookup:
            assert_same(lookup[rows], rows_of(want, rows))
    weights = np.arange(len(packed)) % 2
    loader = pager.Loader(packed, 99, shuffle=True, weights=weights, device=device, index="i")
    assert (checked_order(loader, want) % 2).all()


@pytest.mark.parametrize("overlap", [0, 50])
def test_a_concat_of_packed_rows_is_read_as_they_are(corpus, any_device, shuffle, overlap):
    ways = [{}, {"seed": 1}, {} if overlap else {"mode": "best_fit"}]
    subsets = [corpus.subset(slice(at, at + 900)) for at in (2000, 0, 4001)]
    parts = [ds.pack(LENGTH, overlap=overlap, **way) for ds, way in zip(subsets, ways, strict=True)]
    parts[1] = parts[1].subset(np.arange(len(parts[1]))[::-3])
    both = pager.concat([parts[0], pager.concat(parts[1:]), parts[0].subset([]), parts[0]])
    assert not both._selection.traits.computed
    options = {"shuffle": shuffle, "shuffle_bytes": "1300KiB", "device": any_device, "index": "i"}
    want = joined(part[:] for part in (*parts, parts[0]))
    assert sorted(checked_order(pager.Loader(both, 200, **options), want)) == list(range(len(both)))


def test_a_concat_of_packed_rows_keeps_each_fill_and_tells_its_members_apart(path):
    ds = pager.write(path, documents(100))
    parts = [ds.pack(1000, fill=1), ds.pack(1000, fill=2)]
    assert_same(pager.concat(parts)[:], joined(part[:] for part in parts))
    first, second = (pager.concat([ds.pack(32), ds.pack(32, seed=seed)]) for seed in (0, 1))
    with pytest.raises(ValueError, match="other data"):
        pager.Loader(first, 4).load_state_dict(pager.Loader(second, 4).state_dict())


@pytest.mark.parametrize("way", ["concat", "best fit"])
def test_a_page_that_is_larger_than_memory(path, device, way):
    packed = pager.write(path, with_lengths([100, 300_000, 100])).pack(LENGTH, **WAYS[way])
    want, options = packed[:], {"device": device, "memory": "1MiB"}
    assert_same(joined(packed.pages(**options)), want)
    for shuffle in (False, "full"):
        checked_order(pager.Loader(packed, 500, shuffle=shuffle, index="i", **options), want)


@pytest.mark.parametrize("name", COMPUTED)
def test_a_cast_that_could_wrap_a_computed_field_is_refused(path, name):
    packed = pager.write(path, with_lengths([1] * 300)).pack(300)
    for reader in (functools.partial(pager.Loader, batch_size=1), pager.Lookup):
        with pytest.raises(ValueError, match="counts up to"):
            reader(packed, dtypes={name: "uint8"})


def test_a_mix_resumes_on_other_ranks(corpus, any_device):
    parts = [corpus.subset(slice(4000)).pack(LENGTH, mode="best_fit"), corpus.pack(LENGTH, seed=1)]
    blend, wants = pager.mix(parts, [3, 1], source="s"), [part[:] for part in parts]

    def make(rank, world_size):
        options = {"shuffle": True, "steps": 12, "lanes": 4, "shuffle_bytes": "2MiB", "index": "i"}
        ranks = {"rank": rank, "world_size": world_size, "device": any_device}
        return pager.Loader(blend, 64 // world_size, **options, **ranks)

    whole, first = joined(make(0, 1)), make(0, 1)
    for source, want in enumerate(wants):
        own = rows_of(whole, whole["s"] == source)
        del own["s"]
        checked_order([own], want)
    assert len(list(itertools.islice(first, 5))) == 5
    halves = [make(rank, 2) for rank in range(2)]
    for half in halves:
        half.load_state_dict(first.state_dict())
    rest = joined(itertools.chain.from_iterable(zip(*halves, strict=True)))
    assert_same(rest, rows_of(whole, slice(5 * 64, None)))


@pytest.mark.parametrize(
    "change", [{"length": 64}, {"overlap": 1}, {"seed": 0}, {"mode": "best_fit"}, {"fill": 1}]
)
def test_a_state_fits_only_the_same_packing(path, change):
    ds = pager.write(path, documents(100))
    loader = pager.Loader(ds.pack(32), 4, device="cpu")
    next(iter(loader))
    pager.Loader(pager.open(path).pack(32), 4).load_state_dict(loader.state_dict())
    for other in (ds.pack(**{"length": 32} | change), ds.subset(np.r_[1, 0, 2:100]).pack(32)):
        with pytest.raises(ValueError, match="other data"):
            pager.Loader(other, 4).load_state_dict(loader.state_dict())


def test_a_state_from_before_an_append_gets_a_remedy_that_works(path):
    loader = pager.Loader(pager.write(path, documents(100)).pack(32), 4, shuffle=True, device="cpu")
    batches = iter(loader)
    next(batches)
    state, grown = loader.state_dict(), pager.write(path, documents(30), mode="append")
    with pytest.raises(ValueError, match=r"subset\(slice\(old_length\)\).pack"):
        pager.Loader(grown.pack(32), 4, shuffle=True).load_state_dict(state)
    resumed = pager.Loader(grown.subset(slice(100)).pack(32), 4, shuffle=True, device="cpu")
    resumed.load_state_dict(state)
    assert_same(joined(resumed), joined(batches))


def test_a_damaged_token_is_an_error(path, any_device, shuffle):
    data = documents(2000)
    packed = pager.write(path, data).pack(LENGTH, mode="best_fit")
    (file,) = data_files(path)
    flip(file, file.read_bytes().index(data["ids"].values[30_000:30_010].tobytes()))
    with pytest.raises(pager.CorruptionError):
        list(pager.Loader(packed, 100, shuffle=shuffle, device=any_device))
    assert len(packed.select(COMPUTED)[:]["seq_lengths"]) == len(packed)


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
@pytest.mark.parametrize("compression", [None, "auto"])
def test_the_minimum_that_an_error_names_is_enough(path, device, shuffle, mode, compression):
    def read(memory):
        options = {"shuffle": shuffle, "shuffle_bytes": "64KiB", "device": device}
        return joined(pager.Loader(ds, 16, memory=memory, **options))

    tokens = ragged_sample(500, longest=300)
    ds = pager.write(path, {"t": tokens}, page_bytes=8192, compression=compression)
    ds = ds.pack(64, mode=mode).select("t")
    with pytest.raises(pager.BudgetError) as caught:
        read(4096)
    least = int(re.search(r"minimum is (\d+)", str(caught.value))[1])
    for memory in (least, 3 * least):
        assert_same(read(memory), read(None))
