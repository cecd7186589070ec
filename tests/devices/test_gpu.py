"""Ordering against the caller's CUDA streams, and GPU memory."""

import dataclasses
import gc
import pathlib
import re
import threading

import numpy as np
import pytest
from support import PAGE_ROWS, assert_same, checked_order, joined, random_array, sample

import pager
from pager.devices import gpu, open_device
from pager.devices.lending import lender_for
from pager.formats.dtypes import DTYPES
from pager.memory.views import device_view

pytestmark = pytest.mark.gpu

STALL = r"""
extern "C" __global__ void stall(long long cycles) {
    for (long long began = clock64(); clock64() - began < cycles;) {}
}"""


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def stall(cupy):
    """Keeps the current stream busy for about so many milliseconds."""
    kernel = cupy.RawKernel(STALL, "stall")
    kernel.compile()
    yield lambda milliseconds: kernel((1,), (1,), (np.int64(milliseconds * 2_000_000),))
    cupy.cuda.runtime.deviceSynchronize()


@pytest.fixture(params=["context events", "an older driver"])
def fence_kind(request, monkeypatch):
    from pager.cuda import kernels, queries

    context = pager.devices.open_device("cuda")._context
    kernels.native_gpu.cache_clear()
    with monkeypatch.context() as patch:  # CuPy must still seem to fit the driver afterwards
        if request.param == "an older driver":
            patch.setattr(queries, "driver_version", lambda: (12, 0))
        kernels.native_gpu(context)
    yield
    kernels.native_gpu.cache_clear()


def test_a_dropped_page_waits_for_kernels_on_any_stream(
    ds, data, transport, cupy, stall, fence_kind
):
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    result = cupy.zeros(5000, np.int64)
    cupy.cuda.runtime.deviceSynchronize()
    for number, page in enumerate(ds.pages(memory="150KiB", transport=transport)):
        with streams[number % 3]:
            stall(10)
            result[page.start : page.start + page.rows] = page["y"]
        del page
    cupy.cuda.runtime.deviceSynchronize()
    assert_same({"y": result}, {"y": data["y"]})


def test_batches_are_filled_in_order_on_each_current_stream(ds, data, transport, cupy, stall):
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    loader, copies = pager.Loader(ds, 200, memory="150KiB", transport=transport), []
    batches = iter(loader)
    for number in range(len(loader)):
        with streams[number % 3]:
            stall(10 if number % 3 == 0 else 0)
            copies.append({name: array.copy() for name, array in next(batches).items()})
    cupy.cuda.runtime.deviceSynchronize()
    assert_same(joined(copies), data)


@pytest.mark.parametrize(
    ("memory", "lanes"), [("600KiB", None), ("9MiB", None), (None, 4), (None, 8)]
)
def test_a_window_is_not_refilled_under_a_gather_that_waits_on_a_side_stream(
    mixed_ds, mixed, shuffle, memory, lanes, cupy, stall
):
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    options = {"shuffle": shuffle, "shuffle_bytes": "150KiB", "memory": memory, "index": "i"}
    loader, kept = pager.Loader(mixed_ds, 200, lanes=lanes, **options), []
    for _ in range(2):
        batches = iter(loader)
        for number in range(len(loader)):
            with streams[number % 3]:
                stall(10 if number % 3 == 0 else 0)
                kept.append(next(batches))
    cupy.cuda.runtime.deviceSynchronize()
    assert sorted(checked_order(kept, mixed)) == sorted([*range(3000)] * 2)


