"""Hugging Face's objects and the folders that they save, with the real library."""

import multiprocessing
import os
import sys
import types
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import assert_same, lists_of, saved, texts_of

import pager

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("no_fsync"),
]

CHANGES = {
    "none": lambda rows: rows,
    "range": lambda rows: rows.select(range(20, 150)),
    "select": lambda rows: rows.select([7, 7, 199, 0, 3, 4]),
    "shuffle": lambda rows: rows.shuffle(seed=1),
    "filter": lambda rows: rows.shuffle(seed=2).filter(lambda row: row["n"] % 3),
    "split": lambda rows: rows.train_test_split(0.3, seed=3)["test"],
    "map": lambda rows: rows.shuffle(seed=4).map(lambda row: {"n": -row["n"]}),
}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(pager.ingest.hugging_face, "_CELLS", 1)
    return pytest.importorskip("datasets")


@pytest.fixture
def rows(datasets, tmp_path):
    """200 rows, mapped from three files."""
    random = np.random.default_rng(0)
    columns = {
        "n": list(range(200)),
        "tokens": [
            random.integers(99, size=size).tolist() for size in random.integers(30, size=200)
        ],
        "label": random.integers(2, size=200).tolist(),
        "word": [f"word {number % 7}" for number in range(200)],
        "box": [{"top": number / 2} for number in range(200)],
        "grid": random.integers(9, size=(200, 2, 3)).tolist(),
    }
    features = datasets.Dataset.from_dict(columns).features
    features["label"] = datasets.ClassLabel(names=["no", "yes"])
    features["grid"] = datasets.Array2D((2, 3), "int8")
    datasets.Dataset.from_dict(columns, features).save_to_disk(tmp_path / "rows", num_shards=3)
    return datasets.load_from_disk(tmp_path / "rows")


def assert_has_the_rows(ds, rows):
    ours, theirs = ds[:], rows[:]
    assert list(ours) == ["n", "tokens", "label", "word", "box/top", "grid"]
    for name in ("n", "label", "grid"):
        assert ours[name].tolist() == theirs[name]
    assert lists_of(ours["tokens"]) == theirs["tokens"]
    assert texts_of(ds, "word") == theirs["word"]
    assert ours["box/top"].tolist() == [box["top"] for box in theirs["box"]]


@pytest.mark.parametrize("change", CHANGES)
def test_an_object_and_its_folder_give_its_rows(rows, change, convert, tmp_path):
    changed = CHANGES[change](rows)
    assert_has_the_rows(ds := convert(changed), changed)
    changed.save_to_disk(tmp_path / "saved", num_shards=5)
    changed.save_to_disk(tmp_path / "saved", num_shards=2)  # which leaves the five files there
    assert_has_the_rows(of_folder := convert(tmp_path / "saved"), changed)
    assert (ds.fields, ds.attrs) == (of_folder.fields, of_folder.attrs)
    assert_has_the_rows(convert(tmp_path / "rows"), rows)  # now beside cache files


def test_no_rows(rows, convert, tmp_path):
    empty = rows.select_columns(["n", "tokens"]).select([])
    empty.save_to_disk(tmp_path / "saved")
    assert (len(ds := convert(empty)), list(ds.fields)) == (0, ["n", "tokens"])
    with pytest.raises(pager.FormatError, match="without rows"):
        convert(tmp_path / "saved")


def test_a_folder_that_lacks_a_file(rows, convert, tmp_path):
    os.remove(tmp_path / "rows/data-00001-of-00003.arrow")
    with pytest.raises(FileNotFoundError, match="data-00001"):
        convert(tmp_path / "rows")


def test_a_format_picks_columns_and_changes_no_type(rows, convert):
    shown = rows.shuffle(seed=0).with_format("numpy", columns=["box", "n"])
    ds = convert(shown)
    assert {name: field.dtype for name, field in ds.fields.items()} == {"n": "i8", "box/top": "f8"}
    assert ds[:]["n"].tolist() == shown[:]["n"].tolist()
    assert shown.format["type"] == "numpy"
    assert list(convert(shown, fields={"y": "label"}).fields) == ["y"]
    assert_has_the_rows(convert(rows.with_format("pandas", ["n"], output_all_columns=True)), rows)


