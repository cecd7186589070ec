"""A paging engine for data larger than GPU memory.

The public names are those in `__all__`, here and in `formats`, `memory`, `cuda` and `xgboost`. All
other modules are internal.
"""

from . import cuda, formats, memory
from .compose.joins import concat, zip
from .compose.mixes import Mix, mix
from .conversion import convert
from .dataset import Dataset
from .errors import BudgetError, CorruptionError, DeviceError, FormatError, PagerError, SchemaError
from .formats.schema import Field
from .loader import Loader
from .lookup import Lookup
from .opening import open
from .pages import Page, Pages
from .pitched import PitchedMatrix
from .stats import Stats
from .subtensors import Tad, tad, tad_cache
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
    "Lookup",
    "Mix",
    "Page",
    "PagerError",
    "Pages",
    "PitchedMatrix",
    "Ragged",
    "SchemaError",
    "Stats",
    "Tad",
    "Writer",
    "concat",
    "convert",
    "cuda",
    "formats",
    "memory",
    "mix",
    "open",
    "tad",
    "tad_cache",
    "write",
    "zip",
]


def __getattr__(name: str) -> object:
    """`pager.xgboost` imports XGBoost, so it waits for its first use."""
    if name != "xgboost":
        raise AttributeError(f"module 'pager' has no attribute {name!r}")
    return __import__("pager.xgboost").xgboost
