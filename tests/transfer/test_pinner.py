"""The pinner's thread outlasts interrupts, finalizers and shortages, and holds nothing idly."""

import errno
import threading
import time

import numpy as np
import pytest
from lazy_device import eventually

import pager
from pager.memory import pinned
from pager.transfer import pins


@pytest.fixture
def ds(path):
    return pager.write(path, np.arange(1 << 20).reshape(-1, 64))  # eight pieces


def pinned_lookup(ds):
    lookup = pager.Lookup(ds, device="cuda")
    eventually(lambda: lookup[[1]] and lookup.stats.pinned_bytes >= ds.nbytes)
    return lookup


def pinned_files():
    return [*pins.PINNER._files.values(), *pins.PINNER._closing]


def test_an_interrupted_close_is_finished_by_the_thread(ds, pinning):
    lookup = pinned_lookup(ds)
    (file,), interrupts = pinned_files(), [KeyboardInterrupt()]
    real, start = file._unpins[3], file.mapping.ptr

    def unpin():
        real()
        if interrupts:
            raise interrupts.pop()

    file._unpins[3] = unpin
    with pytest.raises(KeyboardInterrupt):
        lookup.close()
    eventually(lambda: not pinned_files())
    assert not [at for at in pinned._pinned if start <= at < start + ds.nbytes]


def test_a_finalizer_may_close_one_reader_while_another_joins(ds, tmp_path, pinning, monkeypatch):
    first, real = pinned_lookup(ds), pins.map_descriptor

    def map_descriptor(*arguments):
        time.sleep(5 * pins.WATCH_SECONDS)  # by now the thread waits for the lock that is held here
        first.close()
        return real(*arguments)

    monkeypatch.setattr(pins, "map_descriptor", map_descriptor)
    with pinned_lookup(pager.write(tmp_path / "other", np.arange(999))):
        eventually(lambda: len(pinned_files()) == 1)


def test_the_thread_outlasts_a_shortage_of_descriptors(ds, pinning, monkeypatch):
    failed, lookup = threading.Event(), pinned_lookup(ds)

    def fail():
        failed.set()
        raise OSError(errno.EMFILE, "too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(pins, "is_too_much_pinned", fail)
        assert failed.wait(10)
    del lookup
    eventually(lambda: not pinned_files())


def test_nothing_more_is_pinned_for_a_dropped_reader(ds, pinning, monkeypatch):
    lookups, pieces, real = [pager.Lookup(ds, device="cuda")], [], pinning.pin_piece
    returned = threading.Event()

    def pin_piece(*arguments):
        pieces.append(returned.wait(10))
        lookups.clear()
        return real(*arguments)

    monkeypatch.setattr(pinning, "pin_piece", pin_piece)
    lookups[0][[1]]
    returned.set()
    eventually(lambda: not pinned_files())
    assert 1 <= len(pieces) < 8


def test_a_picker_that_cannot_have_all_pieces_keeps_none(ds, pinning, monkeypatch):
    pieces, real = [], pinning.pin_piece

    def pin_piece(*arguments):
        pieces.append(arguments)
        if len(pieces) > 3:
            raise pager.DeviceError("refused")
        return real(*arguments)

    monkeypatch.setattr(pinning, "pin_piece", pin_piece)
    with pager.Lookup(ds, device="cuda") as lookup:
        eventually(lambda: lookup[[1]] and len(pieces) > 3 and not pinned_files())
        assert lookup.stats.pinned_bytes == 0 and lookup[[2]]["data"][0, 0] == 128
