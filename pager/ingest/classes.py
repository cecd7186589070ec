"""Keeps one number for each class label, over all files and the dataset that they must fit."""

from collections.abc import Mapping
from typing import Any

from ..errors import SchemaError
from ..formats.outside.changes import Change, change_members
from ..formats.outside.contents import Contents
from ..formats.outside.labels import (
    Labels,
    Renumbering,
    class_labels,
    flag_labels,
    labels_agree,
    own_labels,
    with_class_labels,
)


class Classes:
    def __init__(self) -> None:
        self._settled: dict[str, tuple[Labels, str]] = {}  # by member, with where they come from
        self._stated: set[str] = set()  # the members whose labels some file has in its attributes

    def settle(self, labels: Mapping[str, Labels], origin: str) -> None:
        """Take in numbers that cannot be changed, as those of rows that are already written."""
        for name, theirs in labels.items():
            if not self._extend(name, theirs, origin):
                raise self._conflict(name, theirs, origin)

    def absorb(self, other: "Classes") -> None:
        """Take in what a copy has learnt from a later file."""
        self._stated |= other._stated
        for name, (labels, origin) in other._settled.items():
            self.settle({name: labels}, origin)

    def meet(self, contents: Contents, names: list[str]) -> None:
        """Make these members of a file give the settled numbers, or raise if they cannot."""
        of_columns, changes = class_labels(contents.attrs), dict[str, Change]()
        self._stated |= of_columns.keys()
        for name in names:
            theirs = of_columns.get(name) or own_labels(contents.members[name])
            if not self._extend(name, theirs, contents.path):
                ours = self._settled[name][0]
                if theirs.keys() - ours.keys():
                    raise self._conflict(name, theirs, contents.path)
                changes[name] = Renumbering({code: ours[label] for label, code in theirs.items()})
                if flags := flag_labels((member := contents.members[name]).attrs):
                    member.attrs = member.attrs | {"flag_values": [ours[flag] for flag in flags]}
        change_members(contents, changes)

    def labels_of(self, name: str) -> Labels:
        return self._settled[name][0] if name in self._settled else {}

    def described(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """The attributes of a file, made to state the labels that its columns now have."""
        stated = class_labels(attrs).keys() & self._settled.keys()
        return with_class_labels(attrs, {name: self.labels_of(name) for name in sorted(stated)})

    def stated_for(self, members: Mapping[str, str]) -> dict[str, Labels]:
        """The labels that any file has stated, by the name of the field that each member makes."""
        return {name: self.labels_of(own) for name, own in members.items() if own in self._stated}

    def _extend(self, name: str, theirs: Labels, origin: str) -> bool:
        if not theirs:
            return True
        ours, _ = self._settled.setdefault(name, ({}, origin))
        if agree := labels_agree(ours, theirs):
            ours.update(theirs)
        return agree

    def _conflict(self, name: str, theirs: Labels, origin: str) -> SchemaError:
        ours, first = self._settled[name]
        return SchemaError(
            f"{name!r} has the class labels {theirs!s:.200} in {origin}, but {ours!s:.200} in "
            f"{first}, so its numbers would mean different things; save both with the same labels"
        )
