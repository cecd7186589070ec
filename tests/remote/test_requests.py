"""How many requests reading makes, and which client makes them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lazy_device import eventually, stand_in
from support import assert_same, checked_order, data_files, flip, joined, random_array, run_python

import pager
from pager.remote import native
from pager.sources import narrow_parts

DATA = {"x": random_array((8000, 1024), np.uint8), "y": np.arange(8000)}


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Opens a local dataset under a URL. `ranges` lists what is then asked for."""
    import fsspec

    def upload(path):
        url = f"memory://{tmp_path.name}/{path.name}"
        fsspec.filesystem("memory").put(f"{path}/", f"{url}/", recursive=True)
        (ds := pager.open(url))._source.file(0)
        ranges.clear()
        return ds

    read, upload.ranges = pager.remote.urls.Url.read, (ranges := [])
    monkeypatch.setattr(pager.remote.urls.Url, "read", lambda *a: ranges.append(a[1:]) or read(*a))
    yield upload
    fsspec.filesystem("memory").rm(f"memory://{tmp_path.name}", recursive=True)


def loader_of(ds, **options):
    return pager.Loader(ds, 500, **{"shuffle": True, "index": "i", "device": "cpu"} | options)


def test_checksums_and_narrow_fields_are_asked_for_once(upload, path):
    index = pager.write(path, DATA, page_bytes="2MiB")._source.file(0).index
    with loader_of(upload(path), shuffle_bytes="2MiB") as loader:
        assert [len(checked_order(loader, DATA)) for _ in range(2)] == [8000] * 2
    firsts, ends = index.payload_offsets[:, 1] & -4096, index.trailer_offsets + 4096
    for first, end in zip(firsts, ends, strict=True):
        assert sum(first <= start < end for start, _ in upload.ranges) <= 1
        assert sum(stop == end for _, stop in upload.ranges) == 1


def test_the_narrow_parts_of_all_datasets_have_one_bound(upload, path, monkeypatch):
    pager.write(path, DATA, page_bytes="256KiB")
    monkeypatch.setattr(narrow_parts, "MOST_BYTES", 20_000)
    before, ds = narrow_parts._kept._nbytes, upload(path)
    assert len(checked_order(loader_of(ds, shuffle_bytes="2MiB"), DATA)) == 8000
    assert 0 < narrow_parts._kept._nbytes <= 20_000
    del ds
    eventually(lambda: narrow_parts._kept._nbytes <= before)


@pytest.mark.parametrize("way", ["cpu", "lazy driver", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("verify", [True, False])
def test_neighbouring_pages_come_in_one_request(upload, path, monkeypatch, driver, way, verify):
    if way == "lazy driver":
        stand_in(monkeypatch, driver)
    options = {"device": "cpu" if way == "cpu" else "cuda", "verify": verify}
    ds = pager.write(path, DATA, page_bytes="32KiB")
    assert len(checked_order(loader_of(upload(path), **options), DATA)) == 8000
    assert len(upload.ranges) < ds._source.manifest.files[0].pages / 5


@pytest.mark.parametrize("part", ["rows", "sums"])
def test_damage_within_a_joined_request_is_found(upload, path, part):
    index = pager.write(path, DATA, page_bytes="32KiB")._source.file(0).index
    places = {"rows": index.page_offsets[20] + 5000, "sums": index.trailer_offsets[20] + 260}
    flip(data_files(path)[0], places[part])
    with pytest.raises(pager.CorruptionError, match=f"offset {index.page_offsets[20] + 4096} "):
        list(loader_of(upload(path)))


@pytest.mark.parametrize("sector", [0, 101, 1996])
def test_damage_within_a_long_copy_is_found(upload, path, sector):
    """The rows take 1997 sectors, so the last of them is summed by itself."""
    rows = {"x": DATA["x"][:7988]}
    start = pager.write(path, rows)._source.file(0).index.page_offsets[0]
    for ds in upload(path), pager.open(path):  # uploading leaves the file cached
        assert len(checked_order(loader_of(ds, shuffle=False), rows)) == 7988
    flip(data_files(path)[0], start + 4096 * sector + 2000)
    for ds in upload(path), pager.open(path):
        with pytest.raises(pager.CorruptionError, match=f"offset {start + 4096 * sector} "):
            list(loader_of(ds, shuffle=False))


@pytest.mark.parametrize("shuffle", [False, True])
def test_reading_goes_on_into_the_next_epoch(upload, path, shuffle):
    def fetched():
        return sum(stop - start for start, stop in upload.ranges) / ds.nbytes

    pager.write(path, DATA, page_bytes="1MiB")
    with loader_of(ds := upload(path), shuffle=shuffle, shuffle_bytes="1MiB") as loader:
        checked_order(loader, DATA)
        eventually(lambda: fetched() > 1.2)
        assert fetched() < 1.5
        assert len(checked_order(loader, DATA)) == 8000
    with loader_of(upload(path), shuffle=shuffle) as loader:  # a window is the whole epoch
        checked_order(loader, DATA), checked_order(loader, DATA)
        eventually(lambda: fetched() > 2.9)


@pytest.fixture
def remote(s3, data):
    pytest.importorskip("obstore")
    ds = pager.write(f"{s3.url}/a", data, page_bytes="64KiB")
    ds[0], s3.faults()
    return ds


def test_ranges_go_to_the_native_client_and_without_it_to_fsspec(s3, remote, data, monkeypatch):
    assert_same(joined(remote.pages()), data)
    assert (counts := s3.faults())["native"] == counts["requests"] >= 11
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert_same(joined(pager.open(f"{s3.url}/a").pages()), data)
    assert not s3.faults()["native"]


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_the_tries_that_are_reported_are_the_requests(s3, remote, monkeypatch, fault):
    monkeypatch.setattr(pager.remote.retries, "TRIES", 4)
    url = remote._source.home.url / "manifest.pager"
    requests = [lambda: url.read(0, 99)] + [url.info, lambda: url.write(b"")] * (fault != "cut")
    s3.faults(**{fault: 1})
    for request in requests:
        with ThreadPoolExecutor(1) as pool, pytest.raises(OSError, match="tried 4 times"):
            pool.submit(request).result()
        assert s3.faults(**{fault: 1})["requests"] == 4


def test_a_native_client_that_keeps_failing_rests_and_comes_back(s3, remote, data, monkeypatch):
    reads = remote._source.home.url._client.native
    monkeypatch.setattr(native, "_MOST_FAILURES", 2)
    list(remote.pages())
    reads._current = reads._current[0], None
    assert_same(joined(remote.pages()), data)
    assert reads._current is None
    reads._due = 0
    remote[0], s3.faults(), list(remote.pages())
    assert s3.faults()["native"]


def test_forked_children_do_without_the_native_client(s3, remote):
    code = """
        import gc, multiprocessing, sys, pager
        def total(again=False):
            global ds
            ds = pager.open(sys.argv[1]) if again else ds
            gc.collect()
            return sum(int(page["y"].sum()) for page in ds.pages(device="cpu"))
        sums = [total(True)]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            sums += pool.map(total, [False, True])
        print(*sums, total())
    """
    assert run_python(code, f"{s3.url}/a").stdout.split() == [str(sum(range(5000)))] * 4
