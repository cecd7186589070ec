"""The encoder, the host's decoder and the kernel, held to the format's specification."""

import hypothesis.strategies as st
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from support import frame_by_the_specification, random_array

import pager
from pager.cuda.context import get_context
from pager.cuda.kernels import load_kernel
from pager.formats import frames
from pager.formats.dtypes import DTYPES, as_bytes

FRAME = np.dtype(
    [("source", "u8"), ("target", "u8"), ("words", "u4"), ("size", "u4"), ("range", "u2", 4)]
)
GUARD = 64  # bytes on either side of a target


@pytest.fixture(
    scope="module",
    params=["host", "kernel on the host", pytest.param("kernel", marks=pytest.mark.gpu)],
)
def decode(request):
    """A function from one frame to the lanes in a range of it, or to None."""
    driver = request.getfixturevalue("driver") if request.param == "kernel on the host" else None
    xp = __import__("cupy") if request.param == "kernel" else np

    def on_host(words, lanes, size, start, stop):
        try:
            marks = np.uint32([0, len(words)])
            return frames.decode(words.copy(), marks, np.dtype(f"u{size}"), lanes)[
                start:stop
            ].tolist()
        except pager.CorruptionError:
            return None

    def by_kernel(words, lanes, size, start, stop):
        source, fault = xp.array(words), xp.zeros(1, np.uint32)
        target = xp.full((stop - start) * size + 2 * GUARD, 0xAB, np.uint8)
        pointer = (lambda a: a.ctypes.data) if xp is np else (lambda a: a.data.ptr)
        entry = pointer(source), pointer(target) + GUARD, len(words), size, (lanes, start, stop, 0)
        table = xp.array(np.array([entry], FRAME).view(np.uint8))
        if driver:
            driver.decode_one(table.ctypes, fault.ctypes)
        else:
            load_kernel(get_context(), "decode")((1,), (256,), (table, fault))
        got = target if xp is np else target.get()
        assert set(got[:GUARD]) == set(got[-GUARD:]) == {0xAB}
        return None if fault[0] else got[GUARD:-GUARD].view(f"u{size}").tolist()

    return on_host if request.param == "host" else by_kernel


@st.composite
def vectors(draw, most_bytes=frames.FRAME_BYTES):
    """Of every shape that an encoding is made for, with any bits at all as outliers."""
    dtype = DTYPES[draw(st.sampled_from([*DTYPES, *["float32", "float64", "int64"] * 3]))]
    most, seed = most_bytes // dtype.itemsize, draw(st.integers(0, 1 << 30))
    count, random = draw(st.integers(1, most) | st.just(most)), np.random.default_rng(seed)
    spread, middle = 1 << draw(st.integers(0, 50)), draw(st.sampled_from([0, -5, 2**30, -(2**62)]))
    shapes = {
        "range": lambda: random.integers(spread, size=count) + middle,
        "sorted": lambda: random.integers(spread, size=count).cumsum() + middle,
        "normal": lambda: random.normal(size=count) * spread,
        "few": lambda: random.choice(random_array(random.integers(1, 300), dtype, seed), count),
    }
    with np.errstate(all="ignore"):
        vector = shapes[draw(st.sampled_from(list(shapes)))]().astype(dtype)
    wild = random.random(count) < draw(st.sampled_from([0, 0.002, 0.1, 1]))
    vector[wild] = random_array(count, dtype, seed)[wild]
    return vector


@given(vectors(), st.data())
@settings(max_examples=150)
def test_every_decoder_gives_back_the_bits(decode, vector, data):
    size = frames.lane_bytes(vector.dtype)
    lanes, words = as_bytes(vector).view(f"u{size}").tolist(), frames.encode(vector).words
    assert frame_by_the_specification(words, len(lanes), 8 * size) == lanes
    assert decode(words, len(lanes), size, 0, len(lanes)) == lanes
    start = data.draw(st.integers(0, len(lanes) - 1))
    stop = data.draw(st.integers(start + 1, len(lanes)))
    assert decode(words, len(lanes), size, start, stop) == lanes[start:stop]


@given(vectors(2048), st.data())
@settings(max_examples=300)
def test_decoders_agree_on_any_bytes_and_stay_in_bounds(decode, vector, data):
    size, words = frames.lane_bytes(vector.dtype), frames.encode(vector).words.copy()
    raw, lanes = words.view(np.uint8), vector.nbytes // size
    for at in data.draw(st.lists(st.integers(0, 7) | st.integers(0, raw.size - 1), max_size=3)):
        raw[at] = data.draw(st.integers(0, 6) | st.integers(0, 255))
    words = np.resize(
        words, max(len(words) + data.draw(st.sampled_from([0, 0, 0, -1, 1, -999])), 1)
    )
    assert decode(words, lanes, size, 0, lanes) == frame_by_the_specification(
        words, lanes, 8 * size
    )


@given(vectors(5 * frames.FRAME_BYTES))
@settings(max_examples=300)
def test_vectors_of_several_frames(vector):
    words, marks, _ = frames.encode(vector)
    assert frames.decode(words, marks, vector.dtype, vector.size).tobytes() == vector.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "usual", [np.arange(2000) % 900, np.arange(2000) % 2, np.linspace(1, 2, 2000)]
)
def test_special_floats_among_usual_ones(decode, dtype, usual):
    vector, size = usual.astype(DTYPES[dtype]), DTYPES[dtype].itemsize
    bits, sign = vector.view(f"u{size}"), 1 << (8 * size - 1)
    infinity = int(np.array(np.inf, vector.dtype).view(bits.dtype))
    bits[100:1500:200] = sign, 1, sign + 1, infinity, infinity + 1, sign + infinity + 5, sign - 1
    encoded = frames.encode(vector)
    assert encoded.kinds > 1 and decode(encoded.words, 2000, size, 0, 2000) == bits.tolist()


RANDOM, COUNT = np.random.default_rng(0), 1 << 16
EXTREMES = np.where(
    np.arange(COUNT) % 999 == 5, [-(2**63), 2**63 - 1] * (COUNT // 2), RANDOM.integers(-8, 8, COUNT)
)


@pytest.mark.parametrize(
    ("vector", "kind", "ratio"),
    [
        (RANDOM.integers(1 << 17, size=COUNT), "packed", 3.7),
        (EXTREMES, "packed", 14.5),
        (RANDOM.random(COUNT) < 0.5, "packed", 7.8),
        (np.full(COUNT, 2.5, np.float32), "exponents", 600),
        (RANDOM.integers(200, size=COUNT).cumsum() + 2**60, "deltas", 7.7),
        (RANDOM.integers(256, size=COUNT).astype(np.float32), "integers", 3.9),
        (RANDOM.choice(RANDOM.random(16), COUNT), "dictionary", 13.5),
        (RANDOM.normal(size=COUNT).astype(ml_dtypes.bfloat16), "exponents", 1.3),
        (RANDOM.normal(size=COUNT).astype(np.float32), "exponents", 1.13),
    ],
    ids=lambda value: getattr(value, "dtype", value),
)
def test_what_each_kind_is_for(vector, kind, ratio):
    (encoded,) = frames.encode_shrinking([vector])
    assert frames.kind_names(encoded.kinds) == [kind]
    assert vector.nbytes / encoded.words.nbytes >= ratio


def test_what_does_not_shrink_stays_raw():
    assert (
        frames.encode_shrinking([random_array(COUNT, "f4"), np.zeros(9), np.zeros((0, 3))])
        == [None] * 3
    )
