"""`pager doctor`, `pager scan` and what they measure with. No test depends on a speed."""

import errno
import json
import os
import tempfile

import numpy as np
import pytest
from pictures import encoded, photo

import pager
from pager import linux
from pager.cli import doctor, scan
from pager.probe import ceilings, samples


@pytest.fixture(autouse=True)
def small_scratch(monkeypatch):
    monkeypatch.setattr(samples, "SCRATCH_BYTES", 1)


@pytest.fixture
def speeds(monkeypatch):
    """A machine whose disk gives 2 GB/s, or 1 in random reads, and whose page cache gives 10."""
    for module in (doctor, scan):
        monkeypatch.setattr(module, "disk_speed", lambda _, shuffled=False: 2e9 - 1e9 * shuffled)
        monkeypatch.setattr(module, "cache_speed", lambda _: 1e10)


@pytest.fixture
def read_only(monkeypatch):
    def refuse(dir):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)


def test_doctor_measures_and_leaves_nothing(run, ds, path, device):
    before = sorted(path.iterdir())
    report = json.loads(run("doctor", path, "--json", "--device", device))
    assert sorted(path.iterdir()) == before
    found, cached = report["bytes_per_second"], report["expect"]["cached"]
    assert report["device"].startswith(device) and bool(found["link"]) == (device == "cuda")
    assert cached["bytes_per_second"] == min(filter(None, (found["link"], found["page_cache"])))
    assert bool(found["disk"]) == report["transports"]["direct"]["works"]
    assert all(report["transports"][name]["works"] for name in ("auto", "staged"))
    assert ("link " in run("doctor", path, "--device", device)) == (device == "cuda")


def test_doctor_says_what_to_expect(run, tmp_path, monkeypatch, speeds):
    monkeypatch.chdir(tmp_path)
    text = run("doctor", "--device", "cpu")
    assert str(tmp_path) in text and "cached data: up to 10 GB/s, the speed of the page" in text
    assert "falls back" in text or "cold data: up to 2 GB/s, or 1 GB/s with shuffle=True" in text


def test_doctor_says_why_transports_fall_back(run, tmp_path, monkeypatch):
    real_open, real_mmap = os.open, linux.mmap

    def open_without_direct(path, flags, *more, **named):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return real_open(path, flags, *more, **named)

    def map_no_file(nbytes, protection, flags, fd=-1, offset=0):
        if fd >= 0:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        return real_mmap(nbytes, protection, flags)

    monkeypatch.setattr(os, "open", open_without_direct)
    monkeypatch.setattr(linux, "mmap", map_no_file)
    text = run("doctor", tmp_path, "--device", "cpu")
    assert "direct  falls back: a file there does not open with O_DIRECT" in text
    assert "mmap    falls back: a file there cannot be mapped (No such device)" in text
    assert "auto    works" in text and "cold data" not in text and "/proc" not in text


