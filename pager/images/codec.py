"""nvImageCodec: finds its libraries, and runs it in threads that have no need of the GIL."""

import ctypes
import functools
import importlib.util
import os
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..background import Helper, Task
from ..cuda.context import get_context
from ..cuda.kernels import load_kernel
from ..devices import Device
from ..errors import DeviceError, warn
from ..formats.errors import reason_of
from ..formats.index import Int64s
from ..formats.streams import align_up
from ..memory.resource import Allocation
from ..memory.views import address
from ..native import _core
from ..native.abi import CodecJobStruct, CodecStruct, PictureStruct
from ..sizes import MiB
from ..values import Ragged
from .boxes import Keys, choose_boxes
from .options import MAX_PIXELS, Images, shape_of

CODECS = 2  # one reads headers while the other waits for the GPU
CODEC_THREADS = 2  # of each, for the JPEGs that the hardware leaves to the host
SCRATCH_BYTES = 256 * MiB  # of each, unless a single picture needs more
STAGING_BYTES = 64 * MiB  # of each at most, for the files of the pictures in the scratch

# Colours are spread over their pixels as in Pillow. With fewer streams than threads, which an
# environment variable could otherwise bring about, nvImageCodec can hang on a single picture.
OPTIONS = ctypes.create_string_buffer(b":fancy_upsampling=1 :num_cuda_streams=%d" % CODEC_THREADS)
_LEAST_SIDE = 16  # decoders differ at the edges, and a narrower picture has little else
_PICTURE: np.dtype[Any] = np.dtype(PictureStruct)


class Backend(NamedTuple):
    """What decodes, and where."""

    extension: str  # of nvImageCodec
    device: int
    resize_kernel: int


def backend_of(device: Device) -> Backend:
    assert device.ordinal is not None
    kernel = load_kernel(get_context(device.ordinal), "resize")
    return Backend("nvjpeg", device.ordinal, kernel.ptr)


@functools.cache
def _functions(extension: str) -> dict[str, int]:
    """Load the library and one extension. Its Python would load all, and complain of some."""
    spec = importlib.util.find_spec("nvidia.nvimgcodec")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("nvImageCodec is not installed")
    folder = Path(spec.origin).parent
    library = ctypes.CDLL(str(folder / "libnvimgcodec.so.0"))
    functions = {name: library[f"nvimgcodec{name}"] for name in _core.CODEC_FUNCTIONS}
    (path,) = folder.glob(f"extensions/lib{extension}_ext.so*")
    functions["extension_entry"] = ctypes.CDLL(str(path)).nvimgcodecExtensionModuleEntry
    return {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in functions.items()}


def plain_jpegs(files: Ragged, images: Images, keys: Keys) -> NDArray[Any]:
    """Make a `Picture` of each file that a GPU decodes as Pillow does."""
    sizes: Int64s = np.empty((len(files), 2), np.int64)
    _core.jpeg_sizes(address(files.values), address(files.offsets), len(files), address(sizes))
    rows = np.flatnonzero((sizes.min(axis=1) >= _LEAST_SIDE) & (sizes.prod(axis=1) <= MAX_PIXELS))
    boxes = choose_boxes(images, sizes[rows], keys[rows])
    pictures: NDArray[np.void] = np.zeros(len(rows), _PICTURE)
    pictures["jpeg"] = address(files.values) + files.offsets[rows]
    pictures["jpeg_bytes"] = np.diff(files.offsets)[rows]
    pictures["width"], pictures["height"] = sizes[rows].T
    pictures["row"], pictures["flip"] = rows, boxes.flips
    for axis, side in enumerate((pictures["across"], pictures["down"])):
        side["start"], side["stop"] = boxes.starts[:, axis], boxes.stops[:, axis]
        side["low"], side["high"] = boxes.lows[:, axis], boxes.highs[:, axis]
    return pictures


