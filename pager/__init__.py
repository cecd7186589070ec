"""A paging engine for data larger than GPU memory."""

from . import cuda, formats, memory
from .conversion import convert
from .dataset import Dataset
from .errors import BudgetError, CorruptionError, DeviceError, FormatError, PagerError, SchemaError
from .formats.schema import Field
from .loader import Loader
from .opening import open
from .pages import Page
from .values import Csr, Ragged
from .writer import Writer, write

__all__ = [
    "BudgetError",
    "CorruptionError",
    "Csr",
    "Dataset",
    "DeviceError",
    "Field",
    "FormatError",
    "Loader",
    "Page",
    "PagerError",
    "Ragged",
    "SchemaError",
    "Writer",
    "convert",
    "cuda",
    "formats",
    "memory",
    "open",
    "write",
]
