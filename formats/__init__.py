"""Bytes on disk to and from NumPy. This package needs nothing else in the project, and no CUDA."""

from .streams import AlignedReadStream, AlignedWriteStream, read_vec, write_vec

__all__ = ["AlignedReadStream", "AlignedWriteStream", "read_vec", "write_vec"]
