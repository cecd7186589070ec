"""`concat` and `zip`.

Views that are alike become one view of a source that is made of their sources, and are read as fast
as those. Any other view joins as a source of its own, whose rows the host gathers.
"""

import builtins
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from ..dataset import Dataset
from ..errors import SchemaError
from ..order.intervals import edges_of
from ..order.line import can_join, join_lines
from ..order.view import View
from ..plan.selection import Selection
from ..plan.viewed import as_source
from ..sources.joined import Concatenated, Zipped
from ..sources.member import Member
from .agreement import check_datasets, common_fields


def _member(selection: Selection) -> Member:
    return Member(selection.source, list(selection.fields), *selection.view.source_bounds)


def _unnested(member: Member, view: View) -> Iterator[Member]:
    """Replace a concat by its members, so that one made in a loop does not nest deeply.

    A scattered part of one stays as it is, or else each such part would bring all its members.
    """
    source = member.source
    is_plain_part = member.rows == source.rows or len(view.firsts) == 1
    if not (isinstance(source, Concatenated) and is_plain_part):
        yield member
        return
    low, high = member.low, member.high  # counted from the first row of each member in turn
    for own in source.members:
        if low < own.rows and high > 0:
            yield Member(
                own.source, member.names, own.low + max(low, 0), own.low + min(high, own.rows)
            )
        low, high = low - own.rows, high - own.rows


def _has_source_rows(selection: Selection) -> bool:
    return selection.view.counts_source_rows and not selection.view.axes


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of these datasets, one after another and numbered anew.

    Their fields must agree, and of two lists of categories one must extend the other.
    """
    listed = check_datasets(datasets, "concat")
    given, fields = [ds._selection for ds in listed], common_fields(dict(enumerate(listed)))
    parts = [each for each in given if each.view.rows] or given[:1]
    lines = [each.view.line for each in parts if each.view.line]
    are_packed_alike = len(lines) == len(parts) and can_join(lines)
    are_alike = len({each.view.form for each in parts}) == 1 and parts[0].view.counts_source_rows
    if not (are_alike or are_packed_alike):
        parts = [each if _has_source_rows(each) else as_source(each) for each in parts]
    stored = {
        name: dataclasses.replace(
            parts[0].fields[name], categories=field.categories, attrs=field.attrs
        )
        for name, field in fields.items()
    }
    members = list(map(_member, parts))
    firsts = edges_of(np.array([member.rows for member in members])).tolist()
    shifts = [first - member.low for member, first in builtins.zip(members, firsts, strict=False)]
    line, shifts = join_lines(lines) if are_packed_alike else (None, shifts)
    view = dataclasses.replace(View.end_to_end([each.view for each in parts], shifts), line=line)
    flat = list(itertools.chain(*map(_unnested, members, (each.view for each in parts))))
    return Dataset(Selection(Concatenated(flat, stored), stored, view))


def zip(datasets: Iterable[Dataset]) -> Dataset:
    """The fields of these datasets side by side, with their rows numbered anew."""
    parts = [ds._selection for ds in check_datasets(datasets, "zip")]
    if len(set(lengths := [each.view.rows for each in parts])) > 1:
        raise SchemaError(f"zip needs datasets of one length, and these have {lengths} rows")
    owners: dict[str, int] = {}
    for at, each in enumerate(parts):
        for name in each.fields:
            if owners.setdefault(name, at) != at:
                raise SchemaError(
                    f"datasets {owners[name]} and {at} both have a field {name!r}; leave one out "
                    "with select, or rename it with pager.open(..., fields=)"
                )
    first = parts[0].view
    if not (first.counts_source_rows and all(_is_shifted(each.view, first) for each in parts)):
        parts = [
            each if _has_source_rows(each) and _is_one_run(each.view) else as_source(each)
            for each in parts
        ]
    fields = {name: field for each in parts for name, field in each.fields.items()}
    members = list(map(_member, parts))
    view = View.end_to_end([parts[0].view], [-members[0].low])
    return Dataset(Selection(Zipped(members, fields), fields, view))


def _is_one_run(view: View) -> bool:
    return len(_bare(view).firsts) <= 1


def _bare(view: View) -> View:
    """Make its source rows count from 0, and join the runs that only their numbers kept apart."""
    return View.end_to_end([view], [-view.source_bounds[0]])


def _is_shifted(view: View, other: View) -> bool:
    """Whether two views take the same rows, apart from the first source row of each."""
    if view.form != other.form:
        return False
    first, second = _bare(view), _bare(other)
    return np.array_equal(first.edges, second.edges) and np.array_equal(first.firsts, second.firsts)
