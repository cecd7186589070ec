"""Integers that a file's metadata gives names: Hugging Face's class labels, and CF's flags."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .contents import Cells, Member

Labels = dict[str, int]  # the number of each name


def class_labels(attrs: Mapping[str, Any]) -> dict[str, Labels]:
    """The labels of each column, from the attributes of a file or of a dataset made from one."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        features = json.loads(attrs["huggingface"])["info"]["features"]
        return {
            name: {str(label): code for code, label in enumerate(feature.get("names") or ())}
            for name, feature in _label_features("", features)
        }
    return {}


def with_class_labels(attrs: dict[str, Any], labels: Mapping[str, Labels]) -> dict[str, Any]:
    """The attributes, with these labels in place of those that they state for the same columns."""
    changed = [name for name, own in class_labels(attrs).items() if labels.get(name, own) != own]
    if not changed:
        return attrs
    document = json.loads(attrs["huggingface"])
    for name, feature in _label_features("", document["info"]["features"]):
        if name in changed:
            feature["names"] = sorted(labels[name], key=labels[name].__getitem__)
    return attrs | {"huggingface": json.dumps(document)}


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
