"""What `pack` makes of rows, and what it refuses. plan/test_packed_rows.py has the readers."""

import hashlib
import itertools
import pickle
import tracemalloc

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st
from packed import COMPUTED, concatenated, documents, laid_out, pieces_of, with_lengths
from support import assert_same, joined, lists_of, random_array, rows_of, sparse_sample

import pager
from pager.native import _core
from pager.order import line, runs

pytestmark = pytest.mark.usefixtures("no_fsync")
LENGTHS = st.lists(st.integers(0, 4) | st.integers(0, 40), max_size=30)


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(line, "_GROUP_ITEMS", 1)


def test_a_small_example_in_both_modes(path):
    tokens = pager.Ragged(np.arange(1, 13), [0, 3, 3, 9, 10, 12])
    ds = pager.write(path, {"t": tokens})
    rows = ds.pack(5, fill=-1)[:]
    assert rows["t"].tolist() == [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10], [11, 12, -1, -1, -1]]
    assert rows["segment_ids"].tolist() == [[1, 1, 1, 2, 2], [1, 1, 1, 1, 2], [1, 1, 0, 0, 0]]
    assert rows["position_ids"].tolist() == [[0, 1, 2, 0, 1], [0, 1, 2, 3, 0], [0, 1, 0, 1, 2]]
    assert lists_of(rows["seq_lengths"]) == [[3, 2], [4, 1], [2, 3]]
    rows = ds.pack(5, mode="best_fit")[:]
    assert rows["t"].tolist() == [[4, 5, 6, 7, 8], [1, 2, 3, 11, 12], [9, 10, 0, 0, 0]]
    assert lists_of(rows["seq_lengths"]) == [[5], [3, 2], [1, 1, 3]]
    assert ds.pack(5, overlap=2)[1:3]["t"].tolist() == [[4, 5, 6, 7, 8], [7, 8, 9, 10, 11]]
    assert ds.pack(5).fields == {
        "t": pager.Field("dense", np.dtype("i8"), (5,)),
        "segment_ids": pager.Field("dense", np.dtype("i4"), (5,)),
        "position_ids": pager.Field("dense", np.dtype("i8"), (5,)),
        "seq_lengths": pager.Field("ragged", np.dtype("i4"), (None,)),
    }


@hypothesis.given(LENGTHS, st.integers(1, 20), st.integers(0, 19))
def test_concat_gives_the_items_end_to_end(tmp_path_factory, lengths, length, overlap):
    data, overlap = with_lengths(lengths), overlap % length
    ds = pager.write(tmp_path_factory.mktemp("a") / "a", data, page_bytes=100)
    packed, want = ds.pack(length, overlap=overlap, fill=9), concatenated(data, length, overlap, 9)
    assert_same(packed[:], want)
    assert (
        packed.nbytes
        == sum(want[n].nbytes for n in [*data, *COMPUTED[:2]])
        + 8 * len(packed)
        + want["seq_lengths"].values.nbytes
    )


def check_best_fit(ds, data, length, **options):
    """Each row that fits stays whole, the others are cut at multiples, and no item is lost."""
    rows = ds.pack(length, mode="best_fit", fill=3, **options)[:]
    pieces = pieces_of(rows)
    assert_same(rows, laid_out(data, pieces, length, dict.fromkeys(data, 3)))
    assert sorted(itertools.chain(*pieces)) == [
        (at, min(at + length, stop))
        for start, stop in itertools.pairwise(data["ids"].offsets.tolist())
        for at in range(start, stop, length)
    ]
    return pieces


@hypothesis.given(LENGTHS, st.integers(1, 20), st.none() | st.integers(0, 3))
def test_best_fit_cuts_only_what_is_too_long(tmp_path_factory, lengths, length, seed):
    data = with_lengths(lengths)
    ds = pager.write(tmp_path_factory.mktemp("a") / "a", data, page_bytes=100)
    assert all(check_best_fit(ds, data, length, seed=seed))


