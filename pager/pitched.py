"""Matrices whose rows start on 128-byte boundaries, in any kind of memory."""

import os
from typing import Any, Self

import numpy as np

from .cuda.context import get_context
from .cuda.transpose import copy_matrix
from .devices import choose_gpu
from .errors import DeviceError
from .export.flat import save_vectors, vecs_format
from .formats.dtypes import DTYPES
from .formats.streams import align_up
from .memory import CudaManagedResource, CudaPinnedResource, MallocResource
from .memory.pointers import Pointer, describe_pointer
from .memory.views import address, device_view, host_view
from .opening import open
from .sizes import MiB, format_size
from .writing.arrays import Fetch, take_array
from .writing.dlpack import from_dlpack, gpu_of

_ALIGNMENT = 128
_HOST_BYTES, _UPLOAD_BYTES = 1 * MiB, 64 * MiB  # that are copied at a time

Shape = tuple[int, ...]


def _strided(
    ptr: int, shape: Shape, dtype: np.dtype[Any], pitch: int, owner: object, ordinal: int | None
) -> Any:
    nbytes = max(shape[0] - 1, 0) * pitch + shape[1] * dtype.itemsize if shape[0] else 0
    strides = pitch, dtype.itemsize
    if ordinal is None:
        raw = host_view(ptr, (nbytes,), np.dtype(np.uint8), owner)
        return np.ndarray(shape, dtype, raw, 0, strides) if nbytes else np.empty(shape, dtype)
    raw = device_view(ptr, (nbytes,), np.dtype(np.uint8), owner, ordinal)
    return type(raw)(shape, dtype, raw.data, strides)


def _pitch_for(columns: int, dtype: np.dtype[Any]) -> int:
    return int(align_up(max(columns * dtype.itemsize, 1), _ALIGNMENT))


def _empty_on_host(shape: Shape, dtype: np.dtype[Any], pinned: bool) -> Any:
    pitch = _pitch_for(shape[1], dtype)
    memory = (CudaPinnedResource if pinned else MallocResource)(shape[0] * pitch)
    return _strided(memory.ptr, shape, dtype, pitch, memory, None)


def _empty_on_gpu(shape: Shape, dtype: np.dtype[Any], managed: bool) -> Any:
    """On the current one. Plain memory comes from CuPy's pool, which is much quicker to reuse."""
    import cupy

    pitch, ordinal = _pitch_for(shape[1], dtype), cupy.cuda.runtime.getDevice()
    memory = (CudaManagedResource if managed else cupy.cuda.alloc)(shape[0] * pitch)
    if shape[0] and (used := shape[1] * dtype.itemsize) < pitch:
        stream = cupy.cuda.get_current_stream().ptr
        padding = memory.ptr + used, pitch, 0, pitch - used, shape[0]
        get_context(ordinal).call("cuMemsetD2D8Async", *padding, stream)
    return _strided(memory.ptr, shape, dtype, pitch, memory, ordinal)


def _fill(target: Any, fetch: Fetch, transpose: bool) -> None:
    """From blocks of the host's, each of which takes whole stretches of 128 bytes in every row."""
    on_host = isinstance(target, np.ndarray)
    rows, columns = target.T.shape if transpose else target.shape
    step = (_HOST_BYTES if on_host else _UPLOAD_BYTES) // max(columns * target.itemsize, 1)
    step = align_up(max(step, 1), _ALIGNMENT if transpose else 1)
    for start in range(0, rows if columns else 0, step):
        block = fetch(start, min(start + step, rows))
        part = target[:, start : start + step] if transpose else target[start : start + step]
        if on_host:
            part[...] = block.T if transpose else block
            continue
        import cupy

        raw = cupy.asarray(np.ascontiguousarray(block, target.dtype).view(np.uint8))
        block = cupy.ndarray(block.shape, target.dtype, raw.data)
        copy_matrix(part, block.T if transpose else block)


