"""A paging engine for data larger than GPU memory."""

from . import cuda, formats, memory
from .conversion import convert
from .dataset import Dataset, open
from .errors import BudgetError, CorruptionError, DeviceError, FormatError, PagerError, SchemaError
from .formats.schema import Field
from .loader import Loader
from .pages import Page
from .writer import Writer, write

__all__ = [
    "BudgetError",
    "CorruptionError",
    "Dataset",
    "DeviceError",
    "Field",
    "FormatError",
    "Loader",
    "Page",
    "PagerError",
    "SchemaError",
    "Writer",
    "convert",
    "cuda",
    "formats",
    "memory",
    "open",
    "write",
]
