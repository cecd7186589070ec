"""Datasets that are wrong in any way, but whose checksums are all valid."""

import contextlib
import io
import itertools
import os
import random
import signal
import struct

import numpy as np
import pytest
from fuzzing import assert_reached, fuzz, mutate_document, mutate_number, number
from support import ragged_sample, read_manifest, sparse_sample, write_manifest

import pager
from pager.cli import main
from pager.formats._crc32c import crc32c, crc32c_sectors
from pager.formats.dtypes import DTYPES
from pager.formats.page import sector_tags, trailer_bytes
from pager.formats.schema import KINDS
from pager.formats.streams import AlignedReadStream, read_vec


class DataFile:
    """Its bytes, where its parts lie before any change, and views of its index."""

    def __init__(self, folder, entry):
        self.name, self.entry, self.salt = entry["name"], entry, entry["salt"]
        self.raw, self.start = bytearray((folder / self.name).read_bytes()), entry["index_offset"]
        stream = AlignedReadStream(memoryview(self.raw)[self.start :], 256)
        self.counts, self.tables = [], []
        for dtype in (np.uint64, np.uint64, np.uint32):
            self.counts.append(self.start + stream.tell())
            self.tables.append(read_vec(stream, dtype))
        self.pages, self.vectors = (table.reshape(-1, 4).tolist() for table in self.tables[:2])

    def seal(self, folder):
        raw, salt, start = self.raw, self.entry.get("salt"), self.entry.get("index_offset")
        salt = salt if type(salt) is int and 0 <= salt < 2**32 else self.salt
        for page, (offset, _, nbytes, _) in enumerate(self.pages):
            end = offset + nbytes
            sums = np.frombuffer(crc32c_sectors(bytes(raw[offset:end])), np.uint32)
            sums = (sums ^ sector_tags(salt, offset // 4096, len(sums))).tobytes()
            raw[end + 256 : end + 256 + len(sums)] = sums
            self.tables[0][4 * page + 3] = crc32c(bytes(raw[end : end + trailer_bytes(nbytes)]))
        self.entry["index_crc"] = crc32c(bytes(raw[start if type(start) is int else 0 :]), salt)
        (folder / self.name).write_bytes(raw)


@contextlib.contextmanager
def resealed(source, target):
    """Lends a dataset's manifest and files, and writes them with new checksums."""
    manifest = read_manifest(source)
    files = [DataFile(source, entry) for entry in manifest["files"]]
    yield manifest, files
    for file in files:
        file.seal(target)
    write_manifest(target, manifest)


def any_value(rng, manifest, file):
    mutate_document(rng, manifest, [*KINDS, *rng.sample(sorted(DTYPES), 4), "x"])


def a_total(rng, manifest, file):
    total, at = rng.choice(manifest["totals"]), rng.randrange(5)
    total[at] = number(rng, total[at])


def inflate(manifest, entry, pages=1, rows=1):
    """Has a file claim so many times the pages, and the rows in each, without a contradiction."""
    before = sum(each["rows"] for each in manifest["files"])
    for key in ("nbytes", "index_offset", "rows"):
        entry[key] *= pages * rows
    for key in ("max_page_rows", "max_page_bytes", "max_plain_bytes"):
        entry[key] *= rows
    entry["pages"] *= pages
    after = sum(each["rows"] for each in manifest["files"])
    for total in manifest["totals"]:
        total[0] = total[0] * after // before if total[0] % before == 0 else total[0]


def claims(rng, manifest, file):
    if rng.random() < 0.7:
        inflate(manifest, file.entry, *(1 << rng.choice([0, 1, 8, 14, 22]) for _ in range(2)))
    else:
        file.entry["max_plain_bytes"] <<= rng.randrange(14)


def the_index(rng, manifest, file):
    table = rng.randrange(3)
    size, count = file.tables[table].itemsize, len(file.tables[table])
    if count and rng.random() < 0.9:
        mutate_number(rng, file.raw, file.counts[table] + 256 + size * rng.randrange(count), size)
    else:
        mutate_number(rng, file.raw, file.counts[table], 8)


def a_mark(rng, manifest, file):
    if len(marks := file.tables[2]):
        at = rng.randrange(len(marks))
        marks[at] = (int(marks[at]) + rng.choice([-9, -1, 1, 9])) % 2**32


def a_count(rng, manifest, file):
    mutate_number(rng, file.raw, rng.choice(file.vectors)[0] - 256, 8)


def an_element(rng, manifest, file):
    """Where there are lists, most vectors are offsets or indices."""
    offset, nbytes, count, encoded = rng.choice([vector for vector in file.vectors if vector[1]])
    size = 8 if encoded else min(nbytes // count, 8)
    at = rng.choice([0, nbytes // size - 1, rng.randrange(nbytes // size)])
    mutate_number(rng, file.raw, offset + size * at, size)


def a_column(rng, manifest, file):
    """Where there is a sparse field, its indices are the fourth vector from the end."""
    offset, nbytes, *_ = file.vectors[-min(4, len(file.vectors))]
    mutate_number(rng, file.raw, offset + 4 * rng.randrange(nbytes // 4 + 1), 4)


def a_frame(rng, manifest, file):
    if encoded := [vector for vector in file.vectors if vector[3]]:
        offset, nbytes, *_ = rng.choice(encoded)
        at = offset + rng.choice([rng.randrange(8), rng.randrange(24), rng.randrange(nbytes)])
        file.raw[at] = rng.choice([rng.randrange(6), rng.randrange(66), rng.randrange(256)])


MUTATIONS = [claims, a_total, a_mark, a_count, an_element, a_column]
MUTATIONS += [any_value, the_index, a_frame] * 2


def write_samples(folder):
    rng = np.random.default_rng(0)
    dense = {"x": rng.random((301, 3), np.float32), "none": np.empty((301, 0)), "y": np.arange(301)}
    lists = {
        "sparse": sparse_sample(301, columns=60),
        "tokens": ragged_sample(301, longest=900),
        "points": ragged_sample(301, 1, (3,), np.float32, longest=50),
    }
    kinds = {
        "deltas": np.arange(5003) * 1000,
        "packed": np.where(rng.random(5003) < 0.01, 10**9, rng.integers(9, size=5003)),
        "integers": rng.integers(999, size=5003).astype(np.float32),
        "exponents": 1 + rng.random(5003, np.float32),
        "dictionary": rng.choice(rng.random(5), 5003),
    }
    for name, data, page_bytes, compression in [
        ("dense", dense, "3KiB", None),
        ("lists", lists, "8KiB", None),
        ("mixed", dense | lists, "16KiB", "auto"),
        ("frames", kinds, "128KiB", "auto"),
    ]:
        options = {"page_bytes": page_bytes, "compression": compression, "attrs": {"a": [1, "b"]}}
        for _ in range(2):
            pager.write(folder / name, data, mode="append", **options)
    return sorted(folder.iterdir())


def drain(batches):
    """A file can rightly have 2^60 rows of no bytes, so this does not go on for ever."""
    with batches:
        return sum(1 for _ in itertools.islice(batches, 200))


def info(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = main(["info", *map(str, arguments)])
    assert out.getvalue().replace("\n", "").isprintable()
    if status:  # the command reports other errors too, so see which this is
        pager.open(arguments[0])
        raise AssertionError(out.getvalue())


def uses(rng, path):
    def loader(shuffle):
        ds = pager.open(path)
        ds = ds.subset(slice(1, 600, 7)) if subset else ds
        return drain(pager.Loader(ds, 500, shuffle=shuffle, framework="numpy", **options))

    def describe():
        ds = pager.open(path)
        return repr(ds), ds.attrs, ds.fields, ds.nbytes

    subset, how = rng.random() < 0.2, {"device": "cpu", "transport": rng.choice(["auto", "mmap"])}
    options = how | {"shuffle_bytes": "64KiB", "memory": rng.choice([None, None, "300KiB", "8MiB"])}
    return {
        "open": describe,
        "rows": lambda: pager.open(path)[:],
        "verify": lambda: pager.open(path).verify(),
        "pages": lambda: drain(pager.open(path).pages(**how)),
        "in order": lambda: loader(False),
        "shuffled": lambda: loader(True),
        "full": lambda: loader("full"),
        "convert": lambda: subset and pager.convert(path, path / "copy", progress=False),
        "info": lambda: info(path, *["--json"] * subset),
    }


def datasets(folder):
    samples = write_samples(folder)

    def case(rng, path):
        chosen = rng.choices(MUTATIONS, k=rng.choice([1, 1, 1, 2]))
        with resealed(rng.choice(samples), path) as (manifest, files):
            for mutation in sorted(chosen, key=lambda each: each is any_value):
                mutation(rng, manifest, rng.choice(files))
        return uses(rng, path)

    return case


@pytest.mark.full
def test_datasets(tmp_path, long):
    outcomes = fuzz(datasets, tmp_path, 3000 if long else 160)
    assert not [outcome for outcome in outcomes if "checksum" in outcome]
    assert_reached(
        outcomes,
        "^ok$",
        "the manifest is malformed",
        "the totals of field",
        "the index at offset # is malformed",
        "the marks of an encoded vector",
        "not have the size that the index gives it",
        "offsets of field .* are out of order",
        "has an entry outside its",
        "frame at offset # is malformed",
    )


def test_resealing_alone_changes_no_data_file(tmp_path):
    for source in write_samples(tmp_path):
        (target := tmp_path / f"{source.name}-copy").mkdir()
        with resealed(source, target) as (_, files):
            names = [file.name for file in files]
        assert read_manifest(target) == read_manifest(source)
        assert all((target / name).read_bytes() == (source / name).read_bytes() for name in names)


def faulty(folder):
    import __main__

    __main__.SECONDS = 1
    faults = [lambda: [][0], lambda: np.empty(2 << 30, np.uint8), os.abort, signal.pause]
    rest = iter(faults[int(folder.parent.name) :])  # which is the child's first seed
    return lambda rng, path: {"fault": next(rest)}


def test_the_harness_reports_errors_allocations_signals_and_hangs(tmp_path):
    with pytest.raises(AssertionError, match=r"(?s)IndexError.*MemoryError.*exit -6.*Timeout"):
        fuzz(faulty, tmp_path, 4)


@pytest.mark.parametrize("claim", [{"rows": 1 << 32}, {"pages": 1 << 32}], ids=str)
@pytest.mark.parametrize("use", ["verify", "pages", "in order", "shuffled", "full"])
def test_a_later_file_that_claims_petabytes_sizes_no_slot(path, use, claim):
    for _ in range(2):
        pager.write(path, np.arange(2000), mode="append", compression="auto")
    with resealed(path, path) as (manifest, files):
        inflate(manifest, files[1].entry, **claim)
    with pytest.raises((pager.CorruptionError, pager.BudgetError), match=r"cut short|in RAM"):
        uses(random.Random(0), path)[use]()


@pytest.mark.parametrize(
    ("index", "use", "message"),
    [
        (9, "rows", "index 9, for an axis of size 9"),
        (-1, "rows", "index -1"),
        (2, "verify", "ascend"),
    ],
)
def test_wrong_columns_of_a_sparse_field_are_found(path, index, use, message):
    pager.write(path, pager.Csr(np.ones(3), [1, 2, 0], [0, 2, 3], (2, 9))).verify()
    with resealed(path, path) as (_, (file,)):
        struct.pack_into("<i", file.raw, file.vectors[1][0], index)
    with pytest.raises(pager.CorruptionError, match=message):
        uses(random.Random(0), path)[use]()
