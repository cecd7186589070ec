"""DataFrames and other Arrow streams as sources."""

import datetime
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import lists_of, texts_of

import pager

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("no_fsync"),
]

ROWS = 300
COLUMNS = {  # the last rows change the types of the first two
    "n": [*range(ROWS - 1), None],
    "tokens": [[1, 2]] * (ROWS - 1) + [[3]],
    "city": ["Oslo", "Lima"] * (ROWS // 2),
    "id": [f"é{number}" for number in range(ROWS)],
    "raw": [b"", b"a\0"] * (ROWS // 2),
}


def one_shot(table):
    return pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(7)))


def duckdb_query(table, folder):
    settings = {"autoinstall_known_extensions": False, "threads": 1}
    return pytest.importorskip("duckdb").connect(config=settings).from_arrow(one_shot(table))


def delta(table, folder):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(folder / "delta", table)
    with pytest.raises(TypeError, match=r"source\.scan\(\)"):
        pager.convert(deltalake.DeltaTable(folder / "delta"), folder / "refused")
    return deltalake.DeltaTable(folder / "delta").scan()


OBJECTS = {
    "table": lambda table, folder: table,
    "batch": lambda table, folder: table.to_batches()[0],
    "reader": lambda table, folder: one_shot(table),
    "pandas": lambda table, folder: table.to_pandas(),
    "pandas in Arrow": lambda table, folder: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, folder: pytest.importorskip("polars").from_arrow(table),
    "duckdb": duckdb_query,
    "delta": delta,
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_no_row_or_column_is_lost_over_several_passes(tmp_path, convert, kind):
    with ThreadPoolExecutor(1) as pool:
        source = OBJECTS[kind](pa.table(COLUMNS), tmp_path)
        ds = convert(source, max_categories=100, executor=pool)
    rows = ds[:]
    assert list(rows) == list(COLUMNS)
    assert np.array_equal(rows["n"], [*range(ROWS - 1), np.nan], equal_nan=True)
    assert (lists_of(rows["tokens"]), texts_of(ds, "city")) == (COLUMNS["tokens"], COLUMNS["city"])
    assert (rows["id"], rows["raw"]) == (COLUMNS["id"], COLUMNS["raw"])


def test_a_stream_is_not_held_in_memory_and_leaves_no_file(convert, tmp_path):
    held, before = [], pa.total_allocated_bytes()

    def batches():
        for number in range(40):
            held.append(pa.total_allocated_bytes() - before)
            words = pa.array([str(number)]).dictionary_encode()
            yield pa.record_batch({"x": [bytes(100_000)], "word": words})

    reader = pa.RecordBatchReader.from_batches(next(batches()).schema, batches())
    ds = convert(reader, max_categories=20)
    assert max(held) < 1_000_000
    assert ds[:]["word"] == list(map(str, range(40)))
    assert os.listdir(tmp_path) == ["converted-0"]


@pytest.mark.parametrize(
    "kind", [pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
def test_slices_that_share_their_strings_make_batches_of_the_usual_size(convert, monkeypatch, kind):
    sizes, write = [], pager.Writer._write

    def measuring(writer, batch):
        sizes.append(batch["x/y"].values.nbytes)
        write(writer, batch)

    monkeypatch.setattr(pager.Writer, "_write", measuring)
    texts = [f"{number:0100}" for number in range(256)]
    table = pa.table({"x": pa.StructArray.from_arrays([pa.array(texts, kind)], ["y"])})
    assert convert(table, kinds={"x/y": "text"})[:]["x/y"] == texts
    assert 1000 <= min(sizes) <= max(sizes) <= 2000


def test_a_stream_that_fails_commits_nothing(path):
    def batches():
        yield pa.record_batch({"x": [1]})
        raise ZeroDivisionError("of the producer")

    with pytest.raises(Exception, match="of the producer"):
        pager.convert(
            pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches()), path
        )
    assert not (path / "manifest.json").exists()


def test_the_types_and_the_index_of_pandas(convert):
    frame = pd.DataFrame(
        {
            0: pd.array([1, None], "Int8"),
            "kind": pd.Categorical(["b", "a"]),
            "when": pd.to_datetime(["2024-01-01", None]).tz_localize("UTC"),
            "note": pd.array(["x", None], "string"),
            "vector": [np.float32([1, 2]), np.float32([3, 4])],
            "thing": [object(), object()],
        },
        pd.Index([7, 5], name="user"),
    )
    with pytest.warns(RuntimeWarning) as caught:
        ds = convert(frame, fill={"0": -1}, kinds={"note": "text"})
    assert ["'thing' is left out" in str(warning.message) for warning in caught] == [True, False]
    assert list(rows := ds[:]) == ["0", "kind", "when", "note", "vector", "user"]
    assert (rows["0"].dtype, rows["0"].tolist(), rows["user"].tolist()) == ("i1", [1, -1], [7, 5])
    assert (ds.fields["kind"].categories, rows["note"]) == (("a", "b"), ["x", ""])
    assert (rows["vector"].dtype, rows["vector"].tolist()) == ("f4", [[1, 2], [3, 4]])
    assert ds.fields["when"].attrs["timezone"] == "UTC"
    assert list(convert(pd.DataFrame({"x": [1, 2]}, [5, 3])).fields) == ["x"]
    assert len(convert(pd.DataFrame({"x": [1]})[:0])) == 0
    with pytest.warns(RuntimeWarning, match="index has no name"):
        convert(pd.DataFrame({"x": [1]}, ["a"]))
    with pytest.raises(pager.FormatError, match="column 'x'"):
        convert(pd.DataFrame({"x": ["a", 1]}))


def test_embedded_files_and_lists_of_tables(convert):
    table = pa.table({"image": [{"bytes": b"\xff", "path": "a.jpg"}]})
    ds = convert([table, table])
    assert (set(ds.fields), ds[:]["image"]) == ({"image", "image/path"}, [b"\xff"] * 2)


def test_what_is_no_table(convert):
    with pytest.raises(TypeError, match=r"no table.*pager\.write"):
        convert(pa.chunked_array([[1]]))
    with pytest.raises(TypeError, match=r"pager\.convert"):
        pager.open(pd.DataFrame({"x": [1]}))


DAY, NOON = datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    "values",
    [
        [DAY, NOON],
        [[DAY], [NOON]],
        [NOON, 5],
        [NOON, NOON.replace(tzinfo=datetime.UTC)],
        [NOON - NOON, 5],
    ],
    ids=["date and time", "in lists", "time and number", "with and without zone", "duration"],
)
def test_objects_that_mix_sorts_of_time_are_not_changed_to_one(path, values):
    frame = pd.DataFrame({"when": pd.Series(values, dtype=object), "fine": [DAY, None]})
    with pytest.warns(RuntimeWarning, match="'when' is left out: it mixes"):
        ds = pager.convert(frame, path)
    assert list(ds.fields) == ["fine"]


@pytest.mark.parametrize(
    "store", [pager.convert, lambda frame, path: pager.write(path, frame)], ids=["convert", "write"]
)
def test_an_index_is_not_lost_in_silence(tmp_path, store):
    frame = pd.DataFrame({"n": [7, 7, 9]})
    with pytest.raises(ValueError, match="an index and a column named 'n', which differ"):
        store(frame.groupby("n").agg({"n": "count"}), tmp_path / "counts")
    repeated = store(frame.set_index("n", drop=False), tmp_path / "repeated")
    assert repeated[:]["n"].tolist() == [7, 7, 9]
    levels = pd.MultiIndex.from_arrays([[1, 2, 3], list("abc")], names=["id", None])
    with pytest.warns(RuntimeWarning, match="index has no name and is left out"):
        assert set(store(frame.set_axis(levels), tmp_path / "levels").fields) == {"id", "n"}


def test_a_stream_that_is_used_up_replaces_nothing(path):
    stream, fresh = one_shot(table := pa.table({"n": range(20)})), one_shot(table)
    pager.convert(stream, path)
    for source in (stream, [fresh, stream]):
        with pytest.raises(ValueError, match=r"was kept.*used up"):
            pager.convert(source, path, mode="overwrite")
    assert pager.open(path)[:]["n"].tolist() == list(range(20))
    assert len(pager.convert(table.slice(0, 0), path, mode="overwrite")) == 0


def test_an_error_says_that_a_stream_has_lost_rows(path):
    table = pa.table({"t": [b"a"] * 20 + [b"\xff"]})
    with pytest.raises(pager.FormatError, match="make it anew"):
        pager.convert(one_shot(table), path, kinds={"t": "text"})
    with pytest.raises(pager.FormatError) as caught:
        pager.convert(table, path, kinds={"t": "text"})
    assert not hasattr(caught.value, "__notes__")


def test_the_objects_of_polars_are_not_stored_as_addresses(path):
    pl = pytest.importorskip("polars")
    columns = {"thing": pl.Series([object()], dtype=pl.Object), "n": [7]}
    frame = pl.DataFrame(columns | {"self": pl.Series([1], dtype=pl.Int128)})
    with pytest.warns(RuntimeWarning, match="'(thing|self)' is left out") as caught:
        ds = pager.convert(frame, path)
    assert len(caught) == 2 and list(ds.fields) == ["n"] and ds[0]["n"] == 7
    with pytest.warns(RuntimeWarning, match="'thing' is left out"):
        ds = pager.convert(frame.drop("self").lazy().collect_batches(), path, mode="overwrite")
    assert list(ds.fields) == ["n"]


@pytest.mark.parametrize("wrap", [lambda t: {"t": t}, lambda t: [{"in": {"t": [t]}}]])
def test_nor_are_times_within_dicts_cut_to_dates(path, wrap):
    values = [wrap(DAY), None, wrap(datetime.datetime(2020, 1, 1, 12, 30))]
    with pytest.warns(RuntimeWarning, match="'a' is left out: it mixes"):
        assert list(pager.convert(pd.DataFrame({"a": values, "n": 1}), path).fields) == ["n"]


@pytest.mark.parametrize(
    ("usual", "odd"), [("a", "b\ud800"), (True, 2), (0.5, np.int64(2**60 + 1))]
)
def test_a_value_that_arrow_refuses_is_named_by_its_row(path, usual, odd):
    frame = pd.DataFrame({"a": pd.Series([usual] * 500 + [odd, usual], dtype=object)})
    with pytest.raises(pager.FormatError, match="row 500 of column 'a'"):
        pager.convert(frame, path)


def test_a_column_of_nothing_but_nan_is_missing_text(path):
    pager.write(path, {"t": ["a"]})
    with pytest.warns(RuntimeWarning, match="missing values"):
        ds = pager.convert(pd.DataFrame({"t": [np.nan] * 2}), path, mode="append")
    assert ds[:]["t"] == ["a", "", ""]
