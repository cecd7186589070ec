"""The rules of "auto", and what happens when a transport is refused."""

import errno
import os

import numpy as np
import pytest
from support import assert_same, checked_order, data_files, joined, sample

import pager
from pager import linux
from pager.formats.page import trailer_bytes


def read_all(ds, data, device, transport):
    pages = ds.pages(device=device, transport=transport)
    assert_same(joined(pages), data)
    return pages.stats.transport


@pytest.fixture
def large(ds, path):
    """With pages that the kernel's reading ahead from their sums cannot overtake."""
    return pager.write(path, data := sample(120_000), mode="overwrite", page_bytes="4MiB"), data


@pytest.fixture
def evict(large, path):
    def drop():
        with open(data_files(path)[0], "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            try:
                os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
            except BlockingIOError:
                return
            except OSError:
                pass
        pytest.skip("this file system has no page cache to drop")

    return drop


@pytest.fixture
def little_ram(monkeypatch, ds, device):
    ds.pages(device=device).close()  # the staging ring is pinned while there is room
    monkeypatch.setattr(linux, "available_ram", lambda: 100_000)


def test_auto_fills_the_cache_with_data_that_fits_once_it_is_read_again(large, path, device, evict):
    ds, data = large
    evict()
    assert read_all(ds, data, device, "auto") == "direct"
    assert read_all(ds, data, device, "auto") == "staged"
    assert read_all(pager.open(path), data, device, "auto") == "staged"


def test_auto_takes_larger_data_from_the_cache_only_if_it_is_there(
    large, device, evict, little_ram
):
    ds, data = large
    assert read_all(ds, data, device, "auto") == "staged"
    evict()
    assert read_all(ds, data, device, "auto") == "direct"


@pytest.mark.parametrize(
    ("options", "labels", "sums"),
    [
        ({}, True, True),
        ({"rank": 0, "world_size": 8}, False, True),  # the labels would add an eighth to its share
        ({"rank": 0, "world_size": 100}, False, False),
        ({"transport": "direct"}, False, False),
        ({"shuffle": False}, False, False),
    ],
)
def test_a_shuffle_warms_the_narrow_parts_of_a_page_once(path, monkeypatch, options, labels, sums):
    data = {"x": np.arange(1 << 22).reshape(-1, 64), "y": np.arange(1 << 16)}
    ds, advice = pager.write(path, data, page_bytes="16MiB"), []
    monkeypatch.setattr(os, "posix_fadvise", lambda fd, at, size, _: advice.append((at, size)))
    options = {"shuffle": True, "shuffle_bytes": "8MiB", "device": "cpu", "index": "i"} | options
    with pager.Loader(ds, 1000, **options) as loader:
        checked_order(loader, data), checked_order(loader, data)
    table = ds._source.table(np.array([0]), np.array([len(ds)]), ["y"])
    expected = [*zip(table.payloads[:, 0], table.sizes[:, 0], strict=True)] * labels
    expected += [(at + size, trailer_bytes(size)) for _, at, size, *_ in table.bodies] * sums
    assert sorted(advice) == sorted(expected) or ("rank" in options and {*advice} < {*expected})
    assert bool(advice) == sums


def test_a_file_system_without_o_direct(ds, data, device, little_ram, monkeypatch, recwarn):
    real = os.open

    def refuse(path, flags, *more):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return real(path, flags, *more)

    monkeypatch.setattr(os, "open", refuse)
    assert read_all(ds, data, device, "auto") == "staged" and not recwarn
    assert read_all(ds, data, device, "direct") == "staged"
    assert ["O_DIRECT" in str(warning.message) for warning in recwarn] == [True]


def test_a_file_system_without_mappings(ds, data, device, monkeypatch):
    real = linux.mmap

    def refuse(nbytes, protection, flags, fd=-1, offset=0):
        if fd >= 0:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        return real(nbytes, protection, flags)

    monkeypatch.setattr(linux, "mmap", refuse)
    with pytest.warns(RuntimeWarning, match="cannot be mapped"):
        assert read_all(ds, data, device, "mmap") == "staged"
    with pytest.warns(RuntimeWarning, match="cannot be mapped"):
        loader = pager.Loader(ds, 999, shuffle="full", index="i", device=device)
        assert sorted(checked_order(loader, data)) == list(range(5000))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_mapping_too_large_to_pin_feeds_the_staging_ring(ds, data, device, little_ram):
    with pytest.warns(RuntimeWarning, match="half of the available RAM"):
        assert read_all(ds, data, device, "mmap") == "mmap"


@pytest.mark.gpu
def test_a_mapping_is_registered_once_for_all_passes(ds, data, monkeypatch):
    from pager.devices.gpu import GpuDevice

    if not pager.cuda.queries.attribute(pager.cuda.queries.READ_ONLY_REGISTER):
        pytest.skip("this GPU cannot register read-only memory")
    results, real = [], GpuDevice.register
    monkeypatch.setattr(GpuDevice, "register", lambda *a: results.append(real(*a)) or results[-1])
    for _ in range(2):
        read_all(ds.select("x"), {"x": data["x"]}, "cuda", "mmap")
    read_all(pager.concat([ds.select("x")]), {"x": data["x"]}, "cuda", "mmap")
    assert len(results) == 1 and results[0].ptr
