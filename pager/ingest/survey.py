"""One member over all files: what its cells have shown so far, and the field that this makes."""

import dataclasses
from typing import Any

import numpy as np

from ..errors import FormatError, SchemaError
from ..formats.dtypes import is_float
from ..formats.outside.contents import Cells, Contents, Member
from ..formats.outside.labels import Labels
from ..formats.schema import (
    COLUMN_CATEGORIES,
    MEANINGS,
    SCALING,
    STRING_KINDS,
    TIME_DTYPE,
    Field,
    string_field,
)
from ..formats.utf8 import first_invalid_row
from ..sizes import MiB, format_size
from .cell_types import CellType, as_matrices, common_type, is_misread_text
from .kinds import KINDS, Unfit, spelled

MAX_LABEL_BYTES = 16 * MiB
_BULKY_LABEL_BYTES = 1 * MiB
_FLAGS = ("flag_values", "flag_meanings")  # name numbers, which codes replace
_FLOAT, _INT = np.dtype(np.float64), np.dtype(np.int64)


class Unusable(Exception):
    """A member cannot be a field, for the reason that is the argument."""

    def __init__(self, reason: str, string_kind: str | None = None) -> None:
        """`string_kind` is the kind of field, "text" or "bytes", that could hold it after all."""
        super().__init__(reason)
        self.string_kind = string_kind