class PitchedMatrix:
    """A matrix whose rows start on 128-byte boundaries, `pitch` bytes apart, for your own kernels.

    `PitchedMatrix(array)` takes a NumPy or CuPy array that lies so already, without a copy.
    Copies on a GPU go on CuPy's current stream.
    """

    def __init__(self, array: Any) -> None:
        on_host = isinstance(array, np.ndarray)
        if not (on_host or type(array).__module__.startswith("cupy")):
            raise TypeError(f"a {type(array).__name__} is no NumPy or CuPy array; use from_array")
        self._array, self._ordinal = array.view(), None if on_host else array.device.id
        _check_matrix(array.shape)
        if DTYPES.get(array.dtype.name) != array.dtype:
            raise TypeError(f"a matrix cannot have the dtype {array.dtype}")
        least = _pitch_for(array.shape[1], array.dtype)
        self._pitch = int(array.strides[0] if array.size and len(array) > 1 else least)
        dense = array.shape[1] < 2 or array.strides[1] == array.itemsize
        if array.size and (
            (self.ptr | self._pitch) % _ALIGNMENT or self._pitch < least or not dense
        ):
            raise ValueError(
                f"an array at {self.ptr:#x} with the strides {array.strides} has no rows that lie "
                f"on {_ALIGNMENT}-byte boundaries; from_array makes a copy that has"
            )

    @classmethod
    def from_array(
        cls, array: Any, *, device: str = "auto", transpose: bool = False, managed: bool = False
    ) -> Self:
        """A copy of any framework's matrix, with zeros between the rows.

        `device` may also be "pinned", which is host memory that GPUs can reach.
        """
        array = array.array if isinstance(array, PitchedMatrix) else array
        _check_matrix(tuple(array.shape) if hasattr(array, "shape") else np.shape(array))
        return cls._made(*take_array("array", array), array, device, transpose, managed)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        transpose: bool = False,
        managed: bool = False,
    ) -> Self:
        """From a file in the fvecs layout: float32, unless it is named `.ivecs` or `.bvecs`."""
        format: Any = vecs_format(path)
        ds = open(path, format=format)
        field = ds.fields["data"]
        shape: Any = len(ds), *field.shape
        return cls._made(
            shape, field.dtype, lambda a, b: ds[a:b]["data"], None, device, transpose, managed
        )

    @classmethod
    def _made(
        cls,
        shape: Shape,
        dtype: np.dtype[Any],
        fetch: Fetch,
        array: Any,
        device: str,
        transpose: bool,
        managed: bool,
    ) -> Self:
        shape, pinned = shape[::-1] if transpose else shape, str(device) == "pinned"
        if pinned and managed:
            raise ValueError('memory cannot be both managed and on device="pinned"')
        ordinal = None if pinned else choose_gpu(device)
        if ordinal is None and not managed:
            _fill(target := _empty_on_host(shape, dtype, pinned), fetch, transpose)
            return cls(target)
        ordinal = get_context(ordinal).ordinal
        import cupy

        try:
            with cupy.cuda.Device(ordinal):
                target = _empty_on_gpu(shape, dtype, managed)
                if gpu_of(array) != ordinal:
                    _fill(target, fetch, transpose)
                elif isinstance(array, cupy.ndarray):
                    copy_matrix(target, array.T if transpose else array)
                else:
                    source = from_dlpack(array)
                    copy_matrix(target, source.T if transpose else source)
                    cupy.cuda.get_current_stream().synchronize()  # its owner may now reuse it
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceError(
                f"a matrix of {format_size(shape[0] * _pitch_for(shape[1], dtype))} does not fit "
                f"on GPU {ordinal}: {error}"
            ) from None
        return cls(target).to(device) if managed else cls(target)

    @property
    def array(self) -> Any:
        """A strided view that keeps the memory alive: CuPy's on a GPU, NumPy's on the CPU."""
        return self._array.view()

    @property
    def ptr(self) -> int:
        return address(self._array) if self._ordinal is None else int(self._array.data.ptr)

    @property
    def pitch(self) -> int:
        """In bytes."""
        return self._pitch

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._array.shape
        return rows, columns

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._array.dtype.name]

    @property
    def device(self) -> str:
        """That of `array` and `ptr`."""
        return "cpu" if self._ordinal is None else f"cuda:{self._ordinal}"

    @property
    def kind(self) -> str:
        """Of its memory, as the driver knows it: "host", "pinned", "device" or "managed"."""
        return self._pointer().kind

    def _pointer(self) -> Pointer:
        if not self._array.size:
            return Pointer("host" if self._ordinal is None else "device", self._ordinal)
        row_bytes = self.shape[1] * self.dtype.itemsize
        return describe_pointer(self.ptr, (len(self) - 1) * self._pitch + row_bytes)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        self._array[key] = values

    def __repr__(self) -> str:
        return (
            f"<PitchedMatrix of {self.dtype}{list(self.shape)}, pitch {self._pitch}, in "
            f"{self.kind} memory, for {self.device}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in the same kind of memory."""
        kind, values = self.kind, np.array(self.to("cpu").array)
        return _unpickled, (values, kind, self.device)

    def to(self, device: str) -> Self:
        """The same memory if that device reaches it, and otherwise a copy.

        All devices reach pinned and managed memory. Going to the CPU waits for the GPU.
        """
        pinned, pointer = str(device) == "pinned", self._pointer()
        ordinal = None if pinned else choose_gpu(device)
        if pointer.kind == "pinned" or (pointer.kind == "managed" and not pinned):
            ours = pointer.ordinal if self._ordinal is None else self._ordinal
            context = get_context(ours if ordinal is None else ordinal)
            ptr = pointer.on_host
            if ordinal is None:
                context.call("cuCtxSynchronize")
            elif pointer.kind == "pinned":
                ptr = int(context.call("cuMemHostGetDevicePointer", ptr, 0))
            if ordinal != self._ordinal:
                array = _strided(ptr, self.shape, self.dtype, self._pitch, self._array, ordinal)
                return type(self)(array)
        elif pinned or ordinal != self._ordinal:
            return self.from_array(self._array, device=device)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """In the layout that `load` reads. A file of that name is replaced once this is complete.

        Raises `FormatError` if the file's dtype would change a value.
        """
        array = self._array if self.kind == "device" else self.to("cpu").array
        _, _, fetch = take_array("array", array)
        step = max(_UPLOAD_BYTES // self._pitch, 1)
        save_vectors((fetch(row, row + step) for row in range(0, len(self), step)), path)


def _check_matrix(shape: Shape) -> None:
    if len(shape) != 2:
        raise ValueError(f"a matrix has two dimensions, not the shape {shape}")


def _unpickled(values: Any, kind: str, device: str) -> PitchedMatrix:
    place = "pinned" if kind == "pinned" else device
    return PitchedMatrix.from_array(values, device=place, managed=kind == "managed").to(device)
