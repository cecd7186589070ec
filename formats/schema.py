"""Fields, and what it takes for two sets of them to fit together."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .brief import brief
from .errors import SchemaError

STRING_KINDS = ("text", "bytes")  # each is stored as a ragged field of uint8 is
RAGGED_KINDS = ("ragged", *STRING_KINDS)
KINDS = ("dense", "sparse", *RAGGED_KINDS)
COLUMN_CATEGORIES, TIME_DTYPE = "column_categories", "numpy_dtype"  # keys of attrs
SCALING = ("scale_factor", "add_offset")
# Attributes that say what the values stand for. Rows that differ in one cannot be joined.
MEANINGS = (*SCALING, "units", "calendar", "var_names", "columns")
OFFSET_DTYPE = np.dtype(np.int64)
_TIME_NAME = re.compile(r"(datetime|timedelta)64\[([1-9][0-9]{0,8})?([YMWDhm]|[munpfa]?s)\]")


@dataclasses.dataclass(frozen=True)
class Field:
    """What one field holds in each row. The shape of a ragged row starts with None."""

    kind: str
    dtype: np.dtype[Any]
    shape: tuple[Any, ...]
    categories: tuple[str, ...] | None = None
    attrs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        categories = brief(self.categories)
        if self.categories and "..." in categories:
            categories = f"<{len(self.categories):,}, from {brief(self.categories[0])}>"
        return (
            f"Field(kind={self.kind!r}, dtype={self.dtype!r}, shape={self.shape}, "
            f"categories={categories}, attrs={brief(self.attrs)})"
        )


Schema = Mapping[str, Field]


def string_field(kind: str) -> Field:
    """Make a field of "text" or of "bytes"."""
    return Field(kind, np.dtype(np.uint8), (None,))


class Vector(NamedTuple):
    """One of the flat arrays that hold a field."""

    role: str  # it has an entry for each of the "rows", the "offsets" between them, or the "items"
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of an entry

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def field_vectors(field: Field) -> tuple[Vector, ...]:
    if field.kind == "dense":
        return (Vector("rows", field.dtype, field.shape),)
    offsets = Vector("offsets", OFFSET_DTYPE, ())
    if field.kind in RAGGED_KINDS:
        return offsets, Vector("items", field.dtype, field.shape[1:])
    indices = np.dtype(np.int32 if field.shape[0] < 1 << 31 else np.int64)
    return offsets, Vector("items", indices, ()), Vector("items", field.dtype, ())


def stored_vectors(schema: Schema) -> list[Vector]:
    return [vector for name in stored_order(schema) for vector in field_vectors(schema[name])]


def row_bytes(field: Field) -> int:
    """What every row takes, apart from the items of a ragged or sparse one."""
    return field_vectors(field)[0].width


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
            alike = (field.kind, field.shape) == (want.kind, want.shape)
            raise SchemaError(
                f"field {name!r} of {subject} is {describe(field)}, but in {reference} it is "
                f"{describe(want)}{f'; cast it to {want.dtype} first' if alike else ''}"
            )


def with_longer_categories(first: Schema, second: Schema, conflict: str) -> dict[str, Field]:
    """Return the first fields, each with the longer list of categories that either schema has.

    Unless one list extends the other, `conflict` is raised, with the field's name for `{name}`.
    """

    def longer(name: str, old: Any, new: Any) -> Any:
        if any(a != b for a, b in zip(old or (), new or (), strict=False)):
            raise SchemaError(conflict.replace("{name}", repr(name)))
        return new if len(new or ()) > len(old or ()) else old

    fields = {}
    for name, field in first.items():
        attrs, more = field.attrs, column_categories(second[name])
        if stacked := column_categories(field):
            stacked = {key: longer(name, old, more.get(key)) for key, old in stacked.items()}
            attrs = attrs | {COLUMN_CATEGORIES: stacked}
        categories = longer(name, field.categories, second[name].categories)
        fields[name] = dataclasses.replace(field, categories=categories, attrs=attrs)
    return fields


def column_categories(field: Field) -> dict[str, list[str]]:
    """Of the columns of text that were stacked into it."""
    found = field.attrs.get(COLUMN_CATEGORIES)
    lists = found.items() if isinstance(found, dict) else ()
    return {k: v for k, v in lists if isinstance(v, list) and set(map(type, v)) <= {str}}


def coded_columns(field: Field) -> Iterator[tuple[int | None, Sequence[str]]]:
    """Yield the place of each column of codes, or None for all of the field, and its categories."""
    if field.categories is not None:
        yield None, field.categories
    names = field.attrs.get("columns")
    if isinstance(names, list) and field.shape == (len(names),):  # else vectors hide the places
        for name, categories in column_categories(field).items():
            if name in names:
                yield names.index(name), categories


def time_dtype(field: Field) -> np.dtype[Any] | None:
    """Return the dtype to view a field's integers as, if they are times or durations."""
    name = field.attrs.get(TIME_DTYPE)
    is_named = isinstance(name, str) and _TIME_NAME.fullmatch(name)
    return np.dtype(str(name)) if is_named and field.dtype == np.int64 else None


def type_name(field: Field) -> str:
    """Say in a word or two what a row holds, as in `float32[3, 4]` or `text`."""
    if field.kind in STRING_KINDS:
        return field.kind
    return f"{'sparse ' * (field.kind == 'sparse')}{field.dtype}{list(field.shape)}"


def describe(field: Field) -> str:
    if field.kind in STRING_KINDS:
        return field.kind
    kind = "" if field.kind == "dense" else f"{field.kind} "
    return f"{kind}{field.dtype} with rows of shape {field.shape}"
