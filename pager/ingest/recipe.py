"""Which members of a source make which fields, and which are left out."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import CorruptionError, FormatError, SchemaError, warn
from ..formats.outside.contents import Binary, Cells, Contents, Damage
from ..formats.outside.labels import Labels, class_labels, flag_labels, with_columns_renamed
from ..formats.outside.packing import packing_doubt
from ..formats.schema import STRING_KINDS, Field, column_categories, row_bytes
from .classes import Classes
from .field_recipe import FieldRecipe
from .kinds import spelled
from .options import Choice, Options, chosen_members, members_of
from .revision import Revision
from .survey import MemberSurvey, Unusable

_LISTED = 40  # names in a message


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    return ", ".join(names[:_LISTED]) + more


class Recipe:
    """Makes fields of a source's members.

    It learns from each file and batch, so its fields are final only after all of them.
    """

    def __init__(
        self,
        options: Options,
        inherited: Mapping[str, Field] | None = None,
        inherited_attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """`inherited` are the fields of a dataset that is being appended to."""
        self._classes, self._inherited_labels = Classes(), class_labels(inherited_attrs or {})
        self._options, self._inherited = options, inherited or {}
        self.outputs: dict[str, FieldRecipe] = {}
        self.attrs: dict[str, Any] = {}
        self.labels: dict[str, Labels] = {}  # the class labels of fields, once it has finished
        self._first_path, self._defaults = "", dict[str, None]()
        self.doubts: dict[str, None] = {}
        self._left_out: dict[str, str] = {}
        self._misleading: dict[tuple[str, str], str] = {}  # by member and cause, of the first file
        self._keeps_strings = True  # all files so far would have no strings left out
        self._unseen: set[str] = set()  # members that options name, and no file has declared

    def _columns(self) -> list[MemberSurvey]:
        return [column for output in self.outputs.values() for column in output.columns]

    def members(self) -> list[str]:
        return list({c.name: 0 for c in self._columns()})

    def texts(self) -> set[str]:
        return {c.name for c in self._columns() if c.is_text or c.string_kind}

    def spelled_out(self) -> frozenset[str]:
        kinds = self._options.kinds
        return frozenset(
            c.name
            for c in self._columns()
            if kinds.get(c.field_name) == "category" or c.string_kind
        )

    def strings(self) -> frozenset[str]:
        """The members of which only fields of text or bytes are made."""
        columns = self._columns()
        return frozenset({c.name for c in columns} - {c.name for c in columns if not c.string_kind})

    def start_pass(self) -> None:
        for column in self._columns():
            column.start_pass()

    @property
    def misread(self) -> bool:
        return any(c.misread for c in self._columns())

    def meet(self, contents: Contents) -> None:
        """Checks that a file's members fit those so far.

        Call this for each file, before its batches.
        """
        path, members = contents.path, contents.members
        self._keeps_strings &= contents.keeps_strings
        self._add_absent_members(contents)
        defaults = self._default_members(contents)
        if not self._first_path:
            self._choose(contents, self._options.fields or {name: name for name in defaults})
            self._first_path, self.attrs = path, contents.attrs
            self._defaults = dict.fromkeys(defaults)
        self.check_for_late_members(contents)
        wanted = set(self._defaults if self._options.fields is None else self.members())
        extra = set(defaults) - wanted if self._options.fields is None else set()
        if (lacking := wanted - members.keys()) or extra:
            what, names = ("lacks", lacking) if lacking else ("has", extra)
            raise SchemaError(
                f"{path} {what} {_some(map(repr, sorted(names)))}, unlike {self._first_path}; "
                "pick the fields that all files have with fields="
            )
        self._classes.meet(contents, self.members())
        for output in list(self.outputs.values()):
            for column in output.columns:
                problem = members[column.name].problem
                is_extra = self._inherited and output.name not in self._inherited
                if is_extra and members[column.name].is_decimal:
                    problem = "it has decimals, and the dataset does not have it"
                if problem:
                    self.leave_out(output, column.name, problem, path)
                    break
                column.meet(contents, self._classes.labels_of(column.name))
        self._note_doubts(contents)
        lengths = {name: members[name].rows for name in self.members()}
        if len(set(lengths.values())) > 1:
            listed = _some(f"{name!r} has {rows}" for name, rows in lengths.items())
            doubts = [
                f". {name!r} {members[name].doubt}" for name in lengths if members[name].doubt
            ]
            raise SchemaError(
                f"{path}: its members differ in their count of rows: {listed}. "
                f"Pick some with fields={''.join(doubts[:1])}"
            )

    def _default_members(self, contents: Contents) -> list[str]:
        """The members that are fields without `fields`. `kinds` may ask for a better name."""
        members = contents.members
        asked = members.keys() & {
            *self._options.kinds,
            *self._inherited,
            *(self._options.like or ()),
        }
        better = {members[name].replaces: name for name in asked if members[name].replaces}
        return [better.get(name, name) for name, member in members.items() if member.by_default]

    def _add_absent_members(self, contents: Contents) -> None:
        """Gives a file whose rows may lack members all those that are expected of it."""
        if contents.make_member is None:
            return
        options = self._options
        named = chosen_members(options.fields) if options.fields else list(options.kinds)
        if not self._first_path:  # strings that are appended may all be missing, with a warning
            strings = {n for n, field in self._inherited.items() if field.kind in STRING_KINDS}
            expected = {*named, *(() if options.fields else self._inherited)} - strings
            self._unseen = expected - contents.members.keys()
        known = () if options.fields else (*self._defaults, *options.late_members, *self._inherited)
        for name in (*known, *named):
            contents.members.setdefault(name, contents.make_member(name))

    def check_for_late_members(self, contents: Contents) -> None:
        """Raises `Revision` if such a file has shown members that the rows before it lack."""
        if contents.make_member and self._options.fields is None:
            members = tuple(contents.members)  # in one step, as another thread may add to them
            if members - self._defaults.keys():
                message = f"{contents.path} has further members"
                raise Revision(message, members=(*self._defaults, *members))

    def _note_doubts(self, contents: Contents) -> None:
        for name, member in contents.members.items() if self._options.fields is None else ():
            if member.why_not and name not in self._defaults and not member.by_default:
                self.doubts[f"{name!r} {member.why_not}"] = None
        for name in self.members():
            member = contents.members[name]
            for cause, doubt in (("format", member.doubt), ("packing", packing_doubt(member))):
                if doubt:
                    self._misleading.setdefault((name, cause), f"{contents.path}: {name!r} {doubt}")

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
        for name in self._options.kinds:
            if name not in choice:
                raise ValueError(
                    f"{contents.path}: kinds= names {name!r}, but the fields are "
                    f"{_some(map(repr, choice))}"
                    + "; it takes the names that fields= gives"
                    * (name in contents.members)
                )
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
        self._settle_classes(choice, self._inherited, self._inherited_labels, "the dataset")
        self._settle_classes(choice, self._options.like or {}, self._options.like_labels, "like=")

    def _settle_classes(
        self, choice: Choice, fields: Mapping[str, Field], columns: dict[str, Labels], origin: str
    ) -> None:
        """Takes the class labels of a dataset as settled.

        It has those of `columns` under the names that they had in its own source.
        """
        for name in choice.keys() & fields.keys():
            parts = members_of(choice[name])
            own = (
                flag_labels(fields[name].attrs) or columns.get(name, {}) if len(parts) == 1 else {}
            )
            self._classes.settle({part: own or columns.get(part, {}) for part in parts}, origin)

    def most_rows(self, nbytes: int) -> int:
        """How many rows of a batch fit so many bytes, should sparse ones be made dense."""
        targets = (output.target for output in self.outputs.values())
        widest = max((row_bytes(t) for t in targets if t and t.kind == "dense"), default=0)
        return max(nbytes // max(widest, 1), 1)

    def leave_out(self, output: FieldRecipe, member: str, reason: str, path: str) -> None:
        error_type = CorruptionError if isinstance(reason, Damage) else FormatError
        is_asked_for = self._options.fields is not None or output.name in self._options.kinds
        if is_asked_for or output.name in self._inherited:
            raise error_type(f"{path}: {member!r} cannot be a field: {reason}")
        if len(self.outputs) == 1 and error_type is CorruptionError:
            raise error_type(reason)
        self._drop(output, member, f"{path}: {member!r} is left out: {reason}")

    def _drop(self, output: FieldRecipe, member: str, message: str) -> None:
        self._left_out[member] = message
        del self.outputs[output.name]
        if not self.outputs:
            raise FormatError(
                f"nothing is left to make a field of: {'; '.join(self._left_out.values())}"
            )

    def observe(self, cells: Mapping[str, Cells | str], path: str) -> dict[str, list[Cells]]:
        """Learns from a batch, and returns the cells that each field is to be rendered from."""
        observed, unfit = {}, []
        for name, output in list(self.outputs.items()):
            found = []
            try:
                for column in output.columns:
                    if isinstance(each := cells[column.name], str):
                        raise Unusable(each, "bytes" if isinstance(each, Binary) else None)
                    found.append(column.observe(each, path))
                    if self._inherited and name not in self._inherited and column.is_text:
                        raise Unusable("it is text, and the dataset does not have it")
                    column.field()
            except Unusable as unusable:
                unfit.append((output, column.name, unusable))
            else:
                observed[name] = found
        self._settle(unfit, path)
        return observed

    def _settle(self, unfit: list[tuple[FieldRecipe, str, Unusable]], path: str) -> None:
        """Leaves out these outputs, each for a member, unless they are to be text or bytes."""
        is_wanted = self._keeps_strings or self._options.fields is not None
        kinds, message = {}, ""
        for output, member, unusable in unfit:
            reason, kind = unusable.args[0], unusable.string_kind
            is_settled = output.stacked or output.target or output.name in self._options.kinds
            if kind and not (is_settled or self._inherited):
                reason += f"; {spelled(output.name, kind)} keeps it as {kind}"
                if is_wanted:
                    kinds[output.name] = kind
                    message = f"{path}: {member!r} cannot be a field: {reason}"
                    continue
            self.leave_out(output, member, reason, path)
        if kinds:
            raise Revision(message, kinds)

    def absorb(self, other: "Recipe") -> None:
        """Takes in what a copy of the recipe has learnt from a later file."""
        self._classes.absorb(other._classes)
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
                self._settle([(output, column.name, unusable)], theirs.last_path)

    def has_the_codes_of(self, other: "Recipe") -> bool:
        return all(
            column.has_the_codes_of(theirs)
            for name, output in self.outputs.items()
            for column, theirs in zip(output.columns, other.outputs[name].columns, strict=True)
        )

    def layout(self) -> dict[str, Field]:
        return {name: output.layout() for name, output in self.outputs.items()}

    def finish(self) -> dict[str, Field]:
        """Returns the final fields, and gives the warnings, which concern only the final result."""
        for column in self._columns():
            if column.name in self._unseen and not column.has_values:
                raise ValueError(
                    f"{self._first_path}: there is no field {column.name!r} in any row"
                )
        fields = {name: output.field() for name, output in self.outputs.items()}
        old_names = {n: own.columns[0].name for n, own in self.outputs.items() if not own.stacked}
        self.attrs = with_columns_renamed(self._classes.described(self.attrs), old_names)
        self.labels = self._classes.stated_for(old_names)
        messages = [*self.doubts, *self._left_out.values()]
        used = set(self.members())
        messages += [text for (name, _), text in self._misleading.items() if name in used]
        messages += [
            f"field {name!r} has missing values, which become empty; the first is in {place}"
            for name, output in self.outputs.items()
            if fields[name].kind in STRING_KINDS and (place := output.columns[0].first_gap)
        ]
        singles = (output.columns[0] for output in self.outputs.values() if not output.stacked)
        messages += filter(None, (column.bulk_doubt() for column in singles))
        for message in messages:
            warn(message)
        return fields
