"""Reading from URLs: moto's S3 server on loopback, with faults."""

import _thread
import functools
import http.server
import os
import pickle
import threading

import numpy as np
import pytest
import zarr
from support import (
    assert_same,
    checked_order,
    data_files,
    flip,
    joined,
    mixed_sample,
    order_of,
    python_command,
    random_array,
    rows_of,
    run_python,
    run_together,
    sample,
)

import pager
from pager.cli import main

ALL_FAULTS = {"busy": 0.08, "dropped": 0.08, "cut": 0.08, "short": 0.08}


def uploaded(s3, path, **options):
    s3.system.put(f"{path}/", f"{s3.url}/{path.name}/", recursive=True)
    s3.faults()
    return pager.open(f"{s3.url}/{path.name}", storage_options=s3.options, **options)


def disk_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("compression", [None, "auto"])
def test_every_way_of_reading_survives_faults(s3, path, device, shuffle, compression):
    data = mixed_sample(1500)
    for rows in (slice(600), slice(600, None)):
        options = {"mode": "append", "page_bytes": "100KiB", "compression": compression}
        local = pager.write(path, rows_of(data, rows), **options)
    ds = uploaded(s3, path)
    s3.faults(**ALL_FAULTS)
    options = {"shuffle": shuffle, "index": "i", "device": device}
    for rows in (slice(None), np.arange(0, 1500, 37)):
        order = checked_order(pager.Loader(ds.subset(rows), 200, **options), data)
        assert order.tolist() == order_of(pager.Loader(local.subset(rows), 200, **options))
    if not shuffle:
        assert_same(joined(ds.pages(device=device)), data)
        assert_same(ds[[1400, 3, 700]], rows_of(data, [1400, 3, 700]))
        ds.verify()
    assert s3.faults()["faults"] > 2


@pytest.fixture
def large(s3, path):
    data = {"x": random_array((6000, 1024), np.uint8)}
    pager.write(path, data, page_bytes="1MiB")
    return data


@pytest.mark.parametrize("shuffle", [False, True])
def test_requests_overlap_and_a_rank_fetches_only_its_share(s3, path, large, device, shuffle):
    ds = uploaded(s3, path)
    s3.faults(delay=0.05)
    options = {"shuffle": shuffle, "rank": 1, "world_size": 2, "index": "i", "device": device}
    loader = pager.Loader(ds, 500, **options)
    assert len(checked_order(loader, large)) == 3000
    counts = s3.faults()
    assert ds.nbytes / 2 < counts["bytes"] < 0.56 * ds.nbytes and counts["together"] > 2


def test_later_epochs_and_processes_read_from_the_cache(s3, path, large, tmp_path, shuffle):
    options = {"cache": tmp_path / "cache", "cache_bytes": "1GiB"}
    loader = pager.Loader(uploaded(s3, path, **options), 500, shuffle=shuffle, index="i")
    checked_order(loader, large)
    assert s3.faults()["bytes"] < 1.1 * large["x"].nbytes
    checked_order(loader, large)
    assert s3.faults()["requests"] == 0
    again = pager.open(f"{s3.url}/dataset", storage_options=s3.options, **options)
    assert_same(pickle.loads(pickle.dumps(again))[:], large)
    assert s3.faults()["bytes"] < 1000  # the manifest


def test_a_full_cache_keeps_its_part_and_gives_way_to_a_later_source(s3, path, large, tmp_path):
    options = {"cache": tmp_path / "cache", "cache_bytes": "3MiB"}
    for _ in range(2):
        ds = uploaded(s3, path, **options)
        assert_same(joined(ds.pages()), large)
        s3.faults()
        assert_same(joined(ds.pages()), large)
        assert 3.9 < s3.faults()["bytes"] / (1 << 20) < 4.1  # of 5.9 MiB
        assert 1 << 20 < disk_bytes(tmp_path / "cache") <= 3 << 20
        large = {"x": large["x"] + 1}
        pager.write(path, large, mode="overwrite", page_bytes="1MiB")


