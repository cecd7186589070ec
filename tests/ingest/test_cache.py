"""`open(..., cache=DIR)` converts once, and again only when the source or the options change."""

import os
import subprocess

import numpy as np
import pytest
from support import ROOT, assert_same, cut, data_files, python_command, saved

import pager
from pager import opening


@pytest.fixture
def conversions(monkeypatch):
    calls, convert_items = [], opening.convert_items
    monkeypatch.setattr(opening, "convert_items", lambda *a: (calls.append(a), convert_items(*a)))
    return calls


def test_once_for_each_state_and_options(tmp_path, conversions, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")

    def read(**options):
        ds = pager.open("*.csv", cache="deep/cache", **options)
        return {name: values.tolist() for name, values in ds[:].items()}, len(conversions)

    with pytest.raises(pager.FormatError, match=r"1\.csv.*pager\.convert.*cache="):
        pager.open("*.csv")
    assert read() == read() == ({"a": [1], "b": [2]}, 1)
    assert read(fields="b") == read(fields=["b"]) == ({"b": [2]}, 2)
    assert read()[1] == 2
    before = os.stat("1.csv")
    (tmp_path / "1.csv").write_text("a,b\n3,4\n")
    os.utime("1.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read() == ({"a": [3], "b": [4]}, 3)
    (tmp_path / "2.csv").write_text("a,b\n5,6\n")
    assert read() == read() == ({"a": [3, 5], "b": [4, 6]}, 4)
    assert len(list(tmp_path.glob("deep/cache/*/*/manifest.pager"))) == 2


def test_a_new_converter_replaces_the_copy(tmp_path, conversions, monkeypatch):
    (tmp_path / "a.csv").write_text("a\n1\n")
    for count, version in ((1, 1), (1, 1), (2, 2), (2, 2)):
        monkeypatch.setattr("pager.ingest.cache.CONVERTER_VERSION", version)
        assert len(pager.open(tmp_path / "a.csv", cache=tmp_path / "cache")) == 1
        assert len(conversions) == count
        assert len(list(tmp_path.glob("cache/*/*/manifest.pager"))) == 1


def test_like_counts_as_an_option(tmp_path, convert):
    for name, words in (("ab", "a\nb"), ("ba", "b\na")):
        (tmp_path / f"{name}.csv").write_text(
            f"word,n\n{words.replace(chr(10), ',1' + chr(10))},1\n"
        )
    likes = [convert(tmp_path / f"{name}.csv") for name in ("ab", "ba")]
    codes = [
        pager.open(tmp_path / "ab.csv", cache=tmp_path, like=like)[:]["word"].tolist()
        for like in likes
    ]
    assert codes == [[0, 1], [1, 0]]


def test_a_damaged_or_failed_conversion_is_made_again(tmp_path, conversions):
    (tmp_path / "a.csv").write_text("a,b\n1\n2,3\n4,5\n")
    with pytest.raises(pager.FormatError):
        pager.open(tmp_path / "a.csv", cache=tmp_path / "cache")
    (tmp_path / "a.csv").write_text("a\n1\n")
    for count in (2, 3):
        assert_same(
            pager.open(tmp_path / "a.csv", cache=tmp_path / "cache")[:], {"a": np.array([1])}
        )
        assert len(conversions) == count
        cut(data_files(next(tmp_path.glob("cache/*/*/manifest.pager")).parent)[0], -1)


def test_a_source_that_changes_meanwhile_is_not_kept(tmp_path, monkeypatch):
    file, convert_items = tmp_path / "a.csv", opening.convert_items
    file.write_text("a\n1\n")
    monkeypatch.setattr(
        opening, "convert_items", lambda *a: (convert_items(*a), file.write_text("a\n22\n"))
    )
    with pytest.raises(pager.PagerError, match="changed while"):
        pager.open(file, cache=tmp_path / "cache")
    assert not list(tmp_path.glob("cache/*/*/manifest.pager"))


def test_what_opens_in_place_is_not_copied(tmp_path):
    assert len(pager.open(saved(tmp_path, np.arange(5)), cache=tmp_path / "cache")) == 5
    assert not (tmp_path / "cache").exists()


def test_of_several_processes_one_converts(tmp_path):
    (tmp_path / "a.csv").write_text("a\n" + "7\n" * 1000)
    code = """
        import sys, time, pager
        convert_items = pager.opening.convert_items

        def slow(*arguments):
            print("converts")
            time.sleep(1)
            convert_items(*arguments)

        pager.opening.convert_items = slow
        ds = pager.open(sys.argv[1] + "/a.csv", cache=sys.argv[1], na_values={"x", "y", "z"})
        print(ds[:]["a"].sum())
    """
    command = python_command(code, tmp_path)
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) for _ in range(4)
    ]
    assert sorted(p.communicate()[0] for p in processes) == ["7000\n"] * 3 + ["converts\n7000\n"]
