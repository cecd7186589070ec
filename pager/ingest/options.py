"""The options of a source, checked."""

import dataclasses
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ..dataset import Dataset
from ..formats.outside import FORMATS, options_of
from ..formats.outside.labels import Labels, class_labels
from ..formats.outside.partitions import PartitionKey
from ..formats.schema import Field
from ..sizes import parse_count, parse_size
from .kinds import checked_kinds

MAX_CATEGORIES = 10_000
_GENERAL = ("format", "fields", "kinds", "like", "max_categories", "fill", "mask_and_scale")

Choice = dict[str, str | list[str]]  # each field's member, or those that are stacked into it


def members_of(parts: str | list[str]) -> list[str]:
    """The members that make one field of a `Choice`."""
    return [parts] if isinstance(parts, str) else parts


def chosen_members(choice: Choice) -> list[str]:
    return [member for parts in choice.values() for member in members_of(parts)]


def option_names() -> set[str]:
    return {*_GENERAL, *(name for format in FORMATS for name in options_of(format))}


def _name(name: object) -> str:
    if isinstance(name, bool) or not isinstance(name, str | numbers.Integral):
        raise TypeError(f"fields= takes names, not {name!r}")
    return str(name)


def _choice(fields: Any) -> Choice | None:
    if fields is None:
        return None
    if not isinstance(fields, Mapping):
        names = [_name(n) for n in ([fields] if isinstance(fields, str | int) else fields)]
        if len(set(names)) < len(names):
            raise ValueError(f"fields= needs different fields, not {names}")
        fields = {name: name for name in names}
    choice: Choice = {
        _name(name): [_name(part) for part in parts]
        if isinstance(parts, Iterable) and not isinstance(parts, str)
        else _name(parts)
        for name, parts in fields.items()
    }
    if not choice or [] in choice.values():
        raise ValueError("fields= needs one or more fields, and one or more columns for each")
    return choice


def _fill(fill: Any) -> dict[str | None, Any]:
    fills = {} if fill is None else dict(fill) if isinstance(fill, Mapping) else {None: fill}
    for value in fills.values():
        if not isinstance(value, numbers.Real):
            raise TypeError(f"fill= takes a number, or a dict of them by column, not {value!r}")
    return {name if name is None else str(name): value for name, value in fills.items()}


@dataclasses.dataclass(frozen=True)
class Options:
    format: str | None
    fields: Choice | None
    like: dict[str, Field] | None
    max_categories: int
    fill: dict[str | None, Any]  # by member; None stands for all others
    own: dict[str, Any]  # the format's
    mask_and_scale: bool
    like_labels: dict[str, Labels]  # the class labels of the columns that `like` was made of
    kinds: dict[str, str]  # by field
    partition_keys: dict[str, PartitionKey] = dataclasses.field(default_factory=dict)
    late_members: tuple[str, ...] = ()  # an earlier pass has found them, in only some rows

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if unknown := sorted(given.keys() - option_names()):
            raise TypeError(
                f"there is no option {unknown[0]}=; a source has "
                f"{', '.join(sorted(option_names()))}"
            )
        own = {
            n: v for n, v in given.items() if n not in _GENERAL and (v is not None or n == "header")
        }
        own |= {n: list(v) for n, v in own.items() if isinstance(v, Iterator)}  # read for each file
        for name in own.keys() & {"skiprows", "n_features"}:
            own[name] = parse_count(own[name], name)
        if "offset" in own:
            own["offset"] = parse_size(own["offset"], "offset")
        if (like := given.get("like")) is not None and not isinstance(like, Dataset):
            raise TypeError(f"like must be a Dataset, as from pager.open, not {like!r:.60}")
        most = given.get("max_categories")
        return cls(
            given.get("format"),
            _choice(given.get("fields")),
            None if like is None else dict(like._selection.fields),
            MAX_CATEGORIES if most is None else parse_count(most, "max_categories"),
            _fill(given.get("fill")),
            own,
            bool(given.get("mask_and_scale")),
            {} if like is None else class_labels(like.attrs),
            checked_kinds(given.get("kinds")),
        )
