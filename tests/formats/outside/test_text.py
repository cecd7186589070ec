"""The documented encodings are found out, and no other is taken for one of them."""

import gzip

import pytest
from support import texts_of

import pager
from pager.formats.outside.text import Text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
UNICODE += [f"utf-{bits}-{order}" for bits in (16, 32) for order in ("le", "be")]
WESTERN = ["é", "été", "päivää", "AÇÃO", "5 €", "°C", "“it\u2019s” ½", "charset=cp1252 é"]


@pytest.fixture
def decoded(tmp_path):
    def decoded(saved, nbytes=1 << 16):
        (tmp_path / "a").write_bytes(saved)
        return b"".join(block.text for block in Text(str(tmp_path / "a")).blocks(nbytes)).decode()

    return decoded


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_tiny_and_repetitive_tables(decoded, encoding):
    for word in WESTERN + ["x", "™©", "→★", "北京", "имя"] * (encoding != "cp1252"):
        for rows in (1, 500):
            text = "a,b\n" + f"{word},1\n" * rows
            assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_pair_of_surrogates_at_any_place(decoded, encoding):
    for shift in range(12):
        text = "a" * shift + ",b\n" + "😀,1234567\n" * 200
        assert decoded(gzip.compress(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_far_down(decoded, encoding):
    text = "a,b\n" + "plain,1\n" * 300_000 + "café,2\n" + "plain,1\n" * 20_000
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize("order", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_two_encodings_in_one_file(decoded, order):
    with pytest.raises(pager.FormatError, match="encoding="):
        decoded(b"".join(("café,1\n" + "plain,1\n" * 9000).encode(each) for each in order), 2000)


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Москва", "cp1251"), ("Αθήνα", "cp1253"), ("北京", "gbk"), ("서울", "euc_kr")],
)
def test_another_script_needs_its_encoding_named(tmp_path, convert, word, encoding):
    text = f"city,a,b,c\n{word},1.25,2.5,3.75\n" + "Oslo,1.25,2.5,3.75\n" * 50
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    with pytest.raises(pager.FormatError, match="encoding="):
        convert(tmp_path / "a.csv")
    assert texts_of(convert(tmp_path / "a.csv", encoding=encoding), "city")[0] == word


def test_a_stray_zero_byte_does_not_make_it_utf_16(tmp_path, convert):
    (tmp_path / "a.csv").write_bytes(b"a,b\n1,2\n3,\0\n")
    with pytest.raises(pager.FormatError, match="not text"):
        convert(tmp_path / "a.csv")
