"""`pager.tad` and its cache."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_python, sub_tensors, to_host

import pager
from pager.subtensors import TadCache


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(pager.subtensors, "tad_cache", fresh := TadCache())
    return fresh


def places(described):
    """Of every element of every sub-tensor."""
    within = np.tensordot(described.strides, np.indices(described.shape), 1).astype(np.int64)
    return np.add.outer(described.offsets, within)


@given(st.lists(st.integers(0, 4), max_size=5), st.data())
@settings(max_examples=300)
def test_it_agrees_with_numpy(shape, data):
    ndim = len(shape)
    dims = data.draw(st.lists(st.integers(-ndim, ndim - 1), max_size=7)) if ndim else []
    strides = data.draw(st.none() | st.lists(st.integers(-50, 50), min_size=ndim, max_size=ndim))
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if strides:
        array = np.tensordot(strides, np.indices(shape), 1)
    want, described = sub_tensors(array, dims), pager.tad(shape, dims, strides=strides)
    assert (len(described), *described.shape) == want.shape
    assert described.offsets.dtype == np.int64 and np.array_equal(places(described), want)
    kept = pager.tad(shape, dims, strides=strides, keepdims=True)
    spanned = {axis % ndim for axis in dims}
    assert kept.shape == tuple(size if axis in spanned else 1 for axis, size in enumerate(shape))
    assert np.array_equal(places(kept).reshape(want.shape), want)


def test_the_answers_of_libnd4j(shared):
    cases = json.loads((shared / "known-answers/tad_cases.json").read_text())["cases"]
    assert len(cases) == 10 and sum(not case["agrees_exactly"] for case in cases) == 2
    for case in cases:
        described = pager.tad(case["shape"], case["dims"], strides=case["strides"])
        ours = {
            "tad_shape": list(described.shape),
            "tad_strides": list(described.strides),
            "tad_length": int(np.prod(described.shape)),
            "count": len(described),
            "offsets": described.offsets.tolist(),
            "elements_of_tad_5": places(described)[5:6].ravel().tolist(),
        }
        theirs = case["asserted_upstream"]
        if not case["agrees_exactly"]:  # it has one more axis, of size 1
            axes = [n for n, size in enumerate(theirs["tad_shape"]) if size != 1]
            theirs = {key: [values[n] for n in axes] for key, values in theirs.items()}
        assert {key: ours[key] for key in theirs} == theirs, case["test"]


def test_the_ends_of_the_rule():
    whole, scalars = pager.tad((2, 3), (1, 0)), pager.tad((2, 3), (), strides=(1, 2))
    assert (whole.shape, whole.strides, whole.offsets.tolist()) == ((2, 3), (3, 1), [0])
    assert (scalars.shape, scalars.offsets.tolist()) == ((), [0, 2, 4, 1, 3, 5])
    assert pager.tad((3, 1 << 40), -1).offsets.tolist() == [0, 1 << 40, 2 << 40]
    assert pager.tad(np.array([2, 3]), np.int8(0)) is pager.tad([2, 3], {-2, 0}, strides=[3, 1])


@pytest.mark.parametrize(
    ("shape", "dims", "strides", "error", "message"),
    [
        ((2, 3), 2, None, ValueError, r"axis 2.* out of range for the shape \(2, 3\)"),
        ((2, 3), [-3], None, ValueError, "out of range"),
        ((), 0, None, ValueError, "out of range"),
        ((2, -1), 0, None, ValueError, "no array has"),
        ((2, 3), 0, (1,), ValueError, "no array has"),
        ((3, 2), 0, (1 << 62, 1), ValueError, "beyond int64"),
        ((2, 3), 0.0, None, TypeError, "dims must be integers"),
        ((2, 3), [True], None, TypeError, "dims must be integers"),
        (None, 0, None, TypeError, "shape must be integers"),
        ((1 << 40, 1 << 40), (), (0, 0), MemoryError, "do not fit"),
    ],
)
def test_bad_arguments(shape, dims, strides, error, message):
    with pytest.raises(error, match=message):
        pager.tad(shape, dims, strides=strides)


def test_results_cannot_be_changed():
    described = pager.tad((4, 5), 1)
    with pytest.raises(ValueError, match="read-only"):
        described.offsets[0] = 9
    with pytest.raises(ValueError, match="WRITEABLE"):
        described.offsets.flags.writeable = True
    with pytest.raises(AttributeError, match="'shape' cannot be changed"):
        described.shape = ()
    with pytest.raises(AttributeError):
        del described.offsets
    assert copy.copy(described) is pickle.loads(pickle.dumps(described)) is described


def test_the_cache_keeps_what_was_used_last(cache):
    cache.max_bytes, each = "30KiB", 8000 + 1024
    first, second, third = (pager.tad((1000, width), 1) for width in (1, 2, 3))
    assert pager.tad((1000, 1), 1) is first
    fourth = pager.tad((1000, 4), 1)
    assert cache.live() == [third, first, fourth] and second.offsets[-1] == 1998
    assert len(pager.tad((5000, 1), 1)) == 5000  # too large to be kept
    assert (cache.entries, cache.nbytes) == (cache.peak_entries, cache.peak_bytes) == (3, 3 * each)
    head, *lines = cache.describe().splitlines()
    assert head == "3 entries in 26.4 KiB of 30.0 KiB; the peaks are 3 and 26.4 KiB"
    assert "shape (1000, 4) along (1,): 1,000 sub-tensors" in lines[2] and "on cpu" in lines[2]
    cache.max_bytes = each
    assert cache.live() == [fourth]
    cache.clear()
    assert (cache.entries, cache.nbytes, cache.live(), cache.peak_entries) == (0, 0, [], 3)
    assert pager.tad((1000, 4), 1) is not fourth and fourth.offsets[-1] == 3996


def test_offsets_on_a_device(cache, device):
    described = pager.tad((300, 7, 5), 1)
    before, offsets = cache.nbytes, described.offsets_on(device)
    assert cache.nbytes - before == (device == "cuda") * 8 * 1500
    assert ("cuda:0" in cache.describe()) == (device == "cuda")
    if device == "cuda":
        assert described.offsets_on(device).data.ptr == offsets.data.ptr
    want = described.offsets
    del described
    cache.clear()
    assert np.array_equal(to_host(offsets + 1), want + 1)
    assert len(pager.tad((0, 3), 1).offsets_on(device)) == 0


def test_many_threads(cache, device):
    cache.max_bytes = "64KiB"

    def use(seed):
        for rows in np.random.default_rng(seed).integers(1, 40, 300).tolist():
            described = pager.tad((rows * 20, 3), 1)
            assert int(described.offsets_on(device if rows < 5 else "cpu")[-1]) == rows * 60 - 3
            assert cache.clear() is None if rows == 7 else "entries" in cache.describe()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(use, range(6)))
    assert cache.nbytes == sum(entry._nbytes for entry in cache.live())
    assert 0 < cache.peak_bytes <= 64 << 10


def test_clearing_at_exit_and_after_a_fork(device):
    code = """
    import atexit, os, sys, pager
    atexit.register(lambda: print(pager.tad_cache.clear(), offsets.tolist()))
    class Late:
        def __del__(self, clear=pager.tad_cache.clear):
            clear()
    late, offsets = Late(), pager.tad((3, 2), 1).offsets_on(sys.argv[1])
    if not (child := os.fork()):
        pager.tad_cache.clear()
        os._exit(len(pager.tad((7, 2), 1)))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    done = run_python(code, device, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (done.stdout, done.stderr) == ("7\nNone [0, 2, 4]\n", "")
