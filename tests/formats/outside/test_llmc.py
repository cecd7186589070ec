"""The shards of llm.c."""

import numpy as np
import pytest
from support import assert_same, cut

import pager

pytestmark = pytest.mark.filterwarnings("error")
both_kinds = pytest.mark.parametrize(
    ("start", "dtype"), [((20240520, 1), "uint16"), ((20240801, 7), "uint32")]
)


def shard(file, start, tokens, count=None):
    header = np.int32([*start, len(tokens) if count is None else count, *[0] * 253])
    file.write_bytes(header.tobytes() + tokens.tobytes())
    return file


@both_kinds
def test_shards_are_known_by_their_header(tmp_path, convert, start, dtype):
    tokens = np.arange(1000, dtype=dtype) * 65
    for number, part in enumerate(np.split(tokens, [300, 300])):
        shard(tmp_path / f"train_{number}.bin", start, part)
    ds = pager.open(tmp_path / "train_*")
    assert ds._selection.traits.mappable and ds._source.storage()["in_place"]
    assert_same(ds[:], {"data": tokens})
    assert_same(convert(tmp_path / "train_*", format="llmc")[:], {"data": tokens})


@both_kinds
def test_with_a_dtype_the_header_is_not_taken_for_tokens_in_silence(tmp_path, start, dtype):
    tokens = np.arange(10, dtype=dtype)
    file = shard(tmp_path / "a.bin", start, tokens)
    remedy = f"llm.c.*without dtype=.*dtype='{dtype}', offset=1024"
    with pytest.warns(RuntimeWarning, match=remedy):
        assert pager.open(file, dtype=dtype).nbytes == file.stat().st_size
    with pytest.warns(RuntimeWarning, match=remedy):
        pager.open(file, dtype="uint8", offset=1024)
    assert np.array_equal(pager.open(file, dtype=dtype, offset=1024)[:]["data"], tokens)


@pytest.mark.parametrize(
    ("start", "count", "message"),
    [
        ((20240520, 1), 11, "cut short: an llm.c shard of 11 tokens"),
        ((20240520, 1), 9, "too long"),
        ((20240801, 7), 10, "cut short"),
        ((20240520, 1), -10, "negative count"),
        ((20240520, 2), 10, "unknown version 2"),
        ((1, 1), 10, "does not start with the magic number"),
    ],
)
def test_the_header_must_fit_the_file(tmp_path, start, count, message):
    file = shard(tmp_path / "a.bin", start, np.zeros(10, np.uint16), count)
    with pytest.raises(pager.FormatError, match=message):
        pager.open(file, format="llmc")


def test_a_shard_that_ends_within_its_header(tmp_path):
    file = shard(tmp_path / "a.bin", (20240520, 1), np.zeros(0, np.uint16))
    with pytest.raises(pager.CorruptionError, match="cut short"):
        pager.open(cut(file, -1000))