@hypothesis.given(st.lists(st.integers(1, 12), max_size=60))
def test_each_size_goes_to_the_fullest_bin_that_has_room(sizes):
    bins, rooms = np.empty(len(sizes), np.int64), []
    _core.best_fit(np.array(sizes, np.int64), 12, bins)
    for size, chosen in zip(sizes, bins.tolist(), strict=True):
        fitting = [(room, at) for at, room in enumerate(rooms) if room >= size]
        assert chosen == min(fitting, default=(0, len(rooms)))[1]
        rooms += [12] * (not fitting)
        rooms[chosen] -= size


@pytest.mark.parametrize("seed", [None, 1])
def test_best_fit_leaves_little_fill_and_keeps_to_neighbours(seed):
    lengths = np.random.default_rng(0).lognormal(5.5, 1, 100_000).astype(np.int64) + 1
    entries = line.Entries(lengths.cumsum() - lengths, lengths)
    made = line.lay_out([entries], line.Shape(4096, True, 0, seed), {}, int(lengths.sum()))
    assert 1 - lengths.sum() / (made.rows * 4096) < 0.003
    starts, stops = made.source_spans(made.group_row_edges[:-1:2], made.group_row_edges[1::2])
    assert (
        len(starts) > 15 and (stops - starts <= 1 << 20).all() and (starts[1:] > stops[:-1]).all()
    )


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_a_seed_changes_the_neighbours_and_nothing_else(path, mode):
    data = with_lengths(np.arange(1, 41))
    ds, seen = pager.write(path, data), set()
    for seed in (None, 0, 1, -5):
        rows = ds.pack(64, mode=mode, seed=seed)[:]
        assert_same(rows, ds.pack(64, mode=mode, seed=seed)[:])
        assert_same(rows, laid_out(data, pieces_of(rows), 64, dict.fromkeys(data, 0)))
        assert sorted(rows["ids"][rows["segment_ids"] > 0]) == data["ids"].values.tolist()
        seen.add(frozenset(map(frozenset, pieces_of(rows))))
    assert len(seen) == 4


PINNED = {
    ("concat", 0, None): "37c821eb9a85bdfd",
    ("concat", 5, 1): "1ac18c337e3ed753",
    ("best_fit", 0, None): "2d5742f972f557ed",
    ("best_fit", 0, 1): "abe00b2d42dc753c",
}


@pytest.mark.parametrize(("mode", "overlap", "seed"), PINNED)
def test_the_rows_and_their_order_are_pinned_and_do_not_depend_on_pages(
    tmp_path, monkeypatch, mode, overlap, seed
):
    lengths = np.arange(9000) ** 2 % 211 * (1 + 9 * (np.arange(9000) % 97 == 0))
    data, state = with_lengths(lengths), None
    for name, options in enumerate([{}, {"page_bytes": "50KiB", "compression": "auto"}]):
        ds = pager.write(tmp_path / str(name), data, **options)
        packed = ds.pack(32, mode=mode, overlap=overlap, seed=seed).select("ids")
        loader = pager.Loader(packed, 4096, shuffle=True, shuffle_bytes="1MiB", device="cpu")
        values = packed[:]["ids"].tobytes() + joined(loader)["ids"].tobytes()
        assert hashlib.sha256(values).hexdigest()[:16] == PINNED[mode, overlap, seed]
        loader.load_state_dict(state := state or loader.state_dict())
        monkeypatch.setattr(runs, "PORTION", 777)


