"""The native pump alone. `make sanitize` runs this under AddressSanitizer and ThreadSanitizer."""

import contextlib
import ctypes
import errno
import itertools
import os
import threading

import numpy as np
import pytest
from lazy_device import eventually
from support import flip, random_array, threads_named

from pager.formats._crc32c import crc32c_sectors
from pager.formats.frames import encode
from pager.formats.page import sector_tags
from pager.formats.schema import Field
from pager.memory import MallocResource, MmapResource
from pager.native import _core
from pager.native.abi import EXTENT, STRETCH, DecodingStruct, FileStruct, PackStruct
from pager.order.intervals import interval
from pager.order.view import View
from pager.plan.columns import Columns
from pager.plan.layout import Layout

SECTOR, SECTORS, SALT = 4096, 300, 2**32 - 100
BASE = 2**32 - 100 * SECTOR  # the data straddles 4 GiB in a sparse file
SUMS = BASE + SECTORS * SECTOR
DATA = random_array((SECTORS, SECTOR), np.uint8)
ACCESSES = [value for name, value in vars(_core).items() if name.startswith("ACCESS_")]
ACCESSES.remove(_core.ACCESS_REQUESTS)  # test_s3.py has that


class Rig:
    """A file with sums, and pumps that read it."""

    def __init__(self, path, gpu):
        self.path, self.gpu = path, gpu
        sums = np.frombuffer(crc32c_sectors(memoryview(DATA.ravel())), np.uint32)
        with open(path, "wb") as file:
            file.seek(BASE)
            file.write(DATA.tobytes() + (sums ^ sector_tags(SALT, 0, SECTORS)).tobytes())
        self.fd = os.open(path, os.O_RDONLY)
        try:
            self.direct_fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
        except OSError:
            self.direct_fd = os.dup(self.fd)
        self.mapping = MmapResource(path, BASE)
        self.native_path = ctypes.create_string_buffer(os.fsencode(path))
        self.pump = None

    @contextlib.contextmanager
    def running(self, readers=3, slice_sectors=4, ring_sectors=23, copies=2, extra_readers=5):
        ring, sums = MallocResource(ring_sectors * SECTOR), np.empty(50, np.uint32)
        self.targets = []
        self.pump = _core.Pump(
            self.gpu,
            readers,
            slice_sectors * SECTOR,
            2,
            min(3 * slice_sectors, ring_sectors // 2) * SECTOR,
            3 * slice_sectors * SECTOR,
            copies,
            ring.ptr,
            ring.nbytes,
            sums.ctypes.data,
            sums.ctypes.data,
            len(sums),
            ring.nbytes // 2,
            extra_readers=extra_readers,
        )
        try:
            yield self.pump
        finally:
            self.pump.stop()

    def submit(
        self,
        runs,
        access=_core.ACCESS_BUFFERED,
        target=None,
        fence=None,
        verify=True,
        fd=None,
        by_path=False,
    ):
        """Queues runs of sectors. Returns where they land, and what should land there."""
        files = FileStruct(
            access=access,
            fd=-1 if by_path else fd or self.fd,
            direct_fd=-1 if by_path else self.direct_fd,
            mapping=self.mapping.ptr - BASE,
            path=ctypes.addressof(self.native_path) if by_path else 0,
            nbytes=SUMS + 4 * SECTORS,
        )
        extents = [[0, BASE + at * SECTOR, n * SECTOR, SUMS + 4 * at, SALT + at] for at, n in runs]
        expected = b"".join(DATA[at : at + n].tobytes() for at, n in runs)
        if target is None:  # from malloc, so that AddressSanitizer knows its bounds
            target = np.zeros(len(expected), np.uint8)
        fence = fence or _core.Fence(self.gpu)
        self.targets.append((target, fence))
        self.pump.submit(
            files,
            np.array(extents, np.int64),
            b"",
            target.ctypes.data,
            target.nbytes,
            verify,
            fence,
        )
        return target, expected

    def submit_decoding(self):
        """Queues a job that decodes 1000 sevens. Returns where they land."""
        words, marks, _ = encode(np.full(1000, 7))
        slot = np.zeros(3 * SECTOR // 8, np.int64)
        stretch = STRETCH.array(
            (),
            source=words.ctypes.data,
            marks=marks.ctypes.data,
            stop=8000,
            nbytes=8000,
            lane_bytes=8,
        )
        decoding = DecodingStruct(
            stretches=stretch.ctypes.data, count=1, frames=1, origin=2 * SECTOR
        )
        fence, pack = _core.Fence(self.gpu), PackStruct(nbytes=SECTOR, decoding=decoding)
        self.targets.append((words, marks, slot, stretch, fence))
        self.pump.submit(b"", b"", pack, slot.ctypes.data + 2 * SECTOR, SECTOR, True, fence)
        return slot[:1000]

    def fault(self):
        return self.pump.take(60_000)[0]


@pytest.fixture(params=["host", "lazy driver"])
def rig(request, tmp_path, driver):
    rig = Rig(tmp_path / "file", driver.table if request.param == "lazy driver" else None)
    yield rig
    os.close(rig.fd)
    os.close(rig.direct_fd)


staged_only = pytest.mark.parametrize("rig", ["lazy driver"], indirect=True)


@pytest.mark.parametrize(
    ("readers", "slice_sectors", "ring_sectors", "copies"),
    [(1, 1, 2, 1), (3, 4, 23, 2), (12, 1, 2000, 16), (8, 7, 14, 3), (4, 512, 1024, 3)],
)
def test_random_jobs_arrive_whole_and_in_order(rig, readers, slice_sectors, ring_sectors, copies):
    random = np.random.default_rng(readers)
    with rig.running(readers, slice_sectors, ring_sectors, copies):
        jobs = []
        for number in range(60):
            runs = [(random.integers(200), random.integers(90)) for _ in range(random.integers(5))]
            jobs.append(
                rig.submit(
                    runs, random.choice(ACCESSES), verify=number % 7 > 0, by_path=number % 3 == 0
                )
            )
        for target, expected in jobs:
            assert rig.fault() is None
            assert target.tobytes() == expected


@staged_only
def test_a_short_copy_while_readers_are_at_work_is_no_sign_of_a_busy_link(rig):
    second_has_begun, first_has_landed = threading.Event(), threading.Event()

    def fill(offset, nbytes, address):
        if offset:
            second_has_begun.set()
        assert (first_has_landed if offset else second_has_begun).wait(60)

    filler, target, fence = (fill, {}), np.zeros(2 * SECTOR, np.uint8), _core.Fence(rig.gpu)
    files = FileStruct(access=_core.ACCESS_REQUESTS, fd=-1, nbytes=2 * SECTOR, filler=id(filler))
    with rig.running() as pump:
        for at in (0, SECTOR):
            extent = EXTENT.array((), offset=at, nbytes=SECTOR)
            pump.submit(files, extent, b"", target.ctypes.data + at, SECTOR, False, fence)
        fault, *_, link_ns, starved_ns, _ = pump.take(60_000)
        first_has_landed.set()
        assert fault is None and link_ns == 0 < starved_ns
        fault, *_, link_ns, _, _ = pump.take(60_000)
        assert fault is None and link_ns > 0


@pytest.mark.parametrize("missing", [0, 1, -1])
def test_a_filler_may_return_its_bytes_if_they_are_as_many_as_were_asked_for(rig, missing):
    def fill(offset, nbytes, address):
        return DATA.ravel()[offset : offset + nbytes - missing]

    filler, target, fence = (fill, {}), np.zeros(2 * SECTOR, np.uint8), _core.Fence(rig.gpu)
    files = FileStruct(access=_core.ACCESS_REQUESTS, fd=-1, nbytes=DATA.nbytes, filler=id(filler))
    with rig.running() as pump:
        extent = EXTENT.array((), offset=SECTOR, nbytes=SECTOR)
        pump.submit(files, extent, b"", target.ctypes.data, SECTOR, False, fence)
        fault = pump.take(60_000).fault
    if missing:
        assert fault.kind == _core.FAULT_RAISED and isinstance(filler[1][SECTOR], ValueError)
    else:
        assert fault is None and np.array_equal(target[:SECTOR], DATA[1])
    assert not target[SECTOR:].any()


def test_o_direct_is_counted_and_falls_back_where_it_is_refused(rig):
    with rig.running() as pump:
        memory = MallocResource(11 * SECTOR).view(np.uint8)
        rig.submit([(95, 10)], _core.ACCESS_DIRECT, memory)
        assert pump.take(60_000)[:3] == (None, 10 * SECTOR, 10 * SECTOR)
        target, expected = rig.submit([(5, 10)], _core.ACCESS_DIRECT, memory[1:-4095])
        assert rig.fault() is None and target.tobytes() == expected


@pytest.mark.parametrize(
    ("access", "sectors", "are_needed"),
    [
        (_core.ACCESS_DIRECT, 1, True),
        (_core.ACCESS_DIRECT, 8, False),
        (_core.ACCESS_BUFFERED, 1, False),
    ],
)
def test_extra_readers_start_only_for_short_reads_from_the_disk(rig, access, sectors, are_needed):
    before = threads_named("pager-read")
    with rig.running(readers=1, slice_sectors=8, ring_sectors=200, extra_readers=2):
        runs = [(at, sectors) for at in range(0, 280, sectors + 1)]
        memory = MallocResource(len(runs) * sectors * SECTOR).view(np.uint8)
        target, expected = rig.submit(runs, access, memory)
        assert rig.fault() is None and target.tobytes() == expected
        assert len(threads_named("pager-read") - before) in ((2, 3) if are_needed else (1,))
    eventually(lambda: not threads_named("pager-read") - before)


@pytest.mark.parametrize("access", ACCESSES)
def test_each_fault_belongs_to_its_own_job(rig, access):
    flip(rig.path, BASE + 150 * SECTOR + 4095)
    with rig.running():
        for runs in ([(0, 150)], [(0, 9), (60, 200)], [(151, 40)], [(290, 30)], [(1, 1)]):
            rig.submit(runs, access, np.zeros(210 * SECTOR, np.uint8))
        faults = [rig.fault() for _ in range(5)]
    assert faults[0] is faults[2] is faults[4] is None
    assert (faults[1][0], faults[1][3]) == (_core.FAULT_CHECKSUM, BASE + 150 * SECTOR)
    assert faults[3][0] == _core.FAULT_SHORT


@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize("sector", [0, 1, 2, 3, 69, 70])
def test_a_long_copy_from_a_mapping_is_summed_on_its_way(rig, sector, shift):
    """Sectors go four at a time, if the target is aligned, and the last three singly."""
    memory = MallocResource(72 * SECTOR).view(np.uint8)[shift : shift + 71 * SECTOR]
    with rig.running(slice_sectors=512, ring_sectors=1024):
        target, expected = rig.submit([(0, 71)], _core.ACCESS_MAPPED, memory)
        assert rig.fault() is None and target.tobytes() == expected
        flip(rig.path, BASE + sector * SECTOR + 4095 - 9 * sector)
        rig.submit([(0, 71)], _core.ACCESS_MAPPED, memory)
        fault = rig.fault()
        assert (fault.kind, fault.offset) == (_core.FAULT_CHECKSUM, BASE + sector * SECTOR)


@pytest.mark.parametrize("access", ACCESSES)
def test_many_short_extents_arrive_and_each_is_checked(rig, access):
    random = np.random.default_rng(access)
    runs = [(random.integers(140), random.integers(1, 7)) for _ in range(200)]
    with rig.running(slice_sectors=150, ring_sectors=700) as pump:
        for verify in (True, False) * 3:  # enough for readers to try streaming
            target, expected = rig.submit(runs, access, verify=verify)
            assert pump.take(60_000)[:2] == (None, len(expected))
            assert target.tobytes() == expected
        flip(rig.path, BASE + 150 * SECTOR)
        rig.submit([*runs[:77], (148, 4), *runs[77:]], access)
        assert rig.fault()[:4:3] == (_core.FAULT_CHECKSUM, BASE + 150 * SECTOR)
        os.truncate(rig.path, SUMS + 4 * 100)  # the mapping gives zeros for the later sums
        rig.submit(runs, access)
        assert rig.fault()[0] == _core.FAULT_SHORT


def test_nothing_is_decoded_after_a_fault_until_a_cancel(rig):
    flip(rig.path, BASE)
    with rig.running() as pump:
        rig.submit([(0, 5)])
        early = rig.submit_decoding()
        assert (rig.fault()[0], rig.fault()[0]) == (_core.FAULT_CHECKSUM, _core.FAULT_CANCELLED)
        late = rig.submit_decoding()
        assert rig.fault()[0] == _core.FAULT_CANCELLED and not (early.any() or late.any())
        pump.cancel()
        again = rig.submit_decoding()
        assert rig.fault() is None and (again == 7).all()


@pytest.mark.parametrize("rig", ["host"], indirect=True)
def test_reading_goes_on_past_a_job_that_waits_to_decode(rig, tmp_path):
    paths, writers = [], []
    with rig.running(readers=2):
        for name in "ab":  # a reader waits in opening each, until it is opened for writing
            os.mkfifo(tmp_path / name)
            paths.append(ctypes.create_string_buffer(os.fsencode(tmp_path / name)))
            rig.native_path = paths[-1]
            rig.submit([(0, 1)], by_path=True)
            rig.submit_decoding()
        opener = threading.Thread(
            target=lambda: writers.append(os.open(tmp_path / "b", os.O_WRONLY))
        )
        opener.start()
        opener.join(20)
        overtaken = not opener.is_alive()
        writers.append(os.open(tmp_path / "a", os.O_WRONLY))
        opener.join()
    for fd in writers:
        os.close(fd)
    assert overtaken


def test_the_true_errno_is_kept(rig):
    with rig.running():
        rig.submit([(0, 30)], fd=1 << 20)
        assert rig.fault()[:2] == (_core.FAULT_OS, errno.EBADF)
        rig.path.unlink()
        rig.submit([(0, 30)], by_path=True)
        assert rig.fault()[:2] == (_core.FAULT_OS, errno.ENOENT)


def test_after_cancel_nothing_is_written_and_the_pump_goes_on(rig):
    with rig.running() as pump:
        for _ in range(20):
            targets = [rig.submit([(0, 200)])[0] for _ in range(4)]
            pump.cancel()
            for target in targets:
                target[:] = 0
            target, expected = rig.submit([(7, 100)])
            assert rig.fault() is None and target.tobytes() == expected
            assert not any(target.any() for target in targets)
        with pytest.raises(IndexError):
            pump.take(0)


def test_stopping_from_another_thread_wakes_the_taker(rig):
    with rig.running() as pump:
        for _ in range(50):
            rig.submit([(0, 250)])
        stopper = threading.Thread(target=pump.stop)
        stopper.start()
        with pytest.raises(IndexError):
            while True:
                pump.take(60_000)
        stopper.join()
        with pytest.raises(OSError, match="shutdown"):
            rig.submit([(0, 1)])


def test_bad_jobs_and_settings_are_refused(rig):
    with rig.running():
        for runs in ([(0, 3)], [(0, 1), (9, 2)], [(0, -1)], [(-(2**30), 1)]):
            with pytest.raises(ValueError, match="invalid"):
                rig.submit(runs, target=np.zeros(2 * SECTOR, np.uint8))
    for settings in ({"readers": 0}, {"readers": 65}, {"extra_readers": 62}, {"slice_sectors": 0}):
        with pytest.raises(ValueError, match="invalid"), rig.running(**settings):
            pass


def test_a_slot_is_refilled_only_after_the_gather_that_reads_it(rig):
    with rig.running():
        fence, batch = _core.Fence(rig.gpu), np.zeros(SECTOR, np.uint8)
        slot, _ = rig.submit([(0, 20)], fence=fence)
        assert rig.fault() is None
        layout = Layout.of(View.of(*interval(0, 20)), np.array([0]), np.array([[-1, 0]]))
        (column,) = Columns({"": Field("dense", batch.dtype, batch.shape)})
        native = layout.in_slot(slot.ctypes.data), column.native()
        _core.gather([(*native, 3, 1, 0, [])], [batch.ctypes.data], 0, (fence,))
        _, expected = rig.submit([(100, 20)], target=slot, fence=fence)
        assert rig.fault() is None
    assert batch.tobytes() == DATA[3].tobytes() and slot.tobytes() == expected


def test_a_fence_keeps_events_only_for_streams_with_work_left(driver):
    def gather_on_a_new_stream():
        streams.append(stream := ctypes.c_void_p())
        driver.cuStreamCreateWithPriority(ctypes.byref(stream), 0, 0)
        _core.gather([(*native, 3, 1, 0, [])], [batch.ctypes.data], stream.value, (fence,))
        return stream

    fence, batch, streams = _core.Fence(driver.table), np.zeros(SECTOR, np.uint8), []
    layout = Layout.of(View.of(*interval(0, 20)), np.array([0]), np.array([[-1, 0]]))
    (column,) = Columns({"": Field("dense", batch.dtype, batch.shape)})
    native = layout.in_slot(DATA.ctypes.data), column.native()
    before, slow = driver.count_live_objects(), gather_on_a_new_stream()
    for _ in range(50):
        driver.cuStreamSynchronize(gather_on_a_new_stream())
    assert driver.count_live_objects() - before - len(streams) == 2 and not fence.passed()
    driver.cuStreamSynchronize(slow)
    assert fence.passed()
    for stream in streams:
        driver.cuStreamDestroy(stream)


@staged_only
def test_a_failure_of_any_driver_call_is_reported_and_leaks_nothing(rig, driver):
    before = driver.count_live_objects()
    for nth in itertools.count():
        driver.fail_after(ctypes.c_long(nth))
        codes = []
        try:
            with rig.running():
                for target, expected in [rig.submit([(at, 30)]) for at in range(3)]:
                    if fault := rig.fault():
                        codes.append(fault[1] if fault[0] == _core.FAULT_DRIVER else fault)
                    else:
                        assert target.tobytes() == expected
        except _core.DriverFailure as failure:
            codes.append(failure.args[0])
        assert set(codes) == ({999} if driver.has_failed() else set())
        assert driver.count_live_objects() == before
        if not codes:
            break
    driver.fail_after(ctypes.c_long(-1))
    assert nth > 15
