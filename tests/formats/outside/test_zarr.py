"""Zarr in place. test_in_place.py has what all such sources share."""

import collections
import contextlib
import gc
import json
import os
import shutil
import threading
import time
import warnings

import hypothesis.strategies as st
import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given
from support import (
    assert_same,
    checked_order,
    cut,
    flip,
    joined,
    order_of,
    pump_threads,
    random_array,
    run_python,
)
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

import pager
from pager.formats.outside.zarr import chunks as zarr_chunks
from pager.sources import chunks, in_place

X = random_array((103, 6, 5), np.int32)
V2 = {"zarr_format": 2}
LAYOUTS = [
    {"chunks": (10, 6, 5)},
    {"chunks": (7, 4, 2), "compressors": None},
    {"chunks": (500, 6, 5), "compressors": None},
    {"chunks": (10, 6, 5), "compressors": None, "serializer": BytesCodec(endian="big")},
    {"chunks": (10, 6, 5), "serializer": BytesCodec(endian="big")},
    {"chunks": (10, 3, 5), "compressors": [GzipCodec(), Crc32cCodec()]},
    {"chunks": (10, 6, 5), "compressors": [Crc32cCodec(), BloscCodec(shuffle="bitshuffle")]},
    {
        "chunks": (10, 4, 5),
        "filters": [TransposeCodec(order=(1, 2, 0)), TransposeCodec(order=(1, 0, 2))],
    },
    {"chunks": (5, 6, 5), "shards": (20, 6, 5), "compressors": None},
    {"chunks": (5, 3, 5), "shards": {"shape": (20, 6, 5), "index_location": "start"}},
    {"chunks": (10, 6, 5), "compressors": None, "chunk_key_encoding": {"name": "v2"}},
    {"chunks": (10, 6, 5), "chunk_key_encoding": {"name": "default", "separator": "."}},
    {"chunks": (10, 6, 5), "compressors": {"name": "numcodecs.lz4", "configuration": {}}},
    V2 | {"chunks": (10, 6, 5), "compressors": None},
    V2 | {"chunks": (10, 6, 5), "compressors": None, "order": "F"},
    V2
    | {
        "chunks": (10, 6, 5),
        "compressors": None,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    V2 | {"chunks": (9, 4, 5), "order": "F", "filters": [numcodecs.Delta("<i4")]},
    V2 | {"chunks": (10, 6, 5), "compressors": numcodecs.LZ4(), "dtype": ">i4"},
    V2 | {"chunks": (10, 6, 5), "compressors": None, "dtype": ">i4"},
]


def create(store, data=X, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        array = zarr.create_array(store, shape=data.shape, **{"dtype": data.dtype} | options)
        array[...] = data
    return array


def check(ds, data):
    assert_same(ds[:], {"data": data})
    assert_same(joined(ds.pages(device="cpu")), {"data": data})


@pytest.mark.parametrize("options", LAYOUTS)
def test_any_chunking_and_codec_with_absent_chunks(tmp_path, convert, options):
    data = X.copy()
    data[20:61] = -7
    create(tmp_path / "a", data, fill_value=-7, **options)
    check(pager.open(tmp_path / "a"), data)
    assert_same(convert(tmp_path / "a")[:], {"data": data})
    shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "a")
    check(pager.open(tmp_path / "zipped.zip"), data)


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_a_null_fill_value_reads_as_zarr_has_it(tmp_path, compressors):
    array = zarr.create_array(
        tmp_path,
        shape=(9, 2),
        chunks=(3, 2),
        dtype="f4",
        fill_value=None,
        compressors=compressors,
        **V2,
    )
    array[3:6] = 5
    assert json.loads((tmp_path / ".zarray").read_text())["fill_value"] is None
    check(pager.open(tmp_path), array[:])


@pytest.mark.parametrize("shape", [(0, 3), (4, 0)])
def test_empty_arrays(tmp_path, shape):
    zarr.create_array(tmp_path, shape=shape, chunks=(2, 2), dtype="f4")
    assert_same(pager.open(tmp_path)[:], {"data": np.zeros(shape, "f4")})


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
def test_bfloat16_from_tensorstore(tmp_path, driver):
    tensorstore = pytest.importorskip("tensorstore")
    data = np.arange(60).reshape(20, 3).astype(ml_dtypes.bfloat16)
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(tmp_path)}}
    layout = tensorstore.ChunkLayout(chunk_shape=[8, 3])
    store = tensorstore.open(
        spec, create=True, dtype="bfloat16", shape=data.shape, chunk_layout=layout
    )
    store.result()[:16].write(data[:16]).result()
    data[16:] = 0
    check(pager.open(tmp_path), data)


