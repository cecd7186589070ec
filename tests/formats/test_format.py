"""The bytes on disk, held to docs/format.md by a reader that shares no code with the project."""

import json
import math
import struct
import tracemalloc

import numpy as np
import pytest
from fuzzing import nested
from support import (
    assert_same,
    data_files,
    frame_by_the_specification,
    joined,
    mixed_sample,
    read_manifest,
    string_sample,
    write_manifest,
)

import pager
from pager.formats._crc32c import crc32c
from pager.formats.manifest import decode_manifest


def read_by_the_specification(path):
    checksum = pytest.importorskip("google_crc32c")

    def vector(raw, at, itemsize):
        (count,) = struct.unpack_from("<Q", raw, at)
        payload = raw[at + 256 : at + 256 + count * itemsize]
        end = at + 256 + math.ceil(len(payload) / 256) * 256
        assert not any(raw[at + 8 : at + 256] + raw[at + 256 + len(payload) : end])
        return payload, end

    def decoded(payload, marks, nbytes, size):
        """Takes its marks off the list."""
        words, values = np.frombuffer(payload, "<u8"), []
        for start in range(0, nbytes, 16384):
            lanes = min(nbytes - start, 16384) // size
            values += frame_by_the_specification(words[marks.pop(0) : marks[0]], lanes, 8 * size)
        assert marks.pop(0) == len(words)
        return np.array(values, f"<u{size}").tobytes()

    body, line = (path / "manifest.pager").read_bytes().splitlines(keepends=True)
    assert line == b"%08x\n" % checksum.value(body)
    manifest = json.loads(body)
    assert (manifest["format"], manifest["version"]) == ("gpu-pager", 1)
    parts, totals = [], [[0, 0, 0] for _ in manifest["totals"]]
    saved = [0] * len(totals)
    fields = sorted(manifest["fields"], key=lambda field: field["name"].encode())
    for entry in manifest["files"]:
        raw = (path / entry["name"]).read_bytes()
        assert len(raw) == entry["nbytes"]
        assert checksum.extend(entry["salt"], raw[entry["index_offset"] :]) == entry["index_crc"]
        pages, at = vector(raw, entry["index_offset"], 8)
        records, at = vector(raw, at, 8)
        vectors = struct.iter_unpack("<4Q", records)
        marks = np.frombuffer(vector(raw, at, 4)[0], "<u4").tolist()
        end = 0
        for offset, rows, body_bytes, trailer_crc in struct.iter_unpack("<4Q", pages):
            assert offset == end and offset % 4096 == 0
            at = offset
            page, logical = {}, []
            for field in fields:
                arrays, shape = [], field["shape"]
                structure = {"dense": [], "ragged": ["i8"], "sparse": ["i8", "i4"]}
                structure = (structure | {"text": ["i8"], "bytes": ["i8"]})[field["kind"]]
                for dtype in map(np.dtype, [*structure, field["dtype"]]):
                    start, nbytes, count, encoding = next(vectors)
                    payload, after = vector(raw, at, 8 if encoding else dtype.itemsize)
                    assert (start, nbytes) == (at + 256, len(payload))
                    if encoding:
                        payload = decoded(payload, marks, count * dtype.itemsize, dtype.itemsize)
                    arrays.append(np.frombuffer(payload, dtype))
                    saved[len(logical) + len(arrays) - 1] += len(payload) - nbytes
                    assert arrays[-1].size == count
                    at = after
                logical += [(np.diff(arrays[0]), np.diff(arrays[0]).max())] if structure else []
                logical += [(array, 0) for array in arrays[bool(structure) :]]
                if field["kind"] == "dense":
                    page[field["name"]] = arrays[0].reshape(rows, *shape)
                elif field["kind"] == "ragged":
                    page[field["name"]] = pager.Ragged(arrays[1].reshape(-1, *shape[1:]), arrays[0])
                elif field["kind"] != "sparse":
                    items = [part.tobytes() for part in np.split(arrays[1], arrays[0][1:-1])]
                    is_text = field["kind"] == "text"
                    page[field["name"]] = [item.decode() if is_text else item for item in items]
                else:
                    page[field["name"]] = pager.Csr(*arrays[::-1], (rows, *shape))
            parts.append({field["name"]: page[field["name"]] for field in manifest["fields"]})
            totals = [
                [nbytes + array.nbytes, checksum.extend(crc, array.tobytes()), max(most, here)]
                for (nbytes, crc, most), (array, here) in zip(totals, logical, strict=True)
            ]
            assert offset + body_bytes == math.ceil(at / 4096) * 4096
            sums, at = vector(raw, offset + body_bytes, 4)
            end = math.ceil(at / 4096) * 4096
            assert checksum.value(raw[offset + body_bytes : end]) == trailer_crc
            assert len(sums) == body_bytes // 1024
            for sector, (stored,) in enumerate(struct.iter_unpack("<I", sums), offset // 4096):
                found = checksum.value(raw[sector * 4096 : (sector + 1) * 4096])
                assert stored == found ^ (entry["salt"] + sector) % 2**32
        assert end == entry["index_offset"]
    assert [[*a, b] for a, b in zip(totals, saved, strict=True)] == [
        t[:4] for t in manifest["totals"]
    ]
    return joined(parts)


@pytest.mark.parametrize("compression", [None, "auto"])
def test_another_reader_gets_the_same_rows(path, compression):
    batches = [
        mixed_sample(rows) | string_sample(rows) | {"é": np.empty((rows, 0)), "Z": np.ones(rows)}
        for rows in (900, 1)
    ]
    for batch in batches:
        pager.write(path, batch, mode="append", page_bytes="32KiB", compression=compression)
    assert_same(read_by_the_specification(path), joined(batches))


def test_a_salt_near_the_top_wraps_around(path, data, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 2**32 - 3)
    assert_same(pager.write(path, data)[:], data)
    assert_same(read_by_the_specification(path), data)


def changed(document, keys, value):
    target = document
    for key in keys[:-1]:
        target = target[key]
    target[keys[-1]] = value
    return document


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 2, "format version 2.*upgrade"),
        (["format"], "other", "not a gpu-pager manifest"),
        (["fields"], None, "'fields' is missing"),
        (["fields"], [], "files but no fields"),
        (["fields", 0, "kind"], "tree", "kind 'tree'"),
        (["fields", 0, "dtype"], "object", "dtype 'object'"),
        (["fields", 0, "name"], "y", "listed twice"),
        (["fields", 0, "shape"], [-1], "a dimension is -1"),
        (["fields", 0, "shape"], [1] * 40, "40 dimensions"),
        (["fields", 0, "shape"], [2**40, 2**40, 0], "size of a row"),
        (["fields", 0, "shape"], [16], "totals of field 'x'"),
        (["fields", 0, "kind"], "text", "a text row cannot be float32"),
        (["fields", 0, "kind"], "ragged", "a ragged row cannot have the shape"),
        (["fields", 1, "kind"], "sparse", "a sparse row cannot have the shape"),
        (["totals"], [], "the totals are not 3 lists"),
        (["totals", 0], [0] * 6, "lists of five numbers"),
        (["totals", 0, 0], -1, "a total is -1"),
        (["fields", 0, "categories"], [1], "not a string"),
        (["files", 0, "name"], "../outside.pages", "not the name of a data file"),
        (["files", 0, "rows"], "many", "'rows' of"),
        (["files", 0, "rows"], 4999, "totals of field 'odd' do not fit its 4999 rows"),
        (["files", 0, "max_page_rows"], 470, "rows are not those in the manifest"),
        (["files", 0, "rows"], True, "'rows' of"),
        (["files", 0], [], "a file lacks one of"),
        (["files", 0, "pages"], 4000, "contradict"),
        (["files", 0, "max_page_rows"], 2**60, "contradict"),
        (["totals", 0, 1], 2**32, "totals of field"),
        (["totals", 0, 2], 1, "totals of field"),
        (["totals", 0, 3], 2**40, "totals of field"),
        (["attrs"], {"a": math.nan}, "NaN is not a finite number"),
        (["attrs"], {"a": nested(100)}, "limit of 100 levels"),
        (["fields", 0, "attrs"], {"a": nested(100)}, "limit of 100 levels"),
        (["files", 0, "pages"], 12, "does not list 12 pages"),
        (["files", 0, "salt"], 2**32, "contradict"),
        (["files", 0, "max_page_bytes"], 1 << 19, "contradict"),
        (["files", 0, "max_plain_bytes"], 4096, "contradict"),
        (["files", 0, "index_offset"], 2**40, "contradict"),
    ],
)
def test_each_rule_of_the_manifest(ds, path, keys, value, message):
    write_manifest(path, changed(read_manifest(path), keys, value))
    with pytest.raises(pager.FormatError, match=message):
        pager.open(path)[:]


