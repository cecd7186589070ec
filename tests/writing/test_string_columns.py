"""Columns of text and bytes, from every library, come back exactly or are refused whole."""

import itertools
import sys

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import assert_same, joined, texts_of

import pager
from pager.formats import utf8
from pager.writing.strings import Strings

pytestmark = pytest.mark.usefixtures("no_fsync")

TEXTS = ["", "a\0b", "é字🙂 שלום", "a string that is too long for a view", "a\0b"]
BYTES = [b"\xff\0\xfe", b"", *(text.encode() for text in TEXTS[1:4])]


def polars(rows, dtype=None):
    library = pytest.importorskip("polars")
    return library.Series(rows, dtype=dtype and getattr(library, dtype))


def arrow(text, binary):
    def make(rows):
        return pa.array(rows, binary if bytes in map(type, rows) else text)

    return make


def dictionary_of_views(rows):
    views = arrow(pa.string_view(), pa.binary_view())(rows[::-1])
    return pa.DictionaryArray.from_arrays(np.arange(len(rows))[::-1].copy(), views)


COLUMNS = {  # all of these can have gaps
    "list": list,
    "tuple": tuple,
    "objects": lambda rows: np.array(rows, object),
    "masked": lambda rows: np.ma.array(
        [r or rows[0] for r in rows], mask=[r is None for r in rows]
    ),
    "pandas": lambda rows: pd.Series(rows, index=np.arange(len(rows))[::-1]),
    "pandas index": pd.Index,
    "pandas categorical": lambda rows: pd.Series(rows, dtype="category"),
    "pandas on arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    "polars": polars,
    "arrow": pa.array,
    "arrow large": arrow(pa.large_string(), pa.large_binary()),
    "arrow views": arrow(pa.string_view(), pa.binary_view()),
    "arrow sliced": lambda rows: pa.array(rows * 3)[len(rows) : -len(rows)],
    "arrow chunked": lambda rows: pa.chunked_array([pa.array(rows)[a:b] for a, b in CHUNKS]),
    "arrow dictionary": lambda rows: pa.array(rows * 2).dictionary_encode()[len(rows) :],
    "arrow dictionary of views": dictionary_of_views,
}
CHUNKS = [(0, 2), (2, 2), (2, None)]
TEXT_COLUMNS = {
    "StringDType": lambda rows: np.array(rows, np.dtypes.StringDType(na_object=None)),
    "pandas string": lambda rows: pd.Series(rows, dtype="string[python]"),
    "pandas string on arrow": lambda rows: pd.Series(rows, dtype="string[pyarrow]"),
    "polars categorical": lambda rows: polars(rows, "Categorical"),
}
CASES = [
    *(pytest.param(make, TEXTS, id=name) for name, make in (COLUMNS | TEXT_COLUMNS).items()),
    *(pytest.param(make, BYTES, id=f"{name} of bytes") for name, make in COLUMNS.items()),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("make", "rows"), CASES)
def test_columns_with_and_without_gaps(path, make, rows):
    filled, empty = [row for row in rows if row], type(rows[0])()
    gaps = [filled[0], None, filled[1], None]
    with pager.Writer(path, page_bytes=40) as writer:
        writer.write({"x": make(filled)})
        with pytest.warns(RuntimeWarning, match="'x' has missing values, the first in row 1"):
            writer.write({"x": make(gaps)})
        writer.write({"x": make(gaps)})
    ds = pager.open(path)
    assert ds.fields["x"].kind == ("text" if rows is TEXTS else "bytes")
    assert_same(ds[:], {"x": filled + 2 * [row or empty for row in gaps]})


@pytest.mark.parametrize("compression", [None, "auto"])
@pytest.mark.parametrize(
    "value",
    [
        np.array(TEXTS),
        np.array(TEXTS, ">U40")[::-2],
        np.array(BYTES),
        np.array([*TEXTS, "\0", "end\0"] * 500, "T"),
        pa.array([b"ab", b"\0\0"], pa.binary(2)),
        pa.array(["", ""]),
    ],
    ids=["U", "strided", "S", "T", "fixed size", "all empty"],
)
def test_a_column_alone_is_a_batch(path, value, compression):
    ds = pager.write(path, value, compression=compression)
    ds.verify()
    assert_same(ds[:], {"data": value.tolist()})


