"""One field, made of one member or of several that are stacked."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import SchemaError
from ..formats.dtypes import is_float
from ..formats.outside.contents import Cells
from ..formats.schema import (
    COLUMN_CATEGORIES,
    MEANINGS,
    STRING_KINDS,
    TIME_DTYPE,
    Field,
    column_categories,
)
from .kinds import KINDS, spelled
from .options import Options, members_of
from .rendering import Renderer
from .survey import MemberSurvey


class FieldRecipe:
    """Makes one field of its members.

    With a `target`, its kind, dtype and shape are settled beforehand.
    """

    def __init__(
        self, name: str, choice: str | list[str], target: Field | None, options: Options
    ) -> None:
        self.name, self.stacked, self.target = name, not isinstance(choice, str), target
        self._is_like = name in (options.like or {})
        if kind := options.kinds.get(name):
            self._check_kind(kind)
        elif target and target.kind in STRING_KINDS and not self.stacked:
            kind = target.kind
        known: Mapping[str, Any] = {}
        if target:
            known = column_categories(target) if self.stacked else {str(choice): target.categories}
        self.columns = [
            MemberSurvey(
                part,
                options.max_categories,
                options.fill.get(part, options.fill.get(name, options.fill.get(None))),
                None if known.get(part) is None else tuple(known[part]),
                frozen=self._is_like,
                has_target=target is not None,
                field_name=name,
                kind=kind,
            )
            for part in members_of(choice)
        ]

    def _check_kind(self, kind: str) -> None:
        option = spelled(self.name, kind)
        if self.stacked and not KINDS[kind].stacks:
            raise ValueError(f"{option} names a field that fields= stacks, which is always dense")
        if self.target and not self.stacked and not KINDS[kind].describes(self.target):
            origin = "like=" if self._is_like else "the dataset"
            raise SchemaError(
                f"{option} conflicts with {origin}, in which that field is {self.target.kind} "
                f"{self.target.dtype}; first convert that dataset into a new one, with this option"
            )

    def layout(self) -> Field:
        """The field as it is known so far, without its categories."""
        fields = [column.field() for column in self.columns]
        own = self._stack(fields) if self.stacked else fields[0]
        if self.target is None:
            return own
        self._check_target(own, self.target)
        times = {
            k: self.target.attrs[k] for k in ("unit", TIME_DTYPE) if TIME_DTYPE in self.target.attrs
        }
        return dataclasses.replace(self.target, categories=None, attrs=own.attrs | times)

    def _check_target(self, own: Field, target: Field) -> None:
        if own.kind != target.kind and {own.kind, target.kind} & set(STRING_KINDS):
            raise SchemaError(
                f"field {self.name!r} is {own.kind} here, but {target.kind} in the dataset"
            )
        had = target.categories is not None or bool(column_categories(target))
        differing = [
            key
            for key in (*MEANINGS, COLUMN_CATEGORIES)
            if key in own.attrs and key in target.attrs and own.attrs[key] != target.attrs[key]
        ]
        if (any(c.is_text for c in self.columns) or bool(column_categories(own))) != had:
            ours, theirs = ("numbers", "text") if had else ("text", "numbers")
            raise SchemaError(f"field {self.name!r} has {ours} here, and {theirs} in the dataset")
        for key in differing[:1]:
            raise SchemaError(
                f"field {self.name!r} has {key}={own.attrs[key]!r:.80} here, but "
                f"{target.attrs[key]!r:.80} in the dataset"
            )
        may_differ = had or self._is_like or all(c.inferred or c.is_undecided for c in self.columns)
        by_gaps = np.float64 in (own.dtype, target.dtype) and is_float(own.dtype) != is_float(
            target.dtype
        )
        if own.dtype != target.dtype and not (may_differ or by_gaps):
            raise SchemaError(
                f"field {self.name!r} is {own.dtype} here, but {target.dtype} in the dataset; to "
                "cast it, give that dataset as like="
            )

    def _stack(self, fields: list[Field]) -> Field:
        for column, field in zip(self.columns, fields, strict=True):
            if (
                (field.kind != "dense" and not column.is_undecided)
                or len(field.shape) > 1
                or TIME_DTYPE in field.attrs
            ):
                raise SchemaError(
                    f"{column.name!r} cannot be stacked into field {self.name!r}: only numbers, "
                    "text and vectors of one length can"
                )
        try:
            dtype = functools.reduce(np.promote_types, (field.dtype for field in fields))
        except TypeError:
            dtype = np.dtype(np.float64)
        width = sum(math.prod(field.shape) for field in fields if field.kind == "dense")
        return Field("dense", dtype, (width,), attrs={"columns": [c.name for c in self.columns]})

    def field(self) -> Field:
        field = self.layout()
        if not self.stacked:
            return dataclasses.replace(field, categories=self.columns[0].categories)
        texts = {c.name: list(c.categories or ()) for c in self.columns if c.is_text}
        return dataclasses.replace(
            field, attrs=field.attrs | ({COLUMN_CATEGORIES: texts} if texts else {})
        )

    def render(self, cells: list[Cells], field: Field, path: str) -> Any:
        rounding = self._is_like
        if not self.stacked:
            return Renderer(self.columns[0], field, path, rounding).render(cells[0])
        shapes = [column.field().shape for column in self.columns]
        shapes = [(0,) if None in shape else shape for shape in shapes]  # no list has come yet
        if (sum(map(math.prod, shapes)),) != field.shape:
            raise SchemaError(f"{path}: its columns do not fill field {self.name!r}, {field.shape}")
        parts = [
            Renderer(column, Field("dense", field.dtype, shape), path, rounding).render(each)
            for column, each, shape in zip(self.columns, cells, shapes, strict=True)
        ]
        return np.concatenate([np.atleast_2d(part.T) for part in parts], dtype=field.dtype).T
