"""Reading text and bytes. tests/sources has them in every way of reading that takes all kinds."""

import numpy as np
import pytest
from support import assert_same, joined, random_array, rows_of, string_sample

import pager
from pager.export import export

ROWS = 900
DATA = {"y": np.arange(ROWS)} | string_sample(ROWS) | {"x": np.ones((ROWS, 2, 3), np.float32)}


@pytest.fixture
def ds(path):
    return pager.write(path, DATA, page_bytes="8KiB")


def test_single_rows(ds):
    rows = [300, 5, -1]
    for row, got, also in zip(rows, ds.__getitems__(rows), map(ds.__getitem__, rows), strict=True):
        assert (got["words"], got["blobs"]) == (DATA["words"][row], DATA["blobs"][row])
        assert (also["words"], also["blobs"]) == (got["words"], got["blobs"])
    assert "'words': text, 'blobs': bytes" in repr(ds)


def test_strings_repeat_beside_sub_tensors(ds, device):
    expected = rows_of({"words": DATA["words"]}, np.arange(ROWS).repeat(2))
    along = ds.select(["x", "words"]).along("x", 2)
    assert along[:]["words"] == joined(along.pages(device=device))["words"] == expected["words"]


@pytest.mark.parametrize("option", ["stratify", "groups"])
@pytest.mark.parametrize("encode", [str, str.encode])
def test_a_split_by_strings_is_that_by_their_ranks(path, option, encode):
    names, codes = ["", "\0", "B", "a", "a\0", "é", "🙂"], np.arange(200) ** 2 % 13 % 7
    ds = pager.write(path, {"name": [encode(names[c]) for c in codes], "code": codes})
    by_name, by_code = (ds.split([0.5, 0.5], **{option: field}) for field in ("name", "code"))
    assert_same(by_name[0][:], by_code[0][:])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda ds, _: ds.windows(2), ValueError, "'words' is text; select the others$"),
        (lambda ds, _: ds.along("blobs", 1), ValueError, "'blobs' is bytes"),
        (lambda ds, _: ds.select("words").pack(8), pager.SchemaError, "'words' is text"),
        (lambda ds, _: ds[[[0, 1]]], ValueError, "text and bytes cannot be arranged"),
        (lambda ds, _: pager.Lookup(ds, dtypes={"words": "i4"}), TypeError, "which is text"),
        (lambda ds, to: export(ds.select("words")._selection, to), pager.FormatError, "is text"),
    ],
)
def test_what_needs_numbers_says_so(ds, tmp_path, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(ds, tmp_path / "a.npy")


def test_xgboost_refuses_them(ds):
    pytest.importorskip("xgboost")
    with pytest.raises(ValueError, match=r"real numbers.*'blobs' is bytes"):
        pager.xgboost.DataIter(ds, "blobs")


def test_a_long_value_of_an_unlike_view_is_read_about_once(tmp_path, path, monkeypatch):
    blobs = [b"a", random_array(20 << 20, np.uint8).tobytes(), b"c"]
    backwards = pager.write(path, {"blobs": blobs}).subset([2, 1, 0])
    both = pager.zip([backwards, pager.write(tmp_path / "y", np.arange(3))])
    read, sizes = pager.plan.viewed.read_vectors, []

    def counting(*arguments):
        sizes.append((vectors := read(*arguments))[-1].nbytes)
        return vectors

    monkeypatch.setattr(pager.plan.viewed, "read_vectors", counting)
    assert_same(joined(both.pages(device="cpu")), {"blobs": blobs[::-1], "data": np.arange(3)})
    assert 20 << 20 < sum(sizes) < 64 << 20


def test_text_does_not_join_bytes(ds, path):
    with pytest.raises(pager.SchemaError, match=r"is bytes, but .* it is text"):
        pager.concat([pager.open(path, fields={"a": name}) for name in ("words", "blobs")])


@pytest.fixture
def invalid(path, monkeypatch):
    """Row 700 is no UTF-8, though all checksums pass."""
    monkeypatch.setattr("pager.writing.intake.first_invalid_row", lambda *_: None)
    words = ["a"] * 700 + ["\ud800"] + ["b"] * 199
    return pager.write(path, {"y": DATA["y"], "words": words}, page_bytes="2KiB")


def test_invalid_stored_text_is_named(invalid, device):
    part = invalid.subset(slice(600, None))
    for read in (
        invalid.verify,
        lambda: invalid[700],
        lambda: part.head(101),
        lambda: part[[3, 100]],
        lambda: list(part.select("words").pages(device=device)),
        lambda: pager.Lookup(part, device=device)[[0, 1, 100]],
    ):
        with pytest.raises(pager.CorruptionError, match=r"'words'.*row 700 is not valid UTF-8"):
            read()
    assert invalid[[699, 701]]["words"] == ["a", "b"]


def test_pages_stop_at_invalid_text_and_try_again(invalid, device):
    pages, rows = invalid.pages(device=device, memory="16KiB"), 0
    for _ in range(4):
        with pytest.raises(pager.CorruptionError, match="row 700"):
            while True:
                rows += next(pages).rows
    assert 700 - 2048 // 17 < rows <= 700


def test_pages_do_not_send_strings_to_the_device(ds, device):
    numbers = ds.select(["y", "x"]).pages(device=device)
    both, alone = ds.pages(device=device), ds.select("blobs").pages(device=device)
    for pages in (numbers, both, alone):
        assert sum(page.rows for page in pages) == pages.stats.rows == ROWS
    assert both.stats.bytes_transferred == numbers.stats.bytes_transferred
    assert both.stats.bytes_read > numbers.stats.bytes_read + ds.select("blobs").nbytes
    assert (both.stats.device, alone.stats.device) == (numbers.stats.device, "cpu")


@pytest.mark.parametrize("rows", [slice(None), np.arange(ROWS)[::-1]], ids=["all", "reversed"])
def test_narrow_fields_do_not_make_pages_of_all_strings(tmp_path, monkeypatch, device, rows):
    monkeypatch.setattr("pager.plan.pages._STRING_BYTES", 50_000)
    blobs = [bytes([row % 256]) * (4000 if row < 100 else 1) for row in range(ROWS)]
    labels = pager.write(tmp_path / "a", {"y": DATA["y"]})
    images = pager.write(tmp_path / "b", {"blobs": blobs}, page_bytes="16KiB")
    pages = list(pager.zip([labels, images]).subset(rows).pages(device=device))
    assert_same(joined(pages), rows_of({"y": DATA["y"], "blobs": blobs}, rows))
    assert max(sum(map(len, page["blobs"])) for page in pages) <= 50_000


@pytest.mark.parametrize("names", [["blobs", "y", "words"], ["words"]])
def test_lookups_keep_strings_on_the_host(ds, any_device, names):
    data, options = {name: DATA[name] for name in names}, {"device": any_device, "memory": "1MiB"}
    with pager.Lookup(ds.select(names), **options) as lookup:
        for rows in ([300, 0, 300, -1], []):
            assert_same(lookup[rows], rows_of(data, rows))
        stats = lookup.stats
    assert stats.rows == 4 and stats.bytes_read > len(DATA["words"][300])
    if "y" not in names:
        assert stats.device == "cpu"
        return
    with pager.Lookup(ds.select("y"), **options) as lookup:
        lookup[[300, 0, 300, -1]]
        assert lookup.stats.bytes_transferred == stats.bytes_transferred


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_frameworks_get_lists_too(ds, device, framework):
    pytest.importorskip(framework)
    with pager.Lookup(ds, device=device, framework=framework, dtypes={"y": "int32"}) as lookup:
        expected = rows_of(DATA | {"y": DATA["y"].astype(np.int32)}, [4, 300])
        assert_same(lookup[[4, 300]], expected)