class MemberSurvey:
    def __init__(
        self,
        name: str,
        max_categories: int,
        fill: Any,
        known: tuple[str, ...] | None,
        frozen: bool,
        has_target: bool,
        field_name: str,
        kind: str | None,
    ) -> None:
        """`known` are categories whose codes are settled. If `frozen`, all others get -1.

        `kind` is what the option `kinds` asks of the member's field.
        """
        self.field_name, self._kind = field_name, kind
        self._classes: Labels = {}
        self.name, self._max_categories, self.fill = name, max_categories, fill
        self._known, self._frozen = known, frozen and known is not None
        self._widens = frozen  # what the files have need not agree, as each is cast
        self._has_target = has_target
        self.type: CellType | None = None
        self._first_path, self.last_path, self.member = "", "", Member()
        self._lengths: set[int] = set()  # two are enough to tell that they differ
        self.has_values = self.has_missing = self._absent = False
        self.inferred = self.misread = False  # text was taken for numbers, in this pass
        self._most_codes = 0  # in any pass
        self._next_row = 0  # within the file
        self.first_gap: str | None = None  # the place of the first string that is missing
        self.start_pass()

    def start_pass(self) -> None:
        self._codes = {label: code for code, label in enumerate(self._known or ())}
        self._label_bytes, self.misread = 0, False
        # If so, the source is asked for text, and numbers in its place would come in every pass.
        self._began_as_text = bool(self.type and self.type.text)

    @property
    def is_text(self) -> bool:
        has_codes = self._known is not None or self._kind == "category"
        return has_codes or bool(self.type and self.type.text)

    @property
    def string_kind(self) -> str | None:
        """The kind of strings that the member's cells are to be, if that is settled."""
        if self._kind is None and self._known is None:
            return self.member.string_kind
        return self._kind if self._kind in STRING_KINDS else None

    @property
    def may_be_text(self) -> bool:
        """Whether naming it in `text=` would settle a conflict of types."""
        return self.inferred and self.member.may_be_text and not self._has_target

    @property
    def is_undecided(self) -> bool:
        """Whether all that it has shown so far is missing values or missing lists."""
        assert self.type
        return self.type.dtype is None or (self.type.kind == "ragged" and not self._lengths)

    @property
    def categories(self) -> tuple[str, ...] | None:
        return tuple(self._codes) if self.is_text else None

    def meet(self, contents: Contents, classes: Labels) -> None:
        """Checks that a file's member means the same as those so far.

        Call this for each file, before its cells. `classes` are the names of its numbers.
        """
        member, path, inferred = contents.members[self.name], contents.path, contents.inferred
        self._classes, self._next_row = classes, contents.first_row
        if not self._first_path:
            self._first_path, self.inferred = path, inferred
            self.member = Member(
                attrs=member.attrs,
                ragged=member.ragged or self._kind == "ragged",
                single=member.single and self._kind != "ragged",
                may_be_text=member.may_be_text,
                string_kind=member.string_kind,
                has_classes=member.has_classes,
                is_binary=member.is_binary,
            )
        self.inferred &= inferred
        self._widens |= member.is_unpacked
        self.last_path = path
        for key in (*MEANINGS, TIME_DTYPE, COLUMN_CATEGORIES):
            if member.attrs.get(key) != self.member.attrs.get(key):
                remedy = "; mask_and_scale=True applies each file's own" * (key in SCALING)
                raise SchemaError(
                    f"{self.name!r} has {key}={member.attrs.get(key)!r:.80} in {path}, but "
                    f"{self.member.attrs.get(key)!r:.80} in {self._first_path}{remedy}"
                )

    def observe(self, cells: Cells, path: str) -> Cells:
        """Learns from the cells, and returns them with this column's codes."""
        self.has_values |= not cells.untyped
        cells = self._as_asked(cells, path)
        kind = "dense" if cells.offsets is None else "ragged" if cells.indices is None else "sparse"
        if cells.string_kind == "text":
            self._check_text(cells, path)
        self._note_gaps(cells, path)
        self._next_row += cells.rows
        dtype = cells.values.dtype
        found = CellType(
            cells.string_kind or kind,
            None if cells.untyped else dtype if dtype.isnative else dtype.newbyteorder("="),
            (cells.width,) if kind == "sparse" else cells.values.shape[1:],
            cells.labels is not None,
        )
        if self._known is not None and found.dtype is not None and not found.text:
            remedy = f"; {spelled(self.field_name, 'category')} makes text of its integers"
            raise SchemaError(
                f"{self.name!r} is {found} in {path}, but text in the dataset"
                + remedy * (found.dtype.kind in "iu" and kind != "sparse")
            )
        self.type = found if self.type is None else self._joined(self.type, found, path)
        self.has_missing |= cells.missing is not None and cells.missing.size > 0
        self._absent |= cells.absent is not None
        if kind == "ragged" and len(self._lengths) < 2:
            lengths = cells.present_lengths()
            self._lengths |= {int(lengths.min()), int(lengths.max())} if len(lengths) else set()
        if cells.labels is not None and not self._frozen:
            self._learn(cells.labels)
        return self.recoded(cells)

    def _as_asked(self, cells: Cells, path: str) -> Cells:
        needs_codes = cells.string_kind and self._known is not None
        kind = self._kind or ("category" if needs_codes else self.string_kind)
        if kind is None:
            return cells
        try:
            return KINDS[kind].recast(cells, self._classes)
        except Unfit as unfit:
            is_option = self._kind and not self._has_target
            asked = spelled(self.field_name, kind) if is_option else f"the kind {kind!r}"
            raise SchemaError(f"{path}: {asked} does not fit {self.name!r}: {unfit}") from None

    def _check_text(self, cells: Cells, path: str) -> None:
        assert cells.offsets is not None
        if (row := first_invalid_row(cells.values, cells.offsets)) is not None:
            raise FormatError(
                f"{path}: row {self._next_row + row} of {self.name!r} is not UTF-8 text; "
                f"{spelled(self.field_name, 'bytes')} takes any bytes"
            )

    def _note_gaps(self, cells: Cells, path: str) -> None:
        gaps = cells.absent if cells.string_kind else cells.missing if cells.untyped else None
        if gaps is not None and gaps.any() and not self.first_gap:
            self.first_gap = f"row {self._next_row + int(gaps.argmax())} of {path}"

    def absorb(self, other: "MemberSurvey") -> None:
        """Takes in what a copy of the survey has learnt from a later file."""
        assert self.type and other.type
        self.inferred &= other.inferred
        self._widens |= other._widens
        self.type = self._joined(self.type, other.type, other.last_path)
        self.has_values |= other.has_values
        self.has_missing |= other.has_missing
        self._absent |= other._absent
        self.first_gap = self.first_gap or other.first_gap
        self._lengths |= other._lengths if len(self._lengths) < 2 else set()
        self.misread |= other.misread
        self._learn(list(other._codes))

    def has_the_codes_of(self, other: "MemberSurvey") -> bool:
        return all(self._codes.get(label) == code for label, code in other._codes.items())

    def _joined(self, old: CellType, new: CellType, path: str) -> CellType:
        joined = common_type(old, new, self.inferred, self._widens)
        if joined is None and self.inferred and not self._began_as_text:
            joined = old if is_misread_text(old, new) else None
            self.misread |= joined is not None
        if joined is None:
            old, new = as_matrices(old, new)
            place = "further up" if path == self._first_path else f"in {self._first_path}"
            remedy = self._remedy(old, new, path)
            raise SchemaError(f"{self.name!r} is {new} in {path}, but {old} {place}{remedy}")
        self.misread |= self.inferred and joined.text and old.dtype is None and not old.text
        return joined

    def _remedy(self, old: CellType, new: CellType, path: str) -> str:
        """Names the option that would take both types, if there is one."""
        if all(each.text or each.kind in STRING_KINDS for each in (old, new)):
            kind = "bytes" if "bytes" in (old.kind, new.kind) else "text"
            return f"; {spelled(self.field_name, kind)} takes both"
        are_lists = old.item_shape is not None and old.item_shape == new.item_shape
        if are_lists and (old.kind, old.shape) != (new.kind, new.shape):
            return f"; {spelled(self.field_name, 'ragged')} takes rows of any length"
        if not self.inferred and common_type(old, new, inferred=False, widens=True):
            wider = path if new.breadth > old.breadth else self._first_path
            return f"; to cast both, convert {wider} first and give that as like="
        return "; to take all of it as text, name it in text=" * self.may_be_text

    def _learn(self, labels: list[str | None]) -> None:
        codes, is_limited = self._codes, self._kind != "category" and not self.member.has_classes
        for label in labels:
            if label not in codes and label is not None:
                codes[label] = len(codes)
                self._label_bytes += len(label)
                if is_limited and len(codes) > max(self._max_categories, len(self._known or ())):
                    raise Unusable(
                        f"it has more than max_categories={self._max_categories} different values; "
                        f"{spelled(self.field_name, 'category')} takes any number",
                        self._kind_for_many(),
                    )
        self._most_codes = max(self._most_codes, len(codes))
        if is_limited and self._label_bytes > MAX_LABEL_BYTES + 64 * self._max_categories:
            reason = f"its different texts take more than {format_size(MAX_LABEL_BYTES)}"
            raise Unusable(reason, self._kind_for_many())

    def _kind_for_many(self) -> str | None:
        """The kind of field that holds the member's texts without categories, if one does."""
        assert self.type
        if (self.type.kind, self.type.shape) != ("dense", ()):
            return None
        return "bytes" if self.member.is_binary else "text"

    def bulk_doubt(self) -> str | None:
        """What to warn of, if categories that nobody has asked for make the manifest large."""
        is_chosen = self._kind or self._has_target or self.member.has_classes
        if is_chosen or self._label_bytes < _BULKY_LABEL_BYTES or not self._kind_for_many():
            return None
        return (
            f"field {self.field_name!r} has {len(self._codes)} categories, whose "
            f"{format_size(self._label_bytes)} are read whenever the dataset is opened; "
            f"{spelled(self.field_name, 'text')} keeps the texts with the rows"
        )

    def recoded(self, cells: Cells) -> Cells:
        if cells.labels is None and not (self.is_text and cells.untyped):
            return cells
        known: dict[Any, int] = self._codes
        table = np.array([*(known.get(label, -1) for label in cells.labels or ()), -1], np.int32)
        codes = cells.values.astype(np.intp)
        if cells.missing is not None:
            codes[cells.missing] = -1
        return dataclasses.replace(cells, values=table[codes], missing=None, untyped=False)

    def field(self) -> Field:
        """The field that the member makes so far, without the categories, which may still grow."""
        assert self.type
        kind, dtype, shape = self.type.kind, self.type.dtype, self.type.shape
        attrs = self.member.attrs
        if self._kind in ("category", *STRING_KINDS):
            attrs = {key: value for key, value in attrs.items() if key not in _FLAGS}
        if kind in STRING_KINDS:
            return dataclasses.replace(string_field(kind), attrs=attrs)
        is_dense = len(self._lengths) == 1 and not self.member.ragged
        if kind == "ragged" and self.member.single and self._lengths <= {1}:
            kind = "dense"
        elif kind == "ragged":
            kind, shape = (
                ("dense", (*self._lengths, *shape)) if is_dense else (kind, (None, *shape))
            )
        if kind == "ragged" and 0 in shape:
            raise Unusable("its inner lists are empty")
        missing = self.has_missing or (self._absent and kind == "dense" and 0 not in shape)
        if self.is_text:
            small = (
                dtype is not None and dtype.kind == "i" and np.iinfo(dtype).max >= self._most_codes
            )
            dtype = dtype if small else np.dtype(np.int32)
        elif dtype is not None and dtype.kind in "mM":
            unit, count = np.datetime_data(dtype)
            attrs = attrs | {
                "unit": unit if count == 1 else f"{count}{unit}",
                TIME_DTYPE: dtype.name,
            }
            dtype = _INT
        elif dtype is None or (missing and not is_float(dtype) and self.fill is None):
            dtype = _FLOAT
        assert dtype is not None
        return Field(kind, dtype, shape, attrs=attrs)
