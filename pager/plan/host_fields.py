"""Text and bytes fields. The host reads them as ragged bytes, and then makes Python's strings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..errors import CorruptionError
from ..formats.index import Int64s
from ..formats.schema import STRING_KINDS, Field, Schema
from ..values import InvalidString, Ragged, join_vectors
from .selection import Selection


def as_ragged(fields: Schema) -> dict[str, Field]:
    """Describe text and bytes fields as they are stored, and the others as they are."""
    return {
        name: dataclasses.replace(field, kind="ragged") if field.kind in STRING_KINDS else field
        for name, field in fields.items()
    }


def strings_of(
    selection: Selection, name: str, stored: Ragged, rows: Sequence[int] | Int64s
) -> list[Any]:
    """Make the values of a field from its stored bytes. `rows` are their rows in the selection."""
    field = selection.fields[name]
    try:
        strings: list[Any] = join_vectors(field.kind, field.shape, [stored.offsets, stored.values])
    except InvalidString as error:
        raise string_error(selection, name, int(rows[error.position]), error.problem) from None
    return strings


def string_error(selection: Selection, name: str, row: int, problem: str) -> CorruptionError:
    """Make the error for a row of the selection. It has the number of that row in the source."""
    source_row = selection.view.source_starts(row)
    return CorruptionError(f"{selection.source.path}: field {name!r}: row {source_row} {problem}")
