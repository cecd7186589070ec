"""Checks the attributes that a user gives a dataset, which must be JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..formats.limits import MAX_NESTING, nests_too_deeply


def _plain(value: Any) -> Any:
    """`value` in JSON's own types, unless that would change it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the keys in attrs must be strings, not {key!r}")
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise type(error)(f"attrs must be JSON, and {value!r} is not") from None


def checked_attrs(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    if attrs is not None and not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a dict, not a {type(attrs).__name__}")
    if nests_too_deeply(attrs):
        raise ValueError(f"attrs nest beyond the limit of {MAX_NESTING} levels")
    return dict(_plain(attrs or {}))
