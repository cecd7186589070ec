"""A paging engine for data larger than GPU memory.

The public names are those in `__all__`, here and in `formats`, `memory`, `cuda`,
`transformers` and `xgboost`. So is `zip`, which `from pager import *` leaves out because it would
hide Python's own. All other modules are internal.
"""

import typing as _typing

from . import cuda, formats, memory
from .compose.joins import concat
from .compose.joins import zip as zip
from .compose.mixes import Mix, mix
from .conversion import convert
from .dataset import Dataset
from .errors import (
    BudgetError,
    CorruptionError,
    DecodeError,
    DeviceError,
    FormatError,
    PagerError,
    SchemaError,
)
from .formats.schema import Field
from .images.options import Images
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
    "DecodeError",
    "DeviceError",
    "Field",
    "FormatError",
    "Images",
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
]


if _typing.TYPE_CHECKING:  # or any misspelt name would pass
    from . import transformers as transformers
    from . import xgboost as xgboost
else:

    def __getattr__(name: str) -> object:
        """`pager.transformers` and `pager.xgboost` import large libraries, so each waits."""
        if name not in ("transformers", "xgboost"):
            raise AttributeError(f"module 'pager' has no attribute {name!r}")
        return getattr(__import__(f"pager.{name}"), name)
