"""The chunks of a Zarr array in a local folder, with the usual codecs.

zarr decodes through one event loop, which caps all threads together. This calls the same codecs
from the calling thread, and leaves any array that it does not fully understand to zarr.
"""

import dataclasses
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import limits
from ..._crc32c import crc32c
from ...dtypes import as_bytes
from ...errors import CorruptionError
from ..arrays import Array, Chunked, InChunkFiles, Place, Witness
from ..contents import damage

_ABSENT = (1 << 64) - 1  # the offset and the length, in a shard's index
_KEPT_INDEXES = 1024
_MAX_GROWTH = 16  # of a chunk between two codecs, as when a filter widens its dtype


class _Checksum:
    def decode(self, raw: Any) -> Any:
        raw = memoryview(as_bytes(raw).data if isinstance(raw, np.ndarray) else raw)
        if len(raw) < 4 or crc32c(raw[:-4]) != int.from_bytes(raw[-4:], "little"):
            raise ValueError("it fails its checksum")
        return raw[:-4]


@dataclasses.dataclass(frozen=True)
class _Pipeline:
    codecs: tuple[Any, ...]  # in the order of decoding
    axes: tuple[int, ...]  # of the array, in the order in which they are stored
    big_endian: bool | None = None  # None: as the dtype has it

    @property
    def in_c_order(self) -> bool:
        return self.axes == tuple(sorted(self.axes))


@dataclasses.dataclass(frozen=True)
class _Shards:
    counts: tuple[int, ...]  # of chunks in a shard
    index_first: bool
    summed: bool


def _v3_pipeline(codecs: Any, ndim: int) -> _Pipeline | None:
    import numcodecs

    known = {"zstd": numcodecs.Zstd, "gzip": numcodecs.GZip, "blosc": numcodecs.Blosc}
    axes, big_endian, found = tuple(range(ndim)), False, []
    for codec in codecs:
        name, settings = codec["name"], codec.get("configuration") or {}
        if name == "transpose":
            axes = tuple(axes[at] for at in settings["order"])
        elif name == "bytes":
            big_endian = settings.get("endian") == "big"
        elif name == "crc32c" or name in known:
            found.append(known.get(name, _Checksum)())
        else:
            return None
    return _Pipeline(tuple(reversed(found)), axes, big_endian)


