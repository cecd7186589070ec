"""The `pager.cuda` queries, and the choice of a device when something is missing."""

import pytest
from support import run_python

import pager


def test_without_a_gpu_queries_answer_and_auto_is_the_cpu(ds, path):
    code = """
        import sys, warnings, numpy as np, pager, pytest
        from pager import cuda
        warnings.simplefilter("error")
        assert (cuda.device_count(), cuda.current_device(), cuda.total_memory()) == (0, None, 0)
        assert not (cuda.supports_pageable_memory() or cuda.supports_ats())
        assert not cuda.check_compute_capability() and cuda.runtime_version() is None
        assert cuda.driver_version() is None or cuda.driver_version() >= (12, 0)
        cuda.set_device(cuda.current_device())
        with pytest.raises(pager.DeviceError, match="no GPU 0"):
            cuda.set_device(0)

        ds = pager.open(sys.argv[1])
        for reader in (ds.pages(), iter(pager.Loader(ds, 1))):
            assert type(next(reader)["x"]) is np.ndarray
        loaders = pager.Loader(ds, 1, device="cuda"), pager.Loader(ds, 1, framework="cupy")
        for use in (
            lambda: ds.pages(device="cuda"),
            lambda: list(loaders[0]),
            lambda: list(loaders[1]),
            lambda: pager.memory.CudaMallocResource(1),
        ):
            with pytest.raises(pager.DeviceError, match=r"CuPy.*pip install .*cuda1[23]"):
                use()
        print("checked")
    """
    assert run_python(code, path, CUDA_VISIBLE_DEVICES="").stdout == "checked\n"


@pytest.mark.gpu
def test_with_a_gpu_but_no_cupy_auto_warns(ds, path):
    code = """
        import sys, pager, pytest
        sys.modules["cupy"] = None
        ds = pager.open(sys.argv[1])
        assert pager.cuda.total_memory() > 0 and pager.cuda.runtime_version() is None
        with pytest.warns(RuntimeWarning, match="pip install"):
            print(ds.pages().stats.device)
        with pytest.raises(pager.DeviceError, match="pip install"):
            ds.pages(device="cuda")
    """
    assert run_python(code, path).stdout == "cpu\n"


@pytest.mark.gpu
def test_queries_agree_with_cupy(ds):
    import cupy

    cuda, runtime = pager.cuda, cupy.cuda.runtime
    cuda.set_device(0)
    attributes = cupy.cuda.Device(0).attributes
    assert (cuda.device_count(), cuda.current_device()) == (runtime.getDeviceCount(), 0)
    assert cuda.total_memory() == runtime.memGetInfo()[1]
    assert cuda.supports_pageable_memory() == attributes["PageableMemoryAccess"]
    assert cuda.supports_ats() == attributes["PageableMemoryAccessUsesHostPageTables"]
    assert cuda.driver_version()[0] == runtime.driverGetVersion() // 1000
    assert cuda.runtime_version()[0] == runtime.runtimeGetVersion() // 1000
    assert cuda.check_compute_capability()
    assert ds.pages().stats.device == ds.pages(device="cuda:0").stats.device == "cuda:0"
    with pytest.raises(pager.DeviceError, match="no GPU 99"):
        ds.pages(device="cuda:99")
