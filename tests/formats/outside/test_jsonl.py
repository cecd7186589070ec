"""JSON Lines. Blocks are so small here that what comes late in a file comes in another block."""

import bz2
import gzip
import json
import lzma
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same

import pager
from pager.formats.outside import jsonl_blocks, jsonl_keys

pytestmark = pytest.mark.filterwarnings("error")

ROWS = [
    {
        "id": at,
        "score": at / 4,
        "good": at % 2 == 0,
        "city": ["Oslo", "Zürich", None][at % 3],
        "tokens": list(range(at % 7)),
        "point": [[at, 0.5], [1.0, 2.0]],
        "meta": {"tags": ["a", "b"][: at % 3], "year": 2000 + at},
    }
    for at in range(40)
]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
EARLY = '{"a": 1}\n' * 100


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, no_fsync):
    monkeypatch.setattr(jsonl_blocks, "_SURVEY_BYTES", 100)


@pytest.fixture
def read(tmp_path, convert):
    def read(text, name="a.jsonl", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return convert(tmp_path / name, **options)

    return read


@pytest.fixture(scope="module")
def as_parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "a.parquet")
    return pager.convert(folder / "a.parquet", folder / "dataset")


def zstd(raw):
    return pa.compress(raw, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("a.jsonl", TEXT.encode()),
        ("A.NDJSON", TEXT.rstrip().encode()),
        ("bom.jsonl", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("blank.jsonl", ("\n" * 999 + TEXT.replace("\n", "\n \t\n  ") + "\n" * 999).encode()),
        ("wide.jsonl", TEXT.encode("utf-16")),
        ("a.jsonl.gz", gzip.compress(TEXT.encode())),
        ("a.ndjson.bz2", bz2.compress(TEXT.encode())),
        ("a.jsonl.xz", lzma.compress(TEXT.encode())),
        ("a.jsonl.zst", zstd(TEXT.encode()[:999]) + zstd(TEXT.encode()[999:])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_gives_what_parquet_does(read, as_parquet, name, raw):
    ds = read(raw, name)
    assert ds.fields == as_parquet.fields
    assert (ds.fields["tokens"].kind, ds.fields["point"].shape) == ("ragged", (2, 2))
    assert_same(ds[:], as_parquet[:])


def test_other_names_need_the_format(read):
    with pytest.raises(pager.FormatError, match="it is jsonl"):
        read(TEXT, "a.json")
    assert len(read(gzip.compress(TEXT.encode()), "a.json.gz", format="jsonl")) == len(ROWS)


def test_opening_converts_it_only_with_a_cache(tmp_path):
    (file := tmp_path / "a.jsonl").write_text(EARLY + "a fault that is never reached")
    with pytest.raises(pager.FormatError, match="cannot be read in place"):
        pager.open(file)
    assert pager.open(file, dtype="uint8").nbytes == file.stat().st_size
    file.write_text(EARLY)
    assert pager.open(file, cache=tmp_path / "cache")[:]["a"].tolist() == [1] * 100


def test_keys_and_types_that_come_late(read):
    early = '{"a": 1, "b": null, "c": [], "d": {"x": 1}, "e": [1], "f": null}\n' * 30
    late = '{"new": 7, "a": 0.5, "b": "x", "c": [2.5], "d": {"y": true, "x": 2}, "e": [1, 2]}'
    ds = read(early + late, fill={"new": -1})
    assert list(ds.fields) == ["a", "b", "c", "d/x", "d/y", "e", "f", "new"]
    got = ds[[0, -1]]
    assert got["a"].tolist() == [1, 0.5] and got["new"].tolist() == [-1, 7]
    assert got["b"].tolist() == [-1, 0] and ds.fields["b"].categories == ("x",)
    assert (got["c"].values.tolist(), got["c"].offsets.tolist()) == ([2.5], [0, 0, 1])
    assert (got["e"].values.tolist(), got["e"].offsets.tolist()) == ([1, 1, 2], [0, 1, 3])
    np.testing.assert_array_equal(got["d/y"], [np.nan, 1])
    assert got["d/x"].tolist() == [1, 2] and np.isnan(got["f"]).all()


def test_nulls_and_objects_without_keys(read):
    got = read('{"a": [null, 1]}\n{}\n{"a": null}\n{"a": [2, null]}')[:]["a"]
    np.testing.assert_array_equal(got, [[np.nan, 1], [np.nan] * 2, [np.nan] * 2, [2, np.nan]])


@pytest.mark.parametrize(
    ("number", "dtype"),
    [(2**53 + 1, "int64"), (-(2**63), "int64"), (2**64 - 1, "uint64"), (1e300, "float64")],
)
def test_large_numbers_are_exact(read, number, dtype):
    got = read(EARLY + json.dumps({"a": number}))[:]["a"]
    assert got.dtype == dtype and got.tolist() == [1] * 100 + [number]


def test_a_large_float_is_not_blamed_for_digits_elsewhere(read):
    line = f'{{"a": {2**53}.0, "b": "{2**53 + 1}", "c": 0.{2**53 + 1}}}'
    assert read(line)[0]["a"] == 2**53


def test_strings_stay_strings(read):
    texts = ("2024-01-02", "2024-01-02T03:04:05+01:00")
    ds = read("".join(f'{{"a": "{text}", "b": ["{text}"], "c": "007"}}\n' for text in texts))
    assert [field.categories for field in ds.fields.values()] == [texts, texts, ("007",)]


@pytest.mark.parametrize(
    ("early", "late", "reason"),
    [
        ("1", '"x"', "a string after a number, in line 101"),
        ("true", "1", "a number after true or false, in line 101"),
        ("[1]", "[[1]]", "a list after a number, in line 101"),
        ('{"c": 1}', "[]", "a list after an object, in line 101"),
        ("1", str(2**64), "neither int64 nor uint64, in line 101"),
        ("-1", str(2**63), "neither int64 nor uint64, in line 101"),
        ("0.5", str(2**53 + 1), f"would change {2**53 + 1}, in line 101"),
        (f"[{-(2**60) - 1}]", "[0.5]", f"would change {-(2**60) - 1}, in line 1"),
        ("null", "[" * 40 + "]" * 40, "limit of 32 levels, in line 101"),
        ("[]", '[{"c": 1}]', "is not supported"),
    ],
    ids=range(10),
)
def test_a_key_that_cannot_be_a_field(read, early, late, reason):
    text = f'{{"a": 1, "b": {early}}}\n' * 100 + f'{{"a": 2, "b": {late}}}\n' + EARLY
    with pytest.warns(RuntimeWarning, match=f"'b' is left out: .*{reason}$"):
        assert_same(read(text)[:], {"a": np.array([1] * 100 + [2] + [1] * 100)})
    with pytest.raises(pager.FormatError, match=rf"a\.jsonl: 'b' cannot be a field: .*{reason}"):
        read(text, fields="b")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"a": 1', "not one JSON object: Expecting"),
        ('{"a":\n1}', "not one JSON object"),
        ('{"a": 1}{"a": 1}', "Extra data at column 9"),
        ('{"a": 1},', "Extra data"),
        ("null", "it has null"),
        ("[", "it starts a list"),
        ('{"a": 1, "a": 2}', "twice"),
        ('{"b": "\\ud800"}', "surrogate"),
        ('{"\\ud800": 1}', "not Unicode"),
        ('{"a": ' + "[" * 100_000, "nests too deeply"),
        ('{"a": ' + "9" * 5000 + "}", "too many digits"),
    ],
    ids=range(11),
)
def test_errors_name_the_line(read, line, reason):
    with pytest.raises(pager.FormatError, match=rf"a\.jsonl, line 103: .*{reason}"):
        read(f"\r\n{EARLY}\n{line}\n{EARLY}")


def test_nan_and_infinity_as_python_writes_them(read):
    numbers = [np.nan, np.inf, -np.inf, 2.0**60]
    text = "".join(json.dumps({"a": number}) + "\n" for number in [*numbers, 2**60])
    np.testing.assert_array_equal(read(EARLY + text)[100:]["a"], [*numbers, 2**60])


def test_a_negative_number_among_unsigned_ones(read):
    with pytest.raises(pager.FormatError, match="line 1001: a value does not fit"):
        read(EARLY * 10 + '{"a": -1}\n' + EARLY + f'{{"a": {2**63}}}')


@pytest.mark.parametrize("text", ["", "\ufeff", "\n \n", "{}\n{}\n"])
def test_a_file_without_keys(read, text):
    with pytest.raises(pager.FormatError, match=r"a\.jsonl: it is empty, or none"):
        read(text)


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_compressed_file_that_is_cut_short(read, compress):
    with pytest.raises(pager.CorruptionError, match=r"a\.jsonl"):
        read(compress(TEXT.encode())[:-20])


def test_a_line_that_is_longer_than_any_block(read, monkeypatch):
    text = '{"a": [1]}\n' + json.dumps({"a": list(range(300_000))}) + '\n{"a": []}'
    assert np.array_equal(read(text)[1]["a"], np.arange(300_000))
    monkeypatch.setattr(pager.formats.outside.text, "MAX_RECORD_BYTES", 100_000)
    with pytest.raises(pager.FormatError, match="line 2: no row ends within"):
        read(text)


def test_keys_and_their_cells_are_limited(read, monkeypatch):
    text = "".join(f'{{"k{at}": 1}}\n' for at in range(20))
    monkeypatch.setattr(jsonl_blocks, "MAX_CELLS", 70)
    assert np.array_equal(np.column_stack(list(read(text, fill=0)[:].values())), np.eye(20))
    with pytest.raises(pager.FormatError, match=r"line 21: its objects times .* limit of 70"):
        read(text + '{"k0": [{}, {}, {}]}\n' + text)
    monkeypatch.setattr(jsonl_keys, "MAX_KEYS", 19)
    with pytest.raises(pager.FormatError, match="line 20: its different keys exceed the limit"):
        read(text)


@pytest.mark.parametrize("parallel", [False, True])
def test_shards_widen_but_numbers_never_become_text(tmp_path, convert, parallel):
    files = [tmp_path / f"{at}.jsonl" for at in range(4)]
    for file, value in zip(files, ["null", "1", "0.5", '"x"'], strict=True):
        file.write_text(f'{{"a": {value}}}\n')
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool if parallel else None}
        np.testing.assert_array_equal(convert(files[:3], **options)[:]["a"], [np.nan, 1, 0.5])
        assert convert(files[::3], **options)[:]["a"].tolist() == [-1, 0]
        for order in (files, files[::-1]):
            with pytest.raises(pager.SchemaError, match="text"):
                convert(order, **options)
