import json
import os

import numpy as np
import pytest
from support import assert_same, joined, random_array

import pager
from pager import conversion


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(conversion, "_BATCH_BYTES", 1000)


def write_vecs(file, array):
    prefix = np.full((len(array), 1), array.shape[1], "<i4")
    np.hstack([prefix.view(np.uint8), array.view(np.uint8)]).tofile(file)
    return file


def test_the_sift_vectors_come_back_bit_for_bit(shared, path, device, transport):
    source = shared / "corpus/vecs/siftsmall_query.fvecs"
    expected = {"data": np.fromfile(source, "<f4").reshape(100, 129)[:, 1:]}
    ds = pager.convert(source, path, page_bytes="16KiB")
    assert_same(joined(ds.pages(device=device, transport=transport)), expected)
    assert_same(joined(pager.Loader(ds, 24, device=device, transport=transport)), expected)


def test_the_corpus_gives_its_expected_values(shared, tmp_path):
    cases = json.loads((shared / "corpus/expected.json").read_text())
    cases = [case for case in cases if case["format"] in ("npy", "vecs")]
    assert len(cases) >= 4
    for number, case in enumerate(cases):
        values = pager.convert(shared / "corpus" / case["path"], tmp_path / str(number))[:]["data"]
        want = case["fields"]["data"]
        assert (values.dtype, values.shape) == (want["dtype"], (want["rows"], *want["shape"]))
        assert np.nansum(values, dtype=np.float64) == pytest.approx(want["nansum"], rel=1e-12)
        assert np.ravel(values[0])[:8].tolist() == want["first_row"]


@pytest.mark.parametrize("shape", [(333,), (101, 7, 3), (0, 4), (5, 0)])
@pytest.mark.parametrize(("order", "endian"), [("C", "<"), ("F", "<"), ("C", ">"), ("F", ">")])
def test_npy(tmp_path, path, shape, order, endian):
    array = random_array(shape, np.int32)
    np.save(tmp_path / "a.npy", array.astype(f"{endian}i4", order=order))
    assert_same(pager.convert(tmp_path / "a.npy", path)[:], {"data": array})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_any_version_is_known_by_its_content(tmp_path, path, version):
    with open(tmp_path / "wrong [é].fvecs", "wb") as file:
        np.lib.format.write_array(file, np.arange(5), version)
    assert_same(pager.convert(file.name, path)[:], {"data": np.arange(5)})


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.FVECS", "f4"), ("a.ivecs", "i4"), ("a.bvecs", "u1")]
)
def test_vecs(tmp_path, path, name, dtype):
    array = random_array((200, 7), dtype)
    assert_same(pager.convert(write_vecs(tmp_path / name, array), path)[:], {"data": array})


def test_patterns_go_in_natural_order_and_lists_as_given(tmp_path):
    for number in (10, 2, 1):
        np.save(tmp_path / f"part-{number}.npy", np.array([number]))
    sources = [tmp_path / "part-2.npy", f"{tmp_path}/part-*.npy"]
    assert pager.convert(sources, tmp_path / "out")[:]["data"].tolist() == [2, 1, 2, 10]


def test_an_unknown_format_can_be_named(tmp_path, path):
    file = write_vecs(tmp_path / "vectors.dat", np.ones((2, 3), np.float32))
    with pytest.raises(pager.FormatError, match="format="):
        pager.convert(file, path)
    with pytest.raises(ValueError, match="format must be"):
        pager.convert(file, path, format="wav")
    assert pager.convert(file, path, format="fvecs", attrs={"a": 1}).attrs == {"a": 1}


def cut(file, nbytes):
    os.truncate(file, file.stat().st_size + nbytes)
    return file


def saved(folder, array, name="a.npy"):
    np.save(folder / name, array)
    return folder / name


def mixed(folder, *dimensions):
    parts = [np.float32([0] * (d + 1)).view("<i4") + ([d] + [0] * d) for d in dimensions]
    np.concatenate(parts).astype("<i4").tofile(folder / "a.fvecs")
    return folder / "a.fvecs"


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda d: d / "absent.npy", FileNotFoundError, "absent"),
        (lambda d: d, pager.FormatError, "folder"),
        (lambda d: [], ValueError, "no files"),
        (lambda d: cut(saved(d, np.arange(9)), -1), pager.CorruptionError, "cut short"),
        (lambda d: cut(saved(d, np.arange(9)), 8), pager.CorruptionError, "more after"),
        (lambda d: cut(saved(d, np.arange(9)), -150), pager.FormatError, "not a readable"),
        (lambda d: saved(d, np.array([{}])), pager.FormatError, "dtype object"),
        (lambda d: saved(d, np.zeros(2, "i4,f4")), pager.FormatError, "not supported"),
        (lambda d: saved(d, np.float32(1)), pager.FormatError, "no rows"),
        (lambda d: [saved(d, [1]), saved(d, [1.0], "b.npy")], pager.SchemaError, r"b\.npy.*a\.npy"),
        (lambda d: cut(mixed(d, 4, 4), -1), pager.CorruptionError, "vector 1, at offset 20"),
        (lambda d: cut(mixed(d, 4), -20), pager.FormatError, "empty"),
        (lambda d: mixed(d, 4, 4, 5, 4), pager.CorruptionError, "vector 2.*dimension 5"),
        (lambda d: mixed(d, *[4] * 300, 3, 5), pager.CorruptionError, "vector 300.*dimension 3"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(tmp_path, path, make, error, message):
    with pytest.raises(error, match=message):
        pager.convert(make(tmp_path), path, page_bytes=100)
    assert not path.exists()
