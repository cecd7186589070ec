"""Web servers with their habits, Hugging Face's hub, Google's storage and Azure's, on loopback."""

import _thread
import pickle
import signal
import socket
import threading
import time
import traceback
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import web_server
import zarr
from support import assert_same, joined

import pager

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
WITHOUT_RANGES = ["no ranges", "gzip", "always gzip", "no length"]


def only_loopback(host, *arguments, real=socket.getaddrinfo, **options):
    assert host == "127.0.0.1", f"a client wants to reach {host}"
    return real(host, *arguments, **options)


@pytest.fixture
def web(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(pager.remote.retries, "FIRST_PAUSE_SECONDS", 0.001)
    with web_server.running(tmp_path) as server:
        yield server


@pytest.fixture
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("habit", ["none", *WITHOUT_RANGES])
@pytest.mark.parametrize("rows", [10, 5000])
def test_downloads(web, tmp_path, cache, monkeypatch, habit, rows):
    monkeypatch.setattr(pager.remote.objects, "_RANGE_BYTES", 10_000)
    web.habits = {habit}
    for values in (np.arange(rows), np.arange(rows) + 1):
        np.save(tmp_path / "a.npy", values)
        assert_same(pager.open(f"{web.url}/a.npy", cache=cache)[:], {"data": values})


def test_a_file_that_changes_under_its_download_is_taken_anew(web, tmp_path, monkeypatch):
    def read_and_change(url, start, stop):
        data = read(url, start, stop)
        np.save(tmp_path / "a.npy", np.full(4000, 2))
        return data

    np.save(tmp_path / "a.npy", np.full(5000, 1))
    read = pager.remote.urls.Url.read
    monkeypatch.setattr(pager.remote.urls.Url, "read", read_and_change)
    assert pager.convert(f"{web.url}/a.npy", tmp_path / "out")[:]["data"].tolist() == [2] * 4000


@pytest.mark.parametrize("habit", ["no ranges", "always gzip", "no length"])
def test_a_dataset_needs_ranges(web, ds, habit):
    web.habits = {habit}
    with pytest.raises(OSError, match="requests for ranges") as caught:
        pager.open(f"{web.url}/dataset")[:]
    assert "tried" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_a_cache_says_when_it_cannot_see_changes(web, tmp_path, cache, recwarn, name):
    np.save(tmp_path / "a.npy", np.arange(9))
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(9))
    pager.open(f"{web.url}/{name}", cache=cache / "first")
    web.habits = {"no version"}
    pager.convert(f"{web.url}/{name}", tmp_path / "out")
    assert not [each for each in recwarn if "no version" in str(each.message)]
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="gives no version") as caught:
            assert len(pager.open(f"{web.url}/{name}", cache=cache / "second")) == 9
        assert len(caught) == 1


@pytest.mark.parametrize("habit", ["none", "no listing", *WITHOUT_RANGES])
@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_groups(web, tmp_path, habit, version):
    data = {"a": np.arange(1, 101), "in/b": np.arange(200.0).reshape(100, 2)}
    group = zarr.create_group(store := tmp_path / "g.zarr", zarr_format=version)
    for name, values in data.items():
        group.create_array(name, data=values, chunks=(50, *values.shape[1:]))
    web.habits = {habit}
    refusal = PermissionError if habit == "no listing" else pager.FormatError
    with pytest.raises(refusal, match="consolidate_metadata"):
        pager.open(f"{web.url}/g.zarr")
    assert_same(pager.open(f"{web.url}/g.zarr/a")[:], {"data": data["a"]})
    zarr.consolidate_metadata(store)
    assert_same(pager.open(f"{web.url}/g.zarr")[:], data)


def test_a_refused_chunk_is_not_taken_for_fill_values(web, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(1, 101), chunks=(10,))
    web.habits, web.failures = {"no listing"}, {"c/3": 403}
    ds = pager.open(f"{web.url}/a.zarr")
    assert ds[:30]["data"].sum() == 465
    for read in (lambda: ds[35], lambda: pager.open(f"{web.url}/absent")):
        with pytest.raises(PermissionError):
            read()


def test_the_native_client_sends_the_headers_and_yields_to_other_options(web, ds, data):
    pytest.importorskip("obstore")
    headers = {"headers": {"Authorization": "Bearer dummy"}}
    for options, is_native in ((headers, True), (headers | {"cookies": {"a": "b"}}, False)):
        web.requests.clear()
        assert_same(joined(pager.open(f"{web.url}/dataset", storage_options=options).pages()), data)
        assert {each["Authorization"] for *_, each in web.requests} == {"Bearer dummy"}
        assert len(web.native_requests()) > 10 if is_native else not web.native_requests()


