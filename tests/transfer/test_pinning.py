"""The default transport pins cached files where that pays, and gives all of them back."""

import gc
import itertools
import os
import threading
import time

import numpy as np
import pytest
from lazy_device import eventually
from support import (
    checked_order,
    data_files,
    flip,
    mixed_sample,
    offset_of_row,
    order_of,
    random_array,
    rows_of,
    run_python,
    saved,
)

import pager
from pager import linux
from pager.transfer import pinning as policy
from pager.transfer import pins

ROWS = 20_000
DATA = {
    "x": random_array((ROWS, 64), np.float32),
    "y": np.arange(ROWS),
    "odd": random_array((ROWS, 3), np.uint8),
    "none": np.zeros((ROWS, 0), np.int16),
}
RANDOM = np.random.default_rng(0)
SUBSETS = {
    "all": slice(None),
    "range": slice(777, 18_001),
    "most, unsorted": RANDOM.permutation(ROWS)[: ROWS * 9 // 10],
    "thin": np.flatnonzero(RANDOM.random(ROWS) < 0.05),
    "thin, with repeats": RANDOM.integers(ROWS, size=ROWS // 4),
}


@pytest.fixture
def ds(path):
    for rows in (slice(12_000), slice(12_000, None)):
        ds = pager.write(path, rows_of(DATA, rows), mode="append", page_bytes="1500KiB")
    return ds


def loader_of(ds, **options):
    defaults = {"device": "cuda", "index": "i", "shuffle_bytes": "2MiB"}
    return pager.Loader(ds, 1500, **defaults | options)


@pytest.fixture
def unaided(monkeypatch):
    """A function that runs passes until the GPU reads one by itself, and returns their orders."""
    counts, real = [], pager.transfer.meter.Meter.arrived

    def arrived(self, since, jobs):
        counts.extend(outcome.read_bytes - outcome.pinned_bytes for *_, outcome in jobs)
        real(self, since, jobs)

    def run(loader, data=DATA):
        orders = []

        def one_pass():
            counts.clear()
            orders.append(checked_order(loader, data).tolist())
            return counts and not any(counts)

        eventually(one_pass)
        return orders

    monkeypatch.setattr(pager.transfer.meter.Meter, "arrived", arrived)
    return run


def pinned_now():
    return sum(file.pinned_bytes for file in pins.PINNER._files.values())


@pytest.mark.parametrize("subset", SUBSETS)
def test_every_pass_has_the_rows_and_the_order_of_the_cpu(ds, pinning, unaided, shuffle, subset):
    ds = ds.subset(SUBSETS[subset])
    with loader_of(ds, shuffle=shuffle) as loader:
        orders, on_cpu = unaided(loader), loader_of(ds, shuffle=shuffle, device="cpu")
        assert len(orders) > 1 and orders == [order_of(on_cpu) for _ in orders]
        assert 0 < loader.stats.pinned_bytes <= ds._source.storage()["stored_bytes"]
        assert "of files pinned" in str(loader.stats)
    assert loader.stats.pinned_bytes == pinned_now() == 0


@pytest.mark.parametrize("offset", [0, 1, 4, 4090])
@pytest.mark.parametrize("width", [1, 6, 100, 3000])
def test_arrays_in_place_at_any_alignment(tmp_path, pinning, unaided, shuffle, offset, width):
    values = random_array((min(3_000_000 // width, 30_000), width), np.uint8)
    (tmp_path / "a").write_bytes(bytes(offset) + values.tobytes())
    ds = pager.open(tmp_path / "a", dtype="u1", shape=width, offset=offset)
    with loader_of(ds, shuffle=shuffle) as loader:
        assert sorted(unaided(loader, {"data": values})[-1]) == list(range(len(values)))


def test_many_shards_and_many_fields(tmp_path, path, pinning, unaided, shuffle):
    for number, rows in enumerate(np.array_split(DATA["x"], 21)):
        saved(tmp_path, rows, f"{number}.npy")
    wide = {f"f{at}": random_array((5000, at + 1), np.uint16, at) for at in range(30)}
    sources = (pager.open(tmp_path / "*.npy"), {"data": DATA["x"]}), (pager.write(path, wide), wide)
    for ds, data in sources:
        with loader_of(ds, shuffle=shuffle, shuffle_bytes="1GiB") as loader:
            assert sorted(unaided(loader, data)[-1]) == list(range(len(ds)))


@pytest.mark.parametrize("compression", [None, "auto"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ragged_and_compressed_rows(path, pinning, unaided, shuffle, compression):
    data = mixed_sample(9000)
    ds = pager.write(path, data, page_bytes="600KiB", compression=compression)
    with loader_of(ds, shuffle=shuffle, shuffle_bytes="1GiB") as loader:
        assert sorted(unaided(loader, data)[-1]) == list(range(9000))


def test_nothing_is_pinned_for_a_first_pass(ds, pinning, shuffle):
    with loader_of(ds, shuffle=shuffle) as loader:
        checked_order(loader, DATA)
        assert not pins.PINNER._files


def test_a_slow_loop_pins_nothing(ds, pinning, monkeypatch, shuffle):
    monkeypatch.setattr(policy, "LEAST_SPEED", 500e6)
    monkeypatch.setattr(policy, "TRIAL_SECONDS", 0.05)
    with loader_of(ds, shuffle=shuffle) as loader:
        for _ in itertools.chain(loader, loader, loader):
            time.sleep(0.005)  # 80 MB/s at most
        assert not pins.PINNER._files


@pytest.mark.parametrize("transport", ["staged", "direct"])
def test_other_transports_pin_nothing(ds, pinning, transport):
    with loader_of(ds, transport=transport) as loader:
        assert len([*loader, *loader, *loader]) == 42 and not pins.PINNER._files


def test_data_beyond_half_of_the_ram_is_not_pinned(ds, pinning, monkeypatch, shuffle):
    with loader_of(ds, shuffle=shuffle) as loader:
        list(loader)
        monkeypatch.setattr(linux, "available_ram", lambda: 2 * ds.nbytes)
        assert len([*loader, *loader, *loader]) == 42 and not pins.PINNER._files


@pytest.mark.filterwarnings("error")
def test_a_refusal_is_silent(ds, pinning, monkeypatch, shuffle):
    tries = []

    def refuse(*arguments):
        tries.append(arguments)
        raise pager.DeviceError("refused")

    monkeypatch.setattr(pinning, "pin_piece", refuse)
    with loader_of(ds, shuffle=shuffle) as loader:
        eventually(lambda: len(checked_order(loader, DATA)) and len(tries) == 2)
        assert len(checked_order(loader, DATA)) == ROWS and loader.stats.pinned_bytes == 0
    assert len(tries) == 2  # one for each file


def test_the_pinner_rests_once_all_files_are_refused(ds, pinning, monkeypatch):
    def refuse(*arguments):
        raise pager.DeviceError("refused")

    def refusals_after_a_pass():
        list(loader)
        return [file.is_refused for file in pins.PINNER._files.copy().values()]

    monkeypatch.setattr(pinning, "pin_piece", refuse)
    with loader_of(ds) as loader:
        eventually(lambda: refusals_after_a_pass() == [True, True])
        calls = []
        monkeypatch.setattr(pins.PINNER, "call", lambda: calls.append(1))
        assert len(checked_order(loader, DATA)) == ROWS and not calls
        assert not any(file.wanted() for file in pins.PINNER._files.values())


def test_files_that_are_pinned_in_part(ds, pinning, monkeypatch, shuffle):
    real, numbers = pins.PinnedFile.pin, []

    def every_other(file, piece, device):
        numbers.append(piece)
        return piece % 2 and real(file, piece, device)

    monkeypatch.setattr(pins.PinnedFile, "pin", every_other)
    with loader_of(ds, shuffle=shuffle) as loader:
        eventually(lambda: len(checked_order(loader, DATA)) and loader.stats.pinned_bytes > 2 << 20)
        assert all(len(checked_order(loader, DATA)) == ROWS for _ in range(3))


def test_pins_go_under_pressure_and_come_back(ds, pinning, unaided, monkeypatch, shuffle):
    with loader_of(ds, shuffle=shuffle) as loader:
        unaided(loader)
        with monkeypatch.context() as patch:
            batches = iter(loader)
            first = next(batches)
            patch.setattr(linux, "available_ram", lambda: ds.nbytes)
            eventually(lambda: loader.stats.pinned_bytes == 0)  # while the loop is idle
            assert len(checked_order([first, *batches], DATA)) == ROWS
            assert len(checked_order(loader, DATA)) == ROWS and not pins.PINNER._files
        unaided(loader)


def test_pins_may_go_at_any_moment(ds, pinning, shuffle):
    stop, releases = threading.Event(), []

    def release():
        while not stop.wait(0.013):
            releases.append(pinned_now())
            pins.PINNER._release(lambda file: True)

    thread = threading.Thread(target=release)
    thread.start()
    try:
        with loader_of(ds, shuffle=shuffle) as loader:
            eventually(
                lambda: len(checked_order(loader, DATA)) == ROWS and np.count_nonzero(releases) > 15
            )
    finally:
        stop.set(), thread.join()


def test_readers_share_pins_until_the_last_one_goes(ds, path, pinning, unaided):
    first, second = loader_of(ds), loader_of(pager.open(path), shuffle=True)
    unaided(first), unaided(second)
    assert first.stats.pinned_bytes == second.stats.pinned_bytes == pinned_now()
    first.close()
    assert len(unaided(second)) == 1
    del second
    eventually(lambda: pinned_now() == 0)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("field", ["x", "y"])
def test_pinned_bytes_are_verified_on_every_read(ds, path, pinning, unaided, shuffle, field):
    file = data_files(path)[0]
    with loader_of(ds, shuffle=shuffle) as loader:
        unaided(loader)
        flip(file, file.read_bytes().index(DATA[field][5000:5004].tobytes()))
        with pytest.raises(pager.CorruptionError, match=f"{file.name}.*checksum"):
            for _ in range(3):
                checked_order(loader, DATA)


def test_the_gpu_picks_nothing_that_has_not_been_verified(ds, path, pinning):
    """The damage is in another rank's share for the first epochs."""
    options = {"shuffle": "full", "rank": 0, "world_size": 5000}
    plan = pager.Loader(ds, 2, index="i", device="cpu", **options)
    epochs = [np.array(order_of(plan)) for _ in range(300)]
    early = np.concatenate(epochs[:4])
    late, row = next(
        (epoch, row)
        for epoch, rows in enumerate(epochs)
        for row in rows
        if row < 12_000 and (abs(early - row) > 300).all()
    )
    file = data_files(path)[0]
    flip(file, offset_of_row(file, DATA, row))
    with pager.Loader(ds, 2, index="i", device="cuda", **options) as loader:
        checked_order(loader, DATA), checked_order(loader, DATA)
        eventually(lambda: loader.stats.pinned_bytes > ds.nbytes)
        for _ in range(20):
            loader.set_epoch(late)
            with pytest.raises(pager.CorruptionError, match="checksum"):
                checked_order(loader, DATA)


def test_an_array_that_is_rewritten_while_it_is_pinned(tmp_path, pinning, unaided, shuffle):
    file = saved(tmp_path, DATA["x"])
    with loader_of(pager.open(file), shuffle=shuffle) as loader:
        unaided(loader, {"data": DATA["x"]})
        os.utime(file, ns=(0, 1))
        with pytest.raises(pager.CorruptionError, match="changed"):
            for _ in range(5):
                list(loader)


@pytest.mark.gpu
@pytest.mark.parametrize("moment", ["pinning", "copies"])
def test_a_file_cut_short_is_an_error_and_never_a_signal(tmp_path, moment):
    code = """
        import os, sys, threading, time, numpy as np, pager
        from pager.devices.gpu import GpuDevice
        from pager.transfer import pinning, pins
        pins.PIECE_BYTES, pinning.LEAST_SPEED, pinning.TRIAL_SECONDS = 1 << 22, 0, 0
        data = {"x": np.arange(1 << 22).reshape(-1, 64), "y": np.arange(1 << 16)}
        real, errors = GpuDevice.pin_piece, 0
        for trial in range(24):
            path, shuffle = f"{sys.argv[1]}/{trial}", (False, True, "full")[trial % 3]
            if trial % 2:
                np.save(file := f"{path}.npy", data["x"])
                ds = pager.open(file)
            else:
                ds = pager.write(path, data, page_bytes="1MiB")
                file = ds._source.file(0).path
            cut = threading.Timer(trial * 1e-4, os.truncate, (file, trial * 4096))
            started = threading.Lock()

            def pin_piece(*arguments):
                if sys.argv[2] == "pinning" and started.acquire(False):
                    cut.start()
                    time.sleep(1e-3 * (trial % 4 == 0))
                return real(*arguments)

            GpuDevice.pin_piece = pin_piece
            options = {"shuffle": shuffle, "shuffle_bytes": "16MiB", "index": "i"}
            with pager.Loader(ds, 4096, **options) as loader:
                try:
                    for _ in range(3000):
                        if loader.stats.pinned_bytes >= ds.nbytes and started.acquire(False):
                            list(loader), list(loader), cut.start()
                        for batch in loader:
                            assert (next(iter(batch.values()))[:, 0] == 64 * batch["i"]).all()
                except pager.CorruptionError:
                    errors += 1
        print(errors)
    """
    assert run_python(code, tmp_path, moment).stdout.split() == ["24"]


@pytest.mark.gpu
def test_a_graph_can_be_captured_while_files_are_pinned_and_given_back(ds, monkeypatch):
    import cupy

    monkeypatch.setattr(pins, "PIECE_BYTES", 1 << 20)
    reader = policy.Pinning(pager.devices.open_device("cuda"), stats := pager.Stats(), 0, 0)
    reader.start_now()
    total, stream = cupy.zeros(1), cupy.cuda.Stream(non_blocking=True)
    total += 1
    gc.collect()  # as torch does, since unloading an earlier test's kernel would end the capture
    with stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        total += 1
        reader.pins_of(ds._source.file(0)).want(np.array([0]), np.array([2 << 20]))
        reader.hasten()
        eventually(lambda: stats.pinned_bytes == 2 << 20)
        reader.close()
        eventually(lambda: not pager.transfer.pins.PINNER._files)
        time.sleep(0.1)
        total += 1
        stream.end_capture().launch()
    stream.synchronize()
    assert total.item() == 3
