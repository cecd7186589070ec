"""WebDataset's shards."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import texts_of

import pager
from pager.formats import limits
from pager.formats.outside import tar

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("no_fsync"),
]

PACKERS = {
    "a.tar": bytes,
    "no-extension": bytes,
    "a.TGZ": gzip.compress,
    "a.tar.bz2": bz2.compress,
    "a.tar.xz": lzma.compress,
    "a.tar.zst": lambda raw: pa.compress(raw, "zstd", asbytes=True),
}


def archive(files):
    """A tar of pairs of a name and its bytes. None makes a link."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as opened:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            entry.size = len(content or b"")
            entry.type = tarfile.LNKTYPE if content is None else tarfile.REGTYPE
            opened.addfile(entry, io.BytesIO(content or b""))
    return out.getvalue()


def samples(numbers):
    for n in numbers:
        yield from [(f"{n}.jpg", b"\xff" * n), (f"{n}.cls", b"%d\n" % n)]


@pytest.fixture
def shard(tmp_path):
    def save(files, name="a.tar"):
        (tmp_path / name).write_bytes(files if isinstance(files, bytes) else archive(files))
        return tmp_path / name

    return save


@pytest.fixture(params=["serial", "executor"])
def executor(request):
    with ThreadPoolExecutor(2) as threads:
        yield threads if request.param == "executor" else None


@pytest.mark.parametrize("name", PACKERS)
def test_each_compression(shard, convert, name):
    file = shard(PACKERS[name](archive(samples(range(0, 900, 10)))), name)
    ds = convert(file)
    assert [field.kind for field in ds.fields.values()] == ["text", "bytes", "dense"]
    assert ds[:]["key"] == [str(n) for n in range(0, 900, 10)]
    assert ds[:]["jpg"] == [b"\xff" * n for n in range(0, 900, 10)]
    assert convert(file, fields="cls")[:]["cls"].tolist() == list(range(0, 900, 10))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_it_agrees_with_webdataset(tmp_path, convert):
    wds = pytest.importorskip("webdataset")
    with wds.ShardWriter(str(tmp_path / "s-%03d.tar"), maxcount=4, verbose=0) as writer:
        for n in range(11):
            key = f"a.b/{'猫' * 9 * n}{n}"
            writer.write({"__key__": key, "cls": n, "seg.PNG": b"\x89" * n, "json": {"é": n}})
    pattern = str(tmp_path / "s-{000..002}.tar")
    theirs, ours = list(wds.WebDataset(pattern, shardshuffle=False)), convert(pattern)[:]
    assert list(ours) == ["key", "cls", "json", "seg.png"]
    assert ours["key"] == [sample["__key__"] for sample in theirs]
    assert ours["seg.png"] == [sample["seg.png"] for sample in theirs]
    assert ours["json"] == [sample["json"].decode() for sample in theirs]
    assert ours["cls"].tolist() == list(range(11))


def test_names_and_what_is_never_decoded(shard, convert):
    pickled = pickle.dumps(np.arange(2))
    files = [("__meta__/a.txt", b""), ("d.e/x.pkl", pickled), ("d.e/._x.pkl", b"")]
    files += [("d.e/x.Left.TXT", "é\0".encode()), ("d.e/x.key", b"k"), ("d.e/x.txt.gz", b"\x1f")]
    assert convert(shard(files))[0] == {
        "key": "d.e/x",
        "pkl": pickled,
        "left.txt": "é\0",
        ".key": b"k",
        "txt.gz": b"\x1f",
    }


def test_what_is_left_out_gets_a_warning(shard, convert):
    files = [("a.txt", b"1"), ("README", b""), ("b.txt", b"2"), ("c.txt", None), ("a.txt", b"3")]
    with pytest.warns(RuntimeWarning) as caught:
        assert convert(shard(files))[:] == {"key": ["a", "b", "a"], "txt": ["1", "2", "3"]}
    for warning, part in zip(caught, ["without an extension", "links", "apart"], strict=True):
        assert part in str(warning.message)


def test_extensions_may_come_late_and_be_lacking(shard, convert, executor):
    files = [
        shard([*samples(range(40)), ("39.txt", b"late")], "0.tar"),
        shard([], "1.tar"),
        shard([("40.json", b"{}")], "2.tar"),
    ]
    with pytest.warns(RuntimeWarning, match="become empty") as caught:
        rows = convert(files, executor=executor, fill=-1)[:]
    assert (list(rows), len(caught)) == (["key", "jpg", "cls", "txt", "json"], 3)
    assert rows["cls"].tolist() == [*range(40), -1]
    assert (rows["txt"], rows["json"]) == ([""] * 39 + ["late", ""], [""] * 40 + ["{}"])
    with pytest.warns(RuntimeWarning, match="become empty"):
        assert convert(files, fields={"y": "json"}, executor=executor)[:]["y"] == rows["json"]
    with pytest.raises(ValueError, match="no field 'jpeg' in any row"):
        convert(files, fields=["key", "jpeg"], executor=executor)


