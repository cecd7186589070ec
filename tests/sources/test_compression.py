"""A compressed dataset gives what the uncompressed one does, in the same order, for fewer bytes."""

import gc
import json
import os
import pathlib
import pickle
import struct
import types

import ml_dtypes
import numpy as np
import pytest
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    joined,
    order_of,
    ragged_sample,
    random_array,
    read_manifest,
    rows_of,
    sparse_sample,
    write_manifest,
)

import pager
from pager.cli import main
from pager.formats._crc32c import crc32c
from pager.formats.page import SECTOR_BYTES

ROWS = 9000


def compressible():
    random, tokens, sparse = np.random.default_rng(0), ragged_sample(ROWS), sparse_sample(ROWS)
    partly = random_array((ROWS, 5), np.uint16)
    partly[2000:6000] = 7
    return {
        "ids": random.integers(1000, size=(ROWS, 61)),
        "noise": random_array((ROWS, 9), np.float32),
        "half": random.normal(size=(ROWS, 33)).astype(ml_dtypes.bfloat16),
        "flags": random.random((ROWS, 3)) < 0.1,
        "pairs": random.integers(9, size=(ROWS, 2)).astype(np.complex128),
        "partly": partly,
        "none": np.zeros((ROWS, 0), np.float32),
        "tokens": pager.Ragged(tokens.values % 50, tokens.offsets),
        "sparse": pager.Csr(np.ceil(sparse.data * 9), sparse.indices, sparse.indptr, sparse.shape),
    }


