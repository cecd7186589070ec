"""Damaged files of the formats that this project parses itself."""

import bz2
import contextlib
import functools
import gzip
import io
import json
import lzma
import math
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from fuzzing import (
    assert_reached,
    fuzz,
    mutate_bytes,
    mutate_document,
    mutate_number,
    nested,
    number,
)
from megatron_files import DTYPES, index_bytes, index_parts
from support import ragged_sample, saved, sparse_sample, write_vecs

import pager
from pager.formats import limits
from pager.formats._crc32c import crc32c
from pager.formats.outside import bigann, vecs
from pager.formats.outside.csv.layout import find_layout
from pager.formats.streams import AlignedReadStream, AlignedWriteStream, read_vec, write_vec


class Enough(Exception):
    pass


def scale_down():
    """Files can rightly declare gigabytes of absent chunks or empty rows. With small limits, all
    that stays within them fits the child's memory; and a conversion ends after some batches."""
    limits.MAX_PIECE_BYTES, limits.MAX_ROW_CHUNKS = 4 << 20, 500
    limits.MAX_ARRAY_BYTES = 1 << 34
    pager.ingest.stream._BATCH_BYTES, pager.sources.in_place.PAGE_BYTES = 2000, 2000
    pager.formats.outside.members._OFFSETS_AHEAD = 256
    observe = pager.conversion.observe

    def observe_some(*arguments):
        with contextlib.closing(observe(*arguments)) as batches:
            for count, batch in enumerate(batches):
                if count == 20:
                    raise Enough
                yield batch

    pager.conversion.observe = observe_some


def uses(file, in_place=True, **options):
    def read():
        ds = pager.open(file, **options)
        repr(ds), ds.attrs, ds[:3], ds[-1:]
        if len(ds) < 1000 and ds.nbytes < 1 << 20:
            ds.verify()
            list(ds.pages(device="cpu"))

    def convert():
        with contextlib.suppress(Enough):
            ds = pager.convert(file, file.parent / "converted", progress=False, **options)
            try:
                ds.verify()
            except pager.PagerError as error:
                raise AssertionError("the result is damaged") from error

    return {"open": read, "convert": convert} if in_place else {"convert": convert}


def written(file, raw):
    file.write_bytes(raw)
    return file


def npy_bytes(header, data=b"", version=1):
    text = (header if isinstance(header, str) else repr(header)).encode(errors="replace") + b"\n"
    version = max(version, 1 + (len(text) >= 1 << 16))
    length = len(text).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + data


def tuples(value):
    """In a header, the fields of a record and all shapes are tuples."""
    if not isinstance(value, list):
        return value
    is_record = value and all(isinstance(item, list) for item in value)
    return (list if is_record else tuple)(list(map(tuples, value)))


DESCRS = ["<f4", ">i2", "|b1", "<U2", "|S3", "|S0", "<U0", "|V0", "|V4", "|O", "<M8[s]", "<m8"]
DESCRS += ["<M8", ">M8[3D]", "<c8", "<f16", "(2,)i2", "i2,i2", "(0,)i4", "T", "<U99999999", "(9,"]
SYNTAX = [b"(", b")", b"[", b",", b"'", b"-" * 9000, b"(" * 300, b"9" * 5000, b"L", b"\\", b"\n "]


def damaged_npy(rng, array):
    header = json.loads(json.dumps(np.lib.format.header_data_from_array_1_0(array)))
    data, chance = array.tobytes("A"), rng.random()
    if chance < 0.25:
        return mutate_bytes(
            rng, npy_bytes(repr(np.lib.format.header_data_from_array_1_0(array)), data), SYNTAX
        )
    if chance < 0.45:
        header["shape"].insert(rng.randrange(array.ndim + 1), 0)
    for _ in range(rng.choice([1, 1, 2])):
        mutate_document(rng, header, DESCRS)
    with contextlib.suppress(RecursionError):
        header = {key: tuples(value) for key, value in header.items()}
    with contextlib.suppress(Exception):  # give it the bytes that it asks for
        nbytes = math.prod(header["shape"]) * np.lib.format.descr_to_dtype(header["descr"]).itemsize
        data = data.ljust(nbytes, b"\1")[:nbytes] if nbytes < 1 << 20 else data
    return npy_bytes(header, data, rng.choice([1, 1, 2, 3]))


