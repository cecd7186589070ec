"""Zarr arrays and groups, versions 2 and 3, in a folder, a zip file or any open store."""

import dataclasses
import json
import os
import re
import warnings
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import CorruptionError, FormatError
from ..arrays import Array, Chunked, Place, Witness
from ..contents import Contents, damage, plain_attrs, problem_of
from ..tree import MAX_DEPTH, Node, tree_contents
from .chunks import local_array, witness_of

METADATA = ("zarr.json", ".zarray", ".zgroup")
_PICKLED = "it has the pickle codec, and nothing is ever unpickled"


def is_zarr_object(source: object) -> bool:
    return type(source).__module__.startswith("zarr.") and hasattr(source, "store_path")


def is_zarr_folder(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in METADATA)


def zipped_root(path: str) -> str | None:
    """Where a zip file has its topmost array or group, if it has any."""
    with damage(f"{path}: the zip file", CorruptionError), zipfile.ZipFile(path) as archive:
        places = [name.rpartition("/") for name in archive.namelist()]
    return min((folder for folder, _, name in places if name in METADATA), key=len, default=None)


def local_path(item: Any) -> str | None:
    """The folder or zip file that holds an open array or group."""
    from zarr.storage import LocalStore, ZipStore

    if type(item.store) is LocalStore:
        return os.path.abspath(os.path.join(str(item.store.root), str(item.path)))
    return os.path.abspath(item.store.path) if type(item.store) is ZipStore else None


