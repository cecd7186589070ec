"""What it takes for datasets to be joined or mixed, so that no value changes its meaning."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from ..dataset import Dataset
from ..errors import SchemaError
from ..formats.outside.labels import Labels, class_labels, flag_labels
from ..formats.schema import MEANINGS, TIME_DTYPE, Field, check_fits, with_longer_categories

_REMEDY = 'pager.convert(..., mode="append") maps them as it copies both into one dataset'


def check_datasets(datasets: Any, taker: str) -> list[Dataset]:
    if isinstance(datasets, Dataset | str | Mapping) or not isinstance(datasets, Iterable):
        raise TypeError(f"{taker} takes a list of datasets, not a {type(datasets).__name__}")
    if not (listed := list(datasets)):
        raise ValueError(f"{taker} needs at least one dataset")
    for each in listed:
        if not isinstance(each, Dataset):
            raise TypeError(f"{taker} takes datasets, as from pager.open, not {each!r:.60}")
    return listed


def common_fields(datasets: Mapping[Any, Dataset]) -> dict[str, Field]:
    """Return the fields of rows that come from any of these datasets, or raise `SchemaError`."""
    first = next(iter(datasets))
    fields = datasets[first].fields
    labels: dict[str, Labels] = {name: {} for name in fields}
    uncoded = {name for name, field in fields.items() if field.categories is None}
    for place, ds in datasets.items():
        own, subject = ds.fields, f"dataset {place!r}"
        check_fits(own, fields, subject, f"dataset {first!r}")
        conflict = (
            f"field {{name}} of {subject} has other categories than those before it, so the codes "
            f"would not agree; {_REMEDY}"
        )
        fields, stated = with_longer_categories(fields, own, conflict), class_labels(ds.attrs)
        for name, field in own.items():
            owner = f"field {name!r} of {subject}"
            if (is_uncoded := field.categories is None) != (name in uncoded):
                raise SchemaError(
                    f"{owner} has {'no ' * is_uncoded}categories, unlike that of dataset "
                    f"{first!r}; if both have the same codes, write them with like="
                )
            _add_labels(labels[name], flag_labels(field.attrs) or stated.get(name, {}), owner)
            attrs = _merged(fields[name].attrs, field.attrs, owner)
            fields[name] = dataclasses.replace(fields[name], attrs=attrs)
    return fields


def _add_labels(known: Labels, more: Labels, owner: str) -> None:
    names = {code: label for label, code in known.items()}
    for label, code in more.items():
        if (known.setdefault(label, code), names.get(code, label)) != (code, label):
            raise SchemaError(
                f"{owner} numbers its classes in another way than those before it: {label!r} is "
                f"{code} there; {_REMEDY}"
            )


def _merged(first: dict[str, Any], second: dict[str, Any], owner: str) -> dict[str, Any]:
    for key in (*MEANINGS, TIME_DTYPE):
        if key in first and key in second and first[key] != second[key]:
            raise SchemaError(
                f"{owner} has {key}={second[key]!r:.80}, but one before it has {first[key]!r:.80}, "
                "so equal values would mean different things"
            )
    return first | {key: value for key, value in second.items() if key not in first}
