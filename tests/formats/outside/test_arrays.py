"""The formats that hold plain arrays: what they give, how they are told apart, and bad files."""

import json

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, cut, joined, random_array, saved, texts_of, write_vecs

import pager


@pytest.fixture(params=["open", "convert"])
def read(request, convert):
    return pager.open if request.param == "open" else convert


@pytest.mark.parametrize("shape", [(333,), (101, 7, 3), (0, 4), (5, 0), (1, 9), (9, 1)])
@pytest.mark.parametrize(("order", "endian"), [("C", "<"), ("F", "<"), ("C", ">"), ("F", ">")])
@pytest.mark.parametrize("dtype", ["i2", "c16"])
def test_npy(tmp_path, read, shape, order, endian, dtype):
    array = random_array(shape, dtype)
    ds = read(saved(tmp_path, array.astype(endian + dtype, order=order)))
    assert_same(ds[:], {"data": array})
    if len(array):
        assert_same(joined(pager.Loader(ds, 50, device="cpu")), {"data": array})
        assert sum(len(b["data"]) for b in pager.Loader(ds, 50, shuffle="full")) == len(array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("name", ["wrong [é].fvecs", "none", "A.NPY", "a.csv"])
def test_npy_of_any_version_is_known_by_its_content(tmp_path, read, version, name):
    with open(tmp_path / name, "wb") as file:
        np.lib.format.write_array(file, np.arange(5), version)
    assert_same(read(file.name)[:], {"data": np.arange(5)})


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("order", "CF")
def test_records_of_any_shape_and_names(tmp_path, read, order):
    array = np.zeros((40, 3), [("größe 字", ">i4", (2,)), ("when", "M8[ms]")], order=order)
    array["größe 字"], array["when"] = random_array((40, 3, 2), "i4"), np.arange(120).reshape(40, 3)
    ds = read(saved(tmp_path, array))
    assert_same(
        ds[:], {"größe 字": array["größe 字"].astype("i4"), "when": array["when"].astype("i8")}
    )
    assert ds.fields["when"].attrs == {"unit": "ms", "numpy_dtype": "datetime64[ms]"}


def test_shards_with_times_in_different_units_get_the_finer(tmp_path, read):
    files = [saved(tmp_path, np.array([5, "NaT"], f"M8[{unit}]"), unit) for unit in ("s", "ms")]
    nat = np.iinfo(np.int64).min
    assert read(files)[:]["data"].tolist() == [5000, nat, 5, nat]


def test_text_needs_converting(tmp_path):
    file = saved(tmp_path, np.array([("b", 1), ("a", 2), ("b", 3)], [("name", "U3"), ("n", "i4")]))
    with pytest.warns(RuntimeWarning, match="'name' is left out.*cache="):
        assert list(pager.open(file).fields) == ["n"]
    with pytest.raises(pager.FormatError, match=r"'name'.*convert.*cache="):
        pager.open(file, fields="name")
    assert texts_of(pager.open(file, cache=tmp_path / "cache"), "name") == ["b", "a", "b"]


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.FVECS", "f4"), ("a.ivecs", "i4"), ("a.bvecs", "u1")]
)
@pytest.mark.parametrize("width", [0, 1, 7])
def test_vecs(tmp_path, read, name, dtype, width):
    array = random_array((200, width), dtype)
    assert_same(read(write_vecs(tmp_path / name, array))[:], {"data": array})


def bigann(folder, array, name):
    (folder / name).write_bytes(np.uint32(array.shape).tobytes() + array.tobytes())
    return folder / name


@pytest.mark.parametrize(
    ("name", "dtype"), [("fbin", "f4"), ("IBIN", "i4"), ("u8bin", "u1"), ("i8bin", "i1")]
)
@pytest.mark.parametrize("shape", [(50, 3), (0, 3), (3, 0)])
def test_bigann(tmp_path, read, name, dtype, shape):
    array = random_array(shape, dtype)
    assert_same(read(bigann(tmp_path, array, f"a.{name}"))[:], {"data": array})


def test_raw(tmp_path, read):
    array = random_array((30, 2, 3), ml_dtypes.bfloat16)
    for number in range(2):
        (tmp_path / f"{number}.bin").write_bytes(bytes(1024) + array.tobytes())
    ds = read(tmp_path / "*.bin", dtype="bfloat16", shape=[2, 3], offset="1KiB")
    assert_same(ds[:], {"data": np.concatenate([array, array])})
    for options, error, message in (
        ({"dtype": "u2", "shape": 7}, pager.CorruptionError, "rows of 14 bytes"),
        ({"dtype": "u2", "offset": 9999}, pager.CorruptionError, "offset=9999"),
        ({"shape": 3}, ValueError, "needs dtype="),
        ({"dtype": object}, ValueError, "dtype object"),
        ({}, pager.FormatError, "format=.*dtype="),
    ):
        with pytest.raises(error, match=message):
            read(tmp_path / "0.bin", **options)


