"""Every struct that Python hands to the C extension, with the names that its members have there.

`FileStruct` mirrors `File`, and so on. The C headers explain the members. A pointer is a plain
address here, and whoever fills one in keeps its target alive. Each struct has empty `__slots__`, so
a misspelt member is an error. tests/native/test_abi.py holds all offsets to the C compiler's.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


class GpuStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("context", "checksum_kernel", "gather_kernel", "decode_kernel"),
        *_words("copy_kernel", "pick_kernel"),
        *_words(*(name for name, _ in _core.DRIVER_FUNCTIONS)),
    )


class FileStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("access", "fd", "direct_fd", "mapping", "path", "nbytes"),
        *_words("verified", "if_cached", "adapter", "filler", "pins"),
    )


class PinsStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("mapping", "on_gpu", "piece_bytes", "pieces", "states", "users", "closed")


class ExtentStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("file", "offset", "nbytes", "sums_offset", "tag")


class AdapterStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("kind", "modified_ns", "swap_bytes"),
        *_words("stride", "piece_bytes", "pieces", "offsets", "prefix"),
        *_words("chunk_bytes", "before", "after", "fill", "fill_bytes"),
        *_words("decoded"),
    )


class StretchStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("first_frame", "source", "in_slot", "target", "marks"),
        *_words("start", "stop", "nbytes", "lane_bytes", "file", "offset"),
    )


class DecodingStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("stretches", "count", "frames", "origin")


class DecodedFileStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("offsets", "stretches", "count", "bodies")


class TypeStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = tuple((name, ctypes.c_uint8) for name in ("family", "size", "fraction_bits", "bias"))


class ColumnStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("kind", "vector", "field", "width"),
        ("from_type", TypeStruct),
        ("to_type", TypeStruct),
        *_words("target", "nbytes", "items"),
    )


class LayoutStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("first", "shuffled"),
        ("key", ctypes.c_uint64),
        *_words("step", "span", "number_step"),
        *_words("runs", "pieces", "segments", "vectors", "repeats", "part_words"),
        *_words("indexed", "base", "tables", "item_index"),
        *_words("edges", "firsts", "numbers", "listed"),
    )


class PartsStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("parts", "strands", "strand_bytes", "stride", "top", "terms")


class TermStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("source", "divisor", "size", "target", "stride")


class PickColumnStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("vector", "width", "unit_bytes", "target")


class ListingStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = _words("numbers", "count", "stride", "size", "rows", "first", "list", "any_wrong")


class PickingStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("count", "rows", "origin", "first", "shuffled"),
        ("key", ctypes.c_uint64),
        *_words("segments", "segment_count", "vectors", "lowest", "highest"),
        *_words("scratch", "buckets", "blocks", "columns", "column_count", "pins", "pin_count"),
    )


class PackStruct(ctypes.Structure):
    """In a job, its columns follow it."""

    __slots__ = ()
    _fields_ = (
        ("layout", LayoutStruct),
        *_words("bodies", "bodies_stride", "nbytes"),
        ("decoding", DecodingStruct),
        ("picking", PickingStruct),
    )


class SideStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = [(name, ctypes.c_double) for name in ("start", "stop", "low", "high")]


class PictureStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("jpeg", "jpeg_bytes", "width", "height", "row", "flip"),
        ("across", SideStruct),
        ("down", SideStruct),
        *_words("pixels"),
    )


class CodecStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words(*_core.CODEC_FUNCTIONS, "extension_entry", "device", "threads", "options"),
        *_words("resize_kernel", "instance", "extension", "decoder", "stream", "event"),
    )


class CodecJobStruct(ctypes.Structure):
    __slots__ = ()
    _fields_ = (
        *_words("pictures", "count", "batch", "height", "width"),
        *_words("scratch", "scratch_bytes", "staging", "staging_bytes"),
    )


class StructArrays:
    """Many structs of one kind, as the last axis of an int64 array that NumPy can compute on.

    Each member's name gives its place on that axis, as in `extents[:, EXTENT.nbytes]`.
    """

    def __init__(self, struct: type[ctypes.Structure]) -> None:
        self._places = {name: getattr(struct, name).offset // 8 for name, *_ in struct._fields_}
        vars(self).update(self._places)

    def __getattr__(self, name: str) -> int:
        raise AttributeError(f"the struct has no member {name!r}")

    def array(self, shape: tuple[int, ...], **members: ArrayLike) -> NDArray[np.int64]:
        """Make structs in this shape. The members are broadcast to it, and all others are 0."""
        structs = np.zeros((*shape, len(self._places)), np.int64)
        for name, values in members.items():
            structs[..., self._places[name]] = values
        return structs


EXTENT = StructArrays(ExtentStruct)
STRETCH = StructArrays(StretchStruct)


def words_of(struct: ctypes.Structure) -> list[int]:
    """List the members of a struct that is to lie within a table of int64."""
    return [getattr(struct, name) for name, *_ in struct._fields_]
