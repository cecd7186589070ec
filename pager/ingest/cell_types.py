"""The type of a member's cells, and the type that holds those of two batches or files."""

import dataclasses
from typing import Any

import numpy as np

from ..formats.dtypes import is_float
from ..formats.schema import STRING_KINDS


@dataclasses.dataclass(frozen=True)
class CellType:
    kind: str  # of a field; lists count as ragged
    dtype: np.dtype[Any] | None  # None while all values have been missing
    shape: tuple[Any, ...]  # of a row or an item; the width, if sparse
    text: bool

    def __str__(self) -> str:
        if self.kind in STRING_KINDS:
            return f"a field of {self.kind}"
        what = "text" if self.text else self.dtype or "empty"
        form = {
            "dense": "{} with rows",
            "ragged": "lists of {} with items",
            "sparse": "sparse {} with rows",
        }
        return f"{form[self.kind].format(what)} of shape {self.shape}"

    @property
    def item_shape(self) -> tuple[Any, ...] | None:
        """The shape of an item, if its rows can be taken for lists."""
        if self.kind == "dense" and self.shape:
            return self.shape[1:]
        return self.shape if self.kind == "ragged" else None

    @property
    def breadth(self) -> tuple[int, ...]:
        """Orders types of numbers by what they can hold."""
        assert self.dtype is not None
        kind = self.dtype.kind
        return kind == "c", is_float(self.dtype), kind != "b", self.dtype.itemsize, kind == "i"


def as_matrices(old: CellType, new: CellType) -> tuple[CellType, CellType]:
    """Makes both sparse, if they are one matrix that is dense here and sparse there."""
    is_one_matrix = old.shape == new.shape and {old.kind, new.kind} == {"dense", "sparse"}
    if is_one_matrix and not (old.text or new.text):
        return dataclasses.replace(old, kind="sparse"), dataclasses.replace(new, kind="sparse")
    return old, new


def _have_one_form(old: CellType, new: CellType, inferred: bool) -> bool:
    """Whether they differ only in their elements, or in a sparse width that no file states."""
    fits = old.shape == new.shape or (inferred and old.kind == "sparse")
    return fits and old.kind == new.kind and old.dtype is not None and new.dtype is not None


def is_misread_text(old: CellType, new: CellType) -> bool:
    """Whether the new cells, whose type was inferred, are numbers where the old ones are text."""
    return _have_one_form(old, new, inferred=True) and old.text and not new.text


def common_type(old: CellType, new: CellType, inferred: bool, widens: bool) -> CellType | None:
    """The type that holds both, if there is one.

    Numbers of different dtypes have one only if those were `inferred` from their values, or if the
    member `widens`, as it does when each file is cast anyway.
    """
    if old == new:
        return old
    for blank, other in ((new, old), (old, new)):
        if blank.dtype is None and blank.kind in (other.kind, "dense") and not blank.shape:
            return other
    old, new = as_matrices(old, new)
    if not _have_one_form(old, new, inferred) or old.text != new.text:
        return None
    assert old.dtype is not None and new.dtype is not None
    kinds = old.dtype.kind + new.dtype.kind
    if old.text or kinds in ("MM", "mm") or old.dtype == new.dtype:
        dtype = np.promote_types(old.dtype, new.dtype)
    elif inferred and set(kinds) <= set("iuf"):
        dtype = np.promote_types(old.dtype, new.dtype)
        if "f" not in kinds and dtype.kind == "f":  # uint64 beside signed integers
            dtype = np.dtype(np.uint64)
    elif widens and not set(kinds) & set("mM"):
        dtype = np.dtype(np.float64)
    else:
        return None
    return CellType(old.kind, dtype, max(old.shape, new.shape), old.text)
