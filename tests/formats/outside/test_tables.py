"""Parquet and Arrow, and what columns mean: lists, text, times, gaps, `fields` and `like`."""

import datetime
import decimal
import sys

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import assert_same, cut, flip, lists_of, texts_of

import pager

NAN = np.nan


def as_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 70)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=70),
    "one row group": pq.write_table,
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path, chunksize=200),
    "stream": as_stream,
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def save(columns, name="table"):
        WRITERS[request.param](pa.table(columns), tmp_path / name)
        return tmp_path / name

    return save


def test_numbers_and_missing_numbers(save, convert):
    given = {name: np.arange(900).astype(name) for name in ("u1", "i8", "f2", "f4", "bool")}
    late = {f"{name}?": pa.array(a, mask=np.arange(900) == 888) for name, a in given.items()}
    expected = {
        n: a.astype(a.dtype if "f" in n else "f8")
        for n, a in zip(late, given.values(), strict=True)
    }
    for array in expected.values():
        array[888] = NAN
    assert_same(convert(save(given | late))[:], given | expected)


def test_missing_values_that_would_change_others_need_a_fill(save, convert):
    file = save({"id": [2**53 + 1, *range(500), None], "x": [None, *[1.5] * 501]})
    with pytest.raises(pager.SchemaError, match=rf"'id' has missing.*{2**53 + 1}.*fill=\{{'id'"):
        convert(file)
    got = convert(file, fill={"id": -1})[[0, -1]]
    assert_same(got, {"id": np.array([2**53 + 1, -1]), "x": np.array([NAN, 1.5])})
    assert convert(file, fill=0)[0]["x"] == 0
    with pytest.raises(pager.SchemaError, match=r"0\.5 is no int64"):
        convert(file, fill=0.5)
    with pytest.raises(ValueError, match="no field 'di'"):
        convert(file, fill={"di": 0})


def test_lists(save, convert):
    even = [[n, n + 1] for n in range(400)]
    ds = convert(
        save(
            {
                "even": even,
                "late": [*even[:-1], [7]],
                "gaps": [None, *even[2:], [None, 1]],
                "uneven gaps": [None, [], *even[2:]],
                "fixed": pa.array([None, *even[1:]], pa.list_(pa.float32(), 2)),
                "nested": [[pair, pair, pair] for pair in even],
                "points": [[]] * 300 + [[pair] for pair in even[:100]],
                "words": [["b", "a"], *[["a", None, "c"]] * 399],
                "empty": pa.array([[]] * 400, pa.list_(pa.int8())),
            }
        )
    )
    assert {name: (field.dtype.name, field.shape) for name, field in ds.fields.items()} == {
        "even": ("int64", (2,)),
        "late": ("int64", (None,)),
        "gaps": ("float64", (2,)),
        "uneven gaps": ("int64", (None,)),
        "fixed": ("float32", (2,)),
        "nested": ("int64", (3, 2)),
        "points": ("int64", (None, 2)),
        "words": ("int32", (None,)),
        "empty": ("int8", (0,)),
    }
    got = ds[:]
    assert got["even"].tolist() == even == got["nested"][:, 2].tolist()
    assert lists_of(got["late"]) == [*even[:-1], [7]]
    assert lists_of(got["uneven gaps"]) == [[], [], *even[2:]]
    assert lists_of(got["points"])[299:302] == [[], [[0, 1]], [[1, 2]]]
    assert np.array_equal(got["gaps"], [[NAN, NAN], *even[2:], [NAN, 1]], equal_nan=True)
    assert np.array_equal(got["fixed"], [[NAN, NAN], *even[1:]], equal_nan=True)
    assert ds.fields["words"].categories == ("b", "a", "c")
    assert lists_of(got["words"])[:2] == [[0, 1], [1, -1, 2]]


def test_other_types(save, convert):
    tensors = np.arange(12, dtype="f4").reshape(2, 2, 3)
    ds = convert(
        save(
            {
                "at": pa.array([1500, None], pa.timestamp("ms", "Europe/Paris")),
                "day": [datetime.date(1970, 1, 3), datetime.date(1969, 12, 31)],
                "price": [decimal.Decimal("0.10"), decimal.Decimal("-19.99")],
                "nested": [{"a": 1, "b": {"c": "x"}}, None],
                "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
                "nothing": [None, None],
                "graded": pa.DictionaryArray.from_arrays([2, None], ["low", "mid", "high"]),
            }
        )
    )
    assert_same(
        ds[:],
        {
            "at": np.array([1500, "NaT"], "M8[ms]").view("i8"),
            "day": np.array([2, -1]),
            "price": np.array([0.1, -19.99]),
            "nested/a": np.array([1, NAN]),
            "nested/b/c": np.int32([0, -1]),
            "tensor": tensors,
            "nothing": np.array([NAN, NAN]),
            "graded": np.int32([2, -1]),
        },
    )
    assert ds.fields["at"].attrs == {
        "timezone": "Europe/Paris",
        "unit": "ms",
        "numpy_dtype": "datetime64[ms]",
    }