def test_bytes_under_an_arrow_null_are_not_stored(path):
    buffers = [pa.py_buffer(b"\2"), pa.py_buffer(np.int32([0, 2, 3])), pa.py_buffer(b"\xff\xffa")]
    with pytest.warns(RuntimeWarning, match="missing"):
        ds = pager.write(path, {"x": pa.Array.from_buffers(pa.string(), 2, buffers)})
    assert ds[:]["x"] == ["", "a"]


@pytest.mark.filterwarnings("ignore:.*missing values")
@pytest.mark.parametrize("first", ["a", b"\xff"])
def test_columns_without_a_value_take_the_known_kind(tmp_path, path, first):
    like = pager.write(tmp_path / "like", {"x": [first]})
    nothing = [
        [],
        np.array([]),
        np.array([], object),
        pa.array([]),
        pa.chunked_array([], pa.null()),
    ]
    gaps = [[None], pd.Series([np.nan]), pd.Series([pd.NA]), pa.array([None])]
    for value in nothing + gaps:
        ds = pager.write(path, {"x": value}, like=like, mode="overwrite")
        assert (ds.fields, ds[:]["x"]) == (like.fields, [first[:0]] * len(value))
    ds = pager.write(tmp_path / "like", ({"x": value} for value in nothing + gaps), mode="append")
    assert ds[:]["x"] == [first, *[first[:0]] * len(gaps)]


@pytest.mark.parametrize("dtype", ["string[python]", "string[pyarrow]"])
def test_a_typed_column_needs_no_value(path, dtype):
    assert pager.write(path, {"x": pd.Series([], dtype=dtype)}).fields["x"].kind == "text"


def test_other_values_keep_their_meaning(path):
    batch = {
        "buffers": [bytearray(b"ab"), bytearray(b"cd")],
        "numbers": pd.Series([7, 5], dtype="category"),
        "gaps": [np.nan, np.nan],
        "beside bytes": [b"a", memoryview(np.uint16([1]))],
    }
    expected = {
        "buffers": np.uint8([[97, 98], [99, 100]]),
        "numbers": np.array([7, 5]),
        "gaps": np.full(2, np.nan),
        "beside bytes": [b"a", b"\1\0"],
    }
    assert_same(pager.write(path, batch)[:], expected)


SPLIT = Strings("text", np.frombuffer("aé".encode(), np.uint8), np.array([0, 1, 2, 3]))


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (["a", "", "b\ud800"], ValueError, "row 2 .*not valid UTF-8"),
        (np.array(["a", "\udfff"]), ValueError, "row 1 .*not valid UTF-8"),
        ([b"a", b"\xff"], ValueError, "row 1 .*not valid UTF-8"),
        (pa.array([b"\xff", b"a", b"\xc3"]).view(pa.string())[1:], ValueError, "row 1 .*UTF-8"),
        (SPLIT, ValueError, "row 1 .*not valid UTF-8"),
        (["a", b"b"], TypeError, "b'b' in row 1, and str in others"),
        ([1, None, "b"], TypeError, "1 in row 0, and str in others"),
        (pd.Series([b"a", 0.5]), TypeError, "0.5 in row 1, and bytes in others"),
        ([1.5], pager.SchemaError, "float64.*it is text"),
        (pager.Ragged(np.uint8([1]), [0, 1]), pager.SchemaError, "ragged uint8.*it is text"),
    ],
)
def test_a_refused_batch_loses_nothing(path, value, error, message):
    with pager.Writer(path) as writer:
        writer.write({"x": ["before"]})
        with pytest.raises(error, match=f"'x'.*{message}"):
            writer.write({"x": value})
        writer.write({"x": ["é".encode()]})
    assert pager.open(path)[:]["x"] == ["before", "é"]


