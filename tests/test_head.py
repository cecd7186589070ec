"""`head` spells rows out, escapes users' text, and stays short and cheap for any row."""

import dataclasses
import re
import tracemalloc
import xml.etree.ElementTree as ET

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from support import data_files, flip

import pager


def cells(ds, rows=5):
    """Each column of the notebook's table by its name: the type, and then the rows."""
    table = ET.fromstring(f"<div>{ds.head(rows)._repr_html_()}</div>")
    lines = [[cell.text for cell in line][1:] for line in table.iter("tr")]
    return {name: list(column) for name, *column in zip(*lines, strict=True)}


def test_every_kind_of_field(path):
    batch = {
        "n": [2**60 + 1, -1],
        "f": np.array([1 / 3, np.nan], ml_dtypes.bfloat16),
        "c": [1 + 2j, 0],
        "grid": np.arange(12).reshape(2, 2, 3) > 0,
        "none": np.zeros((2, 0)),
        "tokens": [list(range(1000)), []],
        "points": pager.Ragged(np.arange(9).reshape(3, 3), [0, 1, 3]),
        "sparse": pager.Csr([0.5, 2.0], [3, 7], [0, 2, 2], (2, 9)),
        "text": ["", "é字" * 500],
        "bytes": [b"\xff\0", b"0123456789"],
    }
    assert cells(pager.write(path, batch)) == {
        "n": ["int64", "1152921504606846977", "-1"],
        "f": ["bfloat16", "0.333984", "nan"],
        "c": ["complex128", "1+2j", "0+0j"],
        "grid": ["bool[2, 3]", "[False, True, True, True, ...]", "[True, True, True, True, ...]"],
        "none": ["float64[0]", "[]", "[]"],
        "tokens": ["int64[None]", "[0, 1, 2, 3, ...] (1,000)", "[]"],
        "points": ["int64[None, 3]", "[0, 1, 2]", "[3, 4, 5, 6, ...] (2)"],
        "sparse": ["sparse float64[9]", "{3: 0.5, 7: 2}", "{}"],
        "text": ["text", "''", f"'{'é字' * 18}... (2.4 KiB)"],
        "bytes": ["bytes", r"b'\xff\x00'", "b'01234567'... (10 B)"],
    }


def test_categories_and_times(tmp_path, convert):
    (tmp_path / "a.csv").write_text("word,day,n\nno,2024-01-02,7\n,2024-01-03,8\n")
    ds = convert(tmp_path / "a.csv", fields={"word": "word", "day": "day", "both": ["n", "word"]})
    shown = cells(ds)
    assert shown["word"] == ["category", "'no'", "missing"]
    assert shown["day"] == ["datetime64[D]", "2024-01-02", "2024-01-03"]
    assert shown["both"][1:] == ["[7, 'no']", "[8, missing]"]


def test_users_text_is_escaped(path):
    odd = "<b>&\x1b[2J\n\u202e\x9b"
    ds = pager.write(path, {odd: [odd], "code": [0]})
    ds._selection.fields["code"] = dataclasses.replace(ds.fields["code"], categories=(odd,))
    ds, escaped = ds.select([odd, "code"]), r"<b>&\x1b[2J\n\u202e\x9b"
    assert cells(ds) == {escaped: ["text", f"'{escaped}'"], "code": ["category", f"'{escaped}'"]}
    assert repr(ds.head()).count(escaped) == 3
    assert all(map(str.isprintable, repr(ds.head()).split("\n")))


def test_views(mixed_ds, mixed):
    assert cells(mixed_ds.subset([9, 4]))["y"] == ["int64", "9", "4"]
    assert cells(mixed_ds.select("y").windows(2), 1)["y"] == ["int64[2]", "[0, 1]"]
    assert cells(mixed_ds, 0)["y"] == cells(mixed_ds.subset([]))["y"] == ["int64"]
    packed = mixed_ds.select("tokens").pack(3)
    shown = cells(packed, 1)
    assert shown["tokens"][1] == str(mixed["tokens"].values[:3].tolist())
    assert shown["seq_lengths"][1] == str(packed[0]["seq_lengths"].tolist())


def test_a_wide_table_fits_the_terminal(path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    shown = repr(pager.write(path, {f"column{n}": [n] for n in range(500)}).head())
    assert max(map(len, shown.splitlines())) <= 60
    assert re.findall(r"column(\d+)", shown) == [str(n) for n in range(20)]
    assert shown.endswith("1 of 1 row, and 20 of 500 fields")


@pytest.mark.parametrize("kind", ["dense", "ragged", "text"])
def test_only_the_start_of_a_long_row_is_read(path, kind):
    size = 4 << 20
    values = np.tile(np.uint8([97, 98, 99, 100]), size // 2)
    given = {
        "dense": values.reshape(2, -1, 64),
        "ragged": pager.Ragged(values, [0, size, 2 * size]),
        "text": ["abcd" * (size // 4)] * 2,
    }
    ds = pager.write(path, {"x": given[kind]})
    flip(data_files(path)[0], size // 2)
    tracemalloc.start()
    shown, peak = cells(ds)["x"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shown[1] == shown[2] and shown[1].startswith(("[97, 98, 99, 100, ...]", "'abcdabcd"))
    assert peak < size // 4
    with pytest.raises(pager.CorruptionError):
        ds[0]


def test_times_with_a_zone_are_said_to_be_in_utc(path):
    times = pd.date_range("2020", periods=1, tz="Asia/Tokyo").as_unit("s")
    shown = repr(pager.convert(pd.DataFrame({"when": times}), path).head())
    assert "datetime64[s] in UTC" in shown and "2019-12-31T15:00:00" in shown
