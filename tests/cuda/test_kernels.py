"""Every kernel compiles, with or without a GPU. test_gather.py has the gather's answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, random_array

from pager.cuda.context import Context, get_context
from pager.cuda.kernels import KERNELS, OPTIONS, kernel_source, load_kernel
from pager.formats._crc32c import crc32c_sectors
from pager.native._core import resize
from pager.native.abi import PictureStruct, SideStruct


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("name", [file.stem for file in (ROOT / "pager").rglob("*.cu")])
def test_it_compiles_without_a_warning(name, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    assert name in (*KERNELS.values(), "resize", "transpose")
    _, program = nvrtc.nvrtcCreateProgram(kernel_source(name).encode(), b"kernel.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    cubin_bytes = nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcDestroyProgram(program)
    assert (int(status), log.decode().strip("\0")) == (0, "") and cubin_bytes


@pytest.mark.gpu
def test_threads_that_start_together_get_one_kernel():
    context = Context(get_context().ordinal)  # for which nothing has been loaded
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(load_kernel, [context] * 4, ["checksum"] * 4)
    assert all(kernel is first for kernel in [*others, load_kernel(context, "checksum")])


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
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(
    ("size", "shape"), [((1, 1), (5, 3)), ((301, 64), (17, 33)), ((17, 23), (64, 64))]
)
def test_resize_gives_what_the_host_does(cupy, size, shape, flip):
    (width, height), box = size, (size[0] / 4, 0, *size)
    pixels = random_array((height, width, 4), np.uint8, width)
    on_gpu, batch = cupy.asarray(pixels[:, :, :3].copy()), cupy.zeros((2, 3, *shape), np.uint8)
    sides = SideStruct(box[0], width, 0, width), SideStruct(0, height, 0, height)
    picture = PictureStruct(0, 0, width, height, 1, flip, *sides, on_gpu.data.ptr)
    arguments = cupy.asarray(np.frombuffer(bytes(picture), np.uint8)), batch, *np.int32(shape)
    load_kernel(get_context(), "resize")((-(-shape[0] * shape[1] // 256),), (256,), arguments)
    want = np.frombuffer(resize(pixels.tobytes(), size, box, flip, shape), np.uint8)
    assert np.abs(batch[1].get().ravel().astype(int) - want).max() <= 1 and not batch[0].any()
