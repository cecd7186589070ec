"""Which members of a source make which fields, and which are left out."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import FormatError, SchemaError
from ..formats.outside.contents import Cells, Contents
from ..formats.schema import Field, column_categories
from .field_recipe import FieldRecipe
from .options import Choice, Options, chosen_members
from .survey import MemberSurvey, Unusable

_LISTED = 40  # names in a message


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    return ", ".join(names[:_LISTED]) + more


class Recipe:
    """It learns from each file and batch, so its fields are final only after all of them."""

    def __init__(self, options: Options, inherited: Mapping[str, Field] | None = None) -> None:
        """`inherited` are the fields of a dataset that is being appended to."""
        self._options, self._inherited = options, inherited or {}
        self.outputs: dict[str, FieldRecipe] = {}
        self.attrs: dict[str, Any] = {}
        self._first_path, self._defaults = "", set[str]()
        self.doubts: dict[str, None] = {}
        self._left_out: dict[str, str] = {}
        self._misleading: dict[tuple[str, str], str] = {}  # by member and cause, of the first file

    def _columns(self) -> list[MemberSurvey]:
        return [column for output in self.outputs.values() for column in output.columns]

    def members(self) -> list[str]:
        return list({c.name: 0 for c in self._columns()})

    def texts(self) -> set[str]:
        return {c.name for c in self._columns() if c.is_text}

    def start_pass(self) -> None:
        for column in self._columns():
            column.start_pass()

    @property
    def misread(self) -> bool:
        return any(c.misread for c in self._columns())

    def meet(self, contents: Contents) -> None:
        """Call this for each file, before its batches."""
        path, members = contents.path, contents.members
        defaults = [name for name, member in members.items() if member.by_default]
        if not self._first_path:
            self._choose(contents, self._options.fields or {name: name for name in defaults})
            self._first_path, self._defaults, self.attrs = path, set(defaults), contents.attrs
        wanted = self._defaults if self._options.fields is None else set(self.members())
        extra = set(defaults) - wanted if self._options.fields is None else set()
        if (lacking := wanted - members.keys()) or extra:
            what, names = ("lacks", lacking) if lacking else ("has", extra)
            raise SchemaError(
                f"{path} {what} {_some(map(repr, sorted(names)))}, unlike {self._first_path}; "
                "pick the fields that all files have with fields="
            )
        for output in list(self.outputs.values()):
            for column in output.columns:
                if problem := members[column.name].problem:
                    self.leave_out(output, column.name, problem, path)
                    break
                column.meet(members[column.name], path, contents.inferred)
        self._note_doubts(contents)
        lengths = {name: members[name].rows for name in self.members()}
        if len(set(lengths.values())) > 1:
            listed = _some(f"{name!r} has {rows}" for name, rows in lengths.items())
            raise SchemaError(
                f"{path}: its members differ in their count of rows: {listed}. "
                "Pick some with fields="
            )

    def _note_doubts(self, contents: Contents) -> None:
        for name, member in contents.members.items() if self._options.fields is None else ():
            if member.why_not and not member.by_default:
                self.doubts[f"{name!r} {member.why_not}"] = None
        for name in self.members():
            if doubt := contents.members[name].doubt:
                self._misleading.setdefault((name, "format"), f"{contents.path}: {name!r} {doubt}")

    def _choose(self, contents: Contents, choice: Choice) -> None:
        fills = [name for name in self._options.fill if name is not None and name not in choice]
        for name in (*chosen_members(choice), *fills):
            if name not in contents.members:
                raise ValueError(
                    f"{contents.path}: there is no field {name!r}; it has "
                    f"{_some(map(repr, contents.members))}"
                )
        if not choice:
            raise FormatError(f"{contents.path}: it holds no arrays or columns")
        targets = {**self._inherited, **(self._options.like or {})}
        for name, field in self._inherited.items():
            if (targets[name].categories, column_categories(targets[name])) != (
                field.categories,
                column_categories(field),
            ):
                raise SchemaError(
                    f"field {name!r} has other categories in like= than in the dataset"
                )
        self.outputs = {
            n: FieldRecipe(n, c, targets.get(n), self._options) for n, c in choice.items()
        }

    def leave_out(self, output: FieldRecipe, member: str, reason: str, path: str) -> None:
        if self._options.fields is not None or output.name in self._inherited:
            raise FormatError(f"{path}: {member!r} cannot be a field: {reason}")
        self._drop(output, member, f"{path}: {member!r} is left out: {reason}")

    def _drop(self, output: FieldRecipe, member: str, message: str) -> None:
        self._left_out[member] = message
        del self.outputs[output.name]
        if not self.outputs:
            raise FormatError(
                f"nothing is left to make a field of: {'; '.join(self._left_out.values())}"
            )

    def observe(self, cells: Mapping[str, Cells | str], path: str) -> dict[str, list[Cells]]:
        """Returns what each field is to be rendered from."""
        observed = {}
        for name, output in list(self.outputs.items()):
            found = []
            try:
                for column in output.columns:
                    if isinstance(each := cells[column.name], str):
                        raise Unusable(each)
                    found.append(column.observe(each, path))
                    if self._inherited and name not in self._inherited and column.is_text:
                        raise Unusable("it is text, and the dataset does not have it")
                    column.field()
            except Unusable as unusable:
                self.leave_out(output, column.name, unusable.args[0], path)
            else:
                observed[name] = found
        return observed

    def absorb(self, other: "Recipe") -> None:
        """What a copy has learnt from a later file."""
        self.doubts |= other.doubts
        self._misleading = other._misleading | self._misleading
        for name, output in list(self.outputs.items()):
            if name not in other.outputs:
                self._drop(output, output.columns[0].name, other._left_out[output.columns[0].name])
                continue
            try:
                for column, theirs in zip(output.columns, other.outputs[name].columns, strict=True):
                    column.absorb(theirs)
                    column.field()
            except Unusable as unusable:
                self.leave_out(output, column.name, unusable.args[0], theirs.last_path)

    def has_the_codes_of(self, other: "Recipe") -> bool:
        return all(
            column.has_the_codes_of(theirs)
            for name, output in self.outputs.items()
            for column, theirs in zip(output.columns, other.outputs[name].columns, strict=True)
        )

    def layout(self) -> dict[str, Field]:
        return {name: output.layout() for name, output in self.outputs.items()}

    def finish(self, stacklevel: int) -> dict[str, Field]:
        """The fields. This also gives the warnings, which concern only the final result."""
        fields = {name: output.field() for name, output in self.outputs.items()}
        messages = [*self.doubts, *self._left_out.values()]
        used = set(self.members())
        messages += [text for (name, _), text in self._misleading.items() if name in used]
        for column in self._columns():
            attrs = column.field().attrs
            if keys := [key for key in ("scale_factor", "add_offset") if key in attrs]:
                given = " and ".join(f"{key}={attrs[key]}" for key in keys)
                messages.append(
                    f"{self._first_path}: {column.name!r} has {given}; its values come as they "
                    "are stored, so apply that yourself"
                )
        for message in messages:
            warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
        return fields