def _v3_layout(item: Any, document: Any) -> tuple[_Pipeline | None, _Shards | None]:
    codecs = document["codecs"]
    if document.get("storage_transformers"):
        return None, None
    if len(codecs) != 1 or codecs[0]["name"] != "sharding_indexed":
        return _v3_pipeline(codecs, item.ndim), None
    settings = codecs[0]["configuration"]
    index = _v3_pipeline(settings["index_codecs"], 0)
    names = [codec["name"] for codec in settings["index_codecs"]]
    if not index or index.big_endian or names not in (["bytes"], ["bytes", "crc32c"]):
        return None, None
    counts = tuple(outer // inner for outer, inner in zip(item.shards, item.chunks, strict=True))
    shards = _Shards(counts, settings.get("index_location") == "start", len(names) == 2)
    return _v3_pipeline(settings["codecs"], item.ndim), shards


def witness_of(folder: str, item: Any) -> Witness:
    return Witness(
        os.path.join(folder, ".zarray" if item.metadata.zarr_format == 2 else "zarr.json")
    )


def local_array(path: str, folder: str, item: Any, document: Any) -> Array | None:
    """An array that decodes its chunks itself, or None if zarr must.

    `item` is the open array, and `document` its metadata.
    """
    metadata, dtype, shards = item.metadata, np.dtype(item.dtype), None
    if metadata.zarr_format == 2:
        codecs = (metadata.compressor, *reversed(metadata.filters or ()))
        axes = tuple(range(item.ndim))[:: 1 if metadata.order == "C" else -1]
        pipeline: _Pipeline | None = _Pipeline(tuple(c for c in codecs if c is not None), axes)
        scheme = "", metadata.dimension_separator
    else:
        pipeline, shards = _v3_layout(item, document)
        keys = document["chunk_key_encoding"]
        separator = keys.get("configuration", {}).get("separator")
        if keys["name"] not in ("default", "v2") or not separator or dtype.names:
            return None
        scheme = f"c{separator}" * (keys["name"] == "default"), separator
    shape, chunks = tuple(item.shape), tuple(item.chunks)
    if pipeline is None or 0 in chunks or not 0 < dtype.itemsize <= limits.MAX_PIECE_BYTES:
        return None
    if pipeline.big_endian is not None:
        dtype = dtype if dtype.isnative and not pipeline.big_endian else _ordered(dtype, pipeline)
    fill = np.zeros((), dtype)
    if metadata.fill_value is not None:
        fill[()] = metadata.fill_value
    witness = witness_of(folder, item)
    before, separator = os.path.join(folder, scheme[0]), scheme[1]
    if not (pipeline.codecs or shards) and pipeline.in_c_order and chunks[1:] == shape[1:]:
        around = before, f"{separator}0" * (len(shape) - 1)
        return InChunkFiles(path, dtype, shape, chunks[0], around, fill.tobytes(), witness)
    return _LocalArray(
        path, dtype, shape, chunks, pipeline, shards, before, separator, fill.tobytes(), witness
    )


def _ordered(dtype: np.dtype[Any], pipeline: _Pipeline) -> np.dtype[Any]:
    return dtype.newbyteorder(">" if pipeline.big_endian else "<")


@dataclasses.dataclass(frozen=True, eq=False)
class _LocalArray(Chunked):
    pipeline: _Pipeline
    shards: _Shards | None
    before: str  # a file's place, in its path
    separator: str
    fill: bytes
    witness: Witness
    indexes: dict[Any, NDArray[Any]] = dataclasses.field(default_factory=dict)

    def check(self) -> None:
        self.witness.check()

    def decode(self, place: Place, out: NDArray[Any] | None) -> NDArray[Any]:
        counts = self.shards.counts if self.shards else (1,) * len(place)
        outer, inner = zip(*map(divmod, place, counts), strict=True)
        path = self.before + self.separator.join(map(str, outer))
        shape = tuple(part.stop - part.start for part in self.bounds(place))
        with damage(f"{path}: the chunk{f' at {inner}' if self.shards else ''}", CorruptionError):
            if (raw := self._fetch(path, inner)) is None:
                return np.broadcast_to(np.frombuffer(self.fill, self.dtype)[0], shape)
            return self._decoded(raw, shape, out)

    def _fetch(self, path: str, inner: Place) -> memoryview | None:
        try:
            fd = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            self.check()
            return None
        try:
            status = os.fstat(fd)
            offset, nbytes = 0, status.st_size
            if self.shards:
                offset, nbytes = self._index(path, fd, status, self.shards)[inner].tolist()
                if offset == nbytes == _ABSENT:
                    return None
            if offset + nbytes > status.st_size:
                raise ValueError(f"it ends at offset {offset + nbytes}, past the end of the file")
            raw, done = np.empty(nbytes, np.uint8).data, 0  # unlike bytes, this has huge pages
            while done < nbytes and (count := os.preadv(fd, [raw[done:]], offset + done)):
                done += count
            return raw[:done]
        finally:
            os.close(fd)

    def _index(self, path: str, fd: int, status: os.stat_result, shards: _Shards) -> NDArray[Any]:
        key = path, status.st_size, status.st_mtime_ns, status.st_ino
        if (index := self.indexes.get(key)) is None:
            nbytes = 16 * math.prod(shards.counts) + 4 * shards.summed
            if nbytes > status.st_size:
                raise ValueError(f"the shard is shorter than its index of {nbytes} bytes")
            raw = os.pread(fd, nbytes, 0 if shards.index_first else status.st_size - nbytes)
            index = np.frombuffer(_Checksum().decode(raw) if shards.summed else raw, "<u8")
            if len(self.indexes) >= min(_KEPT_INDEXES, (64 << 20) // nbytes):
                self.indexes.clear()
            index = self.indexes[key] = index.reshape(*shards.counts, 2)
        return index

    def _decoded(self, raw: Any, shape: Place, out: NDArray[Any] | None) -> NDArray[Any]:
        codecs, axes = self.pipeline.codecs, self.pipeline.axes
        size, expected = None, math.prod(self.chunks) * self.dtype.itemsize
        for at, codec in enumerate(codecs, 1):
            if (size := _stated_size(codec, raw)) and size > _MAX_GROWTH * expected + 4096:
                raise ValueError(f"it decodes to {size} bytes, and {expected} are expected")
            raw = codec.decode(raw) if at < len(codecs) else raw
        fits = out is not None and shape == self.chunks and out.dtype == self.dtype
        if out is not None and fits and size == out.nbytes and self.pipeline.in_c_order:
            codecs[-1].decode(raw, as_bytes(out))
            return out
        raw = codecs[-1].decode(raw) if codecs else raw
        flat = raw.ravel("A").view(np.uint8) if isinstance(raw, np.ndarray) else raw
        if len(flat) != expected:
            raise ValueError(f"it decodes to {len(flat)} bytes, and {expected} are expected")
        chunk = np.frombuffer(flat, self.dtype).reshape([self.chunks[axis] for axis in axes])
        return chunk.transpose(np.argsort(axes))[tuple(map(slice, shape))]


def _stated_size(codec: Any, raw: Any) -> int | None:
    """What the header says that a chunk decodes to. Decoding into a longer buffer is no error."""
    if (name := getattr(codec, "codec_id", None)) not in ("blosc", "zstd", "lz4"):
        return None
    head = bytes(raw[:18])[:18].ljust(18, b"\0")
    if name == "lz4":
        return int.from_bytes(head[:4], "little")
    if name == "blosc":
        if len(raw) < max(int.from_bytes(head[12:16], "little"), 16):  # Blosc would read on
            raise ValueError("it is cut short")
        return int.from_bytes(head[4:8], "little")
    if head[:4] == b"\x28\xb5\x2f\xfd":
        single, size = head[4] >> 5 & 1, 1 << (head[4] >> 6)
        at = 6 - single + (0, 1, 2, 4)[head[4] & 3]
        if size > 1 or single:
            return int.from_bytes(head[at : at + size], "little") + 256 * (size == 2)
    return None
