"""The keys of JSON Lines and the types of their values. Import this only if pyarrow exists.

pyarrow reads the values, but is told their types. Left to itself it would round large integers,
take some strings for times, and refuse a whole file for one key whose values differ in kind.
"""

import collections
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..errors import FormatError
from ..limits import MAX_DIMENSIONS

MAX_KEYS = 1 << 14  # a key within another counts for each place at which it occurs
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "a number",
    float: "a number",
}
_PLAIN_TYPES: dict[type | None, Any] = {
    None: pa.null(),
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
}


@dataclasses.dataclass
class _Values:
    """What has been seen under one key, or among the items of its lists."""

    kind: type | None = None  # None while all have been null
    least: int = 0  # of the integers
    most: int = 0
    keys: dict[str, "_Values"] = dataclasses.field(default_factory=dict)  # of the objects
    items: "_Values | None" = None  # of the lists
    problem: str | None = None  # why no type holds them all

    def meet(self, value: Any) -> str | None:
        """Widen the kind for a value that is not null, or else say why that cannot be done."""
        kind = type(value)
        if self.kind and _KINDS[self.kind] != _KINDS[kind]:
            return f"it has {_KINDS[kind]} after {_KINDS[self.kind]}"
        self.kind = float if self.kind is float else kind
        if kind is int:
            self.least, self.most = min(self.least, value), max(self.most, value)
            if self.least < -(2**63) or self.most >= (2**63 if self.least else 2**64):
                return "its integers fit neither int64 nor uint64"
        return None

    def arrow_type(self) -> Any:
        if self.kind is dict:
            usable = ((key, values) for key, values in self.keys.items() if not values.problem)
            return pa.struct([(key, values.arrow_type()) for key, values in usable])
        if self.kind is list:
            return pa.list_(self.items.arrow_type() if self.items else pa.null())
        if self.kind is int:
            return pa.int64() if self.most < 2**63 else pa.uint64()
        return _PLAIN_TYPES[self.kind]

    def problems(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        for key, values in self.keys.items():
            if values.problem:
                yield prefix + key, values.problem
            else:
                yield from values.problems(f"{prefix}{key}/")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise KeyError(key)
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def object_in(line: bytes) -> dict[str, Any]:
    """Has Python read one line. A `ValueError` says what is wrong with it."""
    if line.lstrip().startswith(b"["):  # as a whole document of rows does
        raise ValueError("this is not one JSON object: it starts a list; put each row on a line")
    try:
        value = _DECODER.decode(line.decode())
    except KeyError as error:
        raise ValueError(f"an object has the key {error.args[0]!a:.60} twice") from None
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except ValueError:
        reason = "a number has too many digits"
    except RecursionError:
        reason = "it nests too deeply"
    else:
        if isinstance(value, dict):
            return value
        reason = f"it has {_KINDS.get(type(value), 'null')}"
    raise ValueError(f"this is not one JSON object: {reason}")


def _telling(items: list[Any]) -> list[Any]:
    """Those items of a list that tell all about its type."""
    kinds = set(map(type, items))
    if kinds == {int}:
        return [min(items), max(items)]
    return items[:1] if kinds in ({float}, {str}) else items


class Keys:
    """Learns from lines. `schema` has the keys so far, apart from those with a problem."""

    def __init__(self, path: str) -> None:
        self._path, self._top = path, _Values(dict)
        self.count = 0
        self.schema = pa.schema([])

    def problems(self) -> dict[str, str]:
        """Why some keys cannot be fields, by their names as members."""
        return dict(self._top.problems())

    def learn(self, text: bytes, first_line: int) -> None:
        for number, line in enumerate(text.splitlines(), first_line):
            try:
                row = object_in(line) if line.strip() else None
            except ValueError as error:
                raise FormatError(f"{self._path}, line {number}: {error}") from None
            self._learn(self._top, row, 0, number)
        self.schema = pa.schema(list(self._top.arrow_type()))

    def _learn(self, values: _Values, value: Any, depth: int, line: int) -> None:
        if value is None or values.problem:
            return
        problem = values.meet(value)
        if depth > MAX_DIMENSIONS + 1:
            problem = f"it nests beyond the limit of {MAX_DIMENSIONS + 1} levels"
        if problem:
            values.problem = f"{problem}, in line {line}"
        elif isinstance(value, dict):
            for key, inner in value.items():
                if key not in values.keys:
                    self._count_key(key, line)
                    values.keys[key] = _Values()
                self._learn(values.keys[key], inner, depth + 1, line)
        elif isinstance(value, list):
            values.items = values.items or _Values()
            for item in _telling(value):
                self._learn(values.items, item, depth + 1, line)
            values.problem = values.items.problem

    def _count_key(self, key: str, line: int) -> None:
        self.count += 1
        place = f"{self._path}, line {line}"
        if self.count > MAX_KEYS:
            raise FormatError(f"{place}: its different keys exceed the limit of {MAX_KEYS}")
        if key.encode(errors="ignore").decode() != key:
            raise FormatError(f"{place}: the key {key!a:.60} is not Unicode text")