def test_a_hub_file_has_a_version_and_costs_few_calls(web, tmp_path, cache, recwarn, monkeypatch):
    # An earlier test may have imported it offline. The endpoint here is on loopback.
    monkeypatch.setattr(pytest.importorskip("huggingface_hub.constants"), "HF_HUB_OFFLINE", False)
    options = {"cache": cache, "storage_options": {"endpoint": web.url, "token": False}}
    for value, most_calls in ((1, 4), (1, 1), (2, 3)):
        np.save(tmp_path / "x.npy", np.full(4, value))
        web.requests.clear()
        assert pager.open("hf://datasets/u/r/x.npy", **options)[:]["data"].tolist() == [value] * 4
        calls = [path for _, path, _ in web.requests if path.startswith("/api/")]
        assert len(calls) <= most_calls, calls
    assert not [each for each in recwarn if "no version" in str(each.message)]


@pytest.fixture
def gcs(web, monkeypatch):
    """Options for gcsfs, whose own pauses are cut short."""
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # which would use gRPC
    retry = pytest.importorskip("gcsfs.retry")
    monkeypatch.setattr(retry, "min", lambda *seconds: 0, raising=False)
    # Given the token as a string, gcsfs would ask Google when it expires.
    token = pytest.importorskip("google.oauth2.credentials").Credentials("dummy")
    return {"storage_options": {"endpoint_url": web.url, "token": token, "project": "dummy"}}


def test_google_cloud_storage(web, gcs, ds, data):
    remote = pager.open("gs://bucket/dataset", **gcs)
    assert_same(joined(remote.pages()), data)
    assert len(web.native_requests()) > 10
    assert {each["Authorization"] for *_, each in web.requests} == {"Bearer dummy"}


@pytest.mark.parametrize(
    ("status", "error", "requests"),
    [(403, PermissionError, 1), (401, PermissionError, 1), (503, OSError, 6)],
)
def test_gcsfs_is_not_asked_again_in_vain(web, gcs, status, error, requests):
    web.failures = {"a.npy": status}
    with pytest.raises(error):
        pager.remote.urls.parse_place("gs://bucket/a.npy", gcs["storage_options"]).read(0, 9)
    assert len(web.requests) == requests


def azure_blob(web, name, secret):
    pytest.importorskip("adlfs")
    settings = f"BlobEndpoint={web.url}/account;AccountName=account;{secret}"
    return pager.remote.urls.parse_place(f"az://bucket/{name}", {"connection_string": settings})


@pytest.mark.parametrize(
    ("secret", "signer", "query"),
    [
        ("AccountKey=ZHVtbXk=", "SharedKey account", ""),
        ("SharedAccessSignature=sig=dummy", "", "sig=dummy"),
    ],
)
def test_azure(web, tmp_path, monkeypatch, secret, signer, query):
    monkeypatch.setenv("AZURE_STORAGE_TOKEN", "other")  # which only obstore would look at
    (tmp_path / "a").write_bytes(bytes(range(100)))
    url = azure_blob(web, "a", secret)
    with ThreadPoolExecutor(1) as pool:
        found = pool.map(url.read, range(5), range(10, 15))
        assert list(map(bytes, found)) == [bytes(range(at, at + 10)) for at in range(5)]
    assert (len(web.requests), len(web.native_requests()), set(web.queries)) == (5, 4, {query})
    signers = {each.get("Authorization", "").partition(":")[0] for *_, each in web.requests}
    assert signers == {signer}


@pytest.mark.parametrize(
    ("status", "error", "requests"), [(403, PermissionError, 1), (503, OSError, 4)]
)
def test_azures_own_tries_are_not_multiplied(web, monkeypatch, status, error, requests):
    url, web.failures = azure_blob(web, "a", "AccountKey=ZHVtbXk="), {"/a": status}
    policy = pytest.importorskip("azure.storage.blob.aio").ExponentialRetry
    monkeypatch.setattr(policy, "get_backoff_time", lambda *arguments: 0)
    with pytest.raises(error):
        url.read(0, 9)
    assert len(web.requests) == requests


@pytest.mark.parametrize("status", [400, 403, 503])
def test_errors_do_not_show_a_signature(web, tmp_path, status):
    web.failures, url = {"a.npy": status}, f"{web.url}/a.npy?sig={'secret'.upper()}"
    with pytest.raises(OSError, match=str(status)) as caught:
        pager.convert(url, tmp_path / "out")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_refused_attributes_are_not_taken_for_absent_ones(web, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(1, 4), zarr_format=2)
    web.failures = {".zattrs": 403}
    with pytest.raises(PermissionError):
        pager.open(f"{web.url}/a.zarr")