ARRAYS = [
    np.arange(24, dtype="f4").reshape(4, 2, 3),
    np.asfortranarray(np.arange(24, dtype=">i2").reshape(4, 2, 3)),
    np.zeros((4, 2), [("a", "i4", (2,)), ("b", [("c", ">f8"), ("d", "S2")])]),
    np.array(["a", "bc", "a", ""]),
    np.arange(4).astype("M8[s]"),
]


def npy(folder):
    scale_down()
    return lambda rng, work: uses(written(work / "a.npy", damaged_npy(rng, rng.choice(ARRAYS))))


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(folder):
    def case(rng, work):
        header = {
            "a": {"dtype": "F32", "shape": [4, 3], "data_offsets": [0, 48]},
            "b": {"dtype": "BF16", "shape": [4], "data_offsets": [48, 56]},
            "c": {"dtype": "U8", "shape": [4, 0, 2], "data_offsets": [56, 56]},
            "__metadata__": {"a": "b"},
        }
        if rng.random() < 0.2:
            header = {"c": header["c"] | {"data_offsets": [0, 0]}}
        data, in_bytes = bytes(56 * ("a" in header)), rng.random() < 0.25
        for _ in range(0 if in_bytes else rng.choice([1, 2])):
            mutate_document(rng, header, ["BOOL", "I32", "F4", "F8_E4M3", "C64"])
        raw = safetensors_bytes(header, data)
        raw = mutate_bytes(rng, raw, [b"[" * 5000, b'"', b"\xff", b"1e999"]) if in_bytes else raw
        return uses(written(work / "a.safetensors", raw))

    scale_down()
    return case


