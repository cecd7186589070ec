"""Columns of other formats as fields of text and of bytes."""

import csv
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zarr
from support import lists_of, saved, texts_of

import pager

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:The data type .VariableLengthBytes"),
    pytest.mark.usefixtures("no_fsync"),
]

TEXTS = ["007", "", "NA", " a, ", 'line\n"two"', "猫🐈é", "x" * 3000, *map(str, range(300))]
BLOBS = [b"\xff\xd8", b"", b"\0", b"a\0b\0", b"\x80" * 3000, b"plain"]
NULS = ["\0", "a\0b\0"]
TEXT, BYTES = {"x": "text"}, {"x": "bytes"}


def parquet(folder, values, kind=None, name="a"):
    table = pa.table({"x": pa.array(values, kind), "n": range(len(values))})
    pq.write_table(table, file := folder / f"{name}.parquet", row_group_size=100)
    return file


def arrow(kinds):
    def save(folder, values):
        kind = kinds[isinstance(values[0], bytes)]
        column = pa.array(values, kind) if kind else pa.array(values).dictionary_encode()
        pyarrow.feather.write_feather(pa.table({"x": column}), folder / "a.arrow")
        return folder / "a.arrow"

    return save


def table_of_text(folder, values):
    with open(folder / "a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("x", "n"), *((value, 1) for value in values)])
    return folder / "a.csv"


def jsonl(folder, values):
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"x": value}) for value in values))
    return folder / "a.jsonl"


def hdf5(folder, values):
    with h5py.File(folder / "a.h5", "w") as file:
        if isinstance(values[0], str):
            file.create_dataset("x", data=values, dtype=h5py.string_dtype(), chunks=(2,))
        else:
            lists = file.create_dataset("x", len(values), h5py.vlen_dtype(np.uint8))
            for row, value in enumerate(values):
                lists[row] = np.frombuffer(value, np.uint8)
    return folder / "a.h5"


def zarr_group(folder, values, **attrs):
    dtype = str if isinstance(values[0], str) else "variable_length_bytes"
    array = zarr.create_group(folder / "a.zarr").create_array(
        "x", shape=(len(values),), dtype=dtype, chunks=(100,), attributes=attrs
    )
    array[:] = np.array(values, object)
    return folder / "a.zarr"


def npz(folder, values):
    np.savez(folder / "a.npz", x=np.array(values))
    return folder / "a.npz"


def npy(folder, values):
    return saved(folder, np.rec.fromarrays([np.array(values)], names="x"))


def dataset(folder, values):
    return pager.write(folder / "written", {"x": values})


# What saves each format, the NUL characters that it can hold, and the bytes.
SAVERS = {
    "parquet": (parquet, NULS, BLOBS),
    "arrow": (arrow([pa.large_string(), pa.large_binary()]), NULS, BLOBS),
    "arrow views": (arrow([pa.string_view(), pa.binary_view()]), NULS, BLOBS),
    "arrow dictionary": (arrow([None, None]), NULS, BLOBS),
    "csv": (table_of_text, NULS, None),
    "jsonl": (jsonl, NULS, None),
    "hdf5": (hdf5, [], BLOBS),
    "zarr": (zarr_group, ["a\0b"], BLOBS),
    "npz": (npz, ["a\0b"], [b"\xff\0a", b""]),
    "npy": (npy, ["a\0b"], [b"\xff\0a", b""]),
    "dataset": (dataset, NULS, BLOBS),
}


@pytest.fixture(params=["serial", "executor"])
def executor(request):
    with ThreadPoolExecutor(2) as threads:
        yield threads if request.param == "executor" else None


@pytest.mark.parametrize("format", SAVERS)
def test_text_is_exact_and_needs_no_labels(tmp_path, convert, monkeypatch, format):
    save, nuls, _ = SAVERS[format]
    source, options = save(tmp_path, TEXTS + nuls), {"encoding": "utf-8"} if format == "csv" else {}
    monkeypatch.delattr(pager.ingest.kinds, "_as_codes")  # through which labels would pass
    ds = convert(source, kinds=TEXT, **options)
    assert (ds.fields["x"].kind, ds.fields["x"].categories) == ("text", None)
    assert ds[:]["x"] == TEXTS + nuls
    assert convert(source, kinds=BYTES, **options)[:]["x"] == [t.encode() for t in TEXTS + nuls]


