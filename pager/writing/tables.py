"""Tables of pandas, Polars and Arrow as a writer's batches, and their columns."""

import collections
import importlib.util
from typing import Any

from ..frameworks import imported
from .arrow_lists import is_arrow_lists
from .arrow_strings import is_arrow_nulls, string_kind

_POLARS_DTYPES = ("String", "Binary", "Categorical", "Enum", "Null", "List")  # not NumPy's


def is_table(data: object) -> bool:
    return hasattr(type(data), "columns")


def table_columns(table: Any) -> dict[str, Any]:
    """Give each column by its name, after those levels of a pandas index that have names."""
    labels = table.column_names if hasattr(type(table), "column_names") else list(table.columns)
    levels = index_columns(table)
    for name, count in collections.Counter(map(str, [*(n for n, _ in levels), *labels])).items():
        if count > 1:
            raise ValueError(f"the table has {count} columns named {name!r}; rename them")
    return dict(levels) | {str(label): table[label] for label in labels}


def _index_levels(table: Any) -> list[Any]:
    if not hasattr(type(table), "iloc"):
        return []
    return [table.index.get_level_values(at) for at in range(table.index.nlevels)]


def _repeats_its_column(level: Any, table: Any) -> bool:
    return bool(level.equals(table[level.name].to_frame(0).set_index(0).index))


def index_columns(table: Any) -> list[tuple[str, Any]]:
    """Give the levels of a pandas index that have names, except for those that repeat a column."""
    columns = []
    for level in (level for level in _index_levels(table) if level.name is not None):
        if level.name not in table.columns:
            columns.append((str(level.name), level))
        elif table[level.name].ndim == 1 and not _repeats_its_column(level, table):
            raise ValueError(
                f"the table has an index and a column named {level.name!r}, which differ; "
                "rename_axis() renames the index, and reset_index(drop=True) leaves it out"
            )
    return columns


def index_doubt(table: Any) -> str | None:
    """What to warn of, if a level of a pandas index that holds more than numbers is no column."""
    if any(level.name is None and level.dtype.kind not in "iu" for level in _index_levels(table)):
        return "index has no name and is left out; use reset_index()"
    return None


def through_arrow(value: Any) -> Any:
    """Give a column of strings or lists as Arrow's, if its library holds it so; else as it is."""
    if isinstance(value, imported("polars", "Series") or ()):
        if value.dtype.base_type().__name__ not in _POLARS_DTYPES:
            return value
        has_arrow = importlib.util.find_spec("pyarrow")  # which Polars does not depend on
        return value.to_arrow() if has_arrow else value.to_list()
    held = getattr(value, "array", value) if hasattr(type(value), "to_numpy") else None
    if not isinstance(held, imported("pandas.arrays", "ArrowExtensionArray") or ()):
        return value
    column = held.__arrow_array__()
    is_wanted = string_kind(column) or is_arrow_lists(column) or is_arrow_nulls(column)
    return column if is_wanted else value