def vectors(folder):
    """vecs, big-ann and XGBoost's row pages."""

    def row_pages():
        stream = AlignedWriteStream(out := io.BytesIO())
        for page, offsets in enumerate([[0, 2, 2, 3], [0, 0, 0, 0], [0, 1, 2, 3]]):
            write_vec(stream, np.array(offsets))
            if offsets[-1]:
                write_vec(stream, np.array([(0, 1), (5, 2), (2, 3)], "<u4,<f4"))
            stream.write(np.array([3 * page]))
        return out.getvalue()

    def case(rng, work):
        name = rng.choice(
            [rng.choice(list(vecs.DTYPES)), rng.choice(list(bigann.DTYPES)), "row.page"]
        )
        rows, width = rng.choice([0, 1, 5]), rng.choice([0, 1, 4])
        if name in vecs.DTYPES:
            raw = write_vecs(work / "a", np.ones((rows, width), vecs.DTYPES[name])).read_bytes()
        elif name in bigann.DTYPES:
            raw = (
                struct.pack("<2I", rows, width)
                + np.ones((rows, width), bigann.DTYPES[name]).tobytes()
            )
        else:
            raw = row_pages()
        raw, size = bytearray(raw), rng.choice([4, 8])
        mutate_number(rng, raw, size * rng.randrange(rng.choice([2, len(raw) // size + 1])), size)
        raw = mutate_bytes(rng, raw) if rng.random() < 0.2 else raw
        return uses(written(work / f"a.{name}", raw), name != "row.page")

    scale_down()
    return case


def megatron(folder):
    def case(rng, work):
        documents = ragged_sample(rng.choice([0, 1, 30]), dtype=rng.choice(DTYPES), longest=900)
        parts, tokens = index_parts(documents, rng.random() < 0.5), documents.values.tobytes()
        name, chance = rng.choice(["lengths", "pointers", "edges"]), rng.random()
        if chance < 0.7 and len(array := parts[name]):
            raw = bytearray(array.tobytes())
            mutate_number(rng, raw, array.itemsize * rng.randrange(len(array)), array.itemsize)
            parts[name] = np.frombuffer(raw, array.dtype)
        index = bytearray(index_bytes(parts))
        if 0.7 <= chance < 0.8:
            mutate_number(rng, index, *rng.choice([(9, 8), (17, 1), (18, 8), (26, 8)]))
        written(work / "a.bin", mutate_bytes(rng, tokens) if 0.8 <= chance < 0.9 else tokens)
        return uses(written(work / "a.idx", mutate_bytes(rng, index) if chance >= 0.9 else index))

    scale_down()
    pager.formats.outside.megatron._SEQUENCES_AT_ONCE = 7
    pager.sources.ragged_in_place._OFFSETS_AT_ONCE = 9
    return case


def llmc(folder):
    def case(rng, work):
        start, size = rng.choice([((20240520, 1), 2), ((20240801, 7), 4)])
        raw = bytearray(np.int32([*start, 6, *[0] * 253]).tobytes() + bytes(6 * size))
        if rng.random() < 0.6:
            mutate_number(rng, raw, 4 * rng.randrange(4), 4)
        else:
            raw = mutate_bytes(rng, raw)
        return uses(written(work / "a.bin", raw), format=rng.choice([None, "llmc"]))

    scale_down()
    return case


def streams(folder):
    def case(rng, work):
        alignment, dtype = rng.choice([1, 8, 256]), rng.choice(["u1", "<f4", "<i8", "<u4,<f4"])
        stream = AlignedWriteStream(out := io.BytesIO(), alignment)
        for count in (3, 0, 40):
            write_vec(stream, np.ones(count, dtype))
        stream = AlignedReadStream(raw := mutate_bytes(rng, out.getvalue()), alignment)

        def read():
            while stream.remaining:
                assert read_vec(stream, dtype).nbytes < len(raw)

        return {"read_vec": read}

    return case


TABLES = [
    'id,x,city,when\n1,2.5,Oslo,2024-01-02\n2,,"Li,""ma",2024-01-03T04:05:06Z\n3,NA,é,\n',
    "Title\n\nsep=;\na;b;c;\n1,5;1.000,25;true;\n2,5;3;false;\n",
    "# a b\n1  2e3\t3\n4 -inf 6\n",
    '"a"\t"b"\r\n "x\ny" \t18446744073709551615\r\n"z"\t2\r\n',
    "1\n2\n3\n",
]
ROWS = [
    "1 qid:3 1:0.5 7:2 # c\n-1,2 qid:4 3:1e3\n\n0 qid:4\n",
    "1 0:1 2:2\r\n 5:nan\r\n2 9:1 1:1\r\n",
]
WORDS = [*(bytes([c]) for c in b'",;\t |\n\r\0\x1a\x1f\xff\xe9:#-.e'), b"qid:", b"sep=", b'sep="\n']
WORDS += [
    b"9" * 19,
    b"9" * 5000,
    b"1e999",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xed\xa0\x80",
    b"," * 99,
]
WORDS += [b"%d" % 2**n for n in (31, 60, 62, 63)] + [
    b"9999-99-99",
    b"0001-01-01T00:00:00.000000001",
]


def text_case(samples, name):
    def case(rng, work):
        raw = (rng.choice(samples) * rng.choice([1, 1, 9])).encode()
        raw = mutate_bytes(rng, raw, WORDS)
        if rng.random() < 0.2:
            raw = raw.decode("latin-1").encode(rng.choice(["utf-16", "utf-16-be", "utf-32"]))
            raw = mutate_bytes(rng, raw, WORDS) if rng.random() < 0.5 else raw
        if rng.random() < 0.2:  # after the damage, so that its checksum holds
            raw = rng.choice([gzip, bz2, lzma]).compress(raw)
            raw = mutate_bytes(rng, raw) if rng.random() < 0.3 else raw
        options = rng.choice([{}, {"format": name}])
        return uses(written(work / f"a.{rng.choice([name, 'txt'])}", raw), False, **options)

    scale_down()
    return case


def csv(folder):
    import pyarrow.compute  # noqa: F401

    return text_case(TABLES, "csv")


def libsvm(folder):
    return text_case(ROWS, "libsvm")


def jsonl(folder):
    import pyarrow

    from pager.formats.outside import jsonl_blocks

    words = [b"null", b"[" * 5000, b"{}", b"[]", b"}\n{", b"\\ud800", b"\\u0000", b"NaN", *WORDS]
    row = {"a": 1, "b": [0.5, None], "c": {"d": "2024-01-02", "e": [[1], [2]]}, "f": [{"g": True}]}
    zstd = functools.partial(pyarrow.compress, codec="zstd", asbytes=True)

    def case(rng, work):
        rows = [json.loads(json.dumps(row)) for _ in range(rng.choice([1, 3, 30]))]
        for changed in rng.sample(rows, min(len(rows), rng.choice([0, 1, 3]))):
            mutate_document(rng, changed, ["", "é", "a/b"])
        raw = "\n".join(map(json.dumps, rows)).encode()
        raw = mutate_bytes(rng, raw, words) if rng.random() < 0.4 else raw
        if rng.random() < 0.2:
            raw = rng.choice([functools.partial(gzip.compress, mtime=0), zstd])(raw)
            raw = mutate_bytes(rng, raw) if rng.random() < 0.5 else raw
        return uses(written(work / "a.jsonl", raw), False)

    scale_down()
    jsonl_blocks._SURVEY_BYTES = 200
    return case


def tar(folder):
    """Headers keep their checksums, so that the damage reaches what lies behind those."""
    sizes = [b"%011o\0" % size for size in (0, 1, 513, 2**21, 2**33 - 1)]
    sizes += [b"\xff" * 10 + b"\xfe\0", b"\x80" + b"\x7f" * 11]
    words = [b"size=-512\n", b"GNU.sparse.major=1\n", b"99999999999 ", b"\xff", b".", b"/"]

    def case(rng, work):
        layout = rng.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=layout) as archive:
            for name in ("a.cls", "a.txt", "b.cls", "b" * 120 + ".jpg", "é.txt"):
                entry = tarfile.TarInfo(name)
                entry.size = 2
                archive.addfile(entry, io.BytesIO(b"12"))
        raw = bytearray(out.getvalue()[: -4096 * rng.randrange(2) or None])
        starts = [at for at in range(0, len(raw), 512) if raw.startswith(b"ustar", at + 257)]
        at, chance = rng.choice(starts), rng.random()
        if chance < 0.3:
            raw[at + 124 : at + 136] = rng.choice(sizes)
        elif chance < 0.5:
            raw[at + 156] = rng.choice(b"0125LKSxg")
        elif chance < 0.8:
            spot = at + rng.choice([0, 512])
            raw[spot : spot + 40] = bytes(mutate_bytes(rng, raw[spot : spot + 40], words))[
                :40
            ].ljust(40)
        raw[at + 148 : at + 156] = b" " * 8
        raw[at + 148 : at + 155] = b"%06o\0" % sum(raw[at : at + 512])
        raw = mutate_bytes(rng, raw) if chance >= 0.8 else raw
        if rng.random() < 0.3:
            raw = gzip.compress(raw, mtime=0)
            raw = mutate_bytes(rng, raw) if rng.random() < 0.3 else raw
        return uses(written(work / "a.tar", raw), False)

    scale_down()
    return case


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", compression) as archive:
        for name, raw in entries.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), raw, compression)
    return out.getvalue()


def npy_of(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


COMPRESSED = {"data": [1.0, 2, 3], "indices": [0, 3, 1], "indptr": [0, 2, 2, 3, 3], "shape": [4, 4]}
MATRICES = [
    COMPRESSED | {"format": b"csr"},
    COMPRESSED | {"format": b"csc"},
    COMPRESSED | {"format": b"bsr", "data": np.ones((3, 2, 2)), "shape": [8, 8]},
    {"format": "coo", "data": [1, 2], "row": [3, 0], "col": [1, 1], "shape": [4, 4]},
    {"format": "coo", "data": [1, 2], "coords": [[3, 0], [1, 1]], "shape": [4, 4]},
    {"format": "dia", "data": np.ones((2, 4)), "offsets": [0, -1], "shape": [4, 4]},
]


def damaged_values(rng, array):
    if array.dtype.kind == "i" and rng.random() < 0.7:
        raw = bytearray(array.tobytes())
        mutate_number(rng, raw, 8 * rng.randrange(array.size), 8)
        return np.frombuffer(raw, rng.choice(["i8", "i8", "u8"])).reshape(array.shape)
    if array.dtype.kind in "SU":
        return np.array(rng.choice(["csr", "csc", "bsr", "coo", "dia", "lil", b"\xff"]))
    dtype = rng.choice(["f8", "c8", "?", "i1", ">i4", "U3", "M8[s]", "f2", "i4,i4"])
    return rng.choice([array.astype(dtype), array[1:], array[None], array[0], array * np.nan])


def npz(folder):
    def case(rng, work):
        arrays = rng.choice([*MATRICES, *[dict(zip("abcde", ARRAYS, strict=True))] * 2])
        entries = {name: npy_of(array) for name, array in arrays.items()}
        name, chance = rng.choice(list(arrays)), rng.random()
        if chance < 0.5 and "format" in arrays:
            entries[name] = npy_of(damaged_values(rng, np.array(arrays[name])))
        elif chance < 0.85:
            entries[name] = damaged_npy(rng, np.asanyarray(arrays[name]))
        raw = bytearray(zipped(entries, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])))
        if chance >= 0.85:
            at = rng.randrange(raw.index(b"PK\1\2"), len(raw))
            mutate_number(rng, raw, at, rng.choice([1, 2, 4]))
        return uses(written(work / "a.npz", raw), False)

    scale_down()
    return case