VIEWS = {
    "slice": lambda ds: (ds.subset(slice(77, 2500)), np.arange(77, 2500)),
    "mask": lambda ds: (ds.subset(np.arange(3000) % 10 > 0), np.arange(3000) % 10 > 0),
    "unsorted": lambda ds: (ds.subset(np.arange(900) ** 2 % 2999), np.arange(900) ** 2 % 2999),
    "nothing": lambda ds: (ds.subset([]), np.arange(0)),
    "concat": lambda ds: (
        pager.concat([ds.subset(slice(2000, 2900)), ds.subset(slice(5, 700, 2))]),
        np.r_[2000:2900, 5:700:2],
    ),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("zipped", [False, True], ids=["one dataset", "zip"])
def test_it_follows_any_view(tmp_path, view, zipped):
    data = documents(3000)
    ds = pager.write(tmp_path / "a", data, page_bytes="20KiB")
    if zipped:
        labels = rows_of({"labels": data["labels"]}, np.r_[:50, :3000])
        labels = pager.write(tmp_path / "b", labels, page_bytes="9KiB", compression="auto")
        ds = pager.zip([ds.select("ids"), labels.subset(slice(50, None))])
    chosen, rows = VIEWS[view](ds)
    packed = chosen.pack(100, overlap=3)
    assert not packed._selection.traits.computed
    assert_same(packed[:], concatenated(rows_of(data, rows), 100, 3))
    assert_same(pickle.loads(pickle.dumps(packed))[:], packed[:])


def test_fields_need_equal_lengths_only_in_the_rows_that_are_packed(path):
    data = documents(300) | {"labels": with_lengths([5] * 300)["labels"]}
    ds, fit = pager.write(path, data), np.diff(data["ids"].offsets) == 5
    assert_same(ds.subset(fit).pack(8)[:], concatenated(rows_of(data, fit), 8))
    with pytest.raises(
        pager.SchemaError, match=r"in row 0 'ids' has \d+ .* 'labels' has 5.* select"
    ):
        ds.pack(8)
    swapped = {
        "a": pager.Ragged(np.arange(3), [0, 1, 3]),
        "b": pager.Ragged(np.arange(3), [0, 2, 3]),
    }
    with pytest.raises(pager.SchemaError, match="in row 0 'a' has 1 items and 'b' has 2"):
        pager.write(path.with_name("b"), swapped).pack(8)


@pytest.mark.parametrize("dtype", [bool, np.int8, ml_dtypes.bfloat16, np.complex128])
def test_items_may_have_any_dtype_and_shape(path, dtype):
    offsets = documents(200)["ids"].offsets
    data = {"a": pager.Ragged(random_array((offsets[-1], 3), dtype), offsets)}
    assert_same(pager.write(path, data).pack(333, fill=1)[:], concatenated(data, 333, fill=1))


def test_a_state_does_not_depend_on_rows_that_differ_outside_the_view(tmp_path):
    data = with_lengths([5] * 20) | {"labels": with_lengths([5] * 9 + [6] + [5] * 10)["labels"]}
    copies = (pager.write(tmp_path / str(size), data, page_bytes=size) for size in (1, 1 << 20))
    first, second = (pager.Loader(ds.subset(np.r_[:9, 10:20]).pack(8), 2) for ds in copies)
    second.load_state_dict(first.state_dict())
    assert_same(joined(second), joined(first))


def test_fill_must_be_a_value_of_the_field(tmp_path):
    small = pager.Ragged(np.ones(3, ml_dtypes.float8_e4m3fn), [0, 3])
    ds = pager.write(tmp_path / "a", small)
    assert ds.pack(4, fill=ml_dtypes.bfloat16(2))[0]["data"].tolist() == [1, 1, 1, 2]
    assert np.isnan(ds.pack(4, fill=np.nan)[0]["data"][3])
    with pytest.raises(ValueError, match="fill=inf is no float8"):
        ds.pack(4, fill=np.inf)
    (tmp_path / "a.jsonl").write_text('{"tags": ["a", "b"]}\n{"tags": ["b"]}')
    tags = pager.convert(tmp_path / "a.jsonl", tmp_path / "b")
    packed = pager.convert(tags.pack(4, fill=-1), tmp_path / "c")
    assert (packed[0]["tags"].tolist(), packed.fields["tags"].categories) == (
        [0, 1, 1, -1],
        ("a", "b"),
    )
    for fill in (2, -100):
        with pytest.raises(ValueError, match="is no code of field 'tags'"):
            tags.pack(4, fill=fill)


def test_fill_by_field_and_descriptions_are_kept(path):
    data = documents(50)
    with pager.Writer(path, attrs={"tokenizer": "t"}) as writer:
        writer.write(data)
    packed = pager.open(path).pack(1000, fill={"ids": -100})
    assert_same(packed[:], concatenated(data, 1000, fill={"ids": -100, "labels": 0}))
    assert packed.attrs == {"tokenizer": "t"}


def test_packed_rows_are_rows_like_any_others(tmp_path):
    data = documents(400)
    packed, want = pager.write(tmp_path / "a", data).pack(50), concatenated(data, 50)
    count, rows = len(packed), [7, 3, 3, 100]
    assert packed[5]["seq_lengths"].tolist() == lists_of(want["seq_lengths"])[5]
    assert_same(packed.subset(rows)[:], rows_of(want, rows))
    for names in (["position_ids"], ["seq_lengths", "labels", "segment_ids"], ["ids"]):
        assert_same(packed.select(names)[:], {name: want[name] for name in names})
    ids = packed.select("ids")
    assert ids[[[1, 2], [4, 0]]]["ids"].tolist() == want["ids"][[[1, 2], [4, 0]]].tolist()
    assert ids.windows(2)[1]["ids"].tolist() == want["ids"][2:4].tolist()
    assert ids.along("ids", [])[50:53]["ids"].tolist() == want["ids"][1, :3].tolist()
    assert_same(pager.concat([packed, packed.subset(rows)])[:], rows_of(want, np.r_[:count, rows]))
    numbers = pager.write(tmp_path / "b", {"n": np.arange(count)})
    assert_same(pager.zip([packed, numbers])[:], want | {"n": np.arange(count)})
    assert sum(map(len, packed.split([0.5, 0.5]))) == count
    assert_same(pager.convert(packed, tmp_path / "c")[:], want)
    packed.to_zarr(tmp_path / "d.zarr")
    assert_same(pager.convert(tmp_path / "d.zarr", tmp_path / "e", fields=list(want))[:], want)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"length": 0}, ValueError, "length"),
        ({"length": 2.5}, TypeError, "length"),
        ({"length": 1 << 31}, ValueError, "at most 2147483647"),
        ({"mode": "bestfit"}, ValueError, '"concat" or "best_fit"'),
        ({"overlap": 8}, ValueError, "less than length=8"),
        ({"overlap": -1}, ValueError, "overlap"),
        ({"overlap": 1, "mode": "best_fit"}, ValueError, "takes no overlap"),
        ({"seed": "a"}, TypeError, "seed"),
        ({"fill": -100}, ValueError, "fill=-100 is no uint16, which field 'labels' is"),
        ({"fill": 0.5}, ValueError, "is no int32"),
        ({"fill": 1 << 70}, ValueError, "is no int32"),
        ({"fill": None}, TypeError, "a number"),
        ({"fill": {"label": 1}}, ValueError, "fill names 'label'"),
    ],
)
def test_bad_arguments(path, options, error, words):
    with pytest.raises(error, match=words):
        pager.write(path, documents(5)).pack(**{"length": 8} | options)


