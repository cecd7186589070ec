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
    index = table.index if hasattr(type(table), "iloc") else None
    levels = [] if index is None else [n for n in index.names if n is not None and n not in labels]
    for name, count in collections.Counter(map(str, [*levels, *labels])).items():
        if count > 1:
            raise ValueError(f"the table has {count} columns named {name!r}; rename them")
    columns = {str(level): table.index.get_level_values(level) for level in levels}
    return columns | {str(label): table[label] for label in labels}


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