@pytest.mark.parametrize("format", [name for name in SAVERS if SAVERS[name][2]])
def test_bytes_are_exact_and_no_text(tmp_path, convert, format):
    save, _, blobs = SAVERS[format]
    source = save(tmp_path, values := ["é".encode() * 40] * 70 + blobs)
    assert convert(source, kinds=BYTES)[:]["x"] == values
    with pytest.raises(pager.FormatError, match=r"row 70 of 'x' is not UTF-8.*'bytes'"):
        convert(source, kinds=TEXT)


def test_a_letter_cannot_span_two_rows(tmp_path, convert):
    with pytest.raises(pager.FormatError, match="row 1 of"):
        convert(parquet(tmp_path, [b"", b"\xc3", b"\xa9"]), kinds=TEXT)


def test_missing_values_become_empty(tmp_path, convert, executor):
    columns = ["a"], ["b", None], [None]
    files = [parquet(tmp_path, values, name=at) for at, values in enumerate(columns)]
    with pytest.warns(RuntimeWarning, match=r"become empty.*row 1 of .*1\.parquet") as caught:
        assert convert(files, kinds=TEXT, executor=executor)[:]["x"] == ["a", "b", "", ""]
    assert (len(caught), caught[0].filename) == (
        1,
        __file__.replace("ingest/test_strings", "conftest"),
    )


def test_csv_drops_blank_rows_and_takes_listed_missing_values(tmp_path, convert):
    (file := tmp_path / "a.csv").write_text("x,n\n01,1\n,\n , \n-,2\nNA,3\n")
    with pytest.warns(RuntimeWarning) as caught:
        ds = convert(file, kinds=TEXT, na_values="-")
    assert "row 1 of" in str(caught[-1].message)
    assert (ds[:]["x"], ds[:]["n"].tolist()) == (["01", "", "NA"], [1, 2, 3])


@pytest.mark.parametrize(
    ("values", "arrow_type", "kind"),
    [
        (TEXTS, None, "text"),
        (BLOBS, None, "bytes"),
        ([text.encode() for text in TEXTS], None, "bytes"),
        ([b"ab", b"cd"], pa.binary(2), "bytes"),
    ],
    ids=["many", "binary", "many binary", "fixed"],
)
def test_what_is_left_out_comes_when_asked(tmp_path, convert, executor, values, arrow_type, kind):
    files = [
        parquet(tmp_path, values[-1:], arrow_type, "a"),
        parquet(tmp_path, values, arrow_type, "b"),
    ]
    options = {"max_categories": 100, "executor": executor}
    with pytest.warns(RuntimeWarning, match=f"'x' is left out.*kinds={{'x': '{kind}'}} keeps"):
        assert list(convert(files, **options).fields) == ["n"]
    ds = convert(files, fields={"y": "x", "n": "n"}, **options)
    assert (ds.fields["y"].kind, ds[:]["y"]) == (kind, values[-1:] + values)
    assert len(list(tmp_path.glob("converted-1/*.pages"))) == len(ds._source.manifest.files)


def test_few_texts_stay_categories_and_stacks_take_no_text(tmp_path, convert):
    file = parquet(tmp_path, ["a", "b", "a"])
    ds = convert(file, fields={"x": "x", "codes": "x"}, kinds=TEXT)
    assert (ds[:]["x"], ds.fields["codes"].categories) == (["a", "b", "a"], ("a", "b"))
    with pytest.raises(pager.FormatError, match="max_categories=1"):
        convert(file, fields={"x": ["x", "n"]}, max_categories=1)


def test_the_picked_categories_of_a_dataset_stay_categories(tmp_path, convert):
    ds = convert(parquet(tmp_path, ["a", "b"]))
    assert convert(ds, fields="x", max_categories=1).fields["x"].categories == ("a", "b")


def test_blanks_after_every_separator_are_no_part_of_a_text(tmp_path, convert):
    for header, first in [("n, x", "a"), ("n,x", " a")]:
        (tmp_path / "a.csv").write_text(f"{header}\n1, a\n2, b \n")
        assert convert(tmp_path / "a.csv", kinds=TEXT)[0]["x"] == first
    (tmp_path / "a.csv").write_text('n, x\n1, a\n2, " b,  c"\n')
    assert convert(tmp_path / "a.csv", kinds=TEXT)[:]["x"] == ["a", " b,  c"]