def test_appending_a_shard_that_lacks_an_extension(shard, path):
    pager.convert(shard([("a.txt", b"a"), ("a.jpg", b"\xff")]), path)
    with pytest.warns(RuntimeWarning, match="'txt' has missing values"):
        ds = pager.convert(shard([("b.jpg", b"\xfe")]), path, mode="append")
    assert ds[:] == {"key": ["a", "b"], "txt": ["a", ""], "jpg": [b"\xff", b"\xfe"]}


def test_contents_that_do_not_fit_their_extension(shard, convert):
    file = shard([("a.cls", b"1"), ("a.txt", b""), ("b.cls", b"cat"), ("b.txt", b"\xe9")])
    with pytest.raises(pager.FormatError, match=r"b\.cls holds b'cat'.*kinds="):
        convert(file)
    with pytest.raises(pager.FormatError, match="row 1 of 'txt' is not UTF-8"):
        convert(file, kinds={"cls": "text"})
    ds = convert(file, kinds={"cls": "category", "txt": "bytes"})
    assert (texts_of(ds, "cls"), ds[:]["txt"]) == (["1", "cat"], [b"", b"\xe9"])
    with pytest.raises(pager.FormatError, match=r"two files that end in \.jpg"):
        convert(shard([("a.jpg", b""), ("a.JPG", b"")]))


@pytest.mark.parametrize("fields", [None, "key"])
def test_an_archive_cut_anywhere_is_an_error(shard, convert, fields):
    raw = archive([("a.bin", bytes(1024)), ("é.bin", b"1")])
    end = raw.rindex(b"1") + 512
    for size in [*range(0, end + 1, 256), end + 100]:
        with pytest.raises(pager.CorruptionError, match="cut short"):
            convert(shard(raw[:size]), fields=fields)
    assert len(convert(shard(raw[: end + 512]), fields=fields)) == 2
    with pytest.raises(pager.CorruptionError, match="ended before"):
        convert(shard(gzip.compress(raw)[:-4]), fields=fields)


def test_a_damaged_header_does_not_end_the_archive(shard, convert):
    raw = archive(samples([1, 2]))
    with pytest.raises(pager.CorruptionError, match="no valid header at offset 2048"):
        convert(shard(raw.replace(b"2.jpg", b"3.jpg")))
    assert convert(shard(raw + archive(samples([3]))))[:]["key"] == ["1", "2", "3"]


def test_limits(shard, convert, monkeypatch):
    with pytest.raises(pager.FormatError, match="header exceeds the limit"):
        convert(shard([("a" * 2**20 + ".txt", b"")]))
    monkeypatch.setattr(tar, "MAX_EXTENSIONS", 20)
    for names in ("a.{}", "{0}.{0}"):
        with pytest.raises(pager.FormatError, match="extensions exceed the limit of 20"):
            convert(shard([(names.format(n), b"") for n in range(21)]))
    monkeypatch.setattr(limits, "MAX_PIECE_BYTES", 2)
    with pytest.raises(pager.FormatError, match=r"'3\.jpg' would take 3 bytes"):
        convert(shard(samples([3])))


def test_patterns_and_the_cache(shard, tmp_path):
    for n in (9, 10, 11):
        shard(samples([n]), f"s-{n:02}.tar")
    shard(samples([1]), "{1..2}.tar")
    for pattern, keys in [("s-{09..10}", [9, 10]), ("s-*", [9, 10, 11]), ("{1..2}", [1])]:
        ds = pager.open(tmp_path / f"{pattern}.tar", cache=tmp_path / "cache")
        assert ds[:]["cls"].tolist() == keys
    with pytest.raises(FileNotFoundError, match=r"s-12\.tar"):
        pager.open(tmp_path / "s-{10..12}.tar")
    with pytest.raises(ValueError, match="at most"):
        pager.open(tmp_path / "s-{0..9999}{0..9999}.tar")


def test_codes_that_are_read_as_integers_give_a_warning(shard, tmp_path):
    source = shard([("a.id", b"007"), ("b.id", b"12_3"), ("c.id", b"0\n"), ("d.id", b"100")])
    with pytest.warns(RuntimeWarning, match="unless kinds={'id': 'text'}: 'a.id' and 1 more"):
        assert pager.convert(source, tmp_path / "numbers")[:]["id"].tolist() == [7, 123, 0, 100]
    ds = pager.convert(source, tmp_path / "texts", kinds={"id": "text"})
    assert ds[:2]["id"] == ["007", "12_3"]