class _Room(NamedTuple):
    """A codec's memory, as `CodecJob` in codec.h describes it."""

    scratch: Allocation = Allocation()
    scratch_bytes: int = 0
    staging: Allocation = Allocation()
    staging_bytes: int = 0

    @classmethod
    def allocate(cls, device: Device, scratch_bytes: int) -> Self:
        scratch, staging_bytes = device.allocate(scratch_bytes), min(scratch_bytes, STAGING_BYTES)
        try:
            return cls(scratch, scratch_bytes, device.allocate_pinned(staging_bytes), staging_bytes)
        except DeviceError:  # staging only saves time
            return cls(scratch, scratch_bytes)


class Codec:
    """One decoder of nvImageCodec, with a thread and with device memory for whole pictures."""

    def __init__(self, device: Device, backend: Backend) -> None:
        self._device = device
        self._struct = CodecStruct(
            **_functions(backend.extension),
            device=backend.device,
            threads=CODEC_THREADS,
            options=ctypes.addressof(OPTIONS),
            resize_kernel=backend.resize_kernel,
        )
        if status := _core.open_codec(device.native, ctypes.addressof(self._struct)):
            raise OSError(f"nvImageCodec 0.9 is needed, and this one gives the status {status}")
        self._lock = threading.Lock()  # a daemon thread may still be decoding at exit
        close = functools.partial(_close, os.getpid(), self._lock, device.native, self._struct)
        self._finalizer = weakref.finalize(self, device.retire, close)
        self._helper, self._is_wanted = Helper("pager-decode"), True
        self._room = _Room()

    def submit(
        self, pictures: NDArray[Any], files: Ragged, images: Images, target: Allocation, fence: Any
    ) -> Task:
        """Decode pictures, which lie in `files`, into their rows of the batch at `target`."""
        room, (height, width) = self._room_for(pictures), shape_of(images)
        job = CodecJobStruct(
            pictures=address(pictures),
            count=len(pictures),
            batch=target.ptr,
            height=height,
            width=width,
            scratch=room.scratch.ptr,
            scratch_bytes=room.scratch_bytes,
            staging=room.staging.ptr,
            staging_bytes=room.staging_bytes,
        )
        run = functools.partial(self._run, job, fence, (pictures, files, target, room))
        return self._helper.submit(run)

    def _run(self, job: CodecJobStruct, fence: Any, kept_alive: object) -> None:
        with self._lock:
            if not self._struct.decoder:
                raise SystemExit  # the interpreter is exiting, and this ends a thread quietly
            if self._is_wanted:
                _core.run_codec(ctypes.addressof(self._struct), ctypes.addressof(job), fence)

    def _room_for(self, pictures: NDArray[Any]) -> _Room:
        """Freeing device memory waits for the GPU, so the scratch grows in large steps."""
        sizes = 3 * pictures["width"] * pictures["height"] + _core.PIXELS_ALIGNMENT
        table_bytes = pictures.nbytes + _core.PIXELS_ALIGNMENT
        least = table_bytes + int(sizes.max(initial=0))
        wanted = max(min(table_bytes + int(sizes.sum()), SCRATCH_BYTES), least)
        if wanted > self._room.scratch_bytes:
            nbytes = align_up(max(min(2 * wanted, SCRATCH_BYTES), least), _core.PIXELS_ALIGNMENT)
            self._room = _Room.allocate(self._device, nbytes)
        return self._room

    def close(self) -> None:
        self._is_wanted = False
        self._helper.stop()
        self._finalizer()
        self._room = _Room()


def _close(owner: int, lock: threading.Lock, gpu: bytes | None, struct: CodecStruct) -> None:
    if os.getpid() == owner:
        with lock:
            _core.close_codec(gpu, ctypes.addressof(struct))


def open_codecs(device: Device) -> list[Codec]:
    """Return none for the CPU, and none with a warning where nvImageCodec cannot be had."""
    if device.ordinal is None:
        return []
    try:
        backend = backend_of(device)
        return [Codec(device, backend) for _ in range(CODECS)]
    except (ImportError, OSError, AttributeError, ValueError) as error:
        warn_of_pillow(reason_of(error))
        return []


def warn_of_pillow(reason: str) -> None:
    warn(
        f"Pillow decodes all pictures on the CPU, which is far slower than the GPU: {reason:.200}. "
        "Install what it takes with: pip install 'gpu-pager[images-cuda13]', or images-cuda12 "
        "beside cuda12"
    )
