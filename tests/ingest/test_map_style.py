"""Objects with a length and rows as sources."""

import collections
import datetime
import io
import multiprocessing
import pathlib
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import lists_of, texts_of

import pager

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("no_fsync"),
]


class Rows:
    """It has no end of its own, and so cannot be iterated."""

    def __init__(self, count, make):
        self._count, self._make = count, make

    def __len__(self):
        return self._count

    def __getitem__(self, number):
        return self._make(number)


def sample(n):
    """The last of 100 rows widens a type, makes a field ragged and brings another."""
    return {
        "n": n if n < 99 else 0.5,
        "grid": np.full((2, 3), n, np.int16),
        "tokens": [n, n] if n < 99 else [],
        "about": {"name": f"é{n}", "raw": b"\xff" * n, "is_odd": bool(n % 2)},
    } | ({"late": 7} if n == 99 else {})


@pytest.mark.parametrize("workers", ["serial", "threads", "processes"])
def test_rows_keep_their_order_and_values(convert, workers):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) if workers == "processes" else ThreadPoolExecutor(3) as pool:
        rows = convert(Rows(100, sample), executor=None if workers == "serial" else pool, fill=-1)[
            :
        ]
    assert list(rows) == ["n", "grid", "tokens", "about/name", "about/raw", "about/is_odd", "late"]
    assert rows["n"].tolist() == [*range(99), 0.5]
    assert rows["grid"].dtype == np.int16
    assert np.array_equal(rows["grid"], [sample(n)["grid"] for n in range(100)])
    assert lists_of(rows["tokens"]) == [sample(n)["tokens"] for n in range(100)]
    assert rows["about/name"] == [f"é{n}" for n in range(100)]
    assert rows["about/raw"] == [b"\xff" * n for n in range(100)]
    assert rows["about/is_odd"].tolist() == [False, True] * 50
    assert rows["late"].tolist() == [-1] * 99 + [7]


def test_tasks_run_side_by_side(convert):
    both = threading.Barrier(2, timeout=60)

    def make(n):
        if n in (15, 31) and threading.current_thread() is not threading.main_thread():
            both.wait()
        return (n,)

    with ThreadPoolExecutor(2) as pool:
        assert convert(Rows(32, make), executor=pool)[:]["0"].tolist() == list(range(32))


def test_tuples_lists_and_options(convert):
    pair = collections.namedtuple("pair", "x y")
    assert list(convert([pair(1, 2)]).fields) == ["x", "y"]
    source = Rows(3, lambda n: [np.float32([n, n]), "ab"[n % 2], object()])
    ds = convert(source, fields={"x": 0, "y": 1}, kinds={"x": "ragged", "y": "category"})
    assert (lists_of(ds[:]["x"]), texts_of(ds, "y")) == ([[0, 0], [1, 1], [2, 2]], ["a", "b", "a"])
    with pytest.warns(
        RuntimeWarning, match="'2' is left out: it holds object objects, as in row 0"
    ):
        assert list(convert(source).fields) == ["0", "1"]
    assert convert([source, source], fields="1")[:]["1"] == ["a", "b", "a"] * 2


def test_other_values(convert):
    day, reused = datetime.date(2024, 1, 2), np.zeros(1, int)

    def make(n):
        reused[0] = n
        return pathlib.Path("a"), bytearray(b"\xff"), day, ["cat", "dog"][:n], reused, 2**63 + n

    rows = (ds := convert(Rows(3, make)))[:]
    assert (rows["0"], rows["1"], rows["2"].tolist()) == (["a"] * 3, [b"\xff"] * 3, [19724] * 3)
    assert (lists_of(rows["3"]), ds.fields["3"].categories) == ([[], [0], [0, 1]], ("cat", "dog"))
    assert (rows["4"].tolist(), rows["5"].tolist()) == (
        [[0], [1], [2]],
        [2**63 + n for n in range(3)],
    )


@pytest.mark.parametrize("gaps", [1, 50])
def test_missing_values(convert, gaps):
    source = [{"text": None, "n": None, "list": None}] * gaps + [{"text": "a", "n": 1, "list": [2]}]
    with pytest.warns(RuntimeWarning, match="'text' has missing values.*row 0 of a list"):
        rows = convert([*source, {"list": [3, 4]}])[:]
    assert rows["text"] == [""] * gaps + ["a", ""]
    assert np.array_equal(rows["n"], [np.nan] * gaps + [1, np.nan], equal_nan=True)
    assert lists_of(rows["list"]) == [[]] * gaps + [[2], [3, 4]]


def test_tensors(convert):
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(4, 3).bfloat16().requires_grad_()
    rows = convert(torch.utils.data.TensorDataset(x, torch.arange(4, dtype=torch.int8)))[:]
    assert (rows["0"].dtype.name, rows["0"].tolist()) == ("bfloat16", x.tolist())
    assert (rows["1"].dtype, rows["1"].tolist()) == (np.int8, [0, 1, 2, 3])


def test_pictures_keep_their_pixels_and_untouched_ones_their_file(convert):
    module = pytest.importorskip("PIL.Image")
    picture = module.fromarray(np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype="u1"))
    picture.save(file := io.BytesIO(), "JPEG")
    opened, drafted, edited = (module.open(io.BytesIO(file.getvalue())) for _ in range(3))
    drafted.draft("RGB", (24, 16))
    edited.putpixel((0, 0), (1, 2, 3))
    pictures = [opened, drafted, edited, *map(picture.convert, ["RGB", "P", "CMYK", "F", "1"])]
    stored = convert([(each,) for each in pictures])[:]["0"]
    assert stored[0] == file.getvalue()
    for raw, each in zip(stored, pictures, strict=True):
        back = module.open(io.BytesIO(raw))
        assert (back.mode, back.size, back.tobytes()) == (each.mode, each.size, each.tobytes())


