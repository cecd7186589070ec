"""`Lookup` against NumPy. tests/sources/test_conformance.py has it over every kind of source."""

import contextlib
import functools
import os
import pickle
import threading

import numpy as np
import pytest
from lazy_device import LazyDevice, OnLazyDevice, eventually
from support import (
    assert_same,
    data_files,
    flip,
    offset_of_row,
    pump_threads,
    rows_of,
    run_python,
    sample,
    saved,
    sub_tensors,
)

import pager
from pager import linux
from pager.row_numbers import on_host

RANDOM = np.random.default_rng(0)
HOT = RANDOM.integers(3000, size=900)


def keys(rows):
    random = np.random.default_rng(rows)
    return [random.integers(rows, size=count) for count in (1, 256, 9000)] + [np.arange(rows), []]


@pytest.fixture
def picking(monkeypatch):
    """A function that looks rows up until the GPU picks them by itself."""
    picks, real = [], pager.native._core.pick
    monkeypatch.setattr(pager.native._core, "pick", lambda *a: picks.append(real(*a)) or picks[-1])

    def wait(lookup):
        picks.clear()
        eventually(lambda: lookup[[0]] and any(picks))
        return picks

    return wait


@pytest.mark.parametrize(
    ("memory", "hot"),
    [(None, None), ("60KiB", None), ("60KiB", HOT), ("9MiB", HOT), (0, HOT), (1, None)],
)
def test_every_kind_of_field(mixed_ds, mixed, device, memory, hot):
    with pager.Lookup(mixed_ds, device=device, memory=memory, hot=hot) as lookup:
        batches = [(key, lookup[key]) for key in keys(3000)]
        assert len(lookup) == 3000 and lookup.stats.rows == 12_257
        assert lookup.stats.kept_bytes <= pager.sizes.parse_size(memory or 0, "memory")
    for key, batch in batches:
        assert_same(batch, rows_of(mixed, np.array(key, int)))


@pytest.mark.parametrize("dtypes", [None, {"odd": "float32", "y": "int16"}])
@pytest.mark.parametrize(("memory", "hot"), [(None, None), ("60KiB", None), ("60KiB", HOT)])
@pytest.mark.parametrize(
    "rows",
    [slice(None), slice(1000, 4500), RANDOM.integers(5000, size=3000)],
    ids=["all", "range", "some"],
)
def test_rows_that_the_gpu_picks(ds, data, pinning, picking, rows, memory, hot, dtypes):
    data = {
        name: value[rows].astype((dtypes or {}).get(name, value.dtype))
        for name, value in data.items()
    }
    with pager.Lookup(
        ds.subset(rows), device="cuda", memory=memory, hot=hot, dtypes=dtypes
    ) as lookup:
        picks = picking(lookup)
        for key in keys(len(lookup)):
            assert_same(lookup[key], rows_of(data, np.array(key, int)))
        assert picks[-5:] == [True] * 5 and lookup.stats.pinned_bytes >= ds.nbytes // 2
    assert lookup.stats.pinned_bytes == 0


def numbers_on_the_gpu(pinning, framework, key):
    if pinning is LazyDevice:
        return key.view(OnLazyDevice)
    place = {"device": "cuda"} if framework == "torch" else {}
    return pytest.importorskip(framework).asarray(key, **place)


@pytest.mark.parametrize("framework", ["cupy", "torch"])
@pytest.mark.parametrize(
    ("rows", "options", "stay"),
    [
        (slice(None), {}, True),
        (slice(1000, 4500), {"dtypes": {"odd": "float32"}}, True),
        (slice(None), {"memory": "60KiB", "hot": HOT}, False),
        (RANDOM.integers(5000, size=3000), {}, False),
    ],
    ids=["all", "range", "kept", "some"],
)
def test_numbers_stay_on_the_gpu(
    ds, data, pinning, picking, monkeypatch, framework, rows, options, stay
):
    on_gpu = functools.partial(numbers_on_the_gpu, pinning, framework)
    dtypes, brought = options.get("dtypes", {}), []
    data = {name: value[rows].astype(dtypes.get(name, value.dtype)) for name, value in data.items()}
    sink = None if pinning is LazyDevice else framework
    with pager.Lookup(ds.subset(rows), device="cuda", framework=sink, **options) as lookup:
        picking(lookup)
        monkeypatch.setattr(
            pager.lookup, "on_host", lambda key: brought.append(key) or on_host(key)
        )
        key, before = np.random.default_rng(0).integers(len(lookup), size=20_000), lookup.stats.rows
        key[:4] = 0, len(lookup) - 1, -1, -len(lookup)
        for count in (20_000, 256, 1):
            assert_same(lookup[on_gpu(key[:count])], rows_of(data, key[:count]))
        assert_same(lookup[on_gpu(key.astype(np.int32))[::2]], rows_of(data, key[::2]))
        assert (len(brought), lookup.stats.rows - before) == (0 if stay else 4, 30_257)
        assert lookup.stats.limit == "link"
        for other in (key[:0], key[:9].astype(np.int16), key[:2].astype(np.uint8)):
            assert_same(lookup[on_gpu(other)], rows_of(data, other))
        for wrong in (len(lookup), -len(lookup) - 1, 2**63 - 1, -(2**63), 2**32):
            for count in (20_000, 8):
                with pytest.raises(IndexError, match=f"row {wrong} is out"):
                    lookup[on_gpu(np.append(key[:count], wrong))]
        before = len(brought)
        assert_same(lookup[on_gpu(key)], rows_of(data, key))
        assert len(brought) - before == (not stay)
    with pytest.raises(ValueError, match="closed"):
        lookup[on_gpu(key * 0)]