def test_class_labels_keep_one_number(datasets, convert):
    def labelled(*names):
        features = datasets.Features(label=datasets.ClassLabel(names=list(names)))
        return datasets.Dataset.from_dict({"label": [0, 0, 1]}, features)

    train = convert([labelled("a", "b"), labelled("b", "a")])
    assert train[:]["label"].tolist() == [0, 0, 1, 1, 1, 0]
    assert convert(labelled("b", "a"), like=train)[:]["label"].tolist() == [1, 1, 0]
    with pytest.raises(pager.SchemaError, match="class labels"):
        convert(labelled("b", "c"), like=train)
    encoded = datasets.Dataset.from_dict({"label": ["z", "y"]}).class_encode_column("label")
    assert texts_of(convert(encoded, kinds={"label": "category"}), "label") == ["z", "y"]


@pytest.mark.parametrize("step", [1, -1])
def test_batches_are_bounded_however_rows_differ(datasets, convert, monkeypatch, step):
    sizes, write = [], pager.Writer._write

    def measuring(writer, batch):
        sizes.append(batch["x"].values.nbytes)
        write(writer, batch)

    monkeypatch.setattr(pager.Writer, "_write", measuring)
    lists = [[1]] * 300 + [[2] * 100] * 100
    rows = datasets.Dataset.from_dict({"x": lists}).select(range(400)[::step])
    assert lists_of(convert(rows, kinds={"x": "ragged"})[:]["x"]) == lists[::step]
    assert max(sizes) <= pager.ingest.stream._BATCH_BYTES


def test_objects_in_other_processes(rows, convert):
    parts = [rows.shuffle(seed=0), rows.select([5, 1])]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(convert(parts, executor=pool)[:], convert(parts)[:])


def test_what_is_no_source_says_what_to_do(datasets, rows, convert, tmp_path):
    splits = datasets.DatasetDict(train=rows, test=rows)
    for source, message in [
        (splits, r"splits \['train', 'test'\].*source\['train'\]"),
        ([rows, splits], "holds the splits"),
        (rows.to_iterable_dataset(), "without streaming=True"),
        (rows.with_transform(dict), r"transform.*\.map"),
    ]:
        with pytest.raises(TypeError, match=message):
            convert(source)
    with pytest.raises(ValueError, match="sep= is an option of files"):
        convert(rows, sep=",")
    for source in (rows, splits):
        with pytest.raises(TypeError, match=r"pager\.convert"):
            pager.open(source, cache=tmp_path / "cache")
        with pytest.raises(TypeError, match=r"pager\.convert"):
            pager.write(tmp_path / "written", source)


def test_the_advice_for_a_stream_can_be_followed(rows, path):
    stream = rows.select_columns(["n", "tokens"]).to_iterable_dataset()
    assert lists_of(pager.write(path, stream.iter(64))[:]["tokens"]) == rows[:]["tokens"]


def test_a_users_own_module_called_datasets(tmp_path, convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", own := types.ModuleType("datasets"))
    own.Dataset = type("Dataset", (list,), {})
    own.DatasetDict = lambda: None
    assert len(convert(own.Dataset([saved(tmp_path, np.arange(3))]))) == 3


def test_pictures_and_text_come_when_asked(datasets, convert, tmp_path):
    (file := tmp_path / "a.jpg").write_bytes(b"\xff\xd8 on disk")
    pictures = [{"bytes": b"\xff\xd8 within", "path": None}, {"bytes": None, "path": str(file)}]
    rows = datasets.Dataset.from_dict({"image": pictures * 50, "id": list(map(str, range(100)))})
    rows = rows.cast_column("image", datasets.Image()).select(range(99, 0, -1))
    ds = convert(rows, kinds={"image": "bytes", "id": "text"})
    assert ds[:]["image"] == ([b"\xff\xd8 on disk", b"\xff\xd8 within"] * 50)[:99]
    assert ds[:]["id"] == list(rows["id"])
    with pytest.warns(RuntimeWarning) as caught:
        assert list(convert(rows.with_format("numpy")).fields) == ["image/path", "id"]
    assert "kinds={'image': 'bytes'}" in str(caught[0].message)
    file.unlink()
    with pytest.raises(pager.FormatError, match=r"a\.jpg', which is no local file"):
        convert(rows, fields="image")