@pytest.mark.parametrize(
    ("second", "first", "error", "message"),
    [
        ((np.ones((2, 3)),), np.ones((2, 2)), pager.SchemaError, r"\(n, 3\) in row 1.*first axis"),
        ((1,), "a", pager.SchemaError, "in row 1, but text in row 0"),
        ((2**53 + 1,), 0.5, pager.SchemaError, "mixes float64 and int64"),
        (("\ud800",), "a", pager.FormatError, "row 1 of '0' is not UTF-8"),
        ((1, 2), 1, pager.SchemaError, "row 1 has 2 values, but row 0 has 1"),
        (5, 1, pager.SchemaError, "row 1 is 5, and not a dict"),
        (([1, "a"],), [1], pager.FormatError, "mixed items"),
        (([[1], []],), [1], pager.FormatError, "differ in shape"),
    ],
)
def test_rows_that_do_not_fit(convert, second, first, error, message):
    with pytest.raises(error, match=message):
        convert([(first,), second])


def test_integers_widen_between_batches(convert):
    rows = convert(Rows(100, lambda n: (np.int8(-n) if n < 99 else np.uint8(200),)))[:]["0"]
    assert (rows.dtype, rows.tolist()) == (np.int16, [*range(0, -99, -1), 200])


def test_rows_that_lack_a_field_of_the_dataset_are_not_appended(path):
    pager.convert([{"x": 1.5, "y": 2.5}], path)
    with pytest.raises(ValueError, match="no field 'y' in any row"):
        pager.convert([{"x": 3.5}], path, mode="append")
    assert pager.convert([{"y": 1, "x": 2}], path, mode="append")[:]["x"].tolist() == [1.5, 2]


def test_an_error_of_the_dataset_names_its_row(convert):
    with ThreadPoolExecutor(2) as pool, pytest.raises(ZeroDivisionError, match="row 70 of"):
        convert(Rows(100, lambda n: (1 / (n - 70),)), executor=pool)


@pytest.mark.parametrize("source", [Rows(0, sample), Rows(2, np.ones)])
def test_what_has_no_such_rows(convert, source):
    with pytest.raises(TypeError, match="rows that are dicts or tuples"):
        convert(source)


@pytest.mark.parametrize("in_parallel", [False, True])
def test_numbers_far_below_lists_of_text_end_the_conversion(path, monkeypatch, in_parallel):
    monkeypatch.setattr(pager.ingest.stream, "_BATCH_BYTES", 1)
    rows = [{"tags": ["a"]}, {"tags": ["b"]}, {"tags": [1]}]
    with (
        ThreadPoolExecutor(2) as pool,
        pytest.raises(pager.SchemaError, match="'tags' is lists of int64"),
    ):
        pager.convert(rows, path, executor=pool if in_parallel else None)


def test_the_times_and_gaps_of_pandas_are_kept(path):
    times = [pd.Timestamp("2020-01-01 00:00:00.123456789"), pd.NaT, pd.Timestamp("2021")]
    spans = [pd.Timedelta(1500, "ns"), pd.NaT, pd.Timedelta(days=2).to_pytimedelta()]
    batch = pager.convert(list(zip(times, spans, [1, pd.NA, 3], strict=True)), path)[:]
    assert batch["0"].tolist() == [time.value for time in times]
    assert batch["1"].tolist() == [1500, pd.NaT.value, 2 * 86_400 * 10**9]
    np.testing.assert_array_equal(batch["2"], [1, np.nan, 3])


def test_hashes_of_64_bits_are_unsigned(path):
    hashes = [5, 2**64 - 1, 2**63 + 1]
    assert pager.convert([(each,) for each in hashes], path)[:]["0"].tolist() == hashes


def test_nan_is_a_missing_value_of_any_kind(convert):
    frame = pd.DataFrame({"t": [np.nan] * 50 + ["x", np.nan], "n": [1.5] * 51 + [np.nan]})
    with pytest.warns(RuntimeWarning, match="'t' has missing values"):
        rows = convert(frame.to_dict("records"))[:]
    assert rows["t"] == [""] * 50 + ["x", ""]
    assert np.array_equal(rows["n"], frame["n"], equal_nan=True)


@pytest.mark.parametrize("count", [1, 500], ids=["in one batch", "in two"])
def test_bools_and_numbers_do_not_mix(convert, count):
    with pytest.raises(pager.SchemaError, match="bool"):
        convert([{"a": True}] * count + [{"a": 3}] * count)


def test_a_picture_that_cannot_be_stored_is_named_by_its_row(tmp_path, convert):
    from PIL import Image

    (fine := Image.new("RGB", (4, 4))).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as closed:
        pass
    for picture, reason in ((closed, "was closed unread"), (fine.convert("HSV"), "HSV")):
        with pytest.raises(pager.FormatError, match=f"row 1: the picture 'image'.*{reason}"):
            convert([{"image": fine}, {"image": picture}])


def test_a_list_of_lists_is_no_source(path):
    with pytest.raises(TypeError, match=r"holds \[1, 2\], which is no source"):
        pager.convert([[1, 2], [3, 4]], path)
