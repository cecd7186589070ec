"""The option `kinds`, which says what a field is in place of what its values would make it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..formats.outside.contents import Cells
from ..formats.outside.labels import Labels
from ..formats.outside.strings import string_cells, strings_in
from ..formats.schema import Field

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
        return dataclasses.replace(cells, string_kind=None)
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
    """Makes labels of strings, and of integers: the names of their classes, or their digits."""
    if cells.string_kind:
        return _coded_strings(cells)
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


def _coded_strings(cells: Cells) -> Cells:
    code_of: dict[bytes, int] = {}
    absent = [False] * cells.rows if cells.absent is None else cells.absent.tolist()
    codes = [
        0 if is_absent else code_of.setdefault(string, len(code_of))
        for string, is_absent in zip(strings_in(cells), absent, strict=True)
    ]
    try:
        labels: list[str | None] = [string.decode() for string in code_of]
    except UnicodeDecodeError:
        raise Unfit("it holds bytes that are not UTF-8 text") from None
    return Cells(np.array(codes, np.int32), cells.absent, labels)


def _as_strings(kind: str, cells: Cells, classes: Labels) -> Cells:
    """Makes a string of each row: of its label, of its integer, or of its list of uint8."""
    if cells.string_kind:
        return dataclasses.replace(cells, string_kind=kind)
    is_single = cells.offsets is None and cells.values.ndim == 1
    if is_single and (cells.untyped or not cells.present_values().size):
        return string_cells([None] * cells.rows, kind)
    if is_single and (cells.labels is not None or cells.values.dtype.kind in "iub"):
        coded = _as_codes(cells, classes)
        labels = [*(coded.labels or ()), None]
        codes = coded.values.astype(np.intp)
        if coded.missing is not None:
            codes[coded.missing] = -1
        return string_cells([labels[code] for code in codes.tolist()], kind)
    if is_single:
        raise Unfit(f"it holds {cells.values.dtype}, and neither strings nor integers")
    lists = _as_lists(cells, classes)
    values = lists.values
    if lists.labels is not None:
        raise Unfit("each of its rows has several texts")
    if values.dtype != np.uint8 or values.ndim > 1 or lists.missing is not None:
        raise Unfit("its rows are lists, and not just of uint8")
    return dataclasses.replace(lists, values=np.ascontiguousarray(values), string_kind=kind)


def _string_kind(kind: str) -> Kind:
    recast = functools.partial(_as_strings, kind)
    return Kind(lambda field: field.kind == kind, recast, stacks=False, needs_values=True)


KINDS = {
    "text": _string_kind("text"),
    "bytes": _string_kind("bytes"),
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
            *others, last = map(repr, KINDS)
            raise ValueError(
                f"kinds= takes {', '.join(others)} or {last} for {name!r}, not {kind!r:.60}"
            )
    return {str(name): kind for name, kind in kinds.items()}


def have_kinds(fields: Mapping[str, Field], kinds: Mapping[str, str]) -> bool:
    """Whether the fields are already what the option asks for."""
    return all(
        name in fields and KINDS[kind].describes(fields[name]) for name, kind in kinds.items()
    )