def tensors(folder, header, nbytes):
    text = json.dumps(header).encode()
    (folder / "a.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(nbytes))
    return folder / "a.safetensors"


def tensor(start, stop, shape, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_safetensors_gives_its_metadata_and_leaves_out_what_has_no_rows(tmp_path, read):
    header = {"__metadata__": {"a": "b"}, "x": tensor(1, 7, [3], "BF16"), "s": tensor(0, 1, [])}
    with pytest.warns(RuntimeWarning, match="'s' is left out: it is a scalar"):
        ds = read(tensors(tmp_path, header, 7))
    assert (ds.attrs, ds.fields) == (
        {"a": "b"},
        {"x": pager.Field("dense", ml_dtypes.bfloat16, ())},
    )


def test_patterns_go_in_natural_order_and_lists_as_given(tmp_path, read):
    folder = tmp_path / "données [v2] *"
    folder.mkdir()
    for number in (10, 2, 1):
        saved(folder, np.array([number]), f"part [a]-{number}.npy")
    saved(folder, np.zeros(0, int), "part [a]-5.npy")
    sources = [folder / "part [a]-2.npy", f"{folder}/part [a]-*.npy", f"{folder}/*-[12].npy"]
    assert read(sources)[:]["data"].tolist() == [2, 1, 2, 10, 1, 2]


def test_an_unknown_format_can_be_named(tmp_path, read):
    file = write_vecs(tmp_path / "vectors.dat", np.ones((2, 3), np.float32))
    with pytest.raises(pager.FormatError, match="format="):
        read(file)
    with pytest.raises(ValueError, match="format must be"):
        read(file, format="wav")
    with pytest.raises(ValueError, match="sep= is no option of the format 'fvecs'"):
        read(file, format="fvecs", sep=",")
    with pytest.raises(TypeError, match="no option colour="):
        read(file, colour=1)
    assert len(read(file, format="fvecs")) == 2


def mixed(folder, *dimensions):
    np.concatenate([[d] + [0] * d for d in dimensions]).astype("<i4").tofile(folder / "a.fvecs")
    return folder / "a.fvecs"


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda d: d / "absent.npy", FileNotFoundError, "absent"),
        (lambda d: saved(d, [1]).parent, pager.FormatError, "folder"),
        (lambda d: [], ValueError, "no files"),
        (lambda d: np.zeros(3), TypeError, "pager.write"),
        (lambda d: "nosuch://bucket/a.npy", pager.FormatError, "cannot be reached"),
        (lambda d: cut(saved(d, np.arange(9)), -1), pager.CorruptionError, "cut short"),
        (lambda d: cut(saved(d, np.arange(9)), 8), pager.CorruptionError, "too long"),
        (lambda d: cut(saved(d, np.arange(9)), -150), pager.FormatError, "not a readable"),
        (lambda d: saved(d, np.array([{}])), pager.FormatError, "dtype object"),
        (lambda d: saved(d, np.zeros(2, "V3")), pager.FormatError, "not supported"),
        (lambda d: saved(d, np.float32(1)), pager.FormatError, "no rows"),
        (lambda d: [saved(d, [1]), saved(d, [1.0], "b.npy")], pager.SchemaError, r"b\.npy.*a\.npy"),
        (
            lambda d: [saved(d, [[1]]), saved(d, [[1, 2]], "b")],
            pager.SchemaError,
            r"\(2,\).*\(1,\)",
        ),
        (lambda d: cut(mixed(d, 4, 4), -1), pager.CorruptionError, "vector 1, at offset 20"),
        (lambda d: cut(mixed(d, 4), -20), pager.FormatError, "empty"),
        (lambda d: mixed(d, 4, 4, 5, 4), pager.CorruptionError, "vector 2.*dimension 5"),
        (lambda d: mixed(d, 0, 2), pager.CorruptionError, "vector 1.*dimension 2"),
        (lambda d: mixed(d, *[4] * 300, 3, 5), pager.CorruptionError, "vector 300.*dimension 3"),
        (
            lambda d: cut(bigann(d, np.ones((4, 4), "f4"), "a.fbin"), -4),
            pager.CorruptionError,
            "cut short",
        ),
        (
            lambda d: bigann(d, np.ones((4, 4), "f4"), "a.u8bin"),
            pager.CorruptionError,
            "too long",
        ),
        (lambda d: tensors(d, {"x": tensor(0, 4, [4])}, 3), pager.CorruptionError, "cut short"),
        (lambda d: tensors(d, {"x": tensor(0, 4, [5])}, 4), pager.CorruptionError, "has 4 bytes"),
        (lambda d: tensors(d, {"x": tensor(1, 4, [3])}, 4), pager.CorruptionError, "from 1 to 4"),
        (lambda d: tensors(d, {"x": 3}, 0), pager.CorruptionError, "malformed"),
        (
            lambda d: tensors(d, {"x": tensor(0, 4, [4]), "y": tensor(4, 6, [2])}, 6),
            pager.SchemaError,
            "'x' has 4, 'y' has 2",
        ),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(tmp_path, read, make, error, message):
    with pytest.raises(error, match=message):
        list(read(make(tmp_path)).pages(device="cpu"))
    assert not list(tmp_path.glob("converted-*"))
