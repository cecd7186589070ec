"""Folders with a folder of pictures for each class."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support import texts_of

import pager

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("no_fsync")]

# As torchvision has them: by class, then by the path of the folder, then by name.
ORDERED = [
    "Zebra/1.PNG",
    "_background/a b\n#?[*].webp",
    "cat/10.jpg",
    "cat/2.JPEG",
    "cat/z.png",
    "cat/a/1.jpg",
    "cat/a-b/1.jpg",
    "cat/a/b.jpg/1.jpg",
    "cat-like/1.tiff",
    "猫/é.jpg",
]
CLASSES = ("Zebra", "_background", "cat", "cat-like", "猫")


def fill(folder, names):
    """Writes files of up to several batches, and gives their bytes."""
    random, contents = np.random.default_rng(0), []
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        contents.append(random.bytes(random.choice([1, 300, 2000, 7000])))
        (folder / name).write_bytes(contents[-1])
    return contents


@pytest.fixture
def photos(tmp_path):
    fill(tmp_path / "photos", ORDERED[::-1])
    return tmp_path / "photos"


def assert_has(ds, folder, names):
    assert [(name, field.kind) for name, field in ds.fields.items()] == [
        ("image", "bytes"),
        ("label", "dense"),
        ("path", "text"),
    ]
    assert ds[:]["path"] == names
    assert ds[:]["image"] == [(folder / name).read_bytes() for name in names]
    assert texts_of(ds, "label") == [name.partition("/")[0] for name in names]


def test_files_come_as_they_are_and_usual_strays_are_left_out(photos, convert):
    strays = [".DS_Store", "README.md", "labels.csv", "cat/.DS_Store", "cat/._2.JPEG"]
    strays += ["cat/Thumbs.db", "cat/README", "cat/.ipynb_checkpoints/1.jpg", "__MACOSX/cat/1.jpg"]
    fill(photos, strays)
    assert_has(ds := convert(photos, format="images"), photos, ORDERED)
    assert ds.fields["label"].categories == CLASSES


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("loose.jpg", "outside the folders"),
        ("cat/1.heic", "not named like pictures"),
        ("cat/.1.jpg", "hidden pictures"),
    ],
)
def test_other_strays_get_a_warning(photos, convert, name, message):
    fill(photos, [name])
    with pytest.warns(RuntimeWarning, match=f"{message}.*'{name}'$"):
        assert_has(convert(photos, format="images"), photos, ORDERED)


def test_a_class_without_pictures_keeps_its_number(photos, convert):
    (photos / "bat").mkdir()
    with pytest.warns(RuntimeWarning, match="no picture.*'bat'"):
        assert convert(photos, format="images")[2]["label"] == 3


def test_odd_files(tmp_path, convert):
    (content,) = fill(folder := tmp_path / "odd", [os.fsdecode(b"caf\xe9/\xff.jpg")])
    fill(folder, ["train/a.jpg"])
    (folder / "train/a.jpg").write_bytes(b"")
    os.mkfifo(folder / "train/pipe.jpg")
    with pytest.warns(RuntimeWarning) as caught:
        ds = convert(folder, format="images")
    for part in ("not UTF-8", "empty files", "pipe.jpg"):
        assert sum(part in str(warning.message) for warning in caught) == 1
    assert (ds[:]["path"], ds[:]["image"]) == ([r"caf\xe9/\xff.jpg", "train/a.jpg"], [content, b""])
    assert ds.fields["label"].categories == (r"caf\xe9", "train")


def test_links(photos, convert):
    (photos / "a").symlink_to(photos / "Zebra")
    assert convert(photos, format="images")[2]["path"] == "a/1.PNG"
    (photos / "cat/gone.jpg").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match=r"photos/cat/gone\.jpg"):
        convert(photos, format="images")
    (photos / "Zebra/loop").symlink_to(photos / "Zebra")
    with pytest.raises(pager.FormatError, match="link to a folder that holds it"):
        convert(photos, format="images")


def test_files_that_were_opened_ahead_are_closed(tmp_path, convert):
    def still_open():
        links = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        return [link for link in links if link.startswith(str(folder))]

    folder, names = tmp_path / "many", [f"a/{number:03}.jpg" for number in range(100)]
    fill(folder, names)
    assert_has(convert(folder, format="images"), folder, names)
    assert not still_open()
    (folder / "a/070-gone.jpg").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match=r"many/a/070-gone\.jpg") as held:
        convert(folder, format="images")
    assert held.traceback and not still_open()


def test_classes_have_no_limit_and_like_gives_their_numbers(photos, convert, tmp_path):
    train = convert(photos, format="images", max_categories=1)
    fill(tmp_path / "other", ["cat/1.jpg", "dog/1.jpg"])
    ds = convert(tmp_path / "other", format="images", like=train, fields={"label": "label"})
    assert ds[:]["label"].tolist() == [2, -1]


def test_the_cache_notices_each_change(photos, tmp_path):
    def opened():
        return pager.open(photos, format="images", cache=tmp_path / "cache")

    first = opened()._source.path
    fill(photos, ["cat/.DS_Store"])
    assert opened()._source.path == first
    (file := photos / ORDERED[0]).write_bytes(bytes(file.stat().st_size))
    assert_has(opened(), photos, ORDERED)
    (photos / ORDERED[3]).unlink()
    assert_has(opened(), photos, ORDERED[:3] + ORDERED[4:])
    fill(photos, [ORDERED[3]])
    assert_has(opened(), photos, ORDERED)


@pytest.mark.parametrize("in_processes", [False, True])
def test_tasks_share_one_folder(photos, convert, monkeypatch, in_processes):
    monkeypatch.setattr(pager.ingest.parts, "_LEAST_PICTURES", 3)
    fill(photos, ["cat/notes.txt"])
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn) if in_processes else ThreadPoolExecutor(2) as pool,
        pytest.warns(RuntimeWarning, match="notes.txt") as caught,
    ):
        ds = convert(photos, format="images", executor=pool)
    assert_has(ds, photos, ORDERED)
    assert (len(ds._source.manifest.files), len(caught)) == (3, 1)
    assert ds.fields["label"].categories == CLASSES


def test_the_command(photos, path, run):
    assert "folder of pictures" in run("convert", photos, path, status=1)
    assert "10 rows" in run("convert", photos, path, "--format", "images")
    assert_has(pager.open(path), photos, ORDERED)


def test_mistakes_are_explained(photos, convert, tmp_path):
    fill(tmp_path / "notes", ["a/1.txt"])
    for source, options, message in [
        (photos, {}, "open it with format='images'"),
        (photos, {"cache": tmp_path / "cache"}, "open it with format='images'"),
        (photos / "Zebra", {}, "open the folder above with format='images'"),
        (photos, {"format": "images"}, "cannot be read in place.*cache="),
        (photos / "Zebra", {"format": "images"}, "name the folder above"),
        (photos / ORDERED[0], {"format": "images"}, "not a file"),
        (tmp_path / "notes", {"format": "images", "cache": tmp_path / "cache"}, "hold no picture"),
    ]:
        with pytest.raises(pager.FormatError, match=message):
            pager.open(source, **options)
    fill(tmp_path / "splits", ["train/cat/1.jpg", "val/cat/1.jpg"])
    with pytest.warns(RuntimeWarning, match="named like splits"):
        convert(tmp_path / "splits", format="images")


@pytest.mark.parametrize("place", [".", "converted", "cat/deep/converted"])
def test_a_target_within_the_folder_becomes_no_class(photos, place):
    before = sorted(photos.rglob("*"))
    with pytest.raises(ValueError, match="lies within"):
        pager.open(photos, format="images", cache=photos / place)
    with pytest.raises(ValueError, match="lies within"):
        pager.convert(photos, photos / place, format="images")
    assert sorted(photos.rglob("*")) == before
    hidden = pager.open(photos, format="images", cache=photos / ".cache")
    assert hidden.fields["label"].categories == CLASSES
