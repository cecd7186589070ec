"""Every kernel compiles, with or without a GPU, and gives the CPU's answer on one."""

import numpy as np
import pytest
from cuda.bindings import nvrtc
from support import ROOT, random_array

from pager.cuda.context import get_context
from pager.cuda.kernels import KERNELS, OPTIONS, kernel_source, load_kernel, native_gpu
from pager.formats._crc32c import crc32c_sectors
from pager.native import _core


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("name", [file.stem for file in (ROOT / "pager").rglob("*.cu")])
def test_it_compiles_without_a_warning(name, architecture):
    assert name in KERNELS
    _, program = nvrtc.nvrtcCreateProgram(kernel_source(name).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    cubin_bytes = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    assert (int(status), log.decode().strip("\0")) == (0, "") and cubin_bytes


@pytest.fixture
def cupy():
    """Without its pool, so that compute-sanitizer sees the true bounds of each array."""
    import cupy

    with cupy.cuda.using_allocator(None):
        yield cupy


@pytest.mark.gpu
@pytest.mark.parametrize("sectors", [1, 7, 31, 32, 33, 1000])
def test_checksum(cupy, sectors):
    data = random_array((sectors * 4096,), np.uint8, sectors)
    sums = cupy.zeros(sectors, np.uint32)
    arguments = (cupy.asarray(data), np.uint32(sectors), sums)
    load_kernel(get_context(), "checksum")((-(-sectors // 32),), (256,), arguments)
    assert sums.get().tobytes() == crc32c_sectors(memoryview(data))


@pytest.mark.gpu
@pytest.mark.parametrize("nbytes", [1, 3, 15, 16, 17, 4099, 16384, 16385, 100_001])
def test_gather_at_every_alignment(cupy, nbytes):
    shifts = [(source, target) for source in (0, 1, 4, 7, 8, 15) for target in (0, 1, 3, 4, 12, 15)]
    data = [random_array((shift + nbytes,), np.uint8, shift) for shift, _ in shifts]
    sources = [cupy.asarray(array) for array in data]
    targets = [cupy.asarray(np.full(shift + nbytes + 20, 0xAB, np.uint8)) for _, shift in shifts]
    _core.gather(
        [array.data.ptr + shift for array, (shift, _) in zip(sources, shifts, strict=True)],
        0,
        [array.data.ptr + shift for array, (_, shift) in zip(targets, shifts, strict=True)],
        0,
        [1] * len(shifts),
        nbytes,
        0,
        _core.Fence(native_gpu(get_context())),
    )
    for array, target, (_, shift) in zip(data, targets, shifts, strict=True):
        assert target.get().tobytes() == b"\xab" * shift + array[-nbytes:].tobytes() + b"\xab" * 20