def write_zarr_samples(folder):
    import numcodecs
    import zarr
    from zarr import codecs

    values = np.arange(96, dtype="i4").reshape(12, 8)
    for name, options in {
        "plain": {"chunks": (5, 8), "compressors": None},
        "zstd": {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]},
        "blosc": {
            "compressors": codecs.BloscCodec(),
            "filters": codecs.TransposeCodec(order=(1, 0)),
        },
        "gzip": {"compressors": codecs.GzipCodec()},
        "shards": {"shards": (12, 8)},
        "lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4(), "filters": numcodecs.Delta("i4")},
        "zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib(), "order": "F"},
    }.items():
        options = {"chunks": (6, 4), "attributes": {"a": [1]}} | options
        zarr.create_array(folder / name, data=values, **options)
    lists = {"r": ragged_sample(9, longest=5), "s": sparse_sample(9)}
    pager.write(folder / "dataset", lists).to_zarr(folder / "lists")
    shutil.rmtree(folder / "dataset")
    group = zarr.create_group(folder / "codes", attributes={"encoding-type": "categorical"})
    group["codes"], group["categories"] = np.array([0, 1, -1]), np.array([10, 20])
    return sorted(folder.iterdir())


def with_crc(raw):
    return bytes(raw) + struct.pack("<I", crc32c(bytes(raw)))


