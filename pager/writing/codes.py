"""Finds codes in a batch that stand for none of their field's categories."""

import math
from collections.abc import Iterator

from ..formats.schema import Field, column_categories
from .intake import GivenField

_STEP_VALUES = 1 << 22  # are fetched at a time


def _coded_columns(field: Field) -> Iterator[tuple[int | None, int]]:
    """The place of each column of codes, or None for all of the field, and its count of them."""
    if field.categories is not None:
        yield None, len(field.categories)
    names = field.attrs.get("columns")
    if isinstance(names, list) and field.shape == (len(names),):  # else vectors hide the places
        for name, categories in column_categories(field).items():
            if name in names:
                yield names.index(name), len(categories)


def stray_code(given: GivenField, field: Field) -> tuple[float, int] | None:
    """A value that is neither a code nor -1, with the count of categories that it had to fit."""
    if not (columns := list(_coded_columns(field))):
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
