"""Finds codes in a batch that stand for none of their field's categories."""

import math

from ..formats.schema import Field, coded_columns
from .intake import GivenField

_STEP_VALUES = 1 << 22  # are fetched at a time


def stray_code(given: GivenField, field: Field) -> tuple[float, int] | None:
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