def test_a_dropped_jax_batch_is_reused_but_not_under_a_slow_kernel(ds, data, cupy, stall):
    loader = pager.Loader(ds.select("odd"), 20, framework="jax")
    side, result = cupy.cuda.Stream(non_blocking=True), cupy.zeros((5000, 3), np.uint8)
    result[:20] = result[20:40]  # compiles the copy
    cupy.cuda.runtime.deviceSynchronize()
    addresses = []
    for number, batch in enumerate(loader):
        addresses.append(batch["odd"].block_until_ready().unsafe_buffer_pointer())
        with side:
            stall(20 if number % 50 == 0 else 0)
            result[20 * number : 20 * number + 20] = device_view(
                addresses[-1], (20, 3), result.dtype, None, 0
            )
        if number % 50 == 49:
            side.synchronize()
    assert_same({"odd": result}, {"odd": data["odd"]})
    assert len(set(addresses)) < 150


def test_jax_batches_give_their_memory_back_when_the_loader_ends(ds, cupy):
    pool, loader = (
        cupy.get_default_memory_pool(),
        pager.Loader(ds.select("x"), 500, framework="jax"),
    )
    gc.collect()
    lender_for(open_device("cuda")).drain()
    before, batches = pool.used_bytes(), [b["x"].block_until_ready() for b in loader]
    assert pool.used_bytes() >= before + 5000 * 128
    del batches
    gc.collect()
    loader.close()
    assert pool.used_bytes() == before


def test_jax_waits_for_the_gather(ds, data, stall):
    batches = iter(pager.Loader(ds.select("odd"), 2500, framework="jax"))
    first = next(batches)["odd"] + 0
    with lender_for(open_device("cuda")).current():
        stall(100)
    assert_same(joined([{"odd": first}, {"odd": next(batches)["odd"] + 0}]), {"odd": data["odd"]})


def test_torch_batches_are_filled_on_torchs_current_stream(ds, data):
    import torch

    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in pager.Loader(ds, 300, framework="torch", memory="150KiB"):
            copies.append({name: tensor.clone() for name, tensor in batch.items()})
            for tensor in batch.values():
                torch.cuda._sleep(4_000_000)
                tensor.zero_()  # would spoil a later batch that was filled on another stream
    torch.cuda.synchronize()
    assert_same(joined(copies), data)


def test_taking_data_never_waits_for_the_callers_stream(ds, cupy, stall):
    batches, pages = iter(pager.Loader(ds, 100)), ds.pages()
    kept = [next(batches), next(pages)]
    stall(1000)
    kept += [next(batches) for _ in range(20)] + [next(pages).rows for _ in range(5)]
    assert not cupy.cuda.get_current_stream().done


@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool", "complex128", "float8_e4m3fn"])
def test_the_writer_waits_for_the_producers_stream(path, cupy, stall, name):
    array = random_array((500, 8), DTYPES[name])
    source = cupy.asarray(array.view(np.uint8))
    late = cupy.zeros_like(source)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True):
        stall(50)
        late[...] = source
        ds = pager.write(path, late.view(array.dtype)[:, ::2], page_bytes=1000)
    assert_same(ds[:], {"data": array[:, ::2]})


def test_a_graph_is_captured_while_readers_prefetch_and_are_dropped(path, shuffle):
    import torch

    data = sample(400_000)
    ds = pager.write(path, data, page_bytes="2MiB")
    options = {"shuffle": shuffle, "shuffle_bytes": "30MiB", "index": "i", "framework": "torch"}
    batches, doomed = iter(pager.Loader(ds, 1000, **options)), ds.pages()
    total, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    total += 1
    page = next(doomed)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    first = next(batches)
    with torch.cuda.stream(stream):
        graph.capture_begin()
        for _ in range(300):
            total += 1
        del page, doomed
        graph.capture_end()
    graph.replay()
    assert total.item() == 301
    assert len(np.unique(checked_order([first, *batches], data))) == 400_000


def test_a_batch_cannot_be_captured(ds, data, cupy):
    loader, stream = pager.Loader(ds, 100), cupy.cuda.Stream(non_blocking=True)
    with stream:
        batches = iter(loader)
        next(batches)
        stream.begin_capture()
        try:
            with pytest.raises(pager.DeviceError, match="being captured"):
                next(batches)
        finally:
            stream.end_capture()
    assert_same(joined(loader), data)


