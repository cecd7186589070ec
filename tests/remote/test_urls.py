"""What URLs name, and what a cache of them touches. fsspec's memory is the store."""

import io
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pager


@pytest.fixture
def url():
    yield (root := f"memory://{uuid.uuid4().hex}")
    fsspec.filesystem("memory").rm(root, recursive=True)


def put(url, number):
    pq.write_table(pa.table({"n": [number]}), file := io.BytesIO())
    fsspec.filesystem("memory").pipe_file(url, file.getvalue())


def test_a_cache_removes_no_file_of_the_users(url, tmp_path):
    (folder := tmp_path / "objects").mkdir()
    own = {name: name.encode() * 300_000 for name in ("chair.obj", "a-b-1", "usage")}
    for name, contents in own.items():
        (folder / name).write_bytes(contents)
    pager.write(url, np.arange(1000))
    assert pager.open(url, cache=tmp_path, cache_bytes="4MiB")[:]["data"].sum() == 499_500
    assert all((folder / name).read_bytes() == contents for name, contents in own.items())
    assert len(list(folder.iterdir())) > len(own) + 1


def test_brackets_stand_for_themselves_where_they_can(url, convert):
    for number, name in enumerate(("run[1]/a", "run[1]/b", "run1/a", "run2/a")):
        put(f"{url}/{name}.parquet", number)
    for pattern, rows in {"run[1]/*": [0, 1], "run[1]/[b].*": [1], "run[12]/*": [2, 3]}.items():
        assert convert(f"{url}/{pattern}")[:]["n"].tolist() == rows


def test_so_do_braces(url, convert):
    for number, name in enumerate(("a{1..2}", "b1", "b2")):
        put(f"{url}/{name}.parquet", number)
    assert convert(url + "/a{1..2}.parquet")[:]["n"].tolist() == [0]
    assert convert(url + "/b{1..2}.parquet")[:]["n"].tolist() == [1, 2]


def test_a_target_within_its_source_is_refused(url):
    put(f"{url}/table/a.parquet", 7)
    with pytest.raises(ValueError, match="lies within"):
        pager.convert(f"{url}/table", f"{url}/table/out")
    assert len(pager.convert(f"{url}/table", f"{url}/table-2")) == 1


@pytest.mark.parametrize("place", ["s3:/bucket/train", "S3://bucket/train"])
def test_a_mistyped_url_gives_a_warning(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(RuntimeWarning, match="is taken for a local path"):
        pager.write(place, np.arange(3))