def zarr(folder):
    samples = write_zarr_samples(folder)
    words = [*DESCRS, "bytes", "zstd", "crc32c", "start", "big", "bfloat16", "string", "bool", "."]
    words += ["csr_matrix", "csc_matrix", "ragged", "categorical", "group", "array", "float64"]

    def case(rng, work):
        source = rng.choice(samples)
        store = shutil.copytree(source, work / "a.zarr")
        files = sorted(file for file in store.rglob("*") if file.is_file())
        documents = [file for file in files if file.name.startswith((".z", "zarr."))]
        if rng.random() < 0.6:
            document = json.loads((file := rng.choice(documents)).read_bytes())
            if "shape" in document and rng.random() < 0.4:
                grid = (
                    document.get("chunks") or document["chunk_grid"]["configuration"]["chunk_shape"]
                )
                for sizes in rng.choice([[grid], [document["shape"]], [grid, document["shape"]]]):
                    sizes[at] = number(rng, sizes[at := rng.randrange(len(sizes))])
            else:
                mutate_document(rng, document, words)
            file.write_text(json.dumps(document))
            return uses(store)
        raw = (file := rng.choice([each for each in files if each not in documents])).read_bytes()
        if source.name == "shards":
            index = bytearray(raw[-68:-4])
            mutate_number(rng, index, 8 * rng.randrange(8), 8)
            file.write_bytes(raw[:-68] + with_crc(index))
        elif source.name == "zstd":
            file.write_bytes(with_crc(mutate_bytes(rng, raw[:-4])))
        else:
            file.write_bytes(mutate_bytes(rng, raw))
        return uses(store)

    scale_down()
    return case


