"""What a writer warns of in a batch: stray codes, missing strings, and an index that is lost."""

import math
from collections.abc import Container, Iterator

from ..formats.schema import Field, coded_columns
from .intake import GivenBatch, GivenField

_STEP_VALUES = 1 << 22  # are fetched at a time


def _stray_code(given: GivenField, field: Field) -> tuple[float, int] | None:
    """A value that is neither a code nor -1, with the count of categories that it had to fit."""
    if not (columns := [(place, len(texts)) for place, texts in coded_columns(field)]):
        return None
    first, end = (0, given.rows) if given.offsets is None else given.offsets[[0, -1]].tolist()
    step = max(_STEP_VALUES // max(math.prod(filter(None, field.shape)), 1), 1)
    for start in range(first, end, step):
        values = given.fetches[-1](start, min(start + step, end))
        for place, count in columns:
            codes = values if place is None else values[:, place]
            for code in codes[(codes >= count) | (codes < -1)][:1].tolist():
                return code, count
    return None


def doubts_about(
    batch: GivenBatch, fields: dict[str, Field], known: Container[str | None]
) -> Iterator[tuple[str | None, str]]:
    """Yields messages, each with the name of its field, or None for a table's index.

    Names that are `known` are not looked at again.
    """
    if batch.index_doubt and None not in known:
        yield None, f"the table's {batch.index_doubt}"
    for name, field in fields.items():
        if name in known:
            continue
        if found := _stray_code(batch.columns[name], field):
            message = (
                f"field {name!r} gets the code {found[0]}, which stands for none of its {found[1]} "
                'categories; -1 means missing, and pager.convert(..., mode="append") adds new texts'
            )
            yield name, message
        elif (row := batch.columns[name].first_missing) is not None:
            message = (
                f"field {name!r} has missing values, the first in row {row} of the batch; they are "
                "stored as empty ones"
            )
            yield name, message