def test_groups_attributes_and_open_objects(tmp_path):
    root = zarr.create_group(tmp_path, attributes={"title": "t"})
    root.create_array("a/b", data=X, attributes={"scale_factor": 0.5})
    root.create_array("when", data=np.arange(103).astype("M8[h]"))
    root.create_array("short", data=X[:3])
    with pytest.raises(pager.SchemaError, match="'a/b' has 103, 'short' has 3"):
        pager.open(tmp_path)
    with pytest.warns(RuntimeWarning, match="scale_factor=0.5") as caught:
        ds = pager.open(root, fields=["when", "a/b"])
    assert caught[0].filename == __file__
    assert_same(ds[:], {"when": np.arange(103), "a/b": X})
    assert (ds.attrs, ds.fields["a/b"].attrs) == ({"title": "t"}, {"scale_factor": 0.5})
    assert ds.fields["when"].attrs["unit"] == "h"
    check(pager.open([root["short"], tmp_path / "short"]), np.concatenate([X[:3], X[:3]]))


class Unpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "change", [{"compressor": {"id": "pickle"}}, {"dtype": "|O", "filters": [{"id": "pickle"}]}]
)
def test_nothing_is_unpickled(tmp_path, convert, change):
    create(tmp_path / "a", np.arange(3), compressors=None, **V2)
    document = json.loads((tmp_path / "a/.zarray").read_text())
    (tmp_path / "a/.zarray").write_text(json.dumps(document | change))
    (tmp_path / "a/0").write_bytes(numcodecs.Pickle().encode(Unpickled(tmp_path / "unpickled")))
    for read in (pager.open, convert):
        with pytest.raises(pager.FormatError, match="unpickled"):
            read(tmp_path / "a")[:]
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    "options",
    [LAYOUTS[at] for at in (0, 3, 5, 6, 8, 12, 17)]
    + [{"chunks": (10, 6, 5), "compressors": BloscCodec()}],
)
@pytest.mark.parametrize("left", [0, 20, -1])
def test_a_chunk_that_is_cut_short_is_named(tmp_path, device, options, left):
    create(tmp_path, **options)
    file = tmp_path / ("2.0.0" if "zarr_format" in options else "c/2/0/0")
    os.truncate(file, left % file.stat().st_size)
    ds = pager.open(tmp_path)
    for read in (lambda: ds[:], ds.verify, lambda: list(pager.Loader(ds, 8, device=device))):
        with pytest.raises(pager.CorruptionError, match=rf"{file}|chunk \(2, 0, 0\)"):
            read()
    assert_same(ds[:10], {"data": X[:10]})


def test_a_chunk_of_another_size_or_with_a_wrong_sum_is_refused(tmp_path):
    create(tmp_path / "a", chunks=(10, 6, 5))
    (tmp_path / "a/c/1/0/0").write_bytes(numcodecs.Zstd().encode(X[:9]))
    with pytest.raises(pager.CorruptionError, match="1080 bytes, and 1200"):
        pager.open(tmp_path / "a")[:]
    create(tmp_path / "b", chunks=(10, 6, 5), compressors=Crc32cCodec())
    flip(tmp_path / "b/c/1/0/0", 5)
    with pytest.raises(pager.CorruptionError, match="checksum"):
        pager.open(tmp_path / "b")[:]
    create(tmp_path / "c", chunks=(10, 6, 5), compressors=None)
    cut(tmp_path / "c/c/1/0/0", 4)
    with pytest.raises(pager.CorruptionError, match="its 1200 bytes"):
        pager.open(tmp_path / "c")[:]


