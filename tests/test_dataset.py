"""Opening, indexing and selecting."""

import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, data_files, flip, joined, offset_of_row, rows_of, sample

import pager

ROWS = 1500


@pytest.fixture(scope="module")
def several_files(tmp_path_factory):
    path, batches = tmp_path_factory.mktemp("files"), [sample(n, n) for n in (700, 1, 799)]
    for batch, page_bytes in zip(batches, ("16KiB", "1MiB", 5000), strict=True):
        ds = pager.write(path, batch, mode="append", page_bytes=page_bytes)
    return ds, joined(batches)


@given(
    key=st.slices(ROWS + 5)
    | st.integers(-ROWS, ROWS - 1)
    | st.lists(st.integers(-ROWS, ROWS - 1), max_size=60),
    names=st.lists(st.sampled_from(["x", "y", "odd"]), min_size=1, unique=True),
)
def test_indexing_agrees_with_numpy(several_files, key, names):
    ds, data = several_files
    assert_same(ds.select(names)[key], {name: data[name][key] for name in names})


def test_masks_matrices_and_many_rows(several_files):
    ds, data = several_files
    random = np.random.default_rng(0)
    for key in (random.random(ROWS) < 0.3, random.integers(ROWS, size=(70, 99), dtype=np.uint16)):
        assert_same(ds[key], rows_of(data, key))


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (5000, IndexError),
        (10**30, IndexError),
        ([0, -5001], IndexError),
        (np.array([2**64 - 1], np.uint64), IndexError),
        ([True, False], IndexError),
        ([0.5], TypeError),
        ("x", TypeError),
        ((0, 1), TypeError),
        (None, TypeError),
    ],
)
def test_bad_keys(ds, key, error):
    with pytest.raises(error):
        ds[key]


def test_description(ds, data):
    assert (len(ds), ds.nbytes) == (5000, sum(value.nbytes for value in data.values()))
    assert ds.fields["x"] == pager.Field("dense", np.dtype(np.float32), (32,), None, {})
    assert "5,000 rows" in repr(ds)


def test_select(ds, path):
    assert list(ds.select(["y", "x"]).fields) == ["y", "x"]
    assert (
        ds.select(["y", "x"]).select("y").nbytes == pager.open(path, fields=["y"]).nbytes == 40000
    )
    for names in (["z"], [], ["x", "x"]):
        with pytest.raises(ValueError, match="field"):
            ds.select(names)


def test_damage_spoils_only_the_rows_and_fields_near_it(ds, path, data):
    (file,) = data_files(path)
    flip(file, offset_of_row(file, data, 200))
    with pytest.raises(pager.CorruptionError):
        ds[200]
    assert_same(ds[240:], rows_of(data, slice(240, None)))
    assert_same(ds.select("y")[:], {"y": data["y"]})


def test_opening_reads_the_manifest_alone(ds, path):
    data_files(path)[0].unlink()
    assert len(pager.open(path)) == 5000


def test_what_is_not_a_dataset(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    with pytest.raises(FileNotFoundError, match="absent"):
        pager.open(tmp_path / "absent")
    with pytest.raises(pager.FormatError, match="name its files"):
        pager.open(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(pager.FormatError, match="no dataset"):
        pager.open(tmp_path / "empty")


def test_a_dataset_survives_pickling_and_a_change_of_folder(ds, path, data, monkeypatch):
    monkeypatch.chdir(path.parent)
    relative = pager.open(path.name).select("y")
    monkeypatch.chdir("/")
    assert_same(pickle.loads(pickle.dumps(relative))[:], {"y": data["y"]})


def test_many_files_take_few_descriptors(path, no_fsync):
    with pager.Writer(path) as writer:
        for value in range(120):
            writer.write(np.array([value]))
            writer.commit()
    ds, before = pager.open(path), len(os.listdir("/proc/self/fd"))
    for page in ds.pages(device="cpu", transport="direct"):
        assert page["data"].tolist() == [page.start]
        assert len(os.listdir("/proc/self/fd")) - before <= 70