@dataclasses.dataclass(frozen=True, eq=False)
class _AnyArray(Chunked):
    """An array whose chunks zarr itself fetches and decodes."""

    arrays: dict[int, Any]  # by process, which must not share a zip file's position with another
    witness: Witness | None

    @property
    def is_remote(self) -> bool:
        kind = type(next(iter(self.arrays.values())).store).__name__
        return kind not in ("LocalStore", "ZipStore", "MemoryStore")

    def check(self) -> None:
        if self.witness:
            self.witness.check()

    def decode(self, place: Place, out: NDArray[Any] | None) -> NDArray[Any]:
        try:
            with damage(f"{self.path}: chunk {place}", CorruptionError):
                chunk = np.asarray(self._own()[self.bounds(place)])
        except CorruptionError:
            self._forget(place)
            raise
        self.check()
        is_exported = chunk.dtype.kind == "u" != self.dtype.kind  # as integers; see tree.py
        return chunk.view(self.dtype) if is_exported else chunk

    def _forget(self, place: Place) -> None:
        """Drops the store's copy of a chunk, if it keeps copies of what it has fetched."""
        if forget := getattr((array := self._own()).store, "forget", None):
            sizes = zip(place, self.chunks, array.shards or self.chunks, strict=True)
            key = array.metadata.encode_chunk_key(tuple(at * a // b for at, a, b in sizes))
            forget(f"{array.path}/{key}".lstrip("/"))

    def _own(self) -> Any:
        import zarr

        if (array := self.arrays.get(os.getpid())) is None:
            array = next(iter(self.arrays.values()))
            if type(array.store) is zarr.storage.ZipStore and array.store.read_only:
                store = _open_zip(array.store.path)
                array = zarr.open_array(store, path=array.path, mode="r")
            array = self.arrays.setdefault(os.getpid(), array)
        return array


def _open_zip(path: str) -> Any:
    from zarr.core.sync import sync
    from zarr.storage import ZipStore

    return sync(ZipStore.open(path, mode="r"))


def _unpickles(document: Any) -> bool:
    if isinstance(document, dict):
        names = str(document.get("id")), str(document.get("name"))
        inner = (value for key, value in document.items() if key != "attributes")
        return any("pickle" in name for name in names) or any(map(_unpickles, inner))
    return isinstance(document, list | tuple) and any(map(_unpickles, document))


def _array_node(path: str, item: Any) -> Node:
    from zarr.storage import LocalStore

    document = item.metadata.to_dict()
    if _unpickles(document):
        return Node(path, problem=_PICKLED)
    if codec := _absent_codec(document):
        return Node(path, problem=f"it needs the codec {codec!r}, which is not installed")
    try:
        chunks = tuple(max(size, 1) for size in item.chunks)
    except NotImplementedError:
        return Node(path, problem="its chunks are not all of one size")
    dtype, shape = np.dtype(item.dtype), tuple(item.shape)
    if dtype.name == "bfloat16" and "'big'" in str(document.get("codecs")):
        return Node(path, problem="it is big-endian bfloat16, which zarr cannot read")
    folder = local_path(item) if type(item.store) is LocalStore else None
    array: Array | None = None
    if folder and shape and not dtype.hasobject:
        array = local_array(path, folder, item, document)
    witness = witness_of(folder, item) if folder and not array else None
    array = array or _AnyArray(path, dtype, shape, chunks, {os.getpid(): item}, witness)
    node = Node(path, plain_attrs(item.attrs.asdict()), array, lambda: np.asarray(item[...]))
    if item.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in node.attrs:
        node.notes = plain_attrs({"fill_value": item.metadata.fill_value})  # xarray's _FillValue
    return node


def _absent_codec(document: Any) -> str | None:
    """The name of a codec of numcodecs that the array needs in vain.

    zarr would look for it only once a chunk is read.
    """
    from numcodecs.registry import codec_registry, entries

    for name in re.findall(r"'name': 'numcodecs\.(\w+)'", str(document.get("codecs"))):
        if name not in codec_registry and name not in entries:
            return str(name)
    return None


def _stored_document(store: Any, key: str) -> Any:
    from zarr.core.buffer import default_buffer_prototype
    from zarr.core.sync import sync

    for name in METADATA:
        if found := sync(store.get(f"{key}/{name}".lstrip("/"), default_buffer_prototype())):
            return json.loads(found.to_bytes())
    return None


def _open_node(path: str, store: Any, key: str, depth: int) -> Node | None:
    """Opens the array or group at `key`, if there is one.

    Each array is opened by itself, so that one that zarr refuses leaves the others usable.
    """
    import zarr
    from zarr.core.sync import sync

    with damage(f"{path}: the metadata", CorruptionError):
        if (document := _stored_document(store, key)) is None:
            return None
        is_array, version = "shape" in document, document.get("zarr_format")
    if _unpickles(document) and is_array:
        return Node(path, problem=_PICKLED)
    place = zarr.storage.StorePath(store, key)
    try:
        if is_array:
            return _node(path, zarr.Array.open(place) if version == 3 else _open_v2(place), depth)
        # Consolidated metadata is refused as a whole if zarr dislikes one member.
        consolidated = False if store.supports_listing else None
        item = zarr.Group(sync(zarr.AsyncGroup.open(place, version, consolidated)))
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        return Node(path, problem=f"zarr cannot open it: {error!s:.300}")
    return _node(path, item, depth)


def _open_v2(place: Any) -> Any:
    from zarr import Array, AsyncArray
    from zarr.core.sync import sync

    return Array(sync(AsyncArray.open(place, zarr_format=2)))


def _node(path: str, item: Any, depth: int) -> Node:
    from zarr.core.sync import sync

    async def names() -> list[str]:
        return sorted([name async for name in item.store.list_dir(item.path)])

    if hasattr(item, "shape"):
        return _array_node(path, item)
    if depth > MAX_DEPTH:
        return Node(path, problem="it lies too deep")
    node = Node(path, plain_attrs(item.attrs.asdict()))
    if item.metadata.consolidated_metadata is not None and not item.store.supports_listing:
        node.children = {n: _node(f"{path}/{n}", m, depth + 1) for n, m in sorted(item.members())}
        return node
    for name in sync(names()):
        if name and name not in (*METADATA, ".zattrs", ".zmetadata"):
            key = f"{item.path}/{name}".lstrip("/")
            if child := _open_member(f"{path}/{name}", item.store, key, depth + 1):
                node.children[name] = child
    return node


def _open_member(path: str, store: Any, key: str, depth: int) -> Node | None:
    """Opens a member of a group.

    What is wrong with its metadata is a problem of that member alone.
    """
    try:
        with damage(f"{path}: the metadata", CorruptionError):
            return _open_node(path, store, key, depth)
    except FormatError as error:
        return Node(path, problem=problem_of(error))


def zarr_name(item: Any) -> str:
    return local_path(item) or str(item.store_path)


def open_zarr(source: Any) -> Contents:
    """Opens Zarr from a path, a store, or an open array or group."""
    import zarr

    from .dtypes import register_dtypes

    register_dtypes()
    name = zarr_name(source) if is_zarr_object(source) else source
    with warnings.catch_warnings(), damage(f"{name}: the metadata", CorruptionError):
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrUserWarning)
        warnings.filterwarnings("ignore", category=zarr.errors.ZarrFutureWarning)
        if is_zarr_object(source):
            root: Node | None = _node(name, source, 0)
        elif isinstance(source, zarr.abc.store.Store):
            root = _open_node(str(source), source, "", 0)
        elif os.path.isdir(source):
            root = _open_node(source, zarr.storage.LocalStore(source, read_only=True), "", 0)
        else:
            key = zipped_root(source)
            root = None if key is None else _open_node(source, _open_zip(source), key, 0)
    if root is None:
        raise FormatError(f"{source}: this is no Zarr store: it has no {' or '.join(METADATA)}")
    with damage(root.path, CorruptionError):
        return tree_contents(root, is_zarr=True)