@pytest.mark.parametrize("options", [{"compressors": None}, {}, LAYOUTS[12]])
def test_a_store_that_is_removed_does_not_read_as_its_fill_value(tmp_path, options):
    create(tmp_path / "a", **{"chunks": (10, 6, 5)} | options)
    ds = pager.open(tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(pager.CorruptionError, match="removed"):
        ds[:]


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_an_array_that_is_made_anew_is_not_read_as_the_old_one(tmp_path, compressors):
    array = create(tmp_path, chunks=(10, 6, 5), compressors=compressors)
    ds = pager.open(tmp_path)
    array.attrs["note"] = "this and more rows do no harm"
    array.append(X)
    assert_same(ds[:], {"data": X})
    create(tmp_path, X.view("f4"), chunks=(10, 6, 5), compressors=compressors, overwrite=True)
    with pytest.raises(pager.CorruptionError, match="changed"):
        ds[:]


def test_big_endian_bfloat16_is_refused(tmp_path):
    create(tmp_path, np.uint16([1]), serializer=BytesCodec(endian="big"))
    (tmp_path / "zarr.json").write_text(
        (tmp_path / "zarr.json").read_text().replace("uint16", "bfloat16")
    )
    with pytest.raises(pager.FormatError, match="big-endian bfloat16"):
        pager.open(tmp_path)


@pytest.fixture
def decodings(monkeypatch):
    counts, decode, lock = collections.Counter(), zarr_chunks._LocalArray.decode, threading.Lock()

    def counted(self, place, out):
        with lock:
            counts[self.path, place] += 1
        return decode(self, place, out)

    monkeypatch.setattr(zarr_chunks._LocalArray, "decode", counted)
    monkeypatch.setattr(in_place, "PAGE_BYTES", 1 << 20)
    return counts


@pytest.mark.parametrize("chunking", [(100, 999), (333, 400), (3000, 999)], ids=str)
@pytest.mark.parametrize(
    "rows", [slice(None), slice(123, 8000), np.arange(9000) % 3 > 0], ids=["all", "slice", "mask"]
)
@pytest.mark.filterwarnings("ignore:.*mixes poorly")
@pytest.mark.full
def test_each_chunk_decodes_once_per_epoch(tmp_path, decodings, device, shuffle, chunking, rows):
    data = {
        "x": np.arange(9000 * 999, dtype=np.int32).reshape(9000, 999) // 64,
        "y": np.arange(9000),
    }
    create(tmp_path / "x", data["x"], chunks=chunking)
    create(tmp_path / "y", data["y"], chunks=(4000,))
    zarr.create_group(tmp_path)
    ds = pager.open(tmp_path).subset(rows)
    loader = pager.Loader(ds, 500, device=device, shuffle=shuffle, shuffle_bytes="13MB", index="i")
    for epoch in (1, 2):
        assert len(checked_order(loader, data)) == len(ds)
        assert max(decodings.values()) <= (1 if shuffle == "full" else epoch)


def test_blocks_follow_chunks_and_their_order_is_pinned(tmp_path):
    create(tmp_path, np.arange(4000), chunks=(10,))
    loader = pager.Loader(
        pager.open(tmp_path), 200, shuffle=True, shuffle_bytes=1600, index="i", device="cpu"
    )
    order = order_of(loader)
    assert {len({row // 10 for row in order[at : at + 200]}) for at in range(0, 4000, 200)} == {20}
    assert order[:2] == [3461, 3341] and order[4:6] == [2347, 2135]


def test_tall_chunks(tmp_path, recwarn):
    create(tmp_path / "a", np.arange(4000), chunks=(500,))
    ds = pager.open(tmp_path / "a")
    pager.Loader(ds, 10, shuffle=True), pager.Loader(ds, 10, shuffle_bytes=100)
    assert not recwarn
    with pytest.warns(RuntimeWarning, match=r"only 2 of them.*mixes poorly.*convert") as caught:
        pager.Loader(ds, 10, shuffle=True, shuffle_bytes=8000)
    assert caught[0].filename == __file__
    with pytest.raises(pager.BudgetError, match=r"500 rows tall.*convert"):
        pager.Loader(ds, 10, shuffle=True, shuffle_bytes=3000)
    zarr.create_array(tmp_path / "b", shape=(10**9, 10**4), chunks=(10**9, 1), dtype="f8")
    for read in (
        pager.open(tmp_path / "b").pages,
        lambda: pager.Loader(pager.open(tmp_path / "b"), 9),
    ):
        with pytest.raises(pager.BudgetError, match=r"too tall.*convert"):
            read()


def test_converting_tall_chunks_decodes_each_once_in_bounded_room(
    tmp_path, convert, decodings, monkeypatch
):
    monkeypatch.setattr(chunks, "ROOM_BYTES", 3000)
    create(tmp_path / "a", chunks=(60, 1, 2))
    assert_same(convert(tmp_path / "a")[:], {"data": X})
    assert set(decodings.values()) == {1}


def test_large_chunks_are_decoded_side_by_side(tmp_path, monkeypatch):
    create(tmp_path, np.arange(4 << 20), chunks=(2 << 20,))
    decode, both = zarr_chunks._LocalArray.decode, threading.Barrier(2, timeout=60)
    monkeypatch.setattr(zarr_chunks._LocalArray, "decode", lambda *a: (both.wait(), decode(*a))[1])
    assert_same(joined(pager.open(tmp_path).pages(device="cpu")), {"data": np.arange(4 << 20)})


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_boxes_cover_a_stretch_in_order(shape, data):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    start, stop = sorted(data.draw(st.integers(0, numbers.size)) for _ in range(2))
    found = [
        n for box in chunks.boxes(tuple(shape), start, stop) for n in numbers[np.ix_(*box)].flat
    ]
    assert found == list(range(start, stop))


@pytest.mark.parametrize("closes", [False, True])
def test_a_loader_that_is_collected_by_its_own_reader_ends(tmp_path, monkeypatch, closes):
    monkeypatch.setattr(in_place, "PAGE_BYTES", 1200)
    create(tmp_path, chunks=(10, 6, 5))
    decode, dropped, before = zarr_chunks._LocalArray.decode, threading.Event(), pump_threads()

    def collecting(self, place, out):
        if place[0] == 3 and dropped.wait(60):
            gc.collect()
        return decode(self, place, out)

    monkeypatch.setattr(zarr_chunks._LocalArray, "decode", collecting)

    def batches(loader):
        with loader if closes else contextlib.nullcontext():
            yield from loader

    cycle = [batches(pager.Loader(pager.open(tmp_path), 5, device="cpu"))]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    dropped.set()
    counts = (time.sleep(0.01) or pump_threads() for _ in range(12_000))
    assert any(count <= before for count in counts)


def test_exit_and_fork_while_zarr_decodes(tmp_path, device):
    create(tmp_path / "a", np.arange(400_000), chunks=(500,))
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a")
    code = """
        import os, sys, pager
        from pager.sources import in_place
        in_place.PAGE_BYTES = 80_000
        ds = pager.open(sys.argv[1])
        child = os.fork()
        assert ds[:100_000]["data"].tolist() == list(range(100_000))
        if not child:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        batches = iter(pager.Loader(ds, 10, device=sys.argv[2]))
        print(next(batches)["data"].sum())
    """
    done = run_python(code, tmp_path / "a.zip", device, PYTHONWARNINGS="ignore")
    assert (done.stdout, done.stderr) == ("45\n", "")


@pytest.mark.parametrize("shuffle", [False, True])
def test_bands_of_a_few_mebibytes_decode_straight_into_the_buffers(
    tmp_path, device, shuffle, monkeypatch
):
    values = np.arange(10 * 768 * 1024 + 2048, dtype=np.int32).reshape(-1, 256)
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(3072, 256))
    ds, cached = pager.open(tmp_path / "a.zarr"), []
    enter = pager.sources.chunks.ChunkCache._enter
    monkeypatch.setattr(
        pager.sources.chunks.ChunkCache, "_enter", lambda *a: cached.append(a) or enter(*a)
    )
    loader = pager.Loader(ds, 999, shuffle=shuffle, index="i", device=device)
    assert len(checked_order(loader, {"data": values})) == len(values) and not cached
    assert_same(joined(ds.subset(slice(5, None)).pages(device=device)), {"data": values[5:]})


ODD_MEMBERS = {
    "no JSON": lambda document: "{",
    "a list": lambda document: "[]",
    "dtype": lambda document: document | {"data_type": "quaternion", "dtype": "<q9"},
    "fill": lambda document: document | {"fill_value": {"a": 1}},
    "shape": lambda document: document | {"shape": None},
    "codec": lambda document: (
        document | {"compressor": {"id": "absent"}}
        if document["zarr_format"] == 2
        else document | {"codecs": [{"name": "numcodecs.pcodec", "configuration": {}}]}
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("way", ODD_MEMBERS)
def test_one_odd_member_leaves_the_others_readable(tmp_path, convert, version, way):
    root = zarr.create_group(folder := tmp_path / "a", zarr_format=version)
    for name in ("good", "odd"):
        root.create_array(name, data=X)
    zarr.consolidate_metadata(folder)
    (folder / "notes.txt").write_text("words")
    file = folder / "odd" / (".zarray" if version == 2 else "zarr.json")
    odd = ODD_MEMBERS[way](json.loads(file.read_text()))
    file.write_text(odd if isinstance(odd, str) else json.dumps(odd))
    summary = folder / (".zmetadata" if version == 2 else "zarr.json")
    document = json.loads(summary.read_text())
    members = document.get("consolidated_metadata", document)["metadata"]
    members["odd/.zarray" if version == 2 else "odd"] = odd
    summary.write_text(json.dumps(document))
    for read in (pager.open, convert):
        with pytest.warns(RuntimeWarning, match="'odd' is left out"):
            assert_same(read(folder)[:], {"good": X})
        with pytest.raises(pager.FormatError, match="'odd' cannot be a field") as caught:
            read(folder, fields="odd")
        assert (caught.type is pager.CorruptionError) == (way in ("no JSON", "a list"))


def test_a_malformed_sparse_member_leaves_the_others_readable(tmp_path):
    root = zarr.create_group(tmp_path)
    root.create_array("good", data=X)
    root.create_group("odd", attributes={"encoding-type": "csr_matrix", "shape": [103, 2]})
    with pytest.warns(RuntimeWarning, match="'odd' is left out.*no csr matrix"):
        assert_same(pager.open(tmp_path)[:], {"good": X})
