"""Long use, many files, and memory that runs out."""

import contextlib
import gc
import os
import resource

import numpy as np
import pytest
from support import assert_same, joined, run_python, saved

import pager


def footprint(device):
    gc.collect()
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * resource.getpagesize()
    with open("/proc/self/maps") as file:
        mappings = len(file.readlines())
    used = -__import__("cupy").cuda.runtime.memGetInfo()[0] if device == "cuda" else 0
    return (
        len(os.listdir("/proc/self/task")),
        len(os.listdir("/proc/self/fd")),
        resident,
        mappings,
        used,
    )


@pytest.mark.full
@pytest.mark.whole_gpu
def test_a_thousand_cycles_leave_nothing_behind(mixed_ds, tmp_path, device):
    import zarr

    x = mixed_ds.select("x")[:]["x"]
    zarr.create_array(tmp_path / "a.zarr", data=x, chunks=(100, 32))
    pager.convert(mixed_ds, tmp_path / "encoded", compression="auto")
    sources = [tmp_path / "mixed", tmp_path / "encoded", saved(tmp_path, x)] * 3 + [
        tmp_path / "a.zarr"
    ]
    ways = [{}, {"shuffle": True}, {"shuffle": "full"}, {"transport": "mmap"}, {"memory": "8MiB"}]

    def cycles(count):
        for number in range(count):
            ds, way = pager.open(sources[number % 10]), number % 7
            reader = (
                pager.Loader(ds, 64, device=device, **ways[way])
                if way < 5
                else ds.pages(device=device)
            )
            for _ in reader:
                break
            if number % 3:
                reader.close()

    cycles(140)
    before = footprint(device)
    cycles(1000)
    threads, descriptors, resident, mappings, on_gpu = np.subtract(footprint(device), before)
    assert threads <= 0 and descriptors <= 0 and mappings < 40
    assert resident < 16 << 20 and on_gpu < 8 << 20


@pytest.mark.full
def test_ten_thousand_shards_under_a_limit_of_256_open_files(tmp_path):
    code = """
        import resource, sys, numpy as np, pager
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        pager.store.disk.sync = lambda file: None
        pager.writing.datafiles.FILE_BYTES = 1
        shards = pager.open(f"{sys.argv[1]}/*.npy")
        converted = pager.convert(f"{sys.argv[1]}/*.npy", f"{sys.argv[1]}/ds", page_bytes=16)
        assert converted._source.storage()["files"] == shards._source.storage()["files"] == 10_000
        for ds in shards, converted:
            for options in {"shuffle": True}, {"shuffle": "full"}:
                loader = pager.Loader(ds, 5000, index="i", device="cpu", **options)
                assert sum((batch["data"] == batch["i"]).sum() for batch in loader) == 20_000
            assert ds[::-7]["data"].tolist() == list(range(20_000))[::-7]
        pages = converted.pages(device="cpu", transport="direct")
        print(sum(int(page["data"].sum()) for page in pages))
    """
    for number in range(10_000):
        saved(tmp_path, np.arange(2) + 2 * number, f"{number}.npy")
    assert int(run_python(code, tmp_path).stdout) == sum(range(20_000))


@pytest.fixture
def large(path):
    return pager.write(path, {"x": np.arange(32 << 20).reshape(-1, 128)})


def total(batches):
    return sum(int(batch["x"].sum()) for batch in batches)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"shuffle": True}, {"memory": "1GiB"}, {}, None], ids=str)
@pytest.mark.whole_gpu
def test_gpu_memory_running_out(large, options, request):
    import cupy

    reader = large.pages() if options is None else pager.Loader(large, 999, **options)
    expected, ballast = total(large.pages()), []
    request.addfinalizer(ballast.clear)
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    while (free := cupy.cuda.runtime.memGetInfo()[0]) > 24 << 20:
        ballast.append(pager.memory.CudaMallocResource(max(free // 2, 4 << 20)))
    with contextlib.suppress(pager.DeviceError):  # the driver can find more than it calls free
        for _ in range(1000):
            ballast.append(pager.memory.CudaMallocResource(32 << 20))
    with pytest.raises(pager.DeviceError, match=r"cannot allocate .* on GPU 0, which has .* free"):
        total(reader)
    with pytest.raises(pager.DeviceError, match="does not fit on GPU 0"):
        pager.PitchedMatrix.from_array(np.zeros((8192, 8192), np.uint8))
    ballast.clear()
    assert total(reader) == expected


@pytest.mark.gpu
def test_pinned_memory_running_out(ds, data, monkeypatch):
    loader = pager.Loader(ds, 999)
    with monkeypatch.context() as patch:
        patch.setattr(pager.devices.gpu, "_idle_rings", {})
        patch.setattr(pager.linux, "available_ram", lambda: 64 << 20)
        for use in (
            lambda: list(loader),
            ds.pages,
            lambda: pager.memory.CudaPinnedResource("1GiB"),
        ):
            with pytest.raises(pager.DeviceError, match=r"cannot pin .* half of the available RAM"):
                use()
    assert_same(joined(loader), data)


def test_host_memory_running_out(large, path):
    code = """
        import resource, sys, pager
        loader = pager.Loader(pager.open(sys.argv[1]), 999, shuffle=True, device="cpu")
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), usual[1]))
        try:
            list(loader)
        except MemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, usual)
        print(sum(len(batch["x"]) for batch in loader))
    """
    error, rows = run_python(code, path).stdout.splitlines()
    assert error.startswith("cannot allocate") and int(rows) == len(large)