def test_numbers_go_by_the_host_if_no_more_can_be_pinned(ds, data, pinning, picking, monkeypatch):
    def refuse(self, nbytes):
        raise pager.DeviceError("cannot pin")

    with pager.Lookup(ds, device="cuda") as lookup:
        picking(lookup)
        monkeypatch.setattr(type(lookup._readers[0]._direct._device), "allocate_pinned", refuse)
        key = RANDOM.integers(len(ds), size=500)
        assert_same(lookup[numbers_on_the_gpu(pinning, "cupy", key)], rows_of(data, key))


@pytest.mark.gpu
def test_numbers_are_read_behind_the_work_that_makes_them(ds, data, picking):
    torch = pytest.importorskip("torch")
    key = RANDOM.integers(len(ds), size=500)
    with pager.Lookup(ds, device="cuda", framework="torch") as lookup:
        picking(lookup)
        for wrong in (0, len(ds), 0):
            with torch.cuda.stream(torch.cuda.Stream()):
                numbers = torch.asarray(key, device="cuda")
                made = torch.zeros_like(numbers)
                torch.cuda._sleep(50_000_000)
                made += numbers + wrong
                with pytest.raises(IndexError) if wrong else contextlib.nullcontext():
                    assert_same(lookup[made], rows_of(data, key))


@pytest.mark.parametrize("fields", [["x", "y"], ["tokens", "sparse"]])
def test_the_most_wanted_rows_are_read_once(mixed_ds, mixed, device, fields):
    ds, data = mixed_ds.select(fields), {name: mixed[name] for name in fields}
    lookup = pager.Lookup(ds, device=device, memory="40KiB", hot=np.r_[2500:2600, 2550, 1:900])
    lookup[[0]]
    before, wanted = lookup.stats.bytes_read, RANDOM.integers(2500, 2600, size=500)
    assert_same(lookup[wanted], rows_of(data, wanted))
    assert lookup.stats.bytes_read == before and 20 << 10 < lookup.stats.kept_bytes <= 40 << 10
    assert_same(lookup[[2999]], rows_of(data, [2999]))
    assert lookup.stats.bytes_read > before


def test_views(ds, data, device):
    windows = rows_of(data, np.arange(0, 4997, 2)[:, None] + np.arange(4))
    along = {"x": sub_tensors(windows["x"], [1])}
    for view, values in (
        (ds.windows(4, stride=2), windows),
        (ds.select("x").windows(4, stride=2).along("x", 1), along),
    ):
        for memory in (None, "50KiB"):
            key = RANDOM.integers(len(view), size=700)
            assert_same(pager.Lookup(view, device=device, memory=memory)[key], rows_of(values, key))


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "u8"])
def test_row_numbers_of_any_type(ds, data, dtype):
    lookup, key = pager.Lookup(ds, device="cpu"), np.arange(120, dtype=dtype)[::-3]
    assert_same(lookup[key], rows_of(data, key))
    assert_same(lookup[[-1, 0, -5000]], rows_of(data, [4999, 0, 0]))
    assert_same(lookup[range(5, 9)], rows_of(data, slice(5, 9)))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks(path, device, framework):
    library = pytest.importorskip({"jax": "jax.numpy"}.get(framework, framework))
    data = {
        "x": sample(500)["x"],
        "r": pager.Ragged(np.arange(1000, dtype="i4"), np.arange(501) * 2),
    }
    ds = pager.write(path, data)
    options = {"device": device} if framework == "torch" else {}
    rows = library.asarray([499, 3, 3], **options)
    with pager.Lookup(ds.select("x"), device=device, framework=framework) as lookup:
        for _ in range(50):
            assert type(lookup[rows]["x"]) is type(rows)
            assert_same(lookup[rows], {"x": data["x"][[499, 3, 3]]})
    lookup = pager.Lookup(ds, device=device, framework=framework)
    assert lookup[rows]["r"].values.tolist() == [998, 999, 6, 7, 6, 7]
    assert lookup[rows[:0]]["r"].offsets.tolist() == [0]