@pytest.mark.parametrize("habit", ["none", "no listing"])
def test_a_cache_says_that_it_cannot_follow_unlisted_chunks(web, tmp_path, cache, habit):
    web.habits = {habit}
    for texts in (["a", "b"], ["a", "b", "c"]):
        options = {"shape": len(texts), "dtype": str, "overwrite": True}
        zarr.create_array(tmp_path / "a.zarr", **options)[:] = texts
        with pytest.warns(RuntimeWarning, match="cannot tell when its chunks change"):
            assert len(pager.open(f"{web.url}/a.zarr", cache=cache)) == len(texts)


def test_the_hubs_own_tries_are_not_multiplied(web, monkeypatch):
    hub_http = pytest.importorskip("huggingface_hub.utils._http")
    monkeypatch.setattr(hub_http, "time", types.SimpleNamespace(sleep=lambda seconds: None))
    url = pager.remote.urls.parse_place(
        "hf://datasets/u/r/a", {"endpoint": web.url, "token": False}
    )
    for failing, message, requests in (("/api/", "tried 10 times", 10), ("/tree/", "gave up", 7)):
        web.failures, web.requests = {failing: 503}, []
        with pytest.raises(OSError, match=message):
            url.info()
        assert len(web.requests) == requests


def test_a_compressed_reply_that_is_cut_short_is_not_taken(web, tmp_path, cache):
    (tmp_path / "a.csv").write_text("n\n" + "".join(f"{row}\n" for row in range(5000)))
    web.habits = {"cut gzip"}
    with pytest.raises(OSError, match="ended before"), pytest.warns(match="no version"):
        pager.open(f"{web.url}/a.csv", cache=cache)
    web.habits = {"always gzip"}
    assert len(pager.open(f"{web.url}/a.csv", cache=cache)) == 5000


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("kind", ["array", "group 2", "group 3"])
@pytest.mark.parametrize("change", [{"dtype": "f4"}, {"chunks": (20, 2)}], ids=str)
def test_an_array_that_is_made_anew(web, tmp_path, cache, cached, kind, change):
    def make(rows=100, **layout):
        options = {"shape": (rows, 4), "chunks": (10, 4), "dtype": "i4", "compressors": None}
        options |= {"attributes": {"rows": rows}} | layout
        if kind == "array":
            array = zarr.create_array(store, overwrite=True, **options)
        else:
            group = zarr.create_group(store, overwrite=True, zarr_format=int(kind[-1]))
            array = group.create_array("data", **options)
            zarr.consolidate_metadata(store)
        array[:] = np.arange(4 * rows).reshape(rows, 4)

    store = tmp_path / "a.zarr"
    make()
    ds = pager.open(f"{web.url}/a.zarr", cache=cache if cached else None)
    make(rows=120)  # as if rows and attributes had been added
    assert ds[10]["data"].tolist() == [40, 41, 42, 43]
    make(**change)
    reads = [(ds, 30), (pickle.loads(pickle.dumps(ds)), 30), *[(ds, 10)] * (not cached)]
    for reader, row in reads:
        with pytest.raises(pager.CorruptionError, match="changed"):
            reader[row]


def test_closing_begins_no_more_chunks(web, tmp_path, monkeypatch):
    def slowly(handler, body, real=web_server.Handler.send_file):
        time.sleep(0.02)
        real(handler, body)

    zarr.create_array(tmp_path / "a.zarr", data=np.ones((2000, 64), "i4"), chunks=(1, 64))
    loader = pager.Loader(pager.open(f"{web.url}/a.zarr"), 10, device="cpu")
    monkeypatch.setattr(web_server.Handler, "send_file", slowly)
    with loader, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, _thread.interrupt_main).start()
        next(iter(loader))
    assert sum(method == "GET" for method, _, _ in web.requests) < 1000


def test_ctrl_c_ends_the_tries_of_a_download(web, tmp_path, monkeypatch):
    def refuse(handler, body, real=web_server.Handler.send_file):
        if handler.command == "HEAD":
            return real(handler, body)
        handler.send(503, b"")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    np.save(tmp_path / "a.npy", np.arange(9))
    monkeypatch.setattr(pager.remote.retries, "FIRST_PAUSE_SECONDS", 1e5)  # or the test times out
    monkeypatch.setattr(web_server.Handler, "send_file", refuse)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            pager.convert(f"{web.url}/a.npy", tmp_path / "out")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert sum(method == "GET" and "Range" in sent for method, _, sent in web.requests) == 1
