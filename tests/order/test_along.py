"""`Dataset.along` against NumPy."""

import contextlib
import itertools
import pickle
import warnings

import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import (
    assert_same,
    checked_order,
    flip,
    joined,
    order_of,
    ragged_sample,
    random_array,
    rows_of,
    saved,
    sparse_sample,
    sub_tensors,
)

import pager

ALL_DIMS = [dims for count in range(4) for dims in itertools.combinations((1, 2, 3), count)]


def weather(times=40, shape=(3, 10, 12)):
    values = np.random.default_rng(0).integers(1000, size=(times, *shape)).astype(np.float32)
    return {"t": values, "time": np.arange(times), "uv": random_array((times, 2, 3), np.uint8)}


def along(data, name, dims):
    chosen = sub_tensors(data[name], dims)
    times = len(data[name])
    return rows_of(data, np.arange(times).repeat(len(chosen) // max(times, 1))) | {name: chosen}


def check_loader(view, expected, shuffle, batch_size=50, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*mixes poorly")
        loader = pager.Loader(view, batch_size, shuffle=shuffle, index="i", **options)
    for _ in range(1 + ("memory" in options)):
        order = checked_order(loader, expected).tolist()
        assert sorted(order) == list(range(len(view)))
        assert (order == sorted(order)) == (not shuffle)
    return loader


@pytest.mark.parametrize("dims", ALL_DIMS, ids=str)
@pytest.mark.parametrize("compression", [None, "auto"])
def test_every_choice_of_axes(path, device, shuffle, dims, compression):
    data = weather() | {"tokens": ragged_sample(40, longest=30), "sparse": sparse_sample(40)}
    ds = pager.write(path, data, page_bytes="16KiB", compression=compression)
    view, expected = ds.along("t", dims), along(data, "t", dims)
    assert view.fields["t"].shape == expected["t"].shape[1:]
    assert view.fields["uv"].shape == (2, 3) and view.fields["tokens"] == ds.fields["tokens"]
    assert view.nbytes == pager.write(path.with_name("copy"), expected).nbytes
    check_loader(view, expected, shuffle, 700, device=device, shuffle_bytes="40KiB")
    if not shuffle:
        assert_same(view[:], expected)
        assert_same(view[[-1, 5, 5, 0]], rows_of(expected, [-1, 5, 5, 0]))
        assert_same(joined(view.pages(device=device)), expected)


def test_rows_come_in_the_order_of_tad(path):
    values = weather()["t"]
    described = pager.tad(values.shape, (-1, 1, 1))
    rows = pager.write(path, values).along("data", (-1, 1, 1))[:]["data"]
    assert rows.shape == (len(described), *described.shape)
    assert np.array_equal(rows[:, 0, 0], values.ravel()[described.offsets])


@pytest.mark.parametrize("dims", [(1,), (2,), (1, 3)], ids=str)
@pytest.mark.parametrize("shape", [(3, 37, 700, 11), (900, 5, 3, 2), (2, 140_000, 2, 3)], ids=str)
def test_the_host_cuts_rows_anywhere(path, shape, dims):
    values = random_array(shape, np.uint16)
    view = pager.write(path, values, page_bytes="1MiB").along("data", dims)
    mask = np.random.default_rng(0).random(len(view)) < 0.99
    assert_same(view[mask], {"data": sub_tensors(values, dims)[mask]})
    assert_same(joined(view.pages(device="cpu")), {"data": sub_tensors(values, dims)})


def sources(folder, values):
    yield saved(folder, values)
    yield saved(folder, np.asfortranarray(values), "fortran.npy")
    yield saved(folder, values.astype(">f4"), "big.npy")
    yield [saved(folder, values[:13], "1.npy"), saved(folder, values[13:], "2.npy")]
    for number, (chunks, compressors) in enumerate(
        [((3, 3, 10, 12), None), ((2, 2, 4, 5), "auto")]
    ):
        store = folder / f"{number}.zarr"
        zarr.create_array(store, data=values, chunks=chunks, compressors=compressors)
        yield store


@pytest.mark.parametrize("dims", [(2, 3), (1,), (1, 3)], ids=str)
def test_every_source(tmp_path, device, shuffle, dims):
    values = weather()["t"]
    kept = np.r_[2:9, 20:39]
    for source in sources(tmp_path, values):
        view = pager.open(source).subset(kept).along("data", dims)
        expected = {"data": sub_tensors(values[kept], dims)}
        check_loader(view, expected, shuffle, device=device, shuffle_bytes="12KiB")
        assert_same(joined(view.pages(device=device)), expected)


@pytest.mark.parametrize("dims", [(2, 3), (1,)], ids=str)
@pytest.mark.parametrize("memory", ["600KiB", "16MiB"])
@pytest.mark.full
def test_transports_and_budgets(path, device, transport, shuffle, dims, memory):
    data = weather(100, (5, 20, 24))
    view = pager.write(path, data, page_bytes="64KiB").along("t", dims)
    options = {"transport": transport, "memory": memory, "shuffle_bytes": "200KiB"}
    loader = check_loader(view, along(data, "t", dims), shuffle, 90, device=device, **options)
    assert 0 < loader.stats.arena_bytes <= pager.sizes.parse_size(memory, "")


STEPS = st.one_of(
    st.tuples(st.just("along"), st.sampled_from(["t", "uv"]), st.integers(0, 1 << 8)),
    st.tuples(st.just("along"), st.just("t"), st.integers(0, 1 << 8)),
    st.tuples(st.just("slice"), st.integers(0, 7), st.sampled_from([1, 1, 2, -1])),
    st.tuples(st.just("mask"), st.integers(0, 9), st.sampled_from([0.5, 0.95])),
    st.tuples(st.just("windows"), st.integers(1, 3), st.integers(1, 4)),
)


@given(st.lists(STEPS, min_size=2, max_size=6), st.sampled_from([False, True, "full"]))
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_it_composes_with_all_views(path, device, steps, shuffle):
    data = weather(23, (2, 3, 4))
    view = pager.open(path) if path.exists() else pager.write(path, data, page_bytes=600)
    numbers, opens = np.arange(23), np.arange(23) == 0  # a gap lies before each row that opens
    for kind, first, second in steps:
        if kind == "along":
            dims = [axis for axis in range(1, data[first].ndim) if second >> axis & 1]
            view, data = view.along(first, dims), along(data, first, dims)
            opens = np.outer(opens, np.arange(len(view) // max(len(opens), 1)) == 0).ravel()
            numbers = np.arange(len(view))
        elif kind == "windows":
            edges = [*np.flatnonzero(opens), len(opens)]
            runs = [np.arange(a, b - first + 1, second) for a, b in itertools.pairwise(edges)]
            starts = np.concatenate([np.arange(0), *runs])
            view = view.windows(first, stride=second)
            data = rows_of(data, starts[:, None] + np.arange(first))
            numbers, opens = np.arange(len(starts)), np.isin(starts, edges)
        else:
            mask = np.random.default_rng(first).random(len(view)) < second
            key = mask if kind == "mask" else slice(first, None, second)
            rows = np.arange(len(view))[key]
            view, data, numbers = view.subset(key), rows_of(data, rows), numbers[rows]
            opens = opens[rows] | (np.diff(rows, prepend=-2) != 1)
    assert_same(view[:], data)
    assert view.nbytes == sum(array.nbytes for array in data.values())
    if len(view):
        assert_same(joined(view.select(["uv"]).pages(device=device)), {"uv": data["uv"]})
        with warnings.catch_warnings(action="ignore"):
            loader = pager.Loader(
                view, 99, shuffle=shuffle, shuffle_bytes="2KiB", index="i", device=device
            )
        got = joined(loader)
        order, sorter = got.pop("i"), numbers.argsort()
        assert sorted(order) == sorted(numbers)
        assert_same(got, rows_of(data, sorter[numbers.searchsorted(order, sorter=sorter)]))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("dims", "most"), [((2, 3), 1.15), ((1,), 1.1), ((2,), 1.1)], ids=str)
@pytest.mark.parametrize("shape", [(600, 4, 16, 64), (60, 8, 64, 80)], ids=str)
def test_each_byte_is_read_about_once(path, device, shuffle, dims, most, shape):
    ds = pager.write(path, random_array(shape, np.float32), page_bytes="400KiB")
    read = 0
    for rank in range(2):
        options = {"shuffle_bytes": "3MiB", "rank": rank, "world_size": 2, "device": device}
        with warnings.catch_warnings(action="ignore"):
            loader = pager.Loader(ds.along("data", dims), 500, shuffle=shuffle, **options)
        assert sum(len(batch["data"]) for batch in loader) == len(loader.dataset) // 2
        read += loader.stats.bytes_read
    assert ds.nbytes <= read <= most * ds.nbytes


def test_strided_sub_tensors_are_gathered_on_the_device(path, device):
    """The stored rows travel, and not their far larger repeats."""
    data = weather(200, (4, 16, 16)) | {"wide": random_array((200, 1024), np.uint8)}
    ds = pager.write(path, data)
    loader = check_loader(ds.along("t", 1), along(data, "t", [1]), True, 9000, device=device)
    assert loader.stats.bytes_transferred < 1.1 * ds.nbytes < loader.dataset.nbytes / 40


def test_maps_mix_within_large_rows_and_columns_warn(path):
    ds = pager.write(path, np.zeros((24, 32, 64, 64), np.float32))
    options = {"shuffle": True, "shuffle_bytes": "2MiB", "index": "i", "device": "cpu"}
    with warnings.catch_warnings(action="error"):
        first = next(iter(pager.Loader(ds.along("data", (2, 3)), 128, **options)))
    assert len(set(first["i"] // 32)) > 12  # the window has the size of 4 rows
    with pytest.warns(RuntimeWarning, match="4,096 sub-tensors each.* only 4 of them"):
        pager.Loader(ds.along("data", 1), 128, **options)


def test_each_chunk_is_decoded_once(tmp_path, monkeypatch):
    values = weather(40, (8, 64, 64))["t"]
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(1, 8, 64, 64))
    view = pager.open(tmp_path / "a.zarr").along("data", (2, 3))
    kind, places = pager.formats.outside.zarr.chunks._LocalArray, []
    decode = kind.decode
    monkeypatch.setattr(kind, "decode", lambda s, at, out: places.append(at) or decode(s, at, out))
    expected = {"data": sub_tensors(values, (2, 3))}
    check_loader(view, expected, True, device="cpu", shuffle_bytes="2560KiB")
    assert len(places) == 40


def test_resuming_casts_and_pickles(path, shuffle):
    data = weather()
    ds = pager.write(path, data)
    options = {"shuffle": shuffle, "index": "i", "device": "cpu", "dtypes": {"t": "int16"}}
    loader = pager.Loader(ds.along("t", 2), 100, **options)
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    assert_same({"t": first["t"]}, {"t": sub_tensors(data["t"], [2])[first["i"]].astype("i2")})
    resumed = pager.Loader(pickle.loads(pickle.dumps(ds.along("t", [-2]))), 100, **options)
    resumed.load_state_dict(state)
    assert order_of(resumed) == order_of(batches)

    square = pager.write(path.with_name("square"), weather(shape=(4, 4, 4)))
    state = pager.Loader(square.along("t", 1), 9).state_dict()
    with pytest.raises(ValueError, match="other data"):
        pager.Loader(square.along("t", 2), 9).load_state_dict(state)


def test_a_damaged_byte_is_never_handed_out(path, device, shuffle):
    data = weather()
    view = pager.write(path, data).along("t", 1)
    (file,) = path.glob("*.pages")
    flip(file, file.read_bytes().index(data["t"][30].tobytes()))
    with pytest.raises(pager.CorruptionError):
        list(pager.Loader(view, 100, shuffle=shuffle, device=device))
    with pytest.raises(pager.CorruptionError):
        view[30 * 120]


def test_empty_axes_and_exports(path):
    ds = pager.write(path, {"none": np.zeros((5, 0, 3)), "x": np.arange(30).reshape(5, 2, 3)})
    assert ds.along("none", 2)[:]["none"].shape == (0, 3)
    assert list(pager.Loader(ds.along("none", 2), 4, shuffle=True)) == []
    assert joined(pager.Loader(ds.along("none", 1), 4))["none"].shape == (15, 0)
    assert len(ds.subset([]).along("x", 1)) == 0
    ds.along("x", 1).to_zarr(path.with_name("a.zarr"))
    copy = pager.convert(ds.along("x", 1), path.with_name("copy"))
    for each in (copy, pager.open(path.with_name("a.zarr"))):
        assert each[:]["x"][:4].tolist() == [[0, 3], [1, 4], [2, 5], [6, 9]]


@pytest.mark.parametrize(
    ("field", "dims", "error", "message"),
    [
        ("x", (0, 1), ValueError, "axis 0, which is the rows.* every page"),
        ("x", -2, ValueError, "axis 0"),
        ("x", 2, ValueError, r"axis 2.* out of range .*\(3000, 32\)"),
        ("x", -3, ValueError, "out of range"),
        ("x", 1.0, TypeError, "dims must be integers"),
        ("x", "1", TypeError, "dims must be integers"),
        ("z", 1, ValueError, "no field 'z'"),
        (["x"], 1, TypeError, "one field"),
        ("tokens", 1, ValueError, "'tokens' is ragged"),
    ],
)
def test_bad_arguments(mixed_ds, field, dims, error, message):
    with pytest.raises(error, match=message):
        mixed_ds.along(field, dims)


def test_the_limit_of_levels(ds, data):
    with contextlib.suppress(ValueError):
        for levels in itertools.count():  # noqa: B007
            ds = ds.along("x", 1)
    assert levels == 13
    assert_same(ds[:], data)
