"""A CSV as people save it gives the clean file's result, or a message that names the way out."""

import bz2
import contextlib
import csv
import gzip
import io
import lzma
import re

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from support import assert_same, cut, texts_of

import pager

NAMES = ["id", "größe", "kind", "count"]
KINDS = ["café", "a; b, c", None, 'say "hi"', "two\nlines"]
ROWS = [[n, n / 4 - 3, KINDS[n % 5], None if n % 7 == 3 else n * 1000] for n in range(120)]


def table(rows=(NAMES, *ROWS), sep=",", spell=str, na="", end="\n", **options):
    text = io.StringIO()
    spelled = [[na if cell is None else spell(cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=sep, lineterminator=end, **options).writerows(spelled)
    return text.getvalue()


def comma(cell):
    return str(cell).replace(".", ",") if isinstance(cell, float) else str(cell)


def padded(text):
    return re.sub(r'("[^"]*")|,', lambda found: found[1] or " , ", text)


CLEAN = table()
SAVED = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": table(sep="\t", end="\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32 without a mark": CLEAN.encode("utf-32-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": table(end="\r\n"),
    "CR": table(end="\r", quoting=csv.QUOTE_ALL),
    "no last newline": CLEAN[:-1],
    "semicolons": table(sep=";"),
    "decimal commas": table(sep=";", spell=comma),
    "quoted decimal commas": table(spell=comma),
    "pipes": table(sep="|"),
    "Excel's hint": "sep=;\n" + table(sep=";"),
    "blank rows": table(
        [[], NAMES, [], *ROWS[:50], [], [None] * 4, [" "], *ROWS[50:], [None] * 4, []]
    ),
    "padded blank rows": table([NAMES, *ROWS[:50], [" "] * 4, *ROWS[50:]]),
    "title": "Results of 2024\n" + CLEAN,
    "titles in cells": table(
        [["Results", *[None] * 3], ["Date:", 2024, None, None], [None] * 4, NAMES, *ROWS]
    ),
    "comments": "# made by hand, with care\n# v2\n" + CLEAN,
    "padded": padded(CLEAN),
    "trailing separators": table([[*row, None] for row in (NAMES, *ROWS)]),
    "trailing separators below": table([NAMES, *([*row, None] for row in ROWS)]),
    **{f"missing as {na!r}": table(na=na) for na in ("NA", "N/A", "null", "NaN", "#N/A", " NA ")},
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
}


@pytest.fixture
def read(tmp_path, convert):
    def read(saved, name="a.csv", **options):
        (tmp_path / name).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return convert(tmp_path / name, **options)

    return read


def columns(ds):
    """With None for what is missing."""
    found = {}
    for name, values in ds[:].items():
        numbers = [None if value != value else value for value in values.tolist()]
        found[name] = numbers if ds.fields[name].categories is None else texts_of(ds, name)
    return found


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.csv", "A.TSV.GZ", "no extension"])
@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved(read, way, name):
    with (
        pytest.warns(match="skip_blank_lines") if way == "blank rows" else contextlib.nullcontext()
    ):
        ds = read(SAVED[way], name)
    assert columns(ds) == dict(zip(NAMES, map(list, zip(*ROWS, strict=True)), strict=True))
    assert [field.dtype for field in ds.fields.values()] == ["int64", "float64", "int32", "float64"]
    assert ds.fields["kind"].categories == tuple(filter(None, KINDS))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2.5\n3,4\n", {}, {"0": [1, 3], "1": [2.5, 4]}),
        ("5.1,setosa\n4.9,virginica\n", {}, {"0": [5.1, 4.9], "1": ["setosa", "virginica"]}),
        ("1,5;2\n3;4,25\n", {}, {"0": [1.5, 3], "1": [2, 4.25]}),
        ("# a b\n1.0e+00  2\n 3\t4 \n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("x\n1\n\n2\n", {}, {"x": [1, 2]}),
        ("7\n8\n", {}, {"0": [7, 8]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("a,b\nx y,z\nu,v\n", {}, {"a": ["x y", "u"], "b": ["z", "v"]}),
        (",a,a\n0,1,2\n", {}, {"0": [0], "a": [1], "a.1": [2]}),
        (",0,1\n0,1,2\n", {}, {"0": [0], "0.1": [1], "1": [2]}),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', {}, {"0": ["r1", "r2"], "a": [1, 3], "b": [2, 4]}),
        ("a,b\n1,?\n-,None\n+3,x\n", {}, {"a": [1, None, 3], "b": ["?", "None", "x"]}),
        ("a,b\nNA,NA\n1,\n", {}, {"a": [None, 1], "b": [None, None]}),
        ("a,b\nTrue, false\nFALSE,true\n", {}, {"a": [True, False], "b": [False, True]}),
        (f"a\n{2**64 - 1}\n1\n", {}, {"a": [2**64 - 1, 1]}),
        ("a\n1e300\ninf\n", {}, {"a": [1e300, np.inf]}),
        ('a,b\n5" nail,1\nnut,2\n', {}, {"a": ['5" nail', "nut"], "b": [1, 2]}),
        ("a,b\n007,1\n08,2\n", {"text": "a"}, {"a": ["007", "08"], "b": [1, 2]}),
        (
            "a,b\nNA,-9\nZA,2\n",
            {"na_values": -9, "keep_default_na": False},
            {"a": ["NA", "ZA"], "b": [None, 2]},
        ),
        ('a\n"1,234"\n"1,000,000.5"\n', {"thousands": ","}, {"a": [1234, 1000000.5]}),
        ("a;b\n1.234;2,5\n", {"thousands": "."}, {"a": [1234], "b": [2.5]}),
        ("a\tb\n1,234\t2\n", {"decimal": ","}, {"a": [1.234], "b": [2]}),
        (
            "0,1,kind\n0.5,1.5,a\n2.5,3.5,b\n",
            {},
            {"0": [0.5, 2.5], "1": [1.5, 3.5], "kind": ["a", "b"]},
        ),
        (",2015,2016\n0,5,6\n1,7,8\n", {}, {"0": [0, 1], "2015": [5, 7], "2016": [6, 8]}),
        ('y\n1.5\n""\n3\n', {}, {"y": [1.5, None, 3]}),
        ("a,b\n1,2\n,\n3,4\n", {"skip_blank_lines": False}, {"a": [1, None, 3], "b": [2, None, 4]}),
        (
            "a, b\n1, -999\n-999.0, 2\n",
            {"na_values": np.array([-999])},
            {"a": [1, None], "b": [None, 2]},
        ),
        ("at\n1970-01-01 00:00:05\n1970-01-01 00:00:06\n", {}, {"at": [5, 6]}),
        (
            "a,b\n0xFFFFFFFFFFFFFFFF,1\n0x1,2\n",
            {},
            {"a": ["0xFFFFFFFFFFFFFFFF", "0x1"], "b": [1, 2]},
        ),
        ('a\tb\n"x\t1\ny"\t2\n', {"quoting": False}, {"a": ['"x', 'y"'], "b": [1, 2]}),
        ("a\n1970-02-01\n", {"date_format": "%Y-%d-%m"}, {"a": [86400 * 10**6]}),
        (
            "a,b\n19700102,19700102\n",
            {"date_format": {"a": "%Y%m%d"}},
            {"a": [86400 * 10**6], "b": [19700102]},
        ),
        ("1 2\n3 5\n# the end\n", {}, {"0": [1, 3], "1": [2, 5]}),
        ("1,2\n3,4\n", {"header": 0}, {"1": [3], "2": [4]}),
        ("a,b\nc,d\n", {"header": None}, {"0": ["a", "c"], "1": ["b", "d"]}),
        ("1,2\na,b\n3,4\n", {"skiprows": 1}, {"a": [3], "b": [4]}),
        ("имя,n\nшиши,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"имя": ["шиши"], "n": [1]}),
    ],
)
def test_small_files(read, text, options, expected):
    assert columns(read(text, **options)) == expected


NUMBERS = "a,b\n" + "1,2\n" * 999


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,c\n" + "1,2\n" * 9, "has 3 cells.*skiprows="),
        ("id,score\n\na,abs\n" + "b,0\n" * 9, "'abs' stands among numbers"),
        ("u,1,2\nx,5,9\ny,7,3\n", "header=True or header=False"),
        ("a;b\n1.000;1,5\n2.000;3,5\n12;1\n", "decimal mark"),
        ("ann,3\nbob,4,5\nbob,6,7\nbob,8,9\n", "line 1: the row 'ann,3' has 2 cells"),
        (NUMBERS + "3\n4,5\n", "line 1001: the row '3' has 1 cells.*sep="),
        (NUMBERS + "3,4,5\n", "line 1001.*3 cells"),
        (NUMBERS + '3,"4\n5,6\n', "line 1001: a quote is never closed"),
        (NUMBERS + "3,oops\n" + "1,2\n" * 9, "line 1001: in column 'b', 'oops'.*na_values=.*text="),
        (NUMBERS + "3,x\n" * 999, "'b'.*text="),
        ("a,b\nm,kg\n1,2\n3,4\n5,6\n", "line 2.*'m'.*skiprows="),
        ('a,b\n"1,234",1\n"2,500",2\n', "'1,234'.*decimal= or thousands="),
        ('a,b\n"1,234,567",1\n5,2\n', "thousands="),
        ("a;b\n1.234;2,5\n", "decimal mark.*decimal="),
        ("a,b\n$5,1\n$7.50,2\n", "'\\$5'.*unit"),
        ("x\n1,5\n2,25\n", "one column with decimal commas.*sep="),
        ("p,x\ne,x\np,y\n", "header=True or header=False"),
        ("land,2019,2020\nChad,1,2\nPeru,3,4\n", "header=True or header=False"),
        (f"a\n0.5\n{2**53 + 1}\n", f"'{2**53 + 1}' would be rounded"),
        (f"a\n{2**53 + 1}\n" + "1\n" * 999 + "0.5\n", f"would change {2**53 + 1}"),
        (f"a,b\n{2**53 + 1},1\n,2\n", "'a' has missing values.*fill="),
        (f"a\n{2**64}\n", "neither int64 nor uint64"),
        ("a\n-1\n" + "1\n" * 999 + f"{2**63}\n", "would change -1"),
        ("имя,n\nшиши,1\n".encode("cp1251"), "encoding="),
        ("a\né\n".encode() + b"e\n" * 999 + "é\n".encode("cp1252"), "encoding="),
        ("a,b,\n" + "1,2,\n" * 999 + "1,2,3\n", "column '2' has no name.*fields="),
        (b"a,b\n\0\0\0\x01\x02", "not text"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_doubt_and_damage_are_named(read, text, message):
    with pytest.raises(pager.PagerError, match=message):
        read(text)


def test_a_first_row_that_counts_from_0_gives_a_warning(read):
    with pytest.warns(RuntimeWarning, match="taken for the header.*header="):
        assert len(read("0,1\n0.5,1.5\n")) == 1
    with pytest.warns(RuntimeWarning, match="taken for values.*header="):
        assert len(read("0,1\n2,3\n")) == 2


def test_other_dates_and_a_row_of_totals_give_warnings(read):
    text = "day,n\n01/02/2024,1\n13/02/2024,2\n"
    with pytest.warns(RuntimeWarning, match=r"'day' has dates.*date_format="):
        assert columns(read(text))["day"] == ["01/02/2024", "13/02/2024"]
    days = read(text, date_format="%d/%m/%Y")[:]["day"].view("M8[us]")
    assert np.array_equal(days, np.array(["2024-02-01", "2024-02-13"], "M8[D]"))
    with pytest.raises(pager.FormatError, match=r"line 3.*'13/02/2024' does not fit"):
        read(text, date_format="%m/%d/%Y")
    with pytest.warns(RuntimeWarning, match=r"last row.*'Total'"):
        assert len(read("a,n\nx,1\ny,2\nTotal,3\n\n")) == 3


def test_quotes_that_join_rows_of_a_tsv_give_a_warning(read):
    with pytest.warns(RuntimeWarning, match="quoting=False"):
        read('a\tb\n"x\t1\ny"\t2\nz\t3\n')


def test_an_append_rounds_only_with_like(read, tmp_path, path):
    ds = pager.write(path, {"a": np.float16([1])})
    (tmp_path / "a.csv").write_text("a\n1000.123\n")
    with pytest.raises(pager.SchemaError, match=r"would change 1000\.123"):
        pager.convert(tmp_path / "a.csv", path, mode="append")
    assert pager.convert(tmp_path / "a.csv", path, mode="append", like=ds)[1]["a"] == 1000


def test_prose_is_no_table(read):
    with pytest.raises(pager.FormatError, match="format is unknown"):
        read("To be, or not to be\nthat is the question\nwhether it is nobler\n" * 9, "a.txt")
    with pytest.raises(pager.FormatError, match="format is unknown"):
        read('{"a": 1, "b": 2}\n' * 9, "a.txt")


def test_the_first_fraction_a_million_rows_down(tmp_path, path):
    (tmp_path / "a.csv").write_text("a;b;c\n" + "12345;1;\n" * 10**6 + "0,5;;word\n")
    ds = pager.convert(tmp_path / "a.csv", path)
    assert [field.dtype for field in ds.fields.values()] == ["float64", "float64", "int32"]
    assert columns(ds.subset([0, -1])) == {"a": [12345, 0.5], "b": [1, None], "c": [None, "word"]}


def test_text_that_starts_late_keeps_what_looks_like_numbers_or_gaps(read):
    ds = read("a,b\n" + "1,?\n" * 400 + "1,word\n" * 400 + "1,007\n" * 400)
    assert ds.fields["b"].categories == ("?", "word", "007")
    assert np.bincount(ds[:]["b"]).tolist() == [400] * 3


def test_times(read):
    ds = read(
        "day,at\n" + "2024-01-31, 2024-01-31 12:00:00\n" * 99 + "2024-02-01,2024-02-01T00:00:00.5\n"
    )
    assert [field.attrs["unit"] for field in ds.fields.values()] == ["D", "ns"]
    assert ds[-1]["day"].view("M8[D]") == np.datetime64("2024-02-01")
    assert ds[[0, -1]]["at"].view("M8[ns]").astype(str).tolist() == [
        "2024-01-31T12:00:00.000000000",
        "2024-02-01T00:00:00.500000000",
    ]


def test_shards_widen_together(tmp_path, convert):
    for number, text in enumerate(["a,b\n1,x\n", "b;a\n", "b;a\n7;2,5\n"]):
        (tmp_path / f"{number}.csv").write_text(text)
    assert columns(convert(tmp_path / "*.csv")) == {"a": [1, 2.5], "b": ["x", "7"]}
    (tmp_path / "3.csv").write_text("a,c\n1,2\n")
    with pytest.raises(pager.SchemaError, match=r"3.csv lacks 'b', unlike .*0.csv"):
        convert(tmp_path / "*.csv")
    assert_same(convert(tmp_path / "*.csv", fields="a")[:], {"a": np.array([1, 2.5, 1])})


def test_options_that_are_iterators_hold_for_every_file(tmp_path, convert):
    for number in range(2):
        (tmp_path / f"{number}.csv").write_text("zip,n\n007,1\n008,-9\n")
    ds = convert(tmp_path / "*.csv", text=iter(["zip"]), na_values=map(str, [-9]))
    assert columns(ds) == {"zip": ["007", "008"] * 2, "n": [1, None] * 2}


def test_a_gzip_file_that_is_cut_short(tmp_path, convert):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(NUMBERS.encode()))
    with pytest.raises(pager.CorruptionError, match=r"a\.csv\.gz"):
        convert(cut(tmp_path / "a.csv.gz", -9))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('ab,"\n é', max_size=9).map("<{}>".format), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
)
def test_quoted_cells_survive_any_cut_into_blocks(read, words, sep):
    rows = [[n, words[n % len(words)], n / 7] for n in range(90)]
    got = columns(read(table([["n", "word", "x"], *rows], sep)))
    assert list(zip(*got.values(), strict=True)) == list(map(tuple, rows))


def test_picking_columns_gets_past_one_without_a_name(read):
    with pytest.warns(RuntimeWarning, match="column '2' has no name"):
        assert len(read("a,b,\n" + "1,2,\n" * 999 + "1,2,3\n", fields=["a", "b"])) == 1000


def test_text_is_not_advised_where_the_dataset_has_numbers(read):
    with pytest.raises(pager.SchemaError, match=r"would change 0\.5$"):
        read("a\n0.5\n", like=read("a\n1\n"))