@pytest.mark.parametrize(
    ("target", "cases", "messages"),
    [
        (npy, 120, ["not a readable .npy file", "the limit is"]),
        (safetensors, 80, ["header is malformed"]),
        (vectors, 120, ["has dimension", "as its header has it", "offsets do not ascend"]),
        (megatron, 100, ["end to end", "out of order", "negative length", "cut short"]),
        (llmc, 40, ["as its header has it", "unknown version"]),
        (streams, 300, ["the vector at offset # is cut short"]),
        (csv, 100, ["name its encoding", "line #"]),
        (libsvm, 80, ["does not fit LIBSVM"]),
        (jsonl, 100, ["line #: this is not one JSON object", "cannot be read"]),
        (tar, 100, ["cut short", "no valid header", "negative size", "the limit"]),
        (npz, 150, ["it has the index", "out of order", "make no ... matrix"]),
        (zarr, 100, ["past the end of the file", "Zstd decompression", "the limit is"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.full
def test_only_pager_errors_come_out(tmp_path, long, target, cases, messages):
    """The messages are those of checks that lie behind any checksum of the format."""
    outcomes = fuzz(target, tmp_path, cases * (25 if long else 1))
    assert_reached(outcomes, "^ok$", *messages)


def header_of(shape=(0,), descr="<f4", fortran=False):
    return {"descr": descr, "fortran_order": fortran, "shape": shape}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (header_of(descr=()), "not a readable"),
        ("-" * 9000 + "1", "not a readable"),
        (header_of((True, 0)), "its shape is"),
        (header_of((2**60,) * 500), "500 dimensions"),
        (header_of((2**59, 0), "|u1"), "the limit is"),
        (header_of((2**40, 0)), "empty rows"),
        (header_of((1, 2**40), "|S0"), "bytes in a row"),
    ],
    ids=range(7),
)
def test_npy_headers(tmp_path, convert, header, message):
    with pytest.raises(pager.FormatError, match=message):
        convert(written(tmp_path / "a.npy", npy_bytes(header)))


@pytest.mark.parametrize(
    "header",
    [header_of((0, 2**20, 2**20), fortran=True), header_of((0, 2**40), [("a", "i4"), ("b", "u1")])],
)
def test_no_rows_take_no_memory_however_wide(tmp_path, convert, header):
    file = written(tmp_path / "a.npy", npy_bytes(header))
    assert len(convert(file)) == 0 and list(pager.open(file).pages(device="cpu")) == []
    assert {array.shape for array in pager.open(file)[:].values()} == {header["shape"]}


def test_text_that_is_no_unicode(tmp_path, convert):
    with pytest.raises(pager.FormatError, match="no Unicode characters"):
        convert(saved(tmp_path, np.array([65, 2**31], ">u4").view(">U1")))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"a": {"dtype": "U8", "shape": [0] * 10**5, "data_offsets": [0, 0]}}, "100000 dimensions"),
        ({"a": {"dtype": "F4", "shape": [], "data_offsets": [0, 10**4300 - 1]}}, "not counts"),
        ({"__metadata__": {"a": nested(100)}}, "limit of 100 levels"),
    ],
    ids=range(3),
)
def test_safetensors_headers(tmp_path, header, message):
    with pytest.raises(pager.FormatError, match=message):
        pager.open(written(tmp_path / "a.safetensors", safetensors_bytes(header)))


