"""The option `kinds`, which says what a field is in place of what its values would make it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..formats.outside.contents import Cells
from ..formats.outside.labels import Labels
from ..formats.schema import Field

_NOT_STORED = ("text", "bytes")
_NO_CLASS = -1  # among class labels


class Unfit(Exception):
    """Cells cannot be of the kind that was asked for, for the reason that is the argument."""


class Kind(NamedTuple):
    """One value of the option."""

    describes: Callable[[Field], bool]
    recast: Callable[[Cells, Labels], Cells]  # also gets the member's class labels, if it has any
    stacks: bool  # it can be asked of each column of a stacked field
    needs_values: bool  # the field cannot be told without reading all rows


def _as_lists(cells: Cells, classes: Labels) -> Cells:
    """Makes a list of the first axis of each row. A row that is absent becomes empty."""
    if cells.indices is not None:
        raise Unfit("it is a sparse matrix")
    if cells.offsets is not None:
        return cells
    rows, *shape = cells.values.shape
    if not shape:
        if not cells.untyped:
            raise Unfit("its rows are single values, not lists")
        offsets = np.zeros(rows + 1, np.int64)
        return Cells(np.zeros(0), offsets=offsets, absent=np.ones(rows, bool), untyped=True)
    lengths = np.full(rows, shape[0])
    values, missing = cells.values, cells.missing
    if cells.absent is not None:
        lengths[cells.absent] = 0
        values = values[~cells.absent]
        missing = None if missing is None else missing[~cells.absent]
    items = (len(values) * shape[0], *shape[1:])
    return dataclasses.replace(
        cells,
        values=values.reshape(items),
        missing=missing.reshape(items) if missing is not None and missing.any() else None,
        offsets=np.append(0, lengths.cumsum()),
    )


def _as_codes(cells: Cells, classes: Labels) -> Cells:
    """Makes text of integers: the names of their classes, or else their digits."""
    if cells.indices is not None:
        raise Unfit("it is a sparse matrix")
    if cells.labels is not None or cells.untyped:
        return cells
    if cells.values.dtype.kind not in "iub":
        raise Unfit(f"it holds {cells.values.dtype}, and only text, integers and bools get codes")
    found, firsts, places = np.unique(
        cells.present_values(), return_index=True, return_inverse=True
    )
    names: dict[int, str | None] = {number: name for name, number in classes.items()}
    numbers = list(dict.fromkeys([*sorted(names), *found[firsts.argsort()].tolist()]))
    if classes:
        names.setdefault(_NO_CLASS, None)
    code_of = {number: code for code, number in enumerate(numbers)}
    table = np.array([code_of[number] for number in found.tolist()], np.int32)
    codes = np.zeros(cells.values.shape, np.int32)
    codes[... if cells.missing is None else ~cells.missing] = table[places]
    labels = [names.get(number, str(number)) for number in numbers]
    return dataclasses.replace(cells, values=codes, labels=labels)


KINDS = {
    "ragged": Kind(
        lambda field: field.kind == "ragged", _as_lists, stacks=False, needs_values=False
    ),
    "category": Kind(
        lambda field: field.categories is not None, _as_codes, stacks=True, needs_values=True
    ),
}


def spelled(name: str, kind: str) -> str:
    """The option as a user would write it."""
    return f"kinds={{{name!r}: {kind!r}}}"


def checked_kinds(kinds: Any) -> dict[str, str]:
    if kinds is None:
        return {}
    if not isinstance(kinds, Mapping):
        raise TypeError(
            f"kinds= takes a dict by field, as in {spelled('tokens', 'ragged')}, not {kinds!r:.60}"
        )
    for name, kind in kinds.items():
        if not isinstance(kind, str) or kind not in KINDS:
            is_foreseen = isinstance(kind, str) and kind in _NOT_STORED
            raise ValueError(
                f"kinds= takes {' or '.join(map(repr, KINDS))} for {name!r}, not {kind!r:.60}"
                + "; a dataset holds text only as the codes of categories" * is_foreseen
            )
    return {str(name): kind for name, kind in kinds.items()}


def have_kinds(fields: Mapping[str, Field], kinds: Mapping[str, str]) -> bool:
    """Whether the fields are already what the option asks for."""
    return all(
        name in fields and KINDS[kind].describes(fields[name]) for name, kind in kinds.items()
    )
