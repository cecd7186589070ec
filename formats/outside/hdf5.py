"""HDF5 files, `.h5ad` among them, through h5py."""

import contextlib
import dataclasses
import math
import os
from typing import Any

from numpy.typing import NDArray

from ..errors import CorruptionError
from .arrays import Array, Chunked, Place, Reader
from .contents import Contents, Member, damage, plain_attrs, require
from .tenx import add_counts
from .tree import MAX_DEPTH, Node, tree_contents

MAGIC = b"\x89HDF\r\n\x1a\n"
_BAND_BYTES = 1 << 22  # small chunks are read so much at a time
_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}


@dataclasses.dataclass(frozen=True, eq=False)
class _Contiguous(Array):
    dataset: Any

    def read(self, reader: Reader, start: int, stop: int) -> NDArray[Any]:
        return _read(self.path, self.dataset, slice(start, stop))


@dataclasses.dataclass(frozen=True, eq=False)
class _InChunks(Chunked):
    dataset: Any

    def decode(self, place: Place, out: NDArray[Any] | None) -> NDArray[Any]:
        return _read(self.path, self.dataset, self.bounds(place))


@dataclasses.dataclass(frozen=True)
class _Transposed:
    """Stands in for an h5py dataset, with the axes in reverse."""

    dataset: Any

    @property
    def dtype(self) -> Any:
        return self.dataset.dtype

    @property
    def shape(self) -> Any:
        return self.dataset.shape and self.dataset.shape[::-1]

    @property
    def chunks(self) -> Any:
        return self.dataset.chunks and self.dataset.chunks[::-1]

    def __getitem__(self, key: Any) -> Any:
        slices = key if isinstance(key, tuple) else (key,)
        slices = (*slices, *[slice(None)] * len(self.shape))[: len(self.shape)]
        values = self.dataset[slices[::-1]]
        return values.transpose(*reversed(range(len(slices))), *range(len(slices), values.ndim))


def _read(path: str, dataset: Any, key: Any) -> NDArray[Any]:
    with damage(path, CorruptionError):
        values: NDArray[Any] = dataset[key]
        return values


def _array(path: str, dataset: Any) -> Array:
    dtype, shape = dataset.dtype.base, (dataset.shape or ()) + dataset.dtype.shape
    # The chunks of a vector of strings or lists only point to those, which may be of any size.
    if not dataset.chunks or 0 in shape or (dtype.kind == "O" and len(shape) == 1):
        return _Contiguous(path, dtype, shape, dataset)
    chunks = dataset.chunks + dataset.dtype.shape
    band_bytes = chunks[0] * math.prod(shape[1:]) * (256 if dtype.hasobject else dtype.itemsize)
    if band_bytes < _BAND_BYTES:
        chunks = (chunks[0] * (_BAND_BYTES // max(band_bytes, 1)), *shape[1:])
    return _InChunks(path, dtype, shape, chunks, dataset)


def _problem(h5py: Any, dataset: Any) -> str | None:
    if dataset.is_virtual:  # HDF5 would give the fill value in their place
        folder = os.path.dirname(dataset.file.filename)
        for source in dataset.virtual_sources():
            if not os.path.exists(os.path.join(folder, source.file_name)):
                return f"it is virtual, and its source {source.file_name!r} is missing"
    for name, *_ in dataset.external or ():
        if not (os.path.exists(name) or "HDF5_EXTFILE_PREFIX" in os.environ):
            return f"its values lie in the file {name!r}, which is not found from this folder"
    plist = dataset.id.get_create_plist()
    for number in {plist.get_filter(at)[0] for at in range(plist.get_nfilters())}:
        if number not in _BUILT_IN_FILTERS and not h5py.h5z.filter_avail(number):
            with contextlib.suppress(ImportError):
                __import__("hdf5plugin")
            if not h5py.h5z.filter_avail(number):
                return f"it needs the HDF5 filter {number}; try: pip install hdf5plugin"
    return "it holds references" if h5py.check_ref_dtype(dataset.dtype) else None


def _attrs(item: Any) -> dict[str, Any]:
    attrs = {}
    for name in item.attrs:
        with contextlib.suppress(OSError, TypeError):  # of a type that h5py cannot read
            attrs[name] = item.attrs[name]
    return plain_attrs(attrs)


def _matlab_doubt(attrs: dict[str, Any], shape: tuple[int, ...], transpose: bool) -> str | None:
    if attrs.get("MATLAB_empty"):
        return "is an empty MATLAB array, and its values are only its sizes"
    if "MATLAB_object_decode" in attrs:
        return f"is a MATLAB {attrs.get('MATLAB_class')}, and its values only refer to the object"
    if "MATLAB_class" not in attrs or transpose or math.prod(shape) == 1:
        return None
    return (
        f"has the shape {shape[::-1]} in MATLAB, which stores axes in reverse, and {shape} here; "
        "transpose=True gives it MATLAB's rows"
    )


def _mark_placeholders(members: dict[str, Member]) -> None:
    """NetCDF keeps an array without values for each dimension that has no coordinates.

    One is a default member only where all members have the same count of rows.
    """
    lengths = {member.rows for member in members.values() if member.by_default} - {None}
    what = "is only NetCDF's placeholder for a dimension, and holds no data"
    for member in members.values():
        if str(member.attrs.get("NAME")).startswith(_PLACEHOLDER):
            member.doubt, member.why_not = (
                f"{what}; leave it out with fields=",
                f"{what}; it is left out",
            )
            member.by_default &= len(lengths) == 1


def _node(h5py: Any, path: str, item: Any, above: tuple[Any, ...], transpose: bool) -> Node:
    node = Node(path, _attrs(item))
    if isinstance(item, h5py.Dataset):
        try:
            node.array = _array(path, _Transposed(item) if transpose else item)
            node.problem = _problem(h5py, item)
            node.notes["enumeration"] = h5py.check_enum_dtype(item.dtype)
            node.notes["doubt"] = _matlab_doubt(node.attrs, node.array.shape, transpose)
        except (TypeError, ValueError) as error:
            node.problem = f"NumPy has no dtype for it: {error}"
        node.load = lambda: _read(path, item, ())
    elif item in above or len(above) > MAX_DEPTH:
        node.problem = "it holds itself, or lies too deep"
    elif isinstance(item, h5py.Group):
        for name in item:
            inner = f"{path}{'/' if above else ':'}{name}"
            link = item.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                child = Node(inner, problem=f"it is a link to the file {link.filename!r}")
            elif isinstance(link, h5py.SoftLink) and item.get(name) is None:
                child = Node(inner, problem=f"it is a link to {link.path!r}, which is absent")
            else:
                child = _node(h5py, inner, item[name], (*above, item), transpose)
            node.children[name] = child
    return node


def open_hdf5(path: str, *, transpose: bool = False) -> Contents:
    """Opens an HDF5 file.

    With `transpose`, each array has its axes in reverse, as MATLAB and Julia see them.
    """
    h5py = require("h5py", "hdf5", path)
    with contextlib.ExitStack() as resources, damage(f"{path}: the HDF5 file", CorruptionError):
        file = resources.enter_context(h5py.File(path, "r"))
        root = _node(h5py, path, file, (), transpose)
        contents = tree_contents(root, is_zarr=False)
        add_counts(root, contents.members)
        _mark_placeholders(contents.members)
        return dataclasses.replace(contents, resources=resources.pop_all())