DATA = compressible()
DENSE = [name for name, value in DATA.items() if isinstance(value, np.ndarray)]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The compressed one has files with pages of different sizes, and one that is raw."""
    folder = tmp_path_factory.mktemp("both")
    for rows, page_bytes, compression in (
        (slice(4000), "600KiB", "auto"),
        (slice(4000, 4001), 1, "auto"),
        (slice(4001, 4500), "100KiB", None),
        (slice(4500, None), "3MiB", "auto"),
    ):
        options = {"mode": "append", "page_bytes": page_bytes, "compression": compression}
        packed = pager.write(folder / "packed", rows_of(DATA, rows), **options)
    return packed, pager.write(folder / "plain", DATA)


def loader(ds, **options):
    return pager.Loader(ds, 700, **{"index": "i", "shuffle_bytes": "3MiB"} | options)


def test_indexing(both):
    ds, plain = both
    assert (ds.nbytes, ds.fields) == (plain.nbytes, plain.fields)
    picks = np.random.default_rng(0).integers(ROWS, size=300)
    for key in (slice(None), slice(3333, 4777), slice(0), picks):
        assert_same(ds[key], rows_of(DATA, key))
    assert_same(pickle.loads(pickle.dumps(ds))[picks], rows_of(DATA, picks))
    ds.verify()


@pytest.mark.parametrize("rows", [slice(None), slice(111, 8888)], ids=str)
def test_pages_and_batches_in_order(both, device, transport, rows):
    ds, options = both[0].subset(rows), {"device": device, "transport": transport}
    assert_same(joined(ds.pages(**options)), rows_of(DATA, rows))
    assert_same(joined(pager.Loader(ds, 700, **options)), rows_of(DATA, rows))


@pytest.mark.parametrize("memory", [None, "11MiB", "64MiB"])
@pytest.mark.parametrize("names", [list(DATA), ["ids"], ["noise", "flags"], ["sparse"]], ids=str)
def test_epochs_have_the_order_of_the_uncompressed(both, device, shuffle, memory, names):
    ours, theirs = (
        loader(ds.select(names), device=where, shuffle=shuffle, memory=memory)
        for ds, where in zip(both, (device, "cpu"), strict=True)
    )
    for _ in range(3):
        assert checked_order(ours, {name: DATA[name] for name in names}).tolist() == order_of(
            theirs
        )
    assert memory is None or ours.stats.arena_bytes <= pager.sizes.parse_size(memory, "")


@pytest.mark.parametrize("memory", [None, "64MiB"])
def test_views(both, device, shuffle, memory):
    random, options = np.random.default_rng(1), {"shuffle": shuffle, "memory": memory}
    windows = rows_of(
        {name: DATA[name] for name in DENSE}, np.arange(0, ROWS - 4, 3)[:, None] + np.arange(5)
    )
    views = [(lambda ds: ds.select(DENSE).windows(5, stride=3), windows)]
    for rows in (
        np.arange(ROWS) // 900 % 2 == 1,
        random.random(ROWS) < 0.3,
        random.integers(ROWS, size=999),
    ):
        views.append((lambda ds, rows=rows: ds.subset(rows), DATA))
    for view, data in views:
        ours, theirs = (
            loader(view(both[0]), device=device, **options),
            loader(view(both[1]), device="cpu", **options),
        )
        for _ in range(2):
            assert checked_order(ours, data).tolist() == order_of(theirs)


def test_a_state_of_the_uncompressed_resumes_on_the_compressed(both, device, shuffle):
    first = loader(both[1], shuffle=shuffle, device="cpu", rank=1, world_size=2)
    batches = iter(first)
    next(batches), next(batches)
    second = loader(both[0], shuffle=shuffle, device=device, rank=1, world_size=2)
    second.load_state_dict(first.state_dict())
    assert checked_order(second, DATA).tolist() == order_of(batches)


def test_casts(both, device):
    batches = pager.Loader(both[0].select("ids"), 999, device=device, dtypes={"ids": "int16"})
    assert_same(joined(batches), {"ids": DATA["ids"].astype(np.int16)})


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """64 MiB that take 8."""
    values = np.random.default_rng(0).integers(256, size=(1 << 16, 128))
    path = tmp_path_factory.mktemp("tokens") / "ds"
    return pager.write(path, values, compression="auto", page_bytes="4MiB"), {"data": values}


@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_travel_and_stay_encoded(tokens, device, shuffle):
    ds, data = tokens
    batches = loader(ds, device=device, shuffle=shuffle, shuffle_bytes="4MiB", memory="32MiB")
    checked_order(batches, data)
    first = batches.stats
    assert ds.nbytes / 8 < first.bytes_read <= first.bytes_transferred < ds.nbytes / 5
    checked_order(batches, data)
    assert batches.stats.bytes_read == first.bytes_read and first.kept_bytes < ds.nbytes / 5


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_least_memory_that_is_asked_for_will_do(tokens, device, shuffle):
    ds, data = tokens
    with pytest.raises(pager.BudgetError, match="minimum is") as caught:
        next(iter(loader(ds, device=device, shuffle=shuffle, memory=9)))
    least = int(str(caught.value).split("minimum is ")[1].split()[0])
    assert least < 6 << 20
    for memory in (least, 2 * least + (4 << 20)):
        batches = loader(ds, device=device, shuffle=shuffle, memory=memory)
        assert len(checked_order(batches, data)) == len(checked_order(batches, data)) == len(ds)


def test_what_does_not_shrink_is_stored_and_read_as_without(tmp_path, device):
    data = {"x": random_array((3000, 40), np.float32)}
    pair = [pager.write(tmp_path / str(c), data, compression=c) for c in (None, "auto")]
    plain, auto = (data_files(tmp_path / name)[0].read_bytes() for name in ("None", "auto"))
    assert len(plain) == len(auto) and plain[:480_000] == auto[:480_000]
    readers = [ds.pages(device=device) for ds in pair]
    assert all(list(pages) for pages in readers)
    assert len({(pages.stats.bytes_transferred, pages.stats.arena_bytes) for pages in readers}) == 1


def test_info_and_convert(both, tmp_path, capsys):
    main(["convert", both[1]._source.path, str(tmp_path / "a"), "--compression", "auto"])
    assert_same(pager.open(tmp_path / "a")[:], DATA)
    capsys.readouterr()
    main(["info", str(tmp_path / "a"), "--json"])
    fields = json.loads(capsys.readouterr().out)["fields"]
    assert (fields["noise"]["encoding"], fields["noise"]["ratio"]) == ("raw", 1)
    assert fields["ids"]["encoding"] == "packed" and 6.3 < fields["ids"]["ratio"] < 6.4
    main(["info", str(tmp_path / "a")])
    assert ["packed", f"{fields['ids']['ratio']:.2f}"] in [
        line.split()[-2:] for line in capsys.readouterr().out.splitlines()
    ]


def ways_to_read(ds, device):
    yield ds.verify
    yield lambda: ds[:]
    yield lambda: list(ds.pages(device=device))
    for shuffle in (False, True, "full"):
        yield lambda shuffle=shuffle: list(pager.Loader(ds, 999, shuffle=shuffle, device=device))


@pytest.fixture
def small(path):
    pager.write(path, np.arange(20_000) % 16, compression="auto")
    return data_files(path)[0]


def test_a_flipped_byte_fails_its_checksum_before_it_is_decoded(path, small, device):
    flip(small, 256)  # which would also make the first frame malformed
    for read in ways_to_read(pager.open(path), device):
        with pytest.raises(
            pager.CorruptionError, match=rf"{small.name}.*offset 0 fail their checksum"
        ):
            read()


def test_a_malformed_frame_under_a_valid_checksum(path, small, device):
    raw, (entry,) = bytearray(small.read_bytes()), read_manifest(path)["files"]
    second = raw.index(raw[256:264], 264)
    raw[second + 1] = 63
    struct.pack_into(
        "I", raw, entry["max_page_bytes"] + 256, crc32c(raw[:SECTOR_BYTES]) ^ entry["salt"]
    )
    small.write_bytes(raw)
    for read in list(ways_to_read(pager.open(path), device))[1:]:
        with pytest.raises(
            pager.CorruptionError, match=rf"{small.name}.*frame at offset {second} is"
        ):
            read()


@pytest.mark.parametrize(("mark", "value"), [(0, 1), (1, 0), (1, 1 << 31), (10, 5000)])
def test_marks_that_do_not_fit_are_refused(path, small, mark, value):
    raw, manifest = bytearray(small.read_bytes()), read_manifest(path)
    (entry,) = manifest["files"]
    struct.pack_into("I", raw, entry["index_offset"] + 5 * 256 + 4 * mark, value)
    entry["index_crc"] = crc32c(raw[entry["index_offset"] :], entry["salt"])
    small.write_bytes(raw)
    write_manifest(path, manifest)
    with pytest.raises(pager.CorruptionError, match="marks"):
        pager.open(path)[:]


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Three quarters shrink to nothing, and the last one not at all."""
    values = np.zeros((1 << 16, 256), np.uint8)
    values[3 << 14 :] = random_array((1 << 14, 256), np.uint8)
    path = tmp_path_factory.mktemp("skewed") / "ds"
    return pager.write(path, values, compression="auto", page_bytes="512KiB"), {"data": values}