@pytest.mark.parametrize(
    ("word", "value", "message"),
    [
        (0, 2**40, "cut short"),  # the count of the page table
        (32 + 4, 0, "end to end"),  # the second page's offset
        (32 + 1, 0, "rows"),
        (32 + 2, 4096, "end to end"),  # the first page's body
        (128, 512, "end to end"),  # the first payload's offset
        (128 + 1, 2**63, "size of a vector"),
        (128 + 3, 7, "encoding 7"),
    ],
)
def test_each_rule_of_the_index(ds, path, word, value, message):
    manifest, (file,) = read_manifest(path), data_files(path)
    entry, raw = manifest["files"][0], bytearray(file.read_bytes())
    struct.pack_into("<Q", raw, entry["index_offset"] + 8 * word, value)
    entry["index_crc"] = crc32c(bytes(raw[entry["index_offset"] :]), entry["salt"])
    file.write_bytes(raw)
    write_manifest(path, manifest)
    with pytest.raises(pager.FormatError, match=message):
        pager.open(path)[:]


@pytest.mark.parametrize(
    ("keys", "value"), [([0, 2], 2**40), ([0, 2], 0), ([1, 0], 2**50), ([1, 0], 7)], ids=str
)
def test_the_totals_of_a_ragged_field_must_fit(path, keys, value):
    pager.write(path, pager.Ragged(np.arange(5), [0, 2, 5]))
    write_manifest(path, changed(read_manifest(path), ["totals", *keys], value))
    with pytest.raises(pager.CorruptionError, match="the totals of field 'data'"):
        pager.open(path)


