import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_array

import pager
from pager.formats import AlignedReadStream, AlignedWriteStream, read_vec, write_vec
from pager.formats.dtypes import DTYPES
from pager.memory import MmapResource

ENTRY = np.dtype([("column", "<u4"), ("value", "<f4")])


def written(*arrays, alignment=8):
    file = io.BytesIO()
    stream = AlignedWriteStream(file, alignment)
    assert sum(write_vec(stream, array) for array in arrays) == file.tell() == stream.tell()
    return file.getvalue()


def test_a_vector_is_a_count_then_a_padded_payload():
    assert written(np.array([1, 2, 3], np.int16)) == struct.pack("<Q3h2x", 3, 1, 2, 3)
    assert written(np.array([7], np.uint8), alignment=16) == struct.pack("<Q8xB15x", 1, 7)


def test_an_empty_vector_is_the_count_alone():
    assert written(np.empty(0, np.float32)) == bytes(8)


def test_any_strides_and_byte_order_give_little_endian_c_order():
    array = np.arange(12, dtype="<i4").reshape(3, 4)
    assert written(np.asfortranarray(array.astype(">i4"))) == written(array.ravel())


@given(
    st.lists(st.tuples(st.sampled_from(sorted(DTYPES)), st.integers(0, 300)), max_size=6),
    st.sampled_from([1, 2, 8, 64, 4096]),
)
def test_round_trip(vectors, alignment):
    arrays = [random_array((count,), DTYPES[name], count) for name, count in vectors]
    stream = AlignedReadStream(written(*arrays, alignment=alignment), alignment)
    for array in arrays:
        assert stream.tell() % alignment == 0
        vector = read_vec(stream, array.dtype)
        assert (vector.dtype, vector.tobytes()) == (array.dtype, array.tobytes())
    assert stream.remaining == 0


def test_reading_copies_nothing():
    buffer = bytearray(written(np.arange(4)))
    vector = read_vec(AlignedReadStream(buffer), np.int64)
    buffer[8] = 99
    assert vector[0] == 99


@pytest.mark.parametrize("raw", [b"", bytes(7), struct.pack("<Qq", 2, 0), struct.pack("<Q", 2**63)])
def test_a_short_vector_is_refused_and_nothing_is_consumed(raw):
    stream = AlignedReadStream(raw)
    with pytest.raises(pager.CorruptionError, match="cut short"):
        read_vec(stream, np.int64)
    assert stream.tell() == 0


def test_short_writes_are_continued():
    class Trickle(io.BytesIO):
        def write(self, data):
            return super().write(data[:3])

    file = Trickle()
    write_vec(AlignedWriteStream(file), np.arange(5, dtype=np.int32))
    assert file.getvalue() == written(np.arange(5, dtype=np.int32))


def test_bad_arguments():
    for alignment in (0, -8, 12):
        with pytest.raises(ValueError, match="power of two"):
            AlignedWriteStream(io.BytesIO(), alignment)
    with pytest.raises(TypeError, match="binary writing"):
        AlignedWriteStream("a path")
    with pytest.raises(TypeError, match="object"):
        written(np.array([{}]))
    with pytest.raises(ValueError, match="little-endian"):
        read_vec(AlignedReadStream(bytes(8)), ">i4")


def test_xgboost_cache_is_read_and_rewritten_byte_for_byte(shared):
    cache = shared / "known-answers/xgb_csr.row.page"
    source, copy = AlignedReadStream(MmapResource(cache)), io.BytesIO()
    sink, first_rows, values = AlignedWriteStream(copy), [], []
    while source.remaining:
        offsets = read_vec(source, np.uint64)
        write_vec(sink, offsets)
        if offsets[-1]:
            entries = read_vec(source, ENTRY)
            write_vec(sink, entries)
            values += entries["value"].tolist()
        first_rows.append(int(source.read(8).view(np.uint64)[0]))
        sink.write(struct.pack("<Q", first_rows[-1]))
    assert copy.getvalue() == cache.read_bytes()
    assert first_rows == [0, 20, 27, 31]
    with np.load(shared / "known-answers/xgb_csr_input.npz") as matrix:
        assert values == np.concatenate([matrix[f"data_{page}"] for page in range(4)]).tolist()
