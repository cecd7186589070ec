"""pyarrow reads an exported Parquet file, and finds every value."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, data_files, flip, lists_of, random_array, string_sample, texts_of

import pager
from pager.export import export
from pager.formats.dtypes import DTYPES, ML_FLOATS


@pytest.fixture
def exported(tmp_path, monkeypatch):
    monkeypatch.setattr("pager.export.values._BATCH_BYTES", 70_000)

    def exported(ds):
        export(ds._selection, tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")

    return exported


def test_every_kind(tmp_path, path, mixed, exported):
    data = mixed | string_sample(3000) | {"cube": np.arange(18_000).reshape(-1, 2, 3)}
    data |= {"x": np.nan_to_num(data["x"]), "none": np.zeros((3000, 2, 0))}
    data["points"].values[:] = np.nan_to_num(data["points"].values)
    table = exported(pager.write(path, data, attrs={"by": "me", "n": [1]}))
    assert pq.ParquetFile(tmp_path / "out.parquet").num_row_groups > 5
    assert table.schema.metadata == {b"by": b"me", b"gpu-pager": b'{"n": [1]}'}
    assert json.loads(table.field("sparse").metadata[b"gpu-pager"]) == {"width": 300}
    assert table.column_names == list(data)
    sparse, found = data.pop("sparse"), table.to_pydict()
    for part in ("indices", "data"):
        expected = lists_of(pager.Ragged(getattr(sparse, part), sparse.indptr))
        assert [row[part] for row in found["sparse"]] == expected
    for name, value in data.items():
        value = value.tolist() if isinstance(value, np.ndarray) else value
        same = found[name] == (lists_of(value) if isinstance(value, pager.Ragged) else value)
        assert same, name


def test_every_dtype(path, exported):
    data = {name: random_array(99, dtype) for name, dtype in DTYPES.items()}
    table = exported(pager.write(path, data))
    for name, values in data.items():
        if values.dtype.kind == "c":
            parts = [part.to_numpy() for part in table[name].flatten()]
            assert np.column_stack(parts).tobytes() == values.tobytes()
        else:
            expected = values.astype(np.float32) if name in ML_FLOATS else values
            assert_same({name: table[name].to_numpy()}, {name: expected})


def test_categories_and_times(tmp_path, convert, exported):
    given = pa.table(
        {
            "word": pa.array(["b", None, "a"]).dictionary_encode(),
            "words": pa.array([["b", "a"], [], ["b"]]),
            "at": pa.array([1, None, 3], pa.timestamp("us", "Europe/Oslo")),
            "day": pa.array([1, None, -3], pa.date32()),
            "took": pa.array([1, 2, None], pa.duration("ms")),
        }
    )
    pq.write_table(given, tmp_path / "given.parquet")
    table = exported(ds := convert(tmp_path / "given.parquet"))
    assert table.to_pylist() == given.to_pylist()
    assert table["word"].type == pa.dictionary(pa.int32(), pa.string())
    again = convert(tmp_path / "out.parquet")
    assert again.fields["at"] == ds.fields["at"] and texts_of(again, "word") == ["b", None, "a"]


def test_no_rows_keep_their_columns(mixed_ds, run, tmp_path, exported):
    run("export", tmp_path / "mixed", tmp_path / "all", "--to", "parquet")
    none = exported(mixed_ds.subset([]))
    assert len(none) == 0 and none.schema == pq.read_schema(tmp_path / "all")


def test_a_failure_leaves_nothing_behind(tmp_path, ds, path, convert, exported):
    (tmp_path / "a.csv").write_text("word,n\nno,1\nyes,2\n")
    with pytest.warns(RuntimeWarning, match="the code 2"):
        stray = pager.write(tmp_path / "stray", {"word": [0, 2]}, like=convert(tmp_path / "a.csv"))
    flip(data_files(path)[0], 500_000)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(pager.FormatError, match="'word' has 2, which is the code of none"):
        exported(stray)
    with pytest.raises(pager.CorruptionError):
        exported(ds)
    assert sorted(tmp_path.iterdir()) == before


def test_an_attribute_is_not_taken_for_the_metadata_of_pandas(path, exported):
    table = exported(pager.write(path, {"x": [1, 2]}, attrs={"pandas": "2.2"}))
    assert json.loads(table.schema.metadata[b"gpu-pager"]) == {"pandas": "2.2"}
    assert table.to_pandas()["x"].tolist() == [1, 2]


@pytest.mark.filterwarnings("error")
def test_kinds_and_attributes_come_back(tmp_path, path, convert, exported):
    data = {"tag": ["a", "b"], "jpeg": [b"\xff", b""], "blob": [b"x", b"x"]}
    data["pairs"] = pager.Ragged(np.arange(4), np.array([0, 2, 4]))
    ds = pager.write(path, data, attrs={"by": "me", "n": [1], "pager_kind": "mine"})
    table, again = exported(ds), convert(tmp_path / "out.parquet")
    assert (again.fields, again.attrs) == (ds.fields, ds.attrs)
    assert_same(again[:], data)
    changed = table.set_column(0, table.field("tag").with_type(pa.int64()), [[1, 2]])
    assert convert(changed)[:]["tag"].tolist() == [1, 2]


@pytest.mark.parametrize("text", ["[1]", "{", '{"by": 1}', "[" * 100_000], ids=len)
def test_other_metadata_under_that_key_stays_text(convert, text):
    table = pa.table({"n": [1]}, metadata={"gpu-pager": text, "by": "me"})
    assert convert(table).attrs == {"gpu-pager": text, "by": "me"}