def test_the_count_of_members_is_limited(tmp_path, convert, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FIELDS", 2)
    for file in (written(tmp_path / "a.csv", b"1,2,3\n"), saved(tmp_path, np.zeros(1, "i4,i4,i4"))):
        with pytest.raises(pager.FormatError, match="3 members; the limit is 2"):
            convert(file)


def test_many_columns_of_one_name():
    """Numbering them in quadratic time would take an hour."""
    names = find_layout("a.csv", b"a," * 200_000 + b"a.1\n", ",", header=True).names
    assert names[:3] + names[-2:] == ["a", "a.2", "a.3", "a.200000", "a.1"]


def test_a_libsvm_index_beyond_the_limit(tmp_path, convert):
    with pytest.raises(pager.FormatError, match="does not fit LIBSVM"):
        convert(written(tmp_path / "a.svm", b"1 %d:1\n" % 2**60))


def matrix(folder, at, **changes):
    entries = {name: npy_of(array) for name, array in (MATRICES[at] | changes).items()}
    return written(folder / "a.npz", zipped(entries))


@pytest.mark.parametrize(
    ("at", "changes", "message"),
    [
        (0, {"shape": np.array([4, 4], "M8[s]")}, "not a matrix"),
        (0, {"shape": [np.nan, np.inf]}, "not a matrix"),
        (2, {"indices": np.array([0, -(2**63), 1])}, "it has the index"),
        (3, {"shape": [2**59, 4]}, "rows, and the limit is"),
    ],
)
def test_sparse_matrices(tmp_path, convert, at, changes, message):
    with pytest.raises(pager.FormatError, match=message):
        convert(matrix(tmp_path, at, **changes))


def test_a_diagonal_far_outside_its_matrix_is_empty(tmp_path, convert):
    ds = convert(matrix(tmp_path, 5, offsets=np.array([0, 2**63], "u8")))
    assert np.array_equal(ds[:]["data"].to_dense(), np.eye(4))


@pytest.mark.parametrize(
    ("mark", "at", "raw"),
    [(b"PK\1\2", 20, b"\xf0" * 4), (b"PK\5\6", 16, b"\xf0" * 4), (b"PK\1\2", 46, b"\0")],
    ids=["size", "offset", "name"],
)
def test_zip_directories(tmp_path, convert, mark, at, raw):
    archive = bytearray(zipped({"a": npy_of(np.arange(3))}))
    at += archive.index(mark)
    archive[at : at + len(raw)] = raw
    with pytest.raises(pager.CorruptionError):
        convert(written(tmp_path / "a.npz", archive))


def zarr_array(folder, shape, chunks, **more):
    document = {"zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": "<i8", "order": "C"}
    document |= {"compressor": None, "filters": None, "fill_value": 0}
    folder.mkdir(exist_ok=True)
    (folder / ".zarray").write_text(json.dumps(document | more))
    return folder


def zarr_group(folder, attrs):
    (folder / ".zgroup").write_text('{"zarr_format": 2}')
    (folder / ".zattrs").write_text(json.dumps(attrs))
    return folder


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ([2**63], [1], "bytes, and the limit"),
        ([4, 2**40], [1, 2**20], "bytes in a row"),
        ([4, 2**30], [1, 1], "chunks across a row"),
        ([4, 4], [2**60, 4], "bytes in a chunk"),
        ([4, 4], [2**40, 2], "bytes in a chunk"),
    ],
)
def test_sizes_that_zarr_declares(tmp_path, shape, chunks, message):
    with pytest.raises(pager.FormatError, match=message):
        pager.open(zarr_array(tmp_path, shape, chunks))


@pytest.mark.parametrize(
    ("codec", "chunk"),
    [
        ("zstd", b"\x28\xb5\x2f\xfd\xe0" + struct.pack("<Q", 2**50) + b"\1\0\0"),
        ("lz4", struct.pack("<2I", 2**31 - 1, 0)),
        ("blosc", struct.pack("<4B3I", 2, 1, 1, 8, 2**31 - 99, 4096, 16)),
    ],
)
def test_a_chunk_that_declares_too_much_is_not_decoded(tmp_path, codec, chunk):
    written(zarr_array(tmp_path, [4], [4], compressor={"id": codec}) / "0", chunk)
    with pytest.raises(pager.CorruptionError, match=r"decodes to \d{10,} bytes, and 32 are"):
        pager.open(tmp_path)[:]


def test_labels_and_ragged_rows_are_limited(tmp_path, convert):
    zarr_array(tmp_path / "codes", [1], [1])
    zarr_array(tmp_path / "categories", [2**40], [9])
    with pytest.raises(pager.FormatError, match="its labels would take"):
        pager.open(zarr_group(tmp_path, {"encoding-type": "categorical"}))
    zarr_array(tmp_path / "values", [2**40], [9])
    written(zarr_array(tmp_path / "offsets", [2], [2]) / "0", struct.pack("<2q", 0, 2**40))
    shutil.rmtree(tmp_path / "categories")
    with pytest.raises(pager.FormatError, match="row 0 would take"):
        convert(zarr_group(tmp_path, {"encoding-type": "ragged"}))


def test_odd_attributes_of_zarr(tmp_path):
    zarr_array(tmp_path / "a", [1], [1])
    assert pager.open(zarr_group(tmp_path, {"gpu-pager": {"attrs": [1]}, "b": 2})).attrs == {"b": 2}
    with pytest.raises(pager.FormatError, match="limit of 100 levels"):
        pager.open(zarr_group(tmp_path, {"a": nested(100)}))