def test_the_ranks_of_a_machine_share_a_cache(s3, path, large, tmp_path):
    uploaded(s3, path)
    code = """
        import sys, pager
        url, local, cache, rank = sys.argv[1:]
        ds, values = pager.open(url, cache=cache, cache_bytes="7MiB"), pager.open(local)[:]["x"]
        options = {"rank": int(rank), "world_size": 3, "index": "i", "device": "cpu"}
        loader = pager.Loader(ds, 99, shuffle=True, **options)
        print(flush=True), input()
        print(sum((b["x"] == values[b["i"]]).all(1).sum() for _ in range(3) for b in loader))
    """
    arguments = f"{s3.url}/dataset", path, tmp_path / "cache"
    outputs = run_together([python_command(code, *arguments, str(rank)) for rank in range(3)])
    assert outputs == ["6000\n"] * 3 and disk_bytes(tmp_path / "cache") <= 7 << 20
    assert s3.faults()["bytes"] < 2 * large["x"].nbytes  # of three epochs


def test_a_damaged_or_unusable_cache_costs_only_time(s3, path, large, tmp_path):
    ds = uploaded(s3, path, cache=tmp_path / "cache")
    ds[:]
    first, second = sorted((tmp_path / "cache/objects").glob("*-*"))
    flip(first, 9), flip(first, 50_000), os.truncate(second, 70_000)
    assert_same(ds[:], large)
    s3.faults()
    assert_same(ds[:], large)
    assert s3.faults()["requests"] == 0
    (tmp_path / "file").touch()
    assert_same(uploaded(s3, path, cache=tmp_path / "file")[:], large)


@pytest.mark.parametrize("nth", range(3), ids=["index", "rows", "sums"])
def test_a_byte_that_is_spoilt_on_its_way_is_an_error_and_is_not_kept(s3, path, tmp_path, nth):
    data = {"x": sample(99)["x"]}
    pager.write(path, data | {"y": np.zeros((99, 99))})
    ds = uploaded(s3, path, cache=tmp_path / "cache").select("x")
    read, calls = pager.remote.urls.Url.read, iter(range(99))

    def spoil(url, start, stop):
        raw = read(url, start, stop)
        return bytes(byte ^ 1 for byte in raw) if next(calls) == nth else raw

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pager.remote.urls.Url, "read", spoil)
        with pytest.raises(pager.CorruptionError, match=f"{s3.url}/dataset/.*checksum"):
            list(ds.pages())
    assert_same(joined(ds.pages()), data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: None, "missing"),
        (lambda raw: b"", "cut short"),
        (lambda raw: raw[:-1], "cut short"),
        (lambda raw: raw + b"\0", "too long"),
        (lambda raw: raw[:5000] + bytes([raw[5000] ^ 1]) + raw[5001:], "offset 4096 .*checksum"),
    ],
)
def test_verify_looks_at_the_store_and_not_at_the_cache(s3, ds, path, tmp_path, damage, message):
    remote, (file,) = uploaded(s3, path, cache=tmp_path / "cache"), data_files(path)
    remote[:]
    url, raw = f"{s3.url}/dataset/{file.name}", damage(file.read_bytes())
    s3.system.rm(url) if raw is None else s3.system.pipe(url, raw)
    with pytest.raises(pager.CorruptionError, match=f"{url}: .*{message}"):
        remote.verify()


def test_a_store_that_stays_down_gives_an_error_and_the_loader_goes_on_later(
    s3, ds, path, data, monkeypatch
):
    monkeypatch.setattr(pager.remote.retries, "TRIES", 3)
    loader = pager.Loader(uploaded(s3, path), 999, index="i")
    loader.dataset[0]
    s3.faults(short=1)
    with pytest.raises(OSError, match=r"a reply has \d+ of \d+ bytes \(tried 3 times\)") as caught:
        list(loader)
    assert caught.value.filename.startswith(f"{s3.url}/dataset/")
    s3.faults(denied=1)
    with pytest.raises(PermissionError):
        list(loader)
    s3.faults()
    assert len(checked_order(loader, data)) == 5000


@pytest.mark.parametrize("kind", ["dataset", "zarr"])
def test_closing_ends_the_tries(s3, ds, path, data, tmp_path, monkeypatch, kind):
    zarr.create_array(tmp_path / "zarr", data=data["x"], chunks=(100, 32))
    loader = pager.Loader(uploaded(s3, tmp_path / kind), 999, device="cpu")
    loader.dataset[0]
    monkeypatch.setattr(pager.remote.retries, "FIRST_PAUSE_SECONDS", 1e5)  # or the test times out
    s3.faults(short=1)
    with loader, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, _thread.interrupt_main).start()
        next(iter(loader))
    assert s3.faults()["faults"]