def test_bulky_categories_get_a_hint(tmp_path, convert):
    file = parquet(tmp_path, [f"{number:011000}" for number in range(100)])
    with pytest.warns(RuntimeWarning, match=r"100 categories.*kinds=\{'x': 'text'\}"):
        convert(file)
    assert len(convert(file, kinds={"x": "category"}).fields["x"].categories) == 100


def test_kinds_turn_into_each_other(tmp_path, convert):
    coded = convert(parquet(tmp_path, ["b", "é", "b"]))
    text = convert(coded, kinds={"x": "text", "n": "text"})
    assert (text[:]["x"], text[:]["n"]) == (["b", "é", "b"], ["0", "1", "2"])
    assert texts_of(convert(text, kinds={"x": "category"}), "x") == ["b", "é", "b"]
    assert convert(text, fields="x", like=coded)[:]["x"].tolist() == [0, 1, 0]
    ragged = convert(text, kinds={"x": "ragged"})
    assert lists_of(ragged[:]["x"]) == [[98], [195, 169], [98]]
    assert convert(ragged, kinds=TEXT)[:]["x"] == ["b", "é", "b"]


def test_views_appends_and_like_keep_the_kinds(tmp_path, convert, executor):
    ds = pager.write(tmp_path / "a", {"x": TEXTS[:6], "b": BLOBS})
    copy = convert([ds.subset([5, 0, 3]), ds], executor=executor)
    assert copy.fields == ds.fields
    assert copy[:]["b"] == [BLOBS[5], BLOBS[0], BLOBS[3], *BLOBS]
    (file := tmp_path / "a.csv").write_text("x,b\n007,1.50\n")
    assert convert(file, like=ds)[0] == {"x": "007", "b": b"1.50"}
    longer = pager.convert(file, tmp_path / "a", mode="append", executor=executor)
    assert (longer[:]["x"], longer[:]["b"]) == ([*TEXTS[:6], "007"], [*BLOBS, b"1.50"])
    numbers = pager.write(tmp_path / "numbers", {"x": np.arange(2)})
    with pytest.raises(pager.SchemaError, match="is text here, but dense in the dataset"):
        convert(ds, like=numbers)


@pytest.mark.parametrize(("values", "kind"), [(TEXTS, "text"), (BLOBS, "bytes")], ids=["t", "b"])
def test_zarr_arrays_that_state_their_kind(tmp_path, values, kind):
    store = zarr_group(tmp_path, values, pager_kind=kind, note=1)
    ds = pager.open(store, cache=tmp_path / "cache")
    assert (ds.fields["x"].kind, ds.fields["x"].attrs, ds[:]["x"]) == (kind, {"note": 1}, values)
    with pytest.raises(pager.FormatError, match=r"'x' cannot be read in place.*cache="):
        pager.open(store)


def test_an_export_comes_back(tmp_path, convert):
    ds = pager.write(tmp_path / "a", {"x": TEXTS[:4] + NULS, "b": BLOBS, "n": np.arange(6)})
    ds.to_zarr(tmp_path / "a.zarr")
    back = convert(tmp_path / "a.zarr")
    assert (back.fields, back[:]["x"], back[:]["b"]) == (ds.fields, TEXTS[:4] + NULS, BLOBS)


def test_large_objects_come_a_few_at_a_time(tmp_path, convert):
    file = hdf5(tmp_path, [bytes(50_000)] * 200)
    tracemalloc.start()
    try:
        ds = convert(file, kinds=BYTES, page_bytes="100kB")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000 < ds.nbytes
    finally:
        tracemalloc.stop()


def test_the_embedded_files_of_hugging_faces_parquet(tmp_path, path, convert):
    file = parquet(tmp_path, [{"bytes": blob, "path": "a.jpg"} for blob in BLOBS])
    with pytest.warns(RuntimeWarning) as caught:
        assert list(convert(file).fields) == ["x/path", "n"]
    assert "kinds={'x': 'bytes'}" in str(caught[0].message)
    assert convert(file, fields="x")[:] == {"x": BLOBS}
    pager.convert(file, path, kinds=BYTES)
    ds = pager.convert(file, path, mode="append")
    assert (list(ds.fields), ds[:]["x"]) == (["x", "x/path", "n"], BLOBS * 2)
    outside = parquet(tmp_path, [{"bytes": b"a", "path": None}, {"bytes": None, "path": str(file)}])
    with pytest.raises(pager.FormatError, match="only the path of"):
        convert(outside, kinds=BYTES)
