"""Commits to a dataset that has many files."""

import json

import numpy as np
import pytest

import pager
from pager.formats import file_list
from pager.formats._crc32c import crc32c
from pager.formats.manifest import decode_manifest, encode_manifest


def append(path, count):
    for _ in range(count):
        ds = pager.write(path, np.arange(3), mode="append")
    return ds


def test_a_commit_parses_only_the_entries_that_are_new(path, no_fsync, monkeypatch):
    counts, parse = [], file_list._parse_entries
    monkeypatch.setattr(
        file_list, "_parse_entries", lambda *a: counts.append(len(a[0])) or parse(*a)
    )
    manifest = append(path, 30)._source.manifest
    assert sum(counts) == 30
    monkeypatch.setattr(file_list, "_decoded", file_list.FileList())
    monkeypatch.setattr(file_list, "_encoded", ((), b""))
    raw = (path / "manifest.pager").read_bytes()
    assert decode_manifest(raw, "") == manifest and encode_manifest(manifest) == raw


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d | {"files": d["files"] + d["files"][:1]},
        lambda d: d | {"files": [*d["files"], d["files"][0] | {"name": "../other"}]},
        lambda d: d | {"files": d["files"][:1]},
        lambda d: d | {"fields": [d["fields"][0] | {"shape": [1000]}]},
        lambda d: d | {"fields": []},
        lambda d: d | {"attrs": {"a": 1, "files": d["files"]}},
        lambda d: {"files": d["files"][:1], **d | {"files": d["files"][:1]}, "b": d},
        lambda d: d | {"later": []},
    ],
)
def test_what_is_remembered_changes_no_verdict(path, monkeypatch, change):
    def verdict():
        try:
            return decode_manifest(body + b"%08x\n" % crc32c(body), "")
        except pager.CorruptionError as error:
            return str(error)

    append(path, 2)
    document = json.loads((path / "manifest.pager").read_bytes().splitlines()[0])
    body = json.dumps(change(document), separators=(",", ":")).encode() + b"\n"
    assert len(file_list._decoded.entries) == 2
    remembering = verdict()
    monkeypatch.setattr(file_list, "_REMEMBERED_BYTES", 0)
    assert remembering == verdict()


def test_many_small_files_are_warned_of_with_a_remedy(path, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(pager.store.transaction, "_MANY_FILES", 4)
    append(path, 3)
    with pytest.warns(RuntimeWarning, match=r"small files.*pager.convert\(path, new_path\)"):
        append(path, 1)
    append(path, 3)
    merged = pager.convert(path, tmp_path / "merged")
    assert (len(merged), len(merged._source.manifest.files), len(recwarn)) == (21, 1, 0)