@pytest.mark.whole_gpu
def test_a_loader_gives_its_arena_and_its_keep_back(path, shuffle, cupy):
    ds = pager.write(path, np.arange(20_000_000), page_bytes="4MiB")

    def free_after_a_pass():
        options = {"shuffle": shuffle, "shuffle_bytes": "16MiB", "memory": "100MiB"}
        with pager.Loader(ds, 100_000, **options) as loader:
            assert sum(len(batch["data"]) for batch in loader) == len(ds)
            during = cupy.cuda.runtime.memGetInfo()[0]
        return during, cupy.cuda.runtime.memGetInfo()[0]

    gc.collect()
    (_, before), (during, after) = free_after_a_pass(), free_after_a_pass()
    assert after == before and 0 < before - during <= 102 << 20


@pytest.mark.whole_gpu
def test_gpu_memory_stays_within_the_budget_and_comes_back(path, cupy):
    ds = pager.write(path, np.arange(20_000_000), page_bytes="8MiB")
    assert sum(page.rows for page in ds.pages()) == len(ds)
    gc.collect()

    def free():
        return cupy.cuda.runtime.memGetInfo()[0]

    before = free()
    used = [before - free() for _ in ds.pages(memory="48MiB")]
    assert 32 << 20 < max(used) <= 48 << 20 and len(set(used[2:])) == 1
    assert free() == before


def test_a_gpu_without_virtual_memory(ds, data, monkeypatch):
    monkeypatch.setattr("pager.devices.gpu.growth_step", lambda context: None)
    pages = list(ds.pages())
    assert_same(joined(pages), data)
    assert_same(joined(pager.Loader(ds, 999)), data)


def test_a_page_larger_than_the_staging_ring_and_one_round_of_sums(path):
    data = {"data": np.arange(40_000_000)}
    assert_same(joined(pager.write(path, data, page_bytes="1GiB").pages()), data)


@pytest.mark.parametrize("transport", ["auto", "staged"])
def test_a_lone_reader_tries_streaming_from_the_mapping(path, transport, monkeypatch):
    tuning = dataclasses.replace(gpu.TUNING, readers=1, ring_bytes=32 << 20, trial_bytes=32 << 20)
    monkeypatch.setattr(gpu, "TUNING", tuning)
    data = {"data": np.arange(40_000_000)}
    ds = pager.write(path, data)
    assert_same(joined(list(ds.pages(transport=transport))), data)
    maps = pathlib.Path("/proc/self/smaps").read_text()
    mapped_kib = sum(map(int, re.findall(rf"{re.escape(str(path))}(?s:.*?)Rss: +(\d+)", maps)))
    assert (mapped_kib > 16 << 10) == (transport == "auto")


def test_a_limit_counts_the_steps_in_which_the_arena_grows(path):
    pages = pager.write(path, np.arange(2_000_000), page_bytes="1200KiB").pages(memory="5.9MiB")
    held = [next(pages) for _ in range(3)]  # a fourth fits 5.9 MiB, but would map 6
    with pytest.raises(pager.BudgetError):
        held.append(next(pages))


def test_neither_pages_nor_a_drop_in_another_thread_break_a_capture(ds, cupy):
    pages, doomed = ds.pages(memory="150KiB"), [next(ds.pages())]
    counter, stream = cupy.zeros(1, np.int64), cupy.cuda.Stream(non_blocking=True)
    counter += 1
    next(pages)
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        stream.begin_capture()
        counter += 1
        dropper = threading.Thread(target=doomed.clear)
        dropper.start()
        dropper.join()
        with pytest.raises(pager.DeviceError, match="being captured"):
            for _ in range(5):
                next(pages)
        stream.end_capture().launch()
        assert int(counter[0]) == 2
    assert next(pages).start == 2 * PAGE_ROWS
