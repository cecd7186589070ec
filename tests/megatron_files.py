"""Writes Megatron's pairs of files, whole or with faults, where its own writer is not at hand."""

import struct

import numpy as np

DTYPES = ["uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16"]


def index_parts(documents, modes=False):
    """The parts of an index for a `Ragged`, by name.

    Every third document has two sequences, and every other empty one has none.
    """
    sizes, numbers = np.diff(documents.offsets), np.arange(len(documents))
    counts = np.where((sizes == 0) & (numbers % 2 == 0), 0, 1 + (numbers % 3 == 0))
    halves = np.where(counts == 2, sizes // 2, 0)
    lengths = np.column_stack([sizes - halves, halves])[np.arange(2) < counts[:, None]]
    return {
        "magic": b"MMIDIDX\0\0",
        "version": 1,
        "dtype": DTYPES.index(documents.values.dtype.name) + 1,
        "sequences": len(lengths),
        "edge count": len(documents) + 1,
        "lengths": lengths.astype(np.int32),
        "pointers": (lengths.cumsum() - lengths) * documents.values.itemsize,
        "edges": np.append(0, counts.cumsum()),
        "modes": np.ones(len(lengths) * modes, np.int8),
    }


def index_bytes(parts):
    values = list(parts.values())
    return struct.pack("<9sQBQQ", *values[:5]) + b"".join(array.tobytes() for array in values[5:])


def write_pair(prefix, documents, parts=None):
    """Returns the path of the index."""
    index = prefix.with_name(f"{prefix.name}.idx")
    index.write_bytes(index_bytes(parts or index_parts(documents)))
    index.with_suffix(".bin").write_bytes(documents.values.tobytes())
    return index
