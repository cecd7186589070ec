"""Mixes of datasets."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..dataset import Dataset
from ..formats.schema import Field
from .agreement import check_datasets, common_fields

_LEAST_SHARE = 1e-100  # of all weights; its products with sizes must not round to 0


class Mix:
    """Datasets whose rows a `Loader` blends by weight. `pager.mix` makes one."""

    def __init__(
        self, datasets: dict[Any, Dataset], weights: dict[Any, float], source: str | None
    ) -> None:
        """The keys are the names, or the places in a list."""
        self._datasets, self._weights, self._source = datasets, weights, source
        self._fields = common_fields(datasets)
        if source in self._fields:
            raise ValueError(f"source={source!r} is the name of a field; choose another")

    def __len__(self) -> int:
        """The rows of all its datasets."""
        return sum(map(len, self._datasets.values()))

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._fields)

    def __repr__(self) -> str:
        return f"<Mix of {len(self._datasets):,} datasets: {len(self):,} rows>"


def mix(
    datasets: Sequence[Dataset] | Mapping[str, Dataset],
    weights: Sequence[float] | Mapping[str, float],
    *,
    source: str | None = None,
) -> Mix:
    """Blend datasets for a `Loader`. Each goes through epochs of its own.

    `datasets` and `weights` are two lists, or two dicts by name. Weights count rows, and need not
    sum to 1. `source` names an extra int32 field with the place of each row's dataset.
    """
    if source is not None and not isinstance(source, str):
        raise TypeError(f"source must be the name of a new field, not {source!r}")
    named: dict[Any, Dataset]
    if isinstance(datasets, Mapping):
        for name in (name for name in datasets if not isinstance(name, str)):
            raise TypeError(f"the names of a mix's datasets must be strings, not {name!r}")
        named = dict(zip(datasets, check_datasets(datasets.values(), "mix"), strict=True))
    else:
        named = dict(enumerate(check_datasets(datasets, "mix")))
    shares = {name: _weight(name, w) for name, w in by_dataset(weights, named, "weights").items()}
    if not 0 < (total := sum(shares.values())) < math.inf:
        raise ValueError(f"the weights must add up to a positive number, not {total}")
    for name in (name for name, share in shares.items() if share and share / total < _LEAST_SHARE):
        raise ValueError(f"the weight of dataset {name!r} vanishes beside the others; give it 0")
    for name in (name for name, ds in named.items() if shares[name] and not len(ds)):
        raise ValueError(f"dataset {name!r} has a weight, but no rows; leave it out, or give it 0")
    return Mix(named, shares, source)


def by_dataset(given: Any, datasets: Mapping[Any, Dataset], option: str) -> dict[Any, Any]:
    """Match a list or a dict with the datasets of a mix, and return its entries in their order."""
    is_named = isinstance(next(iter(datasets)), str)
    if is_named != isinstance(given, Mapping) or not isinstance(given, Iterable):
        kind = "dict" if is_named else "list"
        raise TypeError(f"{option} must be a {kind}, as the datasets are, not {given!r:.60}")
    if not isinstance(given, Mapping):
        given = dict(enumerate(given.tolist() if hasattr(given, "tolist") else given))
        if len(given) != len(datasets):
            raise ValueError(f"there are {len(datasets)} datasets, but {len(given)} {option}")
    for name in datasets.keys() ^ given.keys():
        raise ValueError(
            f"the datasets and the {option} must have the same names; {name!r} is not in both"
        )
    return {name: given[name] for name in datasets}


def _weight(name: object, given: Any) -> float:
    if not isinstance(given, numbers.Real):
        raise TypeError(f"the weight of dataset {name!r} must be a number, not {given!r:.60}")
    if not 0 <= (weight := float(given)) < math.inf:
        raise ValueError(
            f"the weight of dataset {name!r} must be finite and not negative: {weight}"
        )
    return weight