def test_pauses_grow(monkeypatch):
    pauses = []
    monkeypatch.setattr(pager.remote.retries, "_pause", pauses.append)
    with pytest.raises(OSError, match="tried 10 times"):
        pager.remote.retries.retried(lambda: next(iter(())), "s3://a")
    assert len(pauses) == 9 and pauses == sorted(pauses) and 12 < sum(pauses) < 26


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (400, 6)}], ids=str)
def test_zarr(s3, tmp_path, device, shuffle, layout):
    data, store = (
        {"a/x": random_array((1000, 6), np.int32), "y": np.arange(1000)},
        tmp_path / "a.zarr",
    )
    data["a/x"][100:200] = 0  # which is not stored
    group = zarr.create_group(store, zarr_format=layout.get("zarr_format", 3))
    group.create_array("a/x", data=data["a/x"], chunks=(100, 6), shards=layout.get("shards"))
    group.create_array("y", data=data["y"], chunks=(500,), compressors=None)
    ds = uploaded(s3, store, cache=tmp_path / "cache")
    s3.faults(**ALL_FAULTS)
    loader = pager.Loader(ds, 300, shuffle=shuffle, index="i", device=device)
    assert len(checked_order(loader, data)) == 1000 and s3.faults()["faults"]
    assert len(checked_order(loader, data)) == 1000
    assert_same(ds[:], data)
    assert s3.faults()["requests"] == 0


def test_zarr_that_changes(s3, tmp_path):
    values = random_array((4000, 64), np.uint8)
    array = zarr.create_array(store := tmp_path / "a.zarr", data=values, chunks=(100, 64))
    ds = uploaded(s3, store, cache=tmp_path / "cache")
    list(pager.Loader(ds, 100, shuffle=True, rank=0, world_size=4))
    assert s3.faults()["bytes"] < 0.33 * values.nbytes
    array[:] = values = values + 1
    assert_same(uploaded(s3, store, cache=tmp_path / "cache")[:], {"data": values})
    unread = pickle.loads(pickle.dumps(uploaded(s3, store)))
    assert_same(unread[:5], {"data": values[:5]})
    s3.system.rm(f"{s3.url}/a.zarr", recursive=True)
    with pytest.raises(pager.CorruptionError, match="changed"):
        unread[:]


def test_versions_of_a_zarr_object_are_neither_mixed_nor_cached_as_each_other(s3, tmp_path):
    options = {"chunks": (10_000,), "shards": (90_000,), "compressors": None}
    array = zarr.create_array(store := tmp_path / "a.zarr", data=np.arange(90_000), **options)
    old = uploaded(s3, store, cache=tmp_path / "cache")
    assert old[5]["data"] == 5
    array[:] = np.arange(90_000) + 1
    uploaded(s3, store)
    with pytest.raises(pager.CorruptionError, match="changed"):
        old[40_000]
    array[:] = np.arange(90_000)
    assert uploaded(s3, store, cache=tmp_path / "cache")[40_000]["data"] == 40_000


@pytest.mark.parametrize("shards", [None, (200, 4)])
def test_a_chunk_that_was_spoilt_on_its_way_is_not_kept(s3, tmp_path, shards):
    values = np.arange(1600).reshape(400, 4)
    group = zarr.create_group(store := tmp_path / "a.zarr")
    group.create_array("x", data=values, chunks=(100, 4), shards=shards)
    ds = uploaded(s3, store, cache=tmp_path / "cache")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(pager.CorruptionError):
        patch.setattr(pager.remote.urls.Url, "read", lambda url, start, stop: bytes(stop - start))
        ds[250]
    assert_same(ds[:], {"x": values})


