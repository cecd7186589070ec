"""Fields, and what it takes for two sets of them to fit together."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import SchemaError


@dataclasses.dataclass(frozen=True)
class Field:
    """What one field holds in each row."""

    kind: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    categories: tuple[str, ...] | None = None
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)


Schema = Mapping[str, Field]


def row_bytes(field: Field) -> int:
    return math.prod(field.shape) * field.dtype.itemsize


def schema_row_bytes(schema: Schema) -> int:
    return sum(map(row_bytes, schema.values()))


def stored_order(schema: Schema) -> list[str]:
    """The order of the fields within a page.

    It is by name, so that writers who list the same fields differently make the same pages.
    """
    return sorted(schema)


def check_fits(schema: Schema, expected: Schema, subject: str, reference: str) -> None:
    """Raise `SchemaError` unless rows of `schema` can follow rows of `expected`."""
    if schema.keys() != expected.keys():
        raise SchemaError(
            f"{subject} has the fields {list(schema)}, but {reference} has {list(expected)}"
        )
    for name, field in schema.items():
        want = expected[name]
        if (field.kind, field.dtype, field.shape) != (want.kind, want.dtype, want.shape):
            remedy = f"; cast it to {want.dtype} first" if field.shape == want.shape else ""
            raise SchemaError(
                f"field {name!r} of {subject} is {field.dtype} with rows of shape {field.shape}, "
                f"but in {reference} it is {want.dtype} with rows of shape {want.shape}{remedy}"
            )