@pytest.mark.gpu
def test_row_numbers_and_batches_follow_the_current_stream(ds, data, picking):
    import cupy

    with pager.Lookup(ds) as lookup, cupy.cuda.Stream(non_blocking=True):
        picking(lookup)
        slow = cupy.ones((4096, 4096), np.float32)
        for start in range(20):
            rows = (slow @ slow)[0].astype(np.int64) - 4096 + cupy.arange(4096) + start
            assert int(lookup[rows]["y"].sum()) == data["y"][start : start + 4096].sum()


@pytest.mark.parametrize(
    ("key", "error"),
    [
        ([5000], IndexError),
        ([3, -5001], IndexError),
        (np.array([2**63], np.uint64), IndexError),
        ([2**70], IndexError),
        ((1, 2), TypeError),
        ([1.0], TypeError),
        ([True], TypeError),
        ([[1]], TypeError),
        (3, TypeError),
        ("x", TypeError),
        (slice(3), TypeError),
    ],
    ids=str,
)
def test_bad_rows_are_refused_and_the_lookup_goes_on(ds, data, device, key, error):
    lookup = pager.Lookup(ds, device=device)
    with pytest.raises(error):
        lookup[key]
    with pytest.raises(error):
        pager.Lookup(ds, memory="1MiB", hot=key)
    assert_same(lookup[[1]], rows_of(data, [1]))


def test_bad_arguments(ds):
    with pytest.raises(ValueError, match="needs memory="):
        pager.Lookup(ds, hot=[1])
    with pytest.raises(TypeError, match="must be a Dataset"):
        pager.Lookup(np.arange(3))
    with pytest.raises(TypeError, match="not iterable"):
        iter(pager.Lookup(ds))
    with pytest.raises(IndexError, match="0 rows"):
        pager.Lookup(ds.subset([]), memory="1MiB")[[0]]
    assert pager.Lookup(ds.subset([]), memory="1MiB", device="cpu")[[]]["y"].shape == (0,)


@pytest.mark.parametrize("memory", [None, "9MiB"])
def test_damage_is_found_before_its_first_use(ds, path, data, device, memory):
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, 4000))
    lookup = pager.Lookup(ds, device=device, memory=memory, hot=memory and [1, 2])
    for _ in range(30):
        assert_same(lookup[[1, 100]], rows_of(data, [1, 100]))
        with pytest.raises(pager.CorruptionError, match="checksum"):
            lookup[[1, 4000]]
    assert len(pager.Lookup(ds, device=device, verify=False)[[4000]]["x"]) == 1


def test_a_file_that_changes_under_the_gpu(tmp_path, data, pinning, picking):
    lookup = pager.Lookup(pager.open(file := saved(tmp_path, data["x"])), device="cuda")
    picking(lookup)
    os.utime(file, ns=(0, 1))
    with pytest.raises(pager.CorruptionError, match="changed"):
        lookup[[1]]
    lookup.close()


def test_a_file_cut_short(ds, path, device):
    lookup = pager.Lookup(ds, device=device)
    lookup[[4999]]
    os.truncate(data_files(path)[0], 8192)
    with pytest.raises(pager.CorruptionError, match="cut short"):
        lookup[[4999]]


def test_the_host_takes_over_under_pressure(ds, data, pinning, picking, monkeypatch):
    with pager.Lookup(ds, device="cuda", memory="60KiB", hot=HOT) as lookup:
        picking(lookup)
        with monkeypatch.context() as patch:
            patch.setattr(linux, "available_ram", lambda: ds.nbytes)
            for _ in range(50):
                assert_same(lookup[HOT + 9], rows_of(data, HOT + 9))
            eventually(lambda: lookup.stats.pinned_bytes == 0)
        picking(lookup)
        assert_same(lookup[HOT + 9], rows_of(data, HOT + 9))


def test_threads_copies_and_closing(ds, data, device):
    before, lookup, same = pump_threads(), pager.Lookup(ds, device=device), []
    assert pump_threads() == before

    def look():
        for key in keys(5000) * 5:
            assert_same(lookup[key], rows_of(data, np.array(key, int)))
        same.append(True)

    threads = [threading.Thread(target=look) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    copy = pickle.loads(pickle.dumps(lookup))
    lookup.close()
    assert same == [True] * 3 and pump_threads() == before
    with pytest.raises(ValueError, match="closed"):
        lookup[[1]]
    assert_same(copy[[7]], rows_of(data, [7]))


def test_a_forked_child_starts_its_own(ds, path):
    code = """
        import os, sys, pager
        lookup = pager.Lookup(pager.open(sys.argv[1]), device="cpu", memory="50KiB")
        assert lookup[[3]]["y"] == 3
        if not (pid := os.fork()):
            os._exit(int(lookup[[4, 4000]]["y"].tolist() != [4, 4000]))
        assert os.waitpid(pid, 0)[1] == 0 and lookup[[5]]["y"] == 5
    """
    run_python(code, path)