def test_hdf5_is_converted(s3, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(5)
    s3.system.put(str(tmp_path / "a.h5"), f"{s3.url}/a.h5")
    assert pager.convert(f"{s3.url}/a.h5", tmp_path / "out")[:]["x"].tolist() == list(range(5))


def test_other_formats_are_converted(s3, tmp_path):
    for number in (2, 10):
        s3.system.pipe(f"{s3.url}/in/part-{number}.csv", b"a,b\n%d,x\n" % number)
    s3.system.pipe(f"{s3.url}/in/_SUCCESS", b"")
    pattern, options = f"{s3.url}/in/*", {"storage_options": {"s3": s3.options}}
    with pytest.raises(pager.FormatError, match=r"part-2\.csv: .*pager\.convert.*cache="):
        pager.open(pattern, **options)
    s3.faults(**ALL_FAULTS)
    assert pager.convert(pattern, tmp_path / "a", **options)[:]["a"].tolist() == [2, 10]
    options["cache"] = tmp_path / "cache"
    first = pager.open(pattern, **options)
    s3.faults()
    assert len(pager.open(pattern, **options)) == 2 and s3.faults()["bytes"] == 0
    s3.system.pipe(f"{s3.url}/in/part-2.csv", b"a,b\n3,x\n")
    assert pager.open(pattern, **options)[:]["a"].tolist() == [3, 10]
    assert first[:]["a"].tolist() == [2, 10]
    s3.system.pipe(f"{s3.url}/in/part-2.csv", b"a,b\n3,x\n" * 9 + b'4,"x\n')
    with pytest.raises(pager.FormatError, match=f"^{s3.url}/in/part-2.csv"):
        pager.open(pattern, **options)


def test_what_is_not_there(s3, tmp_path):
    s3.system.pipe(f"{s3.url}/notes/a.txt", b"words")
    for url in (f"{s3.url}/nothing", f"{s3.url}/*.npy", "s3://no-such-bucket/a"):
        with pytest.raises(FileNotFoundError) as caught:
            pager.open(url)
        assert caught.value.filename == url
    with pytest.raises(FileNotFoundError, match="bucket does not exist"):
        pager.Writer("s3://no-such-bucket/a")
    with pytest.raises(OSError, match="Invalid bucket name") as caught:
        pager.open("s3://my bucket/a")
    assert "tried" not in str(caught.value)
    aliased = pager.remote.urls.parse_place(f"s3a://{s3.bucket}", {"s3": s3.options})
    assert aliased._client.system.endpoint_url == s3.endpoint
    with pytest.raises(pager.FormatError, match="this is a folder"):
        pager.open(f"{s3.url}/notes")
    with pytest.raises(pager.FormatError, match=r"^nosuch://me@host/a cannot be reached"):
        pager.open("nosuch://me:secret@host/a")
    for options in ({"cache_bytes": 5}, {"cache": s3.url}, {"cache": tmp_path, "cache_bytes": "x"}):
        with pytest.raises(ValueError, match="cache"):
            pager.open(s3.url, **options)


class Ranges(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers or "whole" in self.path:
            return super().do_GET()
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            body = file.read()[start : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def test_other_kinds_of_url(ds, path, data, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert_same(pager.open(f"file://{path}")[:], data)
    (tmp_path / "whole").symlink_to(path), (tmp_path / "train.v2").symlink_to(path)
    zarr.create_group(tmp_path / "a.zarr").create_array("x y", data=data["y"])
    handler = functools.partial(Ranges, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            assert_same(joined(pager.open(f"{url}/train.v2").pages()), data)
            assert_same(pager.open(f"{url}/a.zarr")[:], {"x y": data["y"]})
            with pytest.raises(OSError, match="requests for ranges"):
                pager.open(f"{url}/whole")[:]
        finally:
            server.shutdown()


def test_the_command_line_and_an_exit_in_mid_epoch(s3, ds, path, tmp_path, capsys):
    url = f"{s3.url}/copy"
    assert main(["convert", str(path), url]) == 0
    assert main(["scan", url, "--cache", str(tmp_path / "cache"), "--cache-bytes", "9MiB"]) == 0
    assert main(["verify", url]) == 0 and capsys.readouterr().out.count(f"{url}: ") == 3
    s3.faults(delay=0.05)
    code = "import sys, pager; b = iter(pager.Loader(pager.open(sys.argv[1]), 9)); next(b)"
    assert run_python(code, url).stderr == ""


@pytest.mark.filterwarnings("ignore:.*gives no version")
def test_urls_that_differ_only_in_their_query_are_different_sources(tmp_path, monkeypatch):
    class Tables(Ranges):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(f"a\n{self.path[-1]}\n".encode() * (self.command == "GET"))

        do_HEAD = do_GET

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tables) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            urls = (f"http://127.0.0.1:{server.server_port}/t.csv?id={n}" for n in (1, 2))
            assert [pager.open(url, cache=tmp_path)[0]["a"] for url in urls] == [1, 2]
        finally:
            server.shutdown()
