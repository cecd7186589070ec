"""A real S3 server, which checks signatures and permissions as moto does not."""

import json
from concurrent.futures import ThreadPoolExecutor

import minio_server
import numpy as np
import pytest
import zarr
from support import assert_same, checked_order, joined, rows_of

import pager

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    if not minio_server.program():
        pytest.skip(minio_server.MISSING)
    with minio_server.running(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def minio(process, monkeypatch):
    for name, value in process.environment().items():
        monkeypatch.setenv(name, value)
    process.afresh().system.clear_instance_cache()  # each test's clients read its environment
    return process


def is_read_natively(ds, data):
    """Read it twice. The second time, fsspec may not be asked for any range."""
    assert_same(ds[:], data)
    asked, client = [], ds._source.home.url._client
    with pytest.MonkeyPatch.context() as patch:
        read = client.read_by_fsspec
        patch.setattr(client, "read_by_fsspec", lambda *what: asked.append(what) or read(*what))
        assert_same(joined(ds.pages()), data)
    return not asked


@pytest.mark.parametrize("compression", [None, "auto"])
def test_writing_and_reading(minio, mixed, device, shuffle, compression):
    for rows in (slice(1000), slice(1000, None)):
        options = {"mode": "append", "page_bytes": "100KiB", "compression": compression}
        ds = pager.write(f"{minio.url}/a", rows_of(mixed, rows), **options)
    loader = pager.Loader(
        ds, 200, shuffle=shuffle, shuffle_bytes="200KiB", index="i", device=device
    )
    assert [len(checked_order(loader, mixed)) for _ in range(2)] == [3000] * 2
    ds.verify()


def test_no_commit_of_several_writers_is_lost(minio, recwarn):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: pager.write(f"{minio.url}/a", np.r_[n], mode="append"), range(16)))
    assert sorted(pager.open(f"{minio.url}/a")[:]["data"]) == list(range(16))
    assert not [each for each in recwarn if "conditional" in str(each.message)]


@pytest.mark.parametrize("name", ["a b+c", "year=1/é%20~(x)", "a#b&c"])
def test_odd_names(minio, data, name):
    assert is_read_natively(pager.write(f"{minio.url}/{name}", data), data)


@pytest.mark.parametrize("way", ["options", "client_kwargs", "profile", "process"])
def test_the_native_client_has_the_same_credentials(minio, data, tmp_path, monkeypatch, way):
    pager.write(f"{minio.url}/a", data)
    key, secret = minio.keys.values()
    (tmp_path / "keys").write_text(
        json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret})
    )
    (tmp_path / "config").write_text(
        f"[profile profile]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
        f"[profile process]\ncredential_process=cat {tmp_path / 'keys'}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "another")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    own = {"aws_access_key_id": key, "aws_secret_access_key": secret}
    options = {"options": minio.keys, "client_kwargs": {"client_kwargs": own}}
    options = options.get(way, {"profile": way}) | {"endpoint_url": minio.endpoint}
    assert is_read_natively(pager.open(f"{minio.url}/a", storage_options=options), data)


def test_credentials_that_change_are_taken_over(minio, data, monkeypatch):
    monkeypatch.setattr(pager.remote.native, "RENEWAL_SECONDS", 0)
    ds = pager.write(f"{minio.url}/a", data)
    assert is_read_natively(ds, data)
    credentials = ds._source.home.url._client.system.s3._request_signer._credentials
    credentials.secret_key = "withdrawn"
    with pytest.raises(PermissionError):
        list(ds.pages())


def test_a_setting_that_the_native_client_lacks_leaves_all_to_fsspec(minio, data):
    options = {"storage_options": {"config_kwargs": {"proxies": {}}}}
    assert not is_read_natively(pager.write(f"{minio.url}/a", data, **options), data)


def test_without_permission_to_list(minio, ds, data, path, tmp_path):
    np.save(tmp_path / "x.npy", data["y"])
    for version in (2, 3):
        zarr.create_array(tmp_path / f"{version}.zarr", data=data["y"] + 1, zarr_format=version)
    path.rename(tmp_path / "train.v2")
    minio.system.put(f"{tmp_path}/", f"{minio.url}/open/", recursive=True)
    minio.system.put(f"{tmp_path}/train.v2/", f"{minio.url}/closed/", recursive=True)
    minio.system.put(f"{tmp_path}/x.npy", f"{minio.url}/open/plain")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    rule["Resource"] = f"arn:aws:s3:::{minio.bucket}/open/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    minio.system.call_s3("put_bucket_policy", Bucket=minio.bucket, Policy=policy)

    def opened(name, **options):
        return pager.open(f"{minio.url}/{name}", storage_options={"anon": True}, **options)

    assert is_read_natively(opened("open/train.v2"), data)
    for name in ("2.zarr", "3.zarr"):
        assert_same(opened(f"open/{name}")[:], {"data": data["y"] + 1})
    for name in ("x.npy", "plain", "x.npy"):
        assert_same(opened(f"open/{name}", cache=tmp_path / "cache")[:], {"data": data["y"]})
    for name in ("closed", "closed/manifest.pager", "open/*.npy"):
        with pytest.raises(PermissionError):
            opened(name)
