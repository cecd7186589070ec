"""Decoding runs ahead of the loop, and nothing that the loop does to a pass shows in the crops."""

import ctypes
import gc
import itertools
import os
import pathlib
import signal
import threading
import time

import numpy as np
import pytest
from lazy_device import eventually
from pictures import encoded, photo
from support import run_python, to_host

import pager
from pager.images import decoder, workers
from pager.loader import batcher
from pager.loader.pictures import BATCHES_AHEAD

IMAGES = pager.Images(12, crop="random", flip=True)


def loader_of(ds, batch_size=6, **options):
    return pager.Loader(ds, batch_size, decode={"image": IMAGES}, **{"device": "cpu"} | options)


def pictures(batches):
    """Each picture's bytes, after its path."""
    pairs = (zip(batch["path"], to_host(batch["image"]), strict=True) for batch in batches)
    return [(path, pixels.tobytes()) for path, pixels in itertools.chain(*pairs)]


def children():
    threads = pathlib.Path("/proc/self/task").iterdir()
    pids = {pid for thread in threads for pid in (thread / "children").read_text().split()}
    return {
        int(p) for p in pids if b"pager.images" in pathlib.Path(f"/proc/{p}/cmdline").read_bytes()
    }


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "steps": 12}], ids=["in order", "steps"])
def test_crops_depend_on_the_seed_the_epoch_and_the_place(album, decoding_device, options):
    loader = loader_of(album, device=decoding_device, **options)
    batches = iter(loader)
    first = pictures(itertools.islice(batches, 2))
    state = loader.state_dict()
    first, second = first + pictures(batches), pictures(loader)
    assert len({*first, *second}) == len(first) + len(second)
    loader.load_state_dict(state)
    assert pictures(loader) == first[12:]
    loader.set_epoch(0)
    next(iter(loader))  # which leaves the next batches of this epoch begun
    assert pictures(loader) == second
    assert not set(pictures(loader_of(album, device=decoding_device, seed=1, **options))) & set(
        first
    )