@pytest.mark.parametrize("first", [[b"a"], np.ones((1, 3))])
def test_text_fits_no_other_field(path, first):
    pager.write(path, {"x": first})
    with pytest.raises(pager.SchemaError, match="'x' of the batch is text, but"):
        pager.write(path, {"x": ["a"]}, mode="append")


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    st.lists(st.text("aé字🙂", max_size=3).map(str.encode) | st.binary(max_size=2), max_size=5),
    st.lists(st.integers(0, 20), max_size=3),
)
def test_the_first_invalid_row_is_the_one_that_python_cannot_decode(parts, cuts):
    raw = b"".join(parts)
    offsets = np.sort([*np.cumsum([0, *map(len, parts)]), *np.minimum(cuts, len(raw))]).astype(int)
    rows = [raw[a:b] for a, b in itertools.pairwise(offsets)]
    invalid = (at for at, row in enumerate(rows) if row.decode(errors="ignore").encode() != row)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(utf8, "_STEP_BYTES", 5)
        found = utf8.first_invalid_row(np.frombuffer(b"\x80" + raw, np.uint8), offsets + 1)
    assert found == next(invalid, None)


def test_texts_for_a_field_with_categories_become_its_codes(tmp_path, path, convert):
    (tmp_path / "a.csv").write_text("word,n\nno,1\nyes,2\n")
    like = convert(tmp_path / "a.csv")
    ds = pager.write(path, {"word": pd.Categorical(["yes", None, "no"])}, like=like)
    assert texts_of(ds, "word") == ["yes", None, "no"]
    with pytest.raises(pager.SchemaError, match=r"'maybe' in row 1 .*none of its 2 categories"):
        pager.write(path, {"word": ["no", "maybe"]}, mode="append")
    as_text = Strings("text", np.uint8([97]), np.array([0, 1]))
    assert pager.write(tmp_path / "text", {"word": as_text}, like=like)[0] == {"word": "a"}


TABLE = {"id": TEXTS, "n": [1, 2, 3, 4, 2**60 + 1], "raw": BYTES, "ids": [[1], [], [2, 3], [], []]}


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda table: pd.DataFrame(table).set_index("id"),
        lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table,
        lambda table: pa.table(table).to_batches(2),
        lambda table: pytest.importorskip("polars").DataFrame(table),
    ],
)
def test_a_table_is_a_batch(path, make):
    ragged = pager.Ragged(np.array([1, 2, 3]), np.array([0, 1, 1, 3, 3, 3]))
    expected = TABLE | {"n": np.array(TABLE["n"]), "ids": ragged}
    assert_same(pager.write(path, make(TABLE))[:], expected)


def test_polars_needs_no_pyarrow(path, monkeypatch):
    column = polars(TEXTS)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert pager.write(path, column)[:]["data"] == TEXTS


def test_the_names_of_columns(path):
    with pytest.raises(ValueError, match="2 columns named '0'"):
        pager.write(path, pd.DataFrame([[1, 2]], columns=[0, "0"]))
    assert pager.write(path, pd.DataFrame([["a", "b"]]))[0] == {"0": "a", "1": "b"}


@pytest.mark.full
def test_a_value_of_a_gibibyte(path):
    value = "0123456789abcde\0" * (1 << 26)
    ds = pager.write(path, {"x": ["é", value, ""], "n": np.arange(3)})
    ds.verify()
    assert_same(ds.select("x")[[2, 1]], {"x": ["", value]})
    assert_same(joined(ds.pages(device="cpu")), {"x": ["é", value, ""], "n": np.arange(3)})


@pytest.mark.parametrize("table_of", [pa.table, pa.record_batch])
def test_an_arrow_table_keeps_its_bools_and_gaps(tmp_path, table_of):
    numbers = pa.array([7, None])
    columns = {"plain": numbers, "coded": numbers.dictionary_encode()}
    ds = pager.write(tmp_path / "fields", table_of(columns | {"flag": pa.array([True, False])}))
    assert ds[:]["flag"].tolist() == [True, False]
    for name in columns:
        np.testing.assert_array_equal(ds[:][name], [7, np.nan])
    matrix = pager.write(tmp_path / "matrix", {"x": table_of(columns)})
    np.testing.assert_array_equal(matrix[:]["x"], [[7, 7], [np.nan, np.nan]])


def test_a_table_that_only_a_conversion_takes_says_so(path):
    frame = pd.DataFrame({"when": pd.date_range("2020", periods=2, tz="UTC")})
    with pytest.raises(TypeError, match=r"field 'when'.*pager\.convert\(table, path\)"):
        pager.write(path, frame)
