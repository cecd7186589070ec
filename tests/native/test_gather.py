"""The gather against NumPy: on the host, as a kernel on the host-only driver, and on a GPU."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support import random_array, sub_tensors

from pager.cuda.context import get_context
from pager.cuda.kernels import native_gpu
from pager.errors import CorruptionError
from pager.formats.dtypes import DTYPES
from pager.formats.schema import Field
from pager.native import _core
from pager.order.intervals import interval
from pager.order.reshaping import sub_tensors_of, windows_of
from pager.order.view import View
from pager.plan.columns import Columns
from pager.plan.layout import Layout

GUARD = 0xAB


class Machine:
    """Every array is an allocation of its own, so that the sanitizers know its bounds."""

    def __init__(self, gpu, xp):
        self.gpu, self.xp, self._alive = gpu, xp, []

    def put(self, array):
        self._alive.append(self.xp.array(np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
        return self._alive[-1].ctypes.data if self.xp is np else self._alive[-1].data.ptr

    def gather(self, layout, column, position, rows, want, lead=0, items=0):
        """Returns all of a target that had `lead` rows or `items` items already."""
        if not layout.fits_a_launch:
            index = 0 if layout.item_index is None else self.put(layout.item_index)
            layout.copies = self.put(np.concatenate([*layout.apart, layout.tables])), index
        target = self.put(np.full(want.nbytes, GUARD, np.uint8))
        natives = layout.in_slot(0), column.native(want.dtype)
        fence = _core.Fence(self.gpu)
        _core.gather([(*natives, position, rows, lead, [items])], [target], 0, (fence,))
        fence.cover_context()  # which the host-only driver takes for a synchronise
        result = self._alive[-1] if self.xp is np else self._alive[-1].get()
        return result.view(want.dtype).reshape(want.shape)


@pytest.fixture(params=["host", "lazy driver", pytest.param("cuda", marks=pytest.mark.gpu)])
def machine(request, driver):
    if request.param != "cuda":
        yield Machine(driver.table if request.param == "lazy driver" else None, np)
        return
    import cupy

    with cupy.cuda.using_allocator(None):
        yield Machine(native_gpu(get_context()), cupy)


def shuffled(layout, key=12345):
    order = np.arange(layout.rows)
    _core.permute(order, layout.rows, key)
    layout.shuffled, layout.key = layout.rows, key
    return order


def after_guard(lead, rows):
    guard = np.full(lead * rows[:1].nbytes, GUARD, np.uint8).view(rows.dtype)
    return np.concatenate([guard.reshape(lead, *rows.shape[1:]), rows])


def dense_layout(machine, source, view, edges, columns=()):
    width = source[:1].nbytes
    pairs = itertools.pairwise([*edges, len(source)])
    vectors = [[0, machine.put(source[low:high]) - low * width] for low, high in pairs]
    return Layout.of(view, np.array(edges), np.array(vectors), columns)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 20, 16, 512, 4099, 40_000])
@pytest.mark.parametrize("segments", [1, 30])
def test_rows_of_every_width(machine, width, segments):
    count, random = min(6000, 2_000_000 // width), np.random.default_rng(width)
    source = random_array((count, width), np.uint8)
    edges = [0, *np.sort(random.choice(count - 1, segments - 1, replace=False) + 1).tolist()]
    rows = np.flatnonzero(random.random(count) < 0.9) if segments > 1 else np.arange(count)
    layout = dense_layout(machine, source, View.of(*interval(0, count)).pick(rows), edges)
    column, numbers = Columns({"": Field("dense", source.dtype, (width,))}, "i")
    for shuffle in (False, True):
        picked = (rows[shuffled(layout)] if shuffle else rows)[3:-2]
        for each, values in ((column, source[picked]), (numbers, picked.astype(np.int32))):
            want = after_guard(5, values)
            got = machine.gather(layout, each, 3, len(picked), want, lead=5)
            assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize("target", ["uint16", "int64"])
@pytest.mark.parametrize(
    "windows", [[(2, 1)], [(65, 64)], [(5000, 977)], [(7, 9), (3, 2)]], ids=str
)
def test_windows_across_segments(machine, windows, target):
    source = random_array((20_000,), np.uint16)
    view, values = View.of(*interval(0, len(source))), source.astype(target)
    for length, stride in windows:
        view = windows_of(view, length, stride)
        values = values[np.arange(0, len(values) - length + 1, stride)[:, None] + np.arange(length)]
    layout = dense_layout(machine, source, view, [0, 1, 2, 700, 701, 9000, 19_990])
    (column,) = Columns({"": Field("dense", source.dtype, ())})
    for shuffle in (False, True):
        want = after_guard(1, values[shuffled(layout)] if shuffle else values)
        assert np.array_equal(machine.gather(layout, column, 0, view.rows, want, lead=1), want)


@pytest.mark.parametrize(("dtype", "target"), [("u1", "u1"), ("u4", "u4"), ("u2", "f8")])
@pytest.mark.parametrize("shape", [(3, 5, 4), (2, 6000, 3), (300, 2, 16)], ids=str)
def test_sub_tensors(machine, shape, dtype, target):
    source = random_array((7, *shape), dtype)
    fields = {"": Field("dense", source.dtype, shape)}
    windows = np.stack([source[row : row + 2] for row in range(0, 6, 2)]).astype(target)
    for kept in ((), (1,), (2,), (3,), (0, 2), (1, 3), (2, 3), (0, 1, 3)):
        view = sub_tensors_of(windows_of(View.of(*interval(0, 7)), 2, 2), fields, "", kept)
        values = sub_tensors(windows, [axis + 1 for axis in kept])
        layout = dense_layout(machine, source, view, [0, 1, 4], columns := Columns(fields))
        for shuffle in (False, True):
            want = after_guard(1, (values[shuffled(layout)] if shuffle else values)[1:])
            got = machine.gather(layout, columns[0], 1, view.rows - 1, want, lead=1)
            assert np.array_equal(got, want), kept


@pytest.mark.parametrize(("shape", "target"), [((), "uint8"), ((3,), "float32"), ((48,), "uint8")])
def test_ragged_rows(machine, shape, target):
    lengths = np.random.default_rng(0).integers(9, size=4000)
    lengths[[0, 1, 3999]], lengths[100:1700], lengths[2000] = 0, 0, 9000
    offsets = np.append(0, lengths.cumsum())
    values = random_array((offsets[-1], *shape), np.uint8)
    columns = Columns({"": Field("ragged", values.dtype, (None, *shape))})
    vectors = [
        [0, offsets.ctypes.data, low, high, machine.put(values[low:high]) - low * columns[1].width]
        for low, high in itertools.pairwise(offsets[[0, 1800, 4000]].tolist())
    ]
    layout = Layout.of(View.of(*interval(0, 4000)), np.array([0, 1800]), np.array(vectors))
    for shuffle in (False, True):
        order = (shuffled(layout) if shuffle else np.arange(4000))[1:]
        layout.measure(columns, ())
        items = np.concatenate([values[offsets[row] : offsets[row + 1]] for row in order])
        want = after_guard(7, items.astype(target))
        got = machine.gather(layout, columns[1], 1, 3999, want, lead=2, items=7)
        assert got.tobytes() == want.tobytes()
        want = after_guard(2, np.append(0, lengths[order].cumsum()) + 7)
        assert np.array_equal(machine.gather(layout, columns[0], 1, 3999, want, 2, 7), want)


@pytest.mark.parametrize("runs", [1, 12, 900])
@pytest.mark.parametrize(("skipped", "dropped"), [(0, 0), (0.01, 0.001), (0.5, 0.45)])
@pytest.mark.parametrize("items", [1 << 20, 1 << 29, 1 << 30, 1 << 39])
def test_the_item_index_of_a_window_whose_runs_cross_segments(runs, skipped, dropped, items):
    """The most items whose rows get words of their own here are 2^29 - 1."""
    rng, total = np.random.default_rng(runs), 150_000
    offsets = np.append(0, rng.integers(9, size=total).cumsum())
    offsets[total // 2 :] += items - 1 - offsets[-1]
    bounds = (
        np.sort(rng.choice(total, 2 * runs, replace=False)) if runs > 1 else np.array([5, total])
    )
    edges = np.unique([0, 60_000, 60_001, 60_002, *rng.integers(total, size=20)])
    vectors = np.array([[0, offsets.ctypes.data, 0, offsets[-1], 0]] * len(edges))
    layout = Layout.of(View.of(bounds[::2], bounds[1::2]), edges, vectors)
    columns = Columns({"x": Field("ragged", np.dtype(np.uint8), (None,))})
    rows = np.concatenate([np.arange(*pair) for pair in bounds.reshape(-1, 2)])
    skipped, dropped = int(skipped * len(rows)), int(dropped * len(rows))
    rows = rows[shuffled(layout)][skipped : len(rows) - dropped]
    layout.first, layout.rows = skipped, len(rows)
    layout.measure(columns, ())
    ((before, places),) = layout.item_index
    assert np.array_equal(np.diff(before), np.diff(offsets)[rows])
    segments = edges.searchsorted(rows, "right") - 1
    assert np.array_equal(places[:-1], (segments << _core.PLACE_BITS) + offsets[rows])

    for at, wrong in itertools.product((0, 1), (-1, items, -(2**63), 2**63 - 1)):
        right, offsets[rows[0] + at] = offsets[rows[0] + at], wrong
        with pytest.raises(CorruptionError, match=f"at row {rows[0]}$"):
            layout.measure(columns, ())
        offsets[rows[0] + at] = right


def cast(machine, values, target):
    layout = dense_layout(machine, values, View.of(*interval(0, len(values))), [0])
    (column,) = Columns({"": Field("dense", values.dtype, ())})
    return machine.gather(layout, column, 0, len(values), np.empty(len(values), target))


def cast_inputs(dtype):
    """All values of a small type; otherwise random ones, and those at the other types' limits."""
    if dtype.itemsize <= 2 and dtype != np.bool_:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    halves = np.arange(0, 65536, 7, np.uint16).view(np.float16).astype(np.float32)
    edges = np.append(halves, [sign * 2.0**power for sign in (1, -1) for power in range(-135, 65)])
    return np.concatenate([random_array((3000,), dtype), edges.astype(np.float32).astype(dtype)])


