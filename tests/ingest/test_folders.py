"""Which files of a folder count, and what a pattern says about those that do not."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from support import texts_of

import pager

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def save(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns or {"n": [1]}), file)


def as_lists(ds):
    return {
        name: ds[:][name].tolist() if field.categories is None else texts_of(ds, name)
        for name, field in ds.fields.items()
    }


@pytest.fixture
def table(tmp_path):
    columns = {"n": range(12), "year": [2, 10, 7] * 4, "place": ["a b/c", "9", None, "é"] * 3}
    pq.write_to_dataset(pa.table(columns), tmp_path / "t", partition_cols=["year", "place"])
    for name in ("_temporary/0/a.parquet", ".staging/a.parquet", "year=2/_a.parquet"):
        save(tmp_path / "t" / name, n=[99])
    (tmp_path / "t/_SUCCESS").touch()
    return tmp_path / "t"


def test_a_folder_of_parquet_is_what_pyarrow_reads(table, convert, tmp_path):
    expected = pq.read_table(table, partitioning=pa.dataset.partitioning(flavor="hive"))
    with ThreadPoolExecutor(2) as pool:
        opened = (
            convert(table),
            convert(table, executor=pool),
            pager.open(table, cache=table / "_c"),
        )
    for ds in opened:
        assert as_lists(ds) == expected.to_pydict() and ds.fields["year"].dtype == np.int32
    assert as_lists(convert(table, fields="year")) == {"year": expected["year"].to_pylist()}
    assert len(convert(table / "year=2/place=*/**", fields="n")) == 4
    assert convert(table, fields={"x": ["n", "year"]})[:]["x"].shape == (12, 2)
    with pytest.raises(pager.FormatError, match="cache=DIR"):
        pager.open(table)
    save(table / "year=3/place=d/000000_0")
    assert len(pager.open(table, cache=table / "_c")) == 13


def test_a_folder_under_a_url(table, convert):
    url = f"memory://{table}"
    fsspec.filesystem("memory").put(str(table), url, recursive=True)
    assert as_lists(convert(url)) == as_lists(convert(table))
    fsspec.filesystem("memory").pipe(f"{url}/_delta_log/0.json", b"{}")
    with pytest.raises(pager.FormatError, match="Delta"):
        convert(url)
    with pytest.warns(RuntimeWarning, match="Delta"):
        convert(f"{url}/year=7/*/*.parquet", fields="n")
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_a_pattern_has_partition_columns_only_if_they_are_named(table, convert):
    with pytest.warns(RuntimeWarning, match="only in the names of folders.*fields="):
        assert list(convert(table / "year=*/*/*.parquet").fields) == ["n"]
    got = as_lists(convert(table / "year=*/*/*.parquet", fields=["n", "year"]))
    assert got["year"] == [[2, 10, 7][n % 3] for n in got["n"]] == [2] * 4 + [7] * 4 + [10] * 4


def test_a_stored_column_comes_before_a_partition_and_codes_may_keep_their_zeros(tmp_path, convert):
    save(tmp_path / "t/n=5/month=01/zip=00501/a.parquet", n=[5.0])
    with pytest.warns(RuntimeWarning, match=r"'zip' loses the zeros.*text=\['zip'\]"):
        assert as_lists(convert(tmp_path / "t")) == {"n": [5.0], "month": [1], "zip": [501]}
    assert texts_of(convert(tmp_path / "t", text=["zip"]), "zip") == ["00501"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark"),
    ],
)
def test_a_table_with_a_log(tmp_path, convert, log, kind):
    save(file := tmp_path / "lake/t/data/a.parquet")
    (tmp_path / "lake/t" / log).parent.mkdir()
    (tmp_path / "lake/t" / log).write_text("{}")
    for pattern in ("lake/**/*.parquet", "lake/t/data/*"):
        with pytest.warns(RuntimeWarning, match=kind) as caught:
            assert len(convert(tmp_path / pattern)) == 1
        assert len(caught) == 1
    for folder in ("lake", "lake/t", "lake/t/data"):
        with pytest.raises(pager.FormatError, match=kind):
            convert(tmp_path / folder)
    assert len(convert([file])) == 1


def test_the_remedy_for_delta(tmp_path, convert):
    deltalake = pytest.importorskip("deltalake")
    rows = pa.table({"n": [1, 2, 3], "p": ["a b", "c", "a b"]})
    deltalake.write_deltalake(tmp_path / "t", rows, partition_by=["p"])
    deltalake.DeltaTable(tmp_path / "t").delete("n = 1")
    with pytest.raises(pager.FormatError, match="Delta") as caught:
        convert(tmp_path / "t")
    files = eval(re.search(r"deltalake\S*\(\)", str(caught.value))[0], {"deltalake": deltalake})
    got = as_lists(convert(files, fields=["n", "p"]))
    assert sorted(zip(got["n"], got["p"], strict=True)) == [(2, "c"), (3, "a b")]


def test_the_remedy_for_iceberg(tmp_path, convert):
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("c", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("space")
    rows = pa.table({"n": [1, 2, 3]})
    table = catalog.create_table("space.t", rows.schema)
    table.append(rows)
    table.delete("n = 1")
    with pytest.warns(RuntimeWarning, match=r"Iceberg.*table.scan\(\).to_arrow\(\)"):
        assert len(convert(tmp_path / "space*/**/*.parquet")) == 5
    pq.write_table(table.scan().to_arrow(), tmp_path / "now.parquet")
    assert as_lists(convert(tmp_path / "now.parquet")) == {"n": [2, 3]}


@pytest.mark.parametrize(
    "name", ["_temporary/0/attempt/b.parquet", "_b.parquet", "b.parquet.inprogress"]
)
def test_what_a_failed_job_leaves(tmp_path, convert, name):
    save(tmp_path / "_out/a.parquet")
    save(tmp_path / "_out" / name)
    with pytest.warns(RuntimeWarning, match=f"failed job.*{name}"):
        assert len(convert(tmp_path / "_out/**/*.parquet*")) == 2
    assert len(convert(tmp_path / "_out/a*.parquet")) == 1


def test_leftovers_among_arrays_that_are_read_in_place(tmp_path):
    for folder in ("done", "_also", "_temporary"):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", [1])
    with pytest.warns(RuntimeWarning, match=r"_temporary/a\.npy\. ") as caught:
        assert len(pager.open(tmp_path / "*/*.npy")) == 3
    assert caught[0].filename == __file__


def test_files_that_databricks_has_not_committed(tmp_path, convert):
    names = [f"part-0-tid-{job}-c000.parquet" for job in (1, 2, 3)]
    for job, name in enumerate(names, 1):
        save(tmp_path / "t" / name)
        (tmp_path / f"t/_started_{job}").touch()
    (tmp_path / "t/_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (tmp_path / "t/_committed_2").write_text(
        json.dumps({"added": [names[1]], "removed": names[:1]})
    )
    with pytest.warns(RuntimeWarning, match=r"Databricks.*tid-1-.* and 1 more"):
        assert len(convert(tmp_path / "t")) == 3


def test_hugging_faces_folders_and_cache_files(tmp_path, convert, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"n": [1, 2, 3]})
    datasets.DatasetDict(train=rows).save_to_disk(tmp_path / "d", num_shards={"train": 2})
    datasets.load_from_disk(tmp_path / "d/train").map(lambda row: {"n": -row["n"]})
    with pytest.warns(RuntimeWarning, match="Hugging Face's cache files"):
        assert len(convert(tmp_path / "d/train/*.arrow")) == 6
    with pytest.raises(pager.FormatError, match=r"splits.*d/train$"):
        convert(tmp_path / "d")
    assert as_lists(convert(tmp_path / "d/train")) == {"n": [1, 2, 3]}


WRITERS = {
    ".csv": lambda file: file.write_text("a,b\n1,2\n"),
    ".txt": lambda file: file.write_text("a,b\n1,2\n"),
    ".npy": lambda file: np.save(file, [1]),
    ".parquet": save,
    ".zarr": lambda file: zarr.create_array(file, data=np.arange(1)),
    "": lambda file: pager.write(file, np.arange(1)),
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("names", [("a", "b"), ("x/a", "y/b"), ("a", "x/y/b")])
def test_the_advice_for_another_folder_can_be_followed(tmp_path, convert, suffix, names):
    for name in names:
        (tmp_path / "f" / name).parent.mkdir(parents=True, exist_ok=True)
        WRITERS[suffix](tmp_path / "f" / f"{name}{suffix}")
    (tmp_path / "f/README.md").write_text("words")
    with pytest.raises(pager.FormatError, match="this is a folder") as caught:
        pager.open(tmp_path / "f")
    assert len(convert(str(caught.value).rpartition("as in ")[2])) == (2 if suffix else 1)


def test_a_cache_is_not_advised_where_it_cannot_work(ds):
    with pytest.raises(pager.FormatError, match=r"pager\.convert$"):
        pager.open(ds.subset([1, 0]))


def test_a_cache_within_a_folder_of_parquet_is_refused_before_it_spoils_it(tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="lies within"):
        pager.open(tmp_path, cache=tmp_path / "cache")
    for _ in range(2):
        assert len(pager.open(tmp_path, cache=tmp_path / ".cache")) == 2