def test_old_timestamps_beyond_the_range_of_nanoseconds(tmp_path, convert):
    times = np.array(["2020-01-01", "9999-12-31"], "M8[us]")
    pq.write_table(pa.table({"at": times}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    ds = convert(tmp_path / "a")
    assert ds.fields["at"].attrs["unit"] == "us" and np.array_equal(
        ds[:]["at"].view("M8[us]"), times
    )


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ([f"id {max(n, 300)}" for n in range(400)], "max_categories=50"),
        ([b"a"] * 399 + [b"\xff"], "UTF-8"),
        ([[[1], [2, 3]]] * 400, "inner lists"),
        ([decimal.Decimal("0.1234567890123456789")] * 400, "digits"),
        (pa.array([[("a", 1)]] * 400, pa.map_(pa.string(), pa.int8())), "map"),
    ],
)
def test_what_cannot_be_a_field_is_left_out_unless_it_is_asked_for(save, convert, column, reason):
    file = save({"odd": column, "n": np.arange(400)})
    with pytest.warns(RuntimeWarning, match=f"'odd' is left out.*{reason}") as caught:
        assert_same(convert(file, max_categories=50)[:], {"n": np.arange(400)})
    assert len(caught) == 1
    if isinstance(column[0], str | bytes):
        assert convert(file, max_categories=50, fields=["n", "odd"])[:]["odd"] == column
    else:
        with pytest.raises(pager.FormatError, match=f"'odd' cannot be a field.*{reason}"):
            convert(file, max_categories=50, fields=["n", "odd"])


def test_no_rows(save, convert):
    ds = convert(
        save(
            {
                "n": pa.array([], pa.int8()),
                "s": pa.array([], pa.string()),
                "l": pa.array([], pa.list_(pa.float32())),
            }
        )
    )
    assert len(ds) == 0
    assert ds.fields == {
        "n": pager.Field("dense", np.int8, ()),
        "s": pager.Field("dense", np.int32, (), ()),
        "l": pager.Field("ragged", np.float32, (None,)),
    }


def test_codes_agree_over_shards_appends_and_like(save, convert, path):
    shards = [
        save({"s": ["b", "a", None], "n": [1, 2, 3]}, "0"),
        save({"n": [4, 5], "s": ["c", "a"]}, "1"),
    ]
    train = pager.convert(shards, path)
    assert texts_of(train, "s") == ["b", "a", None, "c", "a"]
    more = save({"s": ["d", "b"], "n": pa.array([6, 7], pa.int64())}, "2")
    assert convert(more, like=train)[:]["s"].tolist() == [-1, 0]
    assert convert(more, like=train).fields == train.fields
    longer = pager.convert(more, path, mode="append")
    assert texts_of(longer, "s") == ["b", "a", None, "c", "a", "d", "b"]
    assert longer.fields["s"].categories == ("b", "a", "c", "d")
    with pager.Writer(path, mode="append") as writer:
        writer.write({"s": np.int32([3]), "n": [8]})
    assert texts_of(pager.open(path), "s")[-1] == "d"
    with pytest.raises(pager.SchemaError, match=r"'s' is int64.*text in the dataset"):
        pager.convert(save({"s": [1], "n": [1]}, "3"), path, mode="append")


def test_appends_that_add_other_categories_at_once_do_not_both_commit(save, path, monkeypatch):
    files = [save({"s": [word]}, word) for word in "abc"]
    pager.convert(files[0], path)
    describe = pager.Writer._describe

    def overtaken(*arguments):
        monkeypatch.undo()
        pager.convert(files[1], path, mode="append")
        describe(*arguments)

    monkeypatch.setattr(pager.Writer, "_describe", overtaken)
    with pytest.raises(pager.SchemaError, match="another writer"):
        pager.convert(files[2], path, mode="append")
    assert texts_of(pager.open(path), "s") == ["a", "b"]


def test_like_keeps_kinds_and_dtypes(save, convert):
    train = convert(
        save(
            {
                "n": [1, None],
                "f": np.float32([1, 2]),
                "l": [[1], [2, 3]],
                "e": [[1], [2]],
                "y": [0, 1],
            }
        )
    )
    test = {"n": [5], "f": [0.1], "l": [[4, 5]], "e": [[6]]}
    ds = convert(save(test), like=train)
    assert ds.fields == train.select(list(test)).fields and ds[0]["f"] == np.float32(0.1)
    for change, message in (
        ({"y": [0.5]}, "would change 0.5"),
        ({"y": pa.array([None], pa.int64())}, "fill="),
        ({"e": [[1, 2]]}, r"does not fit.*\(1,\)"),
        ({"f": [1e300]}, "would change"),
        ({"n": ["a"]}, "text here"),
    ):
        with pytest.raises(pager.SchemaError, match=message):
            convert(save(test | change), like=train)