@pytest.mark.parametrize("source", DTYPES)
def test_casts_agree_with_numpy(machine, source):
    with np.errstate(all="ignore"):
        values = cast_inputs(DTYPES[source])
        small = "float" in source and values.itemsize <= 2
        exact = values.astype(np.float32) if small else values
        for name, dtype in DTYPES.items():
            if name in (source, "float8_e8m0fnu") or ("complex" in source and dtype.kind != "c"):
                continue
            given = exact
            if dtype.kind in "iu" and exact.dtype.kind == "f":  # elsewhere NumPy's is undefined
                info = np.iinfo(dtype)
                given = exact[(exact.astype(float) >= info.min) & (exact.astype(float) < info.max)]
            elif hasattr(ml_dtypes, name):  # ml_dtypes rounds twice, by way of float32
                given = exact[~(np.abs(exact.astype(np.float32) - exact.astype(float)) > 0)]
            got, want = cast(machine, given.astype(values.dtype), dtype), given.astype(dtype)
            if dtype.kind not in "biuc":
                got, want = got.astype(np.float64), want.astype(np.float64)
                assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all(), name
            assert np.array_equal(got, want, equal_nan=True), name


def test_floats_beyond_an_integers_range_stop_at_its_ends(machine):
    values = np.array([np.nan, np.inf, -np.inf, 300.7, -0.9, 2.0**63, -128.5])
    assert cast(machine, values, np.int8).tolist() == [0, 127, -128, 127, 0, 127, -128]
    assert cast(machine, values, np.uint8).tolist() == [0, 255, 0, 255, 0, 255, 0]
    assert cast(machine, values, np.int64)[[1, 2, 5]].tolist() == [2**63 - 1, -(2**63), 2**63 - 1]


def test_a_position_beyond_32_bits(machine):
    count = 10**15 + 7
    layout = Layout.of(View.of(*interval(0, count)), np.array([0]), np.array([[0]]))
    layout.first, layout.shuffled, layout.key = count - 500, count, 2**64 - 5
    want = np.arange(count - 500, count)
    _core.permute(want, count, layout.key)
    assert np.array_equal(machine.gather(layout, Columns({}, "i")[0], 0, 500, want), want)
