"""The shards of llm.c: 256 int32 that start with a magic number, a version and a count; tokens."""

import struct

import numpy as np

from ..errors import CorruptionError, FormatError, check_size
from .arrays import InFile, Stamp, read_exactly
from .contents import Contents
from .members import array_members

HEADER_BYTES = 1024
_DTYPES = {(20240520, 1): "uint16", (20240801, 7): "uint32"}  # by magic number and version
MAGICS = tuple(struct.pack("<i", magic) for magic, _ in _DTYPES)


def dtype_of(head: bytes) -> str | None:
    """The dtype of the tokens, if a file that starts with these bytes is a shard."""
    return _DTYPES.get(struct.unpack_from("<2i", head)) if len(head) >= 8 else None


def open_llmc(path: str) -> Contents:
    with open(path, "rb") as file:
        if file.read(4) not in MAGICS:
            raise FormatError(f"{path}: it does not start with the magic number of an llm.c shard")
        head, stamp = read_exactly(file, 0, HEADER_BYTES), Stamp.of(file)
    magic, version, count = struct.unpack_from("<3i", head)
    if (name := dtype_of(head)) is None:
        raise FormatError(
            f"{path}: it has the magic number {magic} of an llm.c shard, but the unknown version "
            f"{version}; if you know its tokens' dtype, give dtype= and offset={HEADER_BYTES}"
        )
    if count < 0:
        raise CorruptionError(f"{path}: its header has the negative count of tokens {count}")
    dtype = np.dtype(name)
    contents = f"an llm.c shard of {count} tokens of {name}, as its header has it,"
    check_size(path, stamp.nbytes, HEADER_BYTES + count * dtype.itemsize, contents)
    tokens = InFile.packed(path, dtype, (count,), stamp, HEADER_BYTES)
    return Contents(path, array_members("", tokens), in_place=True)
