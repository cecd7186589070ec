"""Integers that a file's metadata gives names: Hugging Face's class labels, and CF's flags."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import SchemaError
from .contents import Cells, Member

Labels = dict[str, int]  # the number of each name


def class_labels(attrs: Mapping[str, Any]) -> dict[str, Labels]:
    """The labels of each column, from the attributes of a file or of a dataset made from one."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return {name: dict(own) for name, own in _labels_in(attrs["huggingface"]).items()}
    return {}


@functools.lru_cache(16)  # the members of a join, and the files of a source, mostly have one text
def _labels_in(text: str) -> dict[str, Labels]:
    features = _label_features("", json.loads(text)["info"]["features"])
    return {name: _numbered(feature.get("names") or ()) for name, feature in features}


def _numbered(names: Iterable[Any]) -> Labels:
    """Two classes may have one name, as ImageNet's cranes do. The later one is then marked."""
    labels = Labels()
    for code, name in enumerate(map(str, names)):
        while name in labels:
            name += f" ({code})"
        labels[name] = code
    return labels


def with_class_labels(attrs: dict[str, Any], labels: Mapping[str, Labels]) -> dict[str, Any]:
    """The attributes, made to state these labels for these columns. Some may have none."""
    stated = class_labels(attrs)
    if not (changed := {name: own for name, own in labels.items() if stated.get(name, {}) != own}):
        return attrs
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(attrs.get("huggingface", '{"info": {"features": {}}}'))
        features = document["info"]["features"]
        known = dict(_label_features("", features))
        for name, own in changed.items():
            if name not in known:
                known[name] = features[name] = {"_type": "ClassLabel"}
            known[name]["names"] = sorted(own, key=own.__getitem__)
        return attrs | {"huggingface": json.dumps(document)}
    return attrs  # that key holds something else


def with_columns_renamed(attrs: dict[str, Any], old_names: Mapping[str, str]) -> dict[str, Any]:
    """The attributes, made to state the labels of columns under their new names too."""
    stated = class_labels(attrs)
    return with_class_labels(attrs, {new: stated.get(old, {}) for new, old in old_names.items()})


def with_more_labels(
    attrs: dict[str, Any], labels: Mapping[str, Labels], conflict: str
) -> dict[str, Any]:
    """The attributes, with these labels too. Raises `conflict`, with a column's `{name}` in it."""
    stated = class_labels(attrs)
    for name, own in labels.items():
        if not labels_agree(stated.get(name, {}), own):
            raise SchemaError(conflict.replace("{name}", repr(name)))
    return with_class_labels(attrs, {n: stated.get(n, {}) | own for n, own in labels.items()})


def labels_agree(ours: Labels, theirs: Labels) -> bool:
    """Whether no name has two numbers, and no number two names."""
    pairs = ours.items() | theirs.items()
    return len(pairs) == len({*ours, *theirs}) == len({*ours.values(), *theirs.values()})


def _label_features(name: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(feature, list):
        yield from (found for item in feature for found in _label_features(name, item))
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel":
        yield name, feature
    elif isinstance(feature.get("_type"), str):
        yield from _label_features(name, feature.get("feature"))  # the items of a list
    else:
        for key, inner in feature.items():
            yield from _label_features(f"{name}/{key}" if name else key, inner)


def flag_labels(attrs: Mapping[str, Any]) -> Labels:
    """The labels of an array, from its own attributes."""
    codes, names = attrs.get("flag_values"), attrs.get("flag_meanings")
    if not (isinstance(codes, list) and isinstance(names, str)) or "flag_masks" in attrs:
        return {}
    labels = dict(zip(names.split(), codes, strict=False))
    is_whole = len(labels) == len(codes) and all(isinstance(code, int) for code in codes)
    return labels if is_whole else {}


def own_labels(member: Member) -> Labels:
    return member.enumeration or flag_labels(member.attrs)


@dataclasses.dataclass(frozen=True)
class Renumbering:
    """Changes some numbers into others, and leaves the rest, such as -1 for no label."""

    numbers: dict[int, int]

    def __call__(self, cells: Cells) -> Cells:
        if cells.labels is not None or cells.values.dtype.kind not in "iuf":
            return cells
        old, new = np.array(sorted(self.numbers.items())).T
        dtype = cells.values.dtype if (new.astype(cells.values.dtype) == new).all() else new.dtype
        places = old.searchsorted(cells.values).clip(max=len(old) - 1)
        values, is_label = cells.values.astype(dtype), old[places] == cells.values
        values[is_label] = new[places[is_label]]
        return dataclasses.replace(cells, values=values)