def test_doctor_says_why_it_has_no_gpu(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pager.cuda.queries, "device_count", lambda: 0)
    monkeypatch.setattr(pager.cuda.queries, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(pager.cuda.queries, "driver_problem", lambda: "the driver is too old")
    assert "cpu, since the driver is too old" in run("doctor", tmp_path)
    assert "too old" in run("doctor", tmp_path, "--device", "cuda", status=1)


def test_doctor_where_nothing_can_be_written(run, ds, path, tmp_path, read_only):
    assert "page cache" in run("doctor", path, "--device", "cpu")
    (empty := tmp_path / "empty").mkdir()
    with open(empty / "holes", "wb") as file:
        file.truncate(1 << 30)
    assert "Read-only file system, and it holds no file" in run("doctor", empty, status=1)


def test_doctor_refuses_what_is_no_disk(run, tmp_path):
    assert "absent: No such file" in run("doctor", tmp_path / "absent", status=1)
    assert "use pager scan" in run("doctor", "memory://data", status=1)


def test_plain_reads_take_each_part_once(tmp_path, monkeypatch):
    paths, real, reads = [tmp_path / "a", tmp_path / "b"], os.preadv, []
    for path in paths:
        path.write_bytes(bytes(10_000))
    monkeypatch.setattr(os, "preadv", lambda *given: reads.append(given[2]) or real(*given))
    ceilings.read_speed(paths, 3, 4096, direct=False, shuffled=True)
    assert sorted(reads) == [0, 0, 4096, 4096, 8192, 8192]
    reads.clear()
    ceilings.read_speed(paths, 1, 4096, direct=False, nbytes=8192, passes=2)
    assert reads == [0, 4096, 0, 4096]


def test_scan(run, ds, path, device):
    report = json.loads(run("scan", path, "--json", "--device", device, "--memory", "70KiB"))
    assert (report["rows"], report["nbytes"], report["transport"]) == (5000, ds.nbytes, "staged")
    assert report["device"].startswith(device) and report["epochs"][0]["ceiling"]
    assert "allows" in run("scan", path, "--device", device, "--transport", "mmap", "--shuffle")


def test_scan_decodes_pictures(run, path, device):
    pager.write(path, {"image": [encoded(photo(40, 30))] * 9 + [b"?"]})
    options = "--decode", "image=8", "--device", device, "--batch-size", 3
    assert json.loads(run("scan", path, *options, "--drop-last", "--json"))["rows"] == 9
    assert "row 9 of field 'image'" in run("scan", path, *options, status=1)


def test_scan_takes_the_loaders_options(run, ds, path, monkeypatch):
    given = []
    pytest.importorskip("torch")
    monkeypatch.setattr(scan, "Loader", lambda *a, **k: given.append(k) or pager.Loader(*a, **k))
    flags = (
        "--batch-size 300 --shuffle full --seed 4 --shuffle-bytes 1MiB --drop-last --device cpu "
        "--framework torch --dtypes x=bfloat16 --index i --rank 1 --world-size 2 --memory 9MiB "
        "--transport staged --no-verify --weights y --steps 8 --lanes 4 --no-even-steps "
        "--epochs 3 --json"
    )
    report = json.loads(run("scan", path, *flags.split()))
    assert (report["rows"], report["batch_size"], len(report["epochs"])) == (3 * 2400, 300, 3)
    assert given[0].keys() == pager.Loader.__init__.__kwdefaults__.keys()
    assert given[0].pop("weights").tolist() == ds[:]["y"].tolist()
    assert given[0] == {
        "decode": {},
        "shuffle": "full",
        "seed": 4,
        "shuffle_bytes": "1MiB",
        "drop_last": True,
        "device": "cpu",
        "framework": "torch",
        "dtypes": {"x": "bfloat16"},
        "index": "i",
        "rank": 1,
        "world_size": 2,
        "memory": "9MiB",
        "transport": "staged",
        "verify": False,
        "progress": None,
        "steps": 8,
        "lanes": 4,
        "even_steps": False,
    }


def test_scan_compares_with_what_the_bytes_came_through(run, path, monkeypatch, speeds):
    pager.write(path, np.arange(1 << 22) % 256, compression="auto")
    monkeypatch.setattr(scan, "_disk_bytes", iter([0, 1 << 40, 0, 0]).__next__)
    report = json.loads(run("scan", path, "--json", "--device", "cpu", "--epochs", "2"))
    ratio = report["nbytes"] / report["bytes_read"]
    assert ratio > 7 and [epoch["ceiling"] for epoch in report["epochs"]] == [
        {"bytes_per_second": pytest.approx(2e9 * ratio), "limit": "disk"},
        {"bytes_per_second": pytest.approx(1e10 * ratio), "limit": "page_cache"},
    ]


def test_scan_with_no_rows_and_with_bad_options(run, ds, path, tmp_path):
    pager.write(tmp_path / "empty", np.ones((0, 3)))
    assert "0 rows" in run("scan", tmp_path / "empty")
    for flag, value in (("--epochs", "0"), ("--batch-size", "0"), ("--dtypes", "z=int8")):
        assert flag in run("scan", path, flag, value, status=1)
