import ctypes
import gc
import itertools
import os
import pathlib
import signal
import subprocess
import sys
import unittest.mock

import hypothesis
import lazy_device
import pytest
import s3_server
from support import HAS_GPU, ROOT, mixed_sample, rows_of, sample

import pager
from pager.cli import main
from pager.cuda.kernels import KERNELS
from pager.native import _core
from pager.native.abi import GpuStruct

pytest_plugins = ["tiers"]

FROZEN_MODULES = pytest.StashKey[int]()

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.update(s3_server.Server(port=1).environment())  # no stray S3 URL leaves loopback
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="many more cases in the tests of faults")


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


def pytest_collection_modifyitems(items):
    for item in items:
        if not HAS_GPU and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU and CuPy"))


def pytest_runtest_setup(item):
    """What large imports leave is hidden from the collector, or each collection takes a second."""
    if len(sys.modules) > item.config.stash.get(FROZEN_MODULES, 0) + 200:
        item.config.stash[FROZEN_MODULES] = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests that commit hundreds of times, where only a real power loss could tell."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["auto", "staged", "direct", "mmap"])
def transport(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def data():
    return sample(5000)


@pytest.fixture
def ds(path, data):
    """Eleven pages, the last of them short."""
    return pager.write(path, data, page_bytes="64KiB")


@pytest.fixture
def mixed():
    return mixed_sample(3000)


@pytest.fixture
def run(capsys):
    """The `pager` command. Returns what it prints, which must all be on one stream."""

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        assert (out if status else err) == ""
        return err if status else out

    return run


@pytest.fixture
def mixed_ds(tmp_path, mixed):
    """Every kind of field, in three files with pages of different sizes."""
    for rows, page_bytes in (
        (slice(1200), "32KiB"),
        (slice(1200, 1201), 1),
        (slice(1201, None), "50KiB"),
    ):
        with unittest.mock.patch("os.fsync"):  # which would take longer than many a test
            ds = pager.write(
                tmp_path / "mixed", rows_of(mixed, rows), mode="append", page_bytes=page_bytes
            )
    return ds


@pytest.fixture(params=[False, True, "full"], ids=["in order", "shuffled", "full"])
def shuffle(request):
    return request.param


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """lazy_driver.c, with `table` for the `gpu` argument of native code."""
    library = tmp_path_factory.mktemp("driver") / "lazy_driver.so"
    command = ["gcc", "-shared", "-fPIC", "-pthread", *os.environ.get("CFLAGS", "").split()]
    command += ["-Iformats", "-Ipager/native", "tests/lazy_driver.c", "formats/crc32c.c"]
    command += ["-O1", "-fno-strict-aliasing", "-Wno-unknown-pragmas"]
    subprocess.run(
        [*command, "-o", library], cwd=ROOT, check=True, env={"PATH": os.environ["PATH"]}
    )
    driver = ctypes.CDLL(library)
    functions = {
        name: ctypes.cast(getattr(driver, name, None), ctypes.c_void_p).value or 0
        for name, _ in _core.DRIVER_FUNCTIONS
    }
    kernels = {f"{name}_kernel": number for number, name in enumerate(KERNELS, 1)}
    driver.table = bytes(GpuStruct(context=1, **kernels, **functions))
    driver.fail_after(ctypes.c_long(-1))
    return driver


@pytest.fixture(scope="session")
def s3_process():
    pytest.importorskip("moto")
    pytest.importorskip("s3fs")
    with s3_server.running() as server:
        yield server


@pytest.fixture
def s3(s3_process, monkeypatch):
    """A server on loopback with a new bucket and no faults. Nothing else can be reached."""
    for name, value in s3_process.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(pager.remote.retries, "FIRST_PAUSE_SECONDS", 0.002)
    return s3_process.afresh()


@pytest.fixture
def shared():
    """Files written by other programs, which are kept beside the checkout."""
    folder = pathlib.Path(
        os.environ.get("PAGER_SHARED", pathlib.Path(__file__).parents[2] / "shared")
    )
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """`pager.convert` into a new folder each time, in batches so small that there are many."""
    monkeypatch.setattr(pager.ingest.stream, "_BATCH_BYTES", 2000)
    numbers = itertools.count()
    return lambda source, **options: pager.convert(
        source, tmp_path / f"converted-{next(numbers)}", **options
    )


@pytest.fixture(params=["cpu", "lazy driver", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_device(request, monkeypatch):
    """As `device`, and also the host-only driver, which runs the gather kernel's source as C."""
    if request.param != "lazy driver":
        return request.param
    lazy_device.stand_in(monkeypatch, request.getfixturevalue("driver"))
    return "cuda"


@pytest.fixture(params=["lazy driver", pytest.param("cuda", marks=pytest.mark.gpu)])
def pinning(request, monkeypatch, driver):
    """`device="cuda"` pins small pieces, however slow the loop is. Returns the device's class."""
    monkeypatch.setattr(pager.transfer.pins, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(pager.transfer.pins, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr(pager.transfer.pinning, "LEAST_SPEED", 0)
    monkeypatch.setattr(pager.transfer.pinning, "TRIAL_SECONDS", 0)
    if request.param == "lazy driver":
        lazy_device.stand_in(monkeypatch, driver)
    elif not pager.devices.open_device("cuda").can_pin:
        pytest.skip("this GPU cannot read pinned files")
    yield type(pager.sinks.open_device("cuda"))
    gc.collect()
    lazy_device.eventually(lambda: not pager.transfer.pins.PINNER._files)
