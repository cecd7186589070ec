"""Every kind of source goes through this one suite, against NumPy. kinds.py lists them."""

import dataclasses
import pickle

import numpy as np
import pytest
from kinds import KINDS, ROWS, Y
from packed import concatenated
from support import assert_same, checked_order, joined, order_of, rows_of, sub_tensors, vectors_of

import pager
from pager.order.intervals import cut, interval
from pager.sources import in_place
from pager.sources.table import landed_bytes
from pager.transfer.file_table import buffered

pytestmark = pytest.mark.filterwarnings("ignore:.*mixes poorly")

SLOW_KINDS = {  # which `make test` leaves out
    *("url of zarr", "zarr in memory", "zarr tiles"),
    *("many megatron", "concat with megatron", "zip with megatron"),
}
PARAMS = [pytest.param(k, marks=pytest.mark.full if k in SLOW_KINDS else []) for k in KINDS]


@pytest.fixture(scope="module", params=PARAMS)
def made(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_place, "PAGE_BYTES", 50_000)
        patch.setattr(in_place, "_SECTION_PAGES", 3)
        yield KINDS[request.param](tmp_path_factory.mktemp("source"))


def loader(ds, **options):
    return pager.Loader(ds, 170, index="i", shuffle_bytes=max(ds.nbytes // 4, 1), **options)


def nbytes_of(value):
    """A dataset counts one offset for each ragged row, and an array of them has one more."""
    if isinstance(value, list):
        return sum(8 + len(row.encode() if isinstance(row, str) else row) for row in value)
    vectors = vectors_of(value)
    return sum(vector.nbytes for vector in vectors) - 8 * (len(vectors) > 1)


def dense_part(made):
    ds, data = made
    dense = {name: value for name, value in data.items() if isinstance(value, np.ndarray)}
    return ds.select(list(dense)) if dense else None, dense


def test_the_traits_are_true_of_the_pages(made):
    source, names = made[0]._source, list(made[1])
    traits, table = source.traits(names), source.table(*interval(0, ROWS), names)
    assert [*table.starts, ROWS] == [0, *table.stops]
    assert len(table.starts) <= traits.pages <= 2 * len(table.starts) + 2
    assert set(traits.file_edges) <= {*table.starts, ROWS} and traits.file_edges[-1] == ROWS
    assert (table.stops - table.starts).max() <= traits.max_page_rows
    vectors, ends = np.arange(table.sizes.shape[1]), table.payloads + table.sizes
    for page in np.arange(len(table.starts))[:, None]:
        extents = table.cover(page, vectors, table.payloads[page], ends[page]).extents
        assert landed_bytes(extents).sum() <= traits.max_page_bytes
    assert traits.mappable == all(file.mappable for file in table.files)
    assert traits.encoded == (table.stored.sizes != table.sizes).any()
    assert traits.checksummed == all(file.adapter is None for file in table.stored.files)
    fillers = (file.filler(buffered(()).workspace) for file in table.files)
    assert traits.needs_python == any(fillers)
    with pytest.raises(dataclasses.FrozenInstanceError):
        traits.mappable = True


def test_a_table_leads_to_the_bytes_of_any_rows(made):
    ds, data = dense_part(made)
    if not data:
        pytest.skip("it has no dense field")
    names, wanted = list(data)[::-1], (np.array([5, 1190, 2990]), np.array([6, 1700, ROWS]))
    table = ds._source.table(*wanted, names)
    starts, stops, pages = cut(*wanted, table.starts)
    widths = np.array([data[name][:1].nbytes for name in names])
    lows = table.payloads[pages] + (starts - table.starts[pages])[:, None] * widths
    highs = lows + (stops - starts)[:, None] * widths
    extents, places, owners = table.cover(pages, np.arange(len(names)), lows, highs)
    assert (np.diff(owners) >= 0).all()
    landed = np.zeros(landed_bytes(extents).sum(), np.uint8)
    files = buffered(table.files)
    files.read(landed.ctypes.data, landed.nbytes, extents=extents, verify=True, threads=1)
    for start, stop, each in zip(starts, stops, places, strict=True):
        for name, place in zip(names, each, strict=True):
            expected = data[name][start:stop].tobytes()
            assert landed[place : place + len(expected)].tobytes() == expected


def test_indexing(made):
    ds, data = made
    assert (len(ds), ds.nbytes) == (ROWS, sum(map(nbytes_of, data.values())))
    picks = np.random.default_rng(0).integers(ROWS, size=99)
    for key in (slice(None), slice(701, 1999), slice(5, 5), picks, Y % 2 == 0):
        assert_same(ds[key], rows_of(data, key))
    assert_same(pickle.loads(pickle.dumps(ds))[picks], rows_of(data, picks))
    ds.verify()


def test_head_reads_the_starts_of_rows(made, tmp_path, monkeypatch, no_fsync):
    (ds, data), rows = made, [1000, 2999, 7]
    expected = repr(pager.write(tmp_path / "copy", rows_of(data, rows)).head())
    monkeypatch.setattr("pager.preview.cells._WHOLE_ROW_BYTES", 100)
    assert repr(ds.subset(rows).head()) == expected


def test_pages_and_batches_in_order(made, device, transport):
    ds, data = made
    assert_same(joined(ds.pages(device=device, transport=transport)), data)
    assert_same(joined(pager.Loader(ds, 170, device=device, transport=transport)), data)
    part = ds.subset(slice(333, 2777)).pages(device=device, transport=transport)
    assert_same(joined(part), rows_of(data, slice(333, 2777)))


@pytest.mark.parametrize("memory", [None, "400KiB", "64MiB"])
def test_epochs(made, device, shuffle, memory):
    ds, data = made
    with loader(ds, device=device, shuffle=shuffle, memory=memory) as batches:
        first, second = (checked_order(batches, data).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert (first != second) == bool(shuffle)
    assert first == order_of(loader(ds, device="cpu", shuffle=shuffle))


def test_views(made, device, shuffle):
    ds, data = made
    random = np.random.default_rng(1)
    for rows in (
        np.arange(451, 2900),
        np.flatnonzero(random.random(ROWS) < 0.4),
        random.integers(ROWS, size=900),
    ):
        order = checked_order(loader(ds.subset(rows), device=device, shuffle=shuffle), data)
        assert sorted(order) == sorted(rows)
    ds, data = dense_part(made)
    if not data:
        return
    if len(ds._source.gaps(list(data))):  # it has rows in a random order
        with pytest.warns(RuntimeWarning, match="none spans a gap"):
            assert len(ds.windows(4, stride=3)) == 0
        return
    starts = np.arange(0, ROWS - 3, 3)
    windows = rows_of(data, starts[:, None] + np.arange(4))
    order = checked_order(loader(ds.windows(4, stride=3), device=device, shuffle=shuffle), windows)
    assert sorted(order) == list(range(len(starts)))


def test_packed_rows(made, device, shuffle):
    ds, data = made
    if "tokens" not in data:
        pytest.skip("it has no ragged field")
    packed = ds.select("tokens").subset(slice(900, None)).pack(64, overlap=1, fill=7)
    want = concatenated(rows_of({"tokens": data["tokens"]}, slice(900, None)), 64, 1, 7)
    assert len(checked_order(loader(packed, device=device, shuffle=shuffle), want)) == len(packed)


def test_ranks_resume_on_other_ranks(made, shuffle):
    ds, data = made
    seen = []
    for rank in range(3):
        first = loader(ds, device="cpu", shuffle=shuffle, rank=rank, world_size=3)
        seen += checked_order(
            (batch for _, batch in zip(range(2), first, strict=False)), data
        ).tolist()
    for rank in range(2):
        second = loader(
            pickle.loads(pickle.dumps(ds)), device="cpu", shuffle=shuffle, rank=rank, world_size=2
        )
        second.load_state_dict(first.state_dict())
        seen += checked_order(second, data).tolist()
    assert sorted(seen) == list(range(ROWS))


def test_sub_tensors(made, device, shuffle):
    ds, data = dense_part(made)
    if not data:
        pytest.skip("it has no dense field")
    name = max(data, key=lambda name: data[name].ndim)
    values = sub_tensors(data[name][:400], [-1])
    along = ds.select(name).subset(slice(400)).along(name, -1)
    order = checked_order(loader(along, device=device, shuffle=shuffle), {name: values})
    assert sorted(order) == list(range(len(values)))


@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_views_without_rows(made, device, shuffle, memory):
    ds, data = dense_part(made)
    none = made[0].subset([])
    assert_same(none[:], rows_of(made[1], slice(0)))
    views = [none]
    if data:
        views += [ds.subset(slice(5, 5)).windows(3), none.along(next(iter(data)), [])]
    for view in views:
        assert list(loader(view, device=device, shuffle=shuffle, memory=memory)) == []
        assert list(view.pages(device=device, memory=memory)) == [] and view.nbytes == 0


@pytest.mark.parametrize("memory", [None, "100KiB"])
def test_lookups(made, device, memory):
    (ds, data), random = made, np.random.default_rng(2)
    hot = memory and random.permutation(ROWS)
    with pager.Lookup(ds, device=device, memory=memory, hot=hot) as lookup:
        for rows in (random.integers(ROWS, size=count) for count in (1, 2000, 40)):
            assert_same(lookup[rows], rows_of(data, rows))