@pytest.mark.parametrize(
    "other",
    [{"y": np.arange(5)}, {"s": sparse_sample(5)}, {"position_ids": documents(5)["ids"]}],
    ids=["dense", "sparse", "taken"],
)
def test_fields_that_cannot_be_packed_get_a_remedy_that_works(path, other):
    ds = pager.write(path, documents(5) | other)
    with pytest.raises(pager.SchemaError, match=r"select\(\['ids', 'labels'\]\)"):
        ds.pack(8)
    assert_same(ds.select(["ids", "labels"]).pack(8)[:], concatenated(documents(5), 8))
    with pytest.raises(pager.SchemaError, match="no field can be packed"):
        ds.select(list(other)).pack(8)


def test_a_row_that_is_too_long_to_count_is_refused(path, monkeypatch):
    monkeypatch.setattr(pager.plan.documents, "LONGEST_DOCUMENT", 9)
    with pytest.raises(ValueError, match="row 1 has 10 items"):
        pager.write(path, with_lengths([9, 10])).pack(4)


@pytest.mark.parametrize("best_fit", [False, True])
def test_laying_out_takes_at_most_16_bytes_a_document(best_fit):
    lengths = np.random.default_rng(0).lognormal(5.5, 1, 10_000).astype(np.int64) + 1
    entries = line.Entries(lengths.cumsum() - lengths, lengths)
    tracemalloc.start()
    try:
        made = line.lay_out([entries] * 100, line.Shape(4096, best_fit, 0, None), {}, 1 << 40)
        made.item_index(np.arange(3), lambda shape: np.empty(shape, np.int64))
        assert tracemalloc.get_traced_memory()[1] < 16 * 10**6
    finally:
        tracemalloc.stop()