def test_memory_is_sized_by_the_rows_that_are_read(skewed, device):
    ds, data = skewed
    part = ds.subset(slice(3 << 14, None))
    for view, options in ((ds, {"rank": 3, "world_size": 4}), (part, {"shuffle": True})):
        batches = loader(view, device=device, memory="1GiB", **options)
        checked_order(batches, data)
        first = batches.stats.bytes_read
        checked_order(batches, data)
        assert batches.stats.bytes_read == first
    with pytest.raises(pager.BudgetError) as caught:
        next(iter(loader(part, device=device, shuffle=True, memory=9)))
    least = int(str(caught.value).split("minimum is ")[1].split()[0])
    checked_order(batches := loader(part, device=device, shuffle=True, memory=least), data)
    assert batches.stats.bytes_read < 1.1 * part.nbytes


def test_a_full_shuffle_holds_its_own_rows_until_it_is_closed(skewed, device, monkeypatch):
    def held():
        links = (os.path.realpath(link) for link in pathlib.Path("/proc/self/fd").iterdir())
        return sum("memfd:gpu-pager" in link for link in links)

    ds, data = skewed
    gc.collect()
    before = held()
    with monkeypatch.context() as patch:
        small = vars(pager.linux) | {"available_ram": lambda: 1 << 20}
        patch.setattr(pager.plan.in_ram, "linux", types.SimpleNamespace(**small))
        with loader(ds.subset(slice(0, None, 99)), device=device, shuffle="full") as batches:
            assert len(checked_order(batches, data)) == 662 and held() > before
    assert held() == before