def test_other_ranks_and_batch_sizes_resume_with_the_same_crops(album):
    loader = loader_of(album, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest, resumed = loader.state_dict(), pictures(batches), []
    for rank in range(2):
        other = loader_of(album, 5, shuffle=True, rank=rank, world_size=2)
        other.load_state_dict(state)
        resumed += pictures(other)
    assert sorted(resumed) == sorted(rest)


def test_a_rank_with_a_batch_less_states_the_steps_that_it_has_had(album):
    def states(decode):
        options = {"rank": 1, "world_size": 2, "even_steps": False, "device": "cpu"}
        loader = pager.Loader(album.subset(slice(17)), 2, decode=decode, **options)
        return [loader.state_dict() for _ in loader] + [loader.state_dict()]

    assert states({"image": IMAGES}) == states(None)


def test_fields_of_a_row_are_cropped_alike(path, files):
    ds = pager.write(path, {"image": files, "mask": files})
    (batch,) = pager.Loader(ds, 50, decode={"image": IMAGES, "mask": IMAGES}, device="cpu")
    assert np.array_equal(batch["image"], batch["mask"])


def test_two_passes_at_once(album, decoding_device):
    loader = loader_of(album, device=decoding_device)
    want = pictures(loader), pictures(loader)
    loader.set_epoch(0)
    assert tuple(map(pictures, zip(*zip(loader, loader, strict=True), strict=True))) == want


def test_pillow_needs_no_gil_to_get_ahead(album):
    loader = loader_of(album)
    next(batches := iter(loader))
    begun = loader._batchers.main._begun
    assert [bool(each.decodings) for each in begun] == [True] * BATCHES_AHEAD + [False]
    canvas, usleep = begun[-2].decodings[0].canvas, ctypes.PyDLL(None).usleep  # it keeps the GIL
    rows = pager.memory.views.host_view(canvas.memory.ptr, (6, canvas.row_bytes), np.dtype("u1"), 0)
    for _ in range(3000):
        if all(any(row) for row in rows.tolist()):
            break
        usleep(10_000)
    ready = rows.tobytes()
    assert list(batches)[BATCHES_AHEAD - 1]["image"].tobytes() == ready


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": "full"}], ids=str)
def test_a_slow_gather_of_the_files_changes_nothing(path, files, monkeypatch, options):
    """Slots are short and few, so one that was given up too early would be filled again."""

    def late(calls, kept_alive):
        time.sleep(0.01)
        threads.extend([threading.current_thread()] * len(calls))
        real(calls, kept_alive)

    def epochs(loader):
        left = pictures(itertools.islice(loader, 2))
        return left + pictures(loader)

    paths = [str(row) for row in range(len(files))]
    ds = pager.write(path, {"image": files, "path": paths}, page_bytes="16KiB")
    options = options | {"shuffle_bytes": "40KiB"} if options.get("shuffle") is True else options
    threads, real = [], batcher._gather_each
    with monkeypatch.context() as patch:
        patch.setattr(batcher.Batcher, "begin", lambda self, *step: (self.batch(*step), dict))
        want = epochs(loader_of(ds, 3, **options))
    monkeypatch.setattr(batcher, "_gather_each", late)
    assert epochs(loader_of(ds, 3, **options)) == want
    assert threads and threading.current_thread() not in threads


def test_a_fault_that_lies_ahead_waits_for_its_batch(path, files):
    ds = pager.write(path, {"image": files}, page_bytes=1)
    (file,) = path.glob("*.pages")
    raw = bytearray(file.read_bytes())
    raw[raw.index(files[20]) + 700] ^= 1
    file.write_bytes(raw)
    batches = iter(loader_of(ds, 5))
    assert [len(next(batches)["image"]) for _ in range(4)] == [5] * 4
    with pytest.raises(pager.CorruptionError, match="checksum"):
        next(batches)


@pytest.mark.parametrize("where", [(workers.Worker, "take_verdict"), (decoder.Decoder, "_send")])
def test_ctrl_c_loses_no_batch(album, decoding_device, monkeypatch, where):
    real = getattr(*where)

    def interrupted(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    loader = loader_of(album, 10, device=decoding_device)
    want = pictures(loader)
    loader.set_epoch(0)
    got = pictures([next(batches := iter(loader))])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*where, interrupted)
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert got + pictures(loader) == want


def test_a_worker_that_is_killed_is_an_error_and_is_replaced(album):
    before, loader = children(), loader_of(album, 4)
    want = pictures(loader)
    (worker,) = children() - before
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(pager.PagerError, match="decodes pictures has ended with status -9"):
        list(loader)
    loader.set_epoch(0)
    assert pictures(loader) == want


@pytest.mark.parametrize("end", ["close", "drop"])
def test_nothing_outlives_the_loader(album, decoding_device, end):
    def running():
        names = [thread.name for thread in threading.enumerate()]
        links = [os.path.realpath(fd) for fd in pathlib.Path("/proc/self/fd").iterdir()]
        return children(), [
            each for each in names + links if "-decode" in each or "pictures" in each
        ]

    gc.collect()
    eventually(lambda: running() == (set(), []))
    loader = loader_of(album, 10, device=decoding_device)
    batch = next(iter(loader))
    want = pictures([batch])
    assert all(running())
    if end == "close":
        loader.close()
    else:
        del loader
    eventually(lambda: running() == (set(), []))
    assert pictures([batch]) == want


def test_a_batch_that_cannot_be_begun_spoils_no_other(album, decoding_device, monkeypatch):
    def short_of_memory(*arguments):
        monkeypatch.setattr(decoder.Decoder, "_send", real)
        raise MemoryError

    real, loader = decoder.Decoder._send, loader_of(album, 4, device=decoding_device)
    want = pictures(loader)
    loader.set_epoch(0)
    got = pictures([next(batches := iter(loader))])
    monkeypatch.setattr(decoder.Decoder, "_send", short_of_memory)
    with pytest.raises(MemoryError):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert got + pictures(loader) == want


@pytest.mark.full
def test_in_a_thread_that_outlives_the_main_one_without_standard_input(album, device):
    code = f"""if True:
        import os, threading, pager

        ds = pager.open({album._source.path!r})
        loader = pager.Loader(ds, 4, decode={{"image": pager.Images(8)}}, device={device!r})
        ds[:], os.close(0)
        batches = iter(loader)
        next(batches)

        def train():
            threading.main_thread().join()
            print(sum(len(batch["image"]) for batch in batches))

        threading.Thread(target=train).start()
    """
    assert run_python(code).stdout == "46\n"


@pytest.mark.gpu
def test_a_loader_can_be_closed_during_a_capture(album):
    torch = pytest.importorskip("torch")
    loader, graph = loader_of(album, device="cuda", framework="torch"), torch.cuda.CUDAGraph()
    last = list(loader)[-1]["image"]
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        total = last.sum()
        loader.close()
    graph.replay()
    assert total == last.sum()


@pytest.mark.gpu
def test_a_graph_can_be_captured_meanwhile(path):
    torch = pytest.importorskip("torch")
    files = [encoded(photo(500, 375, n), progressive=n % 2) for n in range(4)] * 300
    loader = loader_of(pager.write(path, {"image": files}), 200, device="cuda", framework="torch")
    batches, graph = iter(loader), torch.cuda.CUDAGraph()
    first = next(batches)["image"]
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        total = first.sum()
        time.sleep(0.1)
    graph.replay()
    assert total == first.sum() and sum(len(batch["image"]) for batch in batches) == 1000


def test_a_batch_size_beyond_the_rows_takes_no_more_memory(album, decoding_device):
    whole = pictures(loader_of(album, 50, device=decoding_device))
    assert pictures(loader_of(album, 2**62, device=decoding_device)) == whole