@pytest.mark.parametrize(
    "form", ["../{name}", "{folder}/{name}", "a/{name}", "{name}/..", "{name}\n"]
)
def test_a_manifest_cannot_name_a_file_outside_its_folder(ds, path, form):
    (file,) = data_files(path)
    file.rename(path.parent / file.name)
    name = form.format(name=file.name, folder=path.parent)
    write_manifest(path, changed(read_manifest(path), ["files", 0, "name"], name))
    for attempt in (pager.open, lambda path: pager.Writer(path, mode="overwrite")):
        with pytest.raises(pager.CorruptionError, match="not the name of a data file"):
            attempt(path)
    assert (path.parent / file.name).exists()


def test_a_newer_version_is_refused_by_name_whatever_else_it_holds(ds, path):
    write_manifest(path, {"format": "gpu-pager", "version": 7, "fields": "anything"})
    for attempt in (pager.open, lambda path: pager.Writer(path, mode="append")):
        with pytest.raises(pager.FormatError, match=r"format version 7.*version 1; upgrade"):
            attempt(path)


def test_no_total_is_passed_over(ds, path):
    document = read_manifest(path)
    document["totals"].append([0] * 6)
    write_manifest(path, document)
    with pytest.raises(pager.CorruptionError, match="the totals are not 3 lists"):
        pager.open(path)


def test_unknown_keys_are_ignored_and_a_commit_drops_them(ds, path, data):
    document = read_manifest(path)
    for part in (document, document["fields"][0], document["files"][0]):
        part["unheard_of"] = 1
    write_manifest(path, document)
    assert_same(pager.open(path)[:], data)
    pager.write(path, data, mode="append")
    assert "unheard_of" not in json.dumps(read_manifest(path))


def test_a_full_manifest_refuses_a_commit_and_can_be_merged(path, tmp_path, monkeypatch):
    for row in range(3):
        pager.write(path, np.array([row]), mode="append")
    size = (path / "manifest.pager").stat().st_size
    monkeypatch.setattr("pager.formats.manifest.MAX_BYTES", size + 50)
    with pytest.raises(pager.FormatError, match=r"the limit is \d+\. It lists 4 files"):
        pager.write(path, np.array([3]), mode="append")
    assert pager.convert(path, tmp_path / "merged")[:]["data"].tolist() == [0, 1, 2]
    assert len(data_files(tmp_path / "merged")) == 1


def test_a_writer_refuses_the_nesting_that_a_reader_would(path):
    attrs, endless = {"a": nested(99)}, []
    assert pager.write(path, np.arange(3), attrs=attrs).attrs == attrs
    endless += [endless, endless]
    for value in (nested(100), nested(5000), endless):
        with pytest.raises(ValueError, match="limit of 100 levels"):
            pager.Writer(path, mode="append", attrs={"a": value})


def test_the_count_of_fields_is_limited(ds, path, data, tmp_path, monkeypatch):
    monkeypatch.setattr("pager.formats.manifest.MAX_FIELDS", 2)
    with pytest.raises(pager.FormatError, match="3 fields; the limit is 2"):
        pager.open(path)
    with pytest.raises(pager.FormatError, match="3 fields; the limit is 2"):
        pager.write(tmp_path / "at the commit", data)
    monkeypatch.setattr("pager.writing.intake.MAX_FIELDS", 2)
    with pytest.raises(ValueError, match="the batch has 3 fields; the limit is 2"):
        pager.write(tmp_path / "at once", data)


def test_column_categories_that_are_no_lists_of_text_are_only_attrs(ds, path, data):
    attrs = {"column_categories": {"a": 5}}
    write_manifest(path, changed(read_manifest(path), ["fields", 0, "attrs"], attrs))
    assert pager.write(path, data, mode="append").fields["x"].attrs == attrs


def test_a_manifest_of_many_files_takes_little_memory(ds, path):
    document, count = read_manifest(path), 20_000
    (entry,) = document["files"]
    document["files"] = [entry | {"name": f"{n:032x}-000000.pages"} for n in range(count)]
    document["totals"] = [[nbytes * count, *rest] for nbytes, *rest in document["totals"]]
    write_manifest(path, document)
    raw = (path / "manifest.pager").read_bytes()
    tracemalloc.start()
    try:
        files = decode_manifest(raw, "").files
        assert tracemalloc.get_traced_memory()[1] < 1600 * count
    finally:
        tracemalloc.stop()
    assert len(set(files)) == count and files[-1]._asdict() == document["files"][-1]