def test_fields_rename_and_stack(save, convert):
    file = save(
        {
            "a": np.int8([1, 2]),
            "v": pa.array([[3, 4], [5, None]], pa.list_(pa.float32())),
            "s": ["p", "q"],
            "big": [2**53 + 1, 0],
        }
    )
    fields = {"x": ["v", "a"], "y": "a", "one": ["a"], "mixed": ["s", "a"]}
    ds = convert(file, fields=fields)
    assert_same(
        ds[:],
        {
            "x": np.float32([[3, 4, 1], [5, NAN, 2]]),
            "y": np.int8([1, 2]),
            "one": np.int8([[1], [2]]),
            "mixed": np.int32([[0, 1], [1, 2]]),
        },
    )
    assert ds.fields["mixed"].attrs == {
        "columns": ["s", "a"],
        "column_categories": {"s": ["p", "q"]},
    }
    other = save({"a": np.int8([7, 8]), "s": ["q", "new"]}, "other")
    assert convert(other, fields={"mixed": ["s", "a"]}, like=ds)[:]["mixed"].tolist() == [
        [1, 7],
        [-1, 8],
    ]
    with pytest.raises(pager.SchemaError, match="columns="):
        convert(other, fields={"mixed": ["a", "s"]}, like=ds)
    with pytest.raises(pager.SchemaError, match=f"'big'.*would change {2**53 + 1}"):
        convert(file, fields={"x": ["v", "big"]})
    with pytest.raises(ValueError, match="no field 'b'; it has 'a', 'v'"):
        convert(file, fields={"x": ["a", "b"]})


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": [1.5]}, r"float64.*second.*int64.*first"),
        ({"a": np.int32([1])}, "int32.*int64"),
        ({"a": ["1"]}, "text.*int64"),
        ({"a": [[1]]}, "lists of int64"),
        ({"b": [1]}, "lacks 'a'"),
        ({"a": [1], "b": [1]}, "has 'b'"),
    ],
)
def test_shards_that_disagree(save, convert, second, message):
    with pytest.raises(pager.SchemaError, match=message):
        convert([save({"a": [1]}, "first"), save(second, "second")])


def test_a_shard_without_values_fits_any_type(save, convert):
    blank, full = (
        save({name: [None] for name in "nsle"}, "0"),
        save({"n": [1, 2], "s": ["a", "b"], "l": [[1], []], "e": [[1], [2]]}, "1"),
    )
    got = convert([blank, full, blank])[:]
    assert np.array_equal(got["n"], [NAN, 1, 2, NAN], equal_nan=True)
    assert np.array_equal(got["e"][:, 0], got["n"], equal_nan=True)
    assert got["s"].tolist() == [-1, 0, 1, -1] and lists_of(got["l"]) == [[], [1], [], []]


def test_a_file_that_is_cut_short(save, convert):
    with pytest.raises(pager.CorruptionError, match="table"):
        convert(cut(save({"a": np.arange(999)}), -100))


def test_parquets_checksums_are_checked(tmp_path, convert):
    pq.write_table(
        pa.table({"a": np.arange(999)}), tmp_path / "a", compression=None, write_page_checksum=True
    )
    flip(tmp_path / "a", 500)
    with pytest.raises(pager.CorruptionError, match="checksum"):
        convert(tmp_path / "a")


def test_a_missing_library_is_named(save, convert, monkeypatch):
    file = save({"a": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(pager.FormatError, match=r"pip install 'gpu-pager\[arrow\]'"):
        convert(file)


def test_like_casts_each_shard(save, convert):
    files = [save({"a": [1, 2]}, "whole"), save({"a": [0.5, None]}, "gaps")]
    with pytest.raises(pager.SchemaError, match="like="):
        convert(files)
    assert_same(convert(files, like=convert(files[1]))[:], {"a": np.array([1, 2, 0.5, NAN])})


def test_stacked_text_with_other_codes_is_not_joined(save, convert):
    pair = [convert(save({"s": words}), fields={"x": ["s"]}) for words in (["u", "v"], ["v", "w"])]
    assert convert([pair[0]] * 2, like=pair[0]).fields == pair[0].fields
    with pytest.raises(pager.SchemaError, match="column_categories"):
        convert(pair)


def test_what_spark_and_pandas_leave(tmp_path, convert):
    (tmp_path / "t/y=1").mkdir(parents=True)
    (tmp_path / "t/y=1/_SUCCESS").touch()
    pd = pytest.importorskip("pandas")
    for freq in "DM":
        periods = pd.period_range("2020", periods=2, freq=freq)
        pd.DataFrame({"p": periods}).to_parquet(tmp_path / f"t/y=1/{freq}")
    with pytest.warns(RuntimeWarning, match="'y' is only in the names of folders"):
        assert len(convert(tmp_path / "t/*/[_M]*")) == 2
    with pytest.raises(pager.SchemaError, match="periods of"):
        convert(tmp_path / "t/*/*")
