"""A device on the host-only driver, so that the logic of pinning and picking runs without a GPU.

It says nothing about real GPUs, on which the same tests run too. A piece of a file can be read only
while it is pinned, so a copy or a kernel that comes too early or too late ends the process.
"""

import contextlib
import ctypes
import mmap
import time

import numpy as np

import pager
from pager.devices.base import stopping
from pager.devices.cpu import CpuDevice
from pager.images import codec
from pager.memory import MallocResource
from pager.native import _core
from pager.sinks.base import DeviceNumbers
from pager.sinks.numpy import NumpySink
from pager.sizes import KiB, MiB
from pager.transfer import pins


def protect(address, nbytes, protection):
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(nbytes), protection)
        == 0
    )


class LazyDevice(CpuDevice):
    name, ordinal, can_pin, prefetch_bytes = "lazy", 0, True, 4 * MiB

    def __init__(self, driver):
        self.native, self._driver = driver.table, driver

    @contextlib.contextmanager
    def pump(self, fewest_readers=0):
        ring, sums = MallocResource(2 * MiB), np.empty(256, np.uint32)
        sizes = {"copy_bytes": 768 * KiB, "copies": 2, "ring": ring.ptr, "ring_bytes": ring.nbytes}
        sizes |= {
            "sums": sums.ctypes.data,
            "sums_on_gpu": sums.ctypes.data,
            "sums_count": len(sums),
        }
        sizes |= {"copy_streams": 2, "short_bytes": 200 * KiB}
        sizes |= {"extra_readers": 0 if fewest_readers else 3}
        with stopping(_core.Pump(self.native, 3, 128 * KiB, 2, 256 * KiB, **sizes)) as pump:
            yield pump
        self._driver.cuCtxSynchronize()  # as freeing the arena does on a GPU

    def pin_piece(self, address, nbytes):
        protect(address, nbytes, mmap.PROT_READ)
        pager.memory.pinned._pinned[address] = nbytes

        def unpin():
            pager.memory.pinned._pinned.pop(address, None)
            protect(address, nbytes, 0)

        return unpin


class OnLazyDevice(np.ndarray):
    """Row numbers that count as being on the device."""


def stand_in(patch, driver):
    """Have `device="cuda"` mean this device, with NumPy's arrays."""

    class Sink(NumpySink):
        def empty(self, lengths):
            driver.cuCtxSynchronize()  # a batch that failed may have left a gather behind
            self.latest = super().empty(lengths)
            return self.latest

        def locate(self, vector):
            if not (isinstance(vector, OnLazyDevice) and vector.dtype.kind == "i"):
                return None
            return DeviceNumbers(vector.ctypes.data, *vector.strides, vector.itemsize)

        def finish(self, arrays):
            driver.cuCtxSynchronize()
            return arrays

    def unreadable(fd, offset, length, real=pins.map_descriptor):
        mapping = real(fd, offset, length)
        protect(mapping.ptr, length, 0)
        return mapping

    devices = {"cuda": LazyDevice(driver), "cpu": CpuDevice()}
    patch.setattr(pager.sinks, "open_device", devices.get)
    patch.setitem(pager.sinks._SINKS, "cupy", Sink)
    patch.setattr(pins, "map_descriptor", unreadable)
    # nvImageCodec then decodes with libjpeg-turbo, into memory of the host.
    patch.setattr(codec, "backend_of", lambda _: codec.Backend("jpeg_turbo", -99999, 6))


def eventually(condition, seconds=30):
    """Wait for what the pinner's thread is to bring about. `condition` may drive a reader."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
