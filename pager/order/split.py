"""Random splits. Every release must give the same ones, so all their arithmetic is exact."""

import numbers
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.index import Int64s
from .intervals import edges_of
from .keys import key_of, permuted
from .runs import portions, stable_order

_LARGEST_DENOMINATOR = 10**9  # so that 0.1 is a tenth, and 1 / 3 a third
_NEARLY = Fraction(1, 10**6)  # a sum that is this close to 1 is meant to be 1
_PHASES = 1 << 16


def parse_fractions(given: Any) -> list[Fraction]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"fractions must be a list such as [0.9, 0.1], not {given!r:.60}")
    listed = list(given)
    if not all(isinstance(each, numbers.Real) for each in listed):
        raise TypeError(f"fractions must be numbers, not {listed!r:.60}")
    if not listed or not all(0 <= each <= 1 for each in listed):
        raise ValueError(f"fractions must be one or more numbers from 0 to 1, not {listed!r:.60}")
    shares = [Fraction(float(each)).limit_denominator(_LARGEST_DENOMINATOR) for each in listed]
    if (total := sum(shares)) > 1 + _NEARLY:
        raise ValueError(f"fractions must add up to 1 or less, and these make {float(total):g}")
    return [share / total for share in shares] if total > 1 - _NEARLY else shares


def classes_of(values: NDArray[Any]) -> Int64s:
    """Number the different rows of an array in ascending order, and return each row's number."""
    values = values if values.dtype.kind in "biufc" else values.astype(np.float64)
    classes = np.zeros(len(values), np.int64)
    for at, column in enumerate(values.reshape(len(values), -1).T if values.size else ()):
        kinds, own = np.unique(column, return_inverse=True)
        classes = np.unique(classes * len(kinds) + own, return_inverse=True)[1] if at else own
    return classes


def split_rows(
    rows: int, shares: list[Fraction], seed: int, strata: Int64s | None, groups: Int64s | None
) -> NDArray[Any]:
    """Return the part that each row belongs to, which is `len(shares)` if it belongs to none."""
    shares, key = [*shares, 1 - sum(shares, Fraction())], key_of(seed, "split")
    parts = np.empty(rows, np.min_scalar_type(len(shares)))
    if not rows:
        return parts
    if groups is not None:
        parts[:] = _split_groups(groups, strata, shares, key)[groups]
    elif strata is not None:
        sizes, mixed = _part_sizes(np.bincount(strata), shares, key), permuted(0, rows, rows, key)
        in_line = np.tile(np.arange(len(shares), dtype=parts.dtype), len(sizes))
        parts[mixed[stable_order(strata[mixed])]] = in_line.repeat(sizes.ravel())
    else:
        edges = _part_sizes(np.array([rows]), shares, key)[0].cumsum()
        for some in portions(rows):
            places, parts[some] = permuted(some.start, some.stop, rows, key), 0
            for edge in edges[edges < rows]:
                parts[some] += places >= edge
    return parts


def _part_sizes(counts: Int64s, shares: list[Fraction], key: int) -> Int64s:
    """Divide each count among the parts, so that every entry and every part's sum is within one.

    Each entry is rounded down. The rows that this leaves are then dealt out part by part, to the
    counts that have the most of them left, which by the theorem of Gale and Ryser always works.
    """
    distinct, kinds = np.unique(counts, return_inverse=True)
    exact = [[count * share for share in shares] for count in distinct.tolist()]
    sizes = np.array([[int(entry) for entry in row] for row in exact], np.int64)[kinds]
    rests = np.array([[float(entry % 1) for entry in row] for row in exact])[kinds]
    left = counts - sizes.sum(1)
    total, taken = int(counts.sum()), sizes.sum(0).tolist()
    owed = [total * share - own for share, own in zip(shares, taken, strict=True)]
    needs = [int(each) for each in owed]
    uneven = [part for part, each in enumerate(owed) if each % 1]
    uneven.sort(key=lambda part: (needs[part], -owed[part]))
    for part in uneven[: int(left.sum()) - sum(needs)]:
        needs[part] += 1
    luck = permuted(0, len(counts), len(counts), key)
    for part, need in enumerate(needs):
        chosen = np.lexsort((luck, -rests[:, part], -left))[:need]
        sizes[chosen, part] += 1
        left[chosen] -= 1
    return sizes


def _split_groups(
    groups: Int64s, strata: Int64s | None, shares: list[Fraction], key: int
) -> NDArray[Any]:
    """Return each group's part. A group belongs to the stratum of its first row.

    The groups of a stratum lie on a ring in a random order, and each goes to the part under its
    middle. Rings are turned at random, so that small strata do not all favour one part.
    """
    sizes = np.bincount(groups)
    own = np.zeros_like(sizes)
    if strata is not None:
        own = strata[np.unique(groups, return_index=True)[1]]
    mixed = permuted(0, len(sizes), len(sizes), key)
    line = mixed[stable_order(own[mixed])]
    totals = np.bincount(own, sizes).astype(np.int64)
    middles = edges_of(sizes[line])[:-1] + sizes[line] / 2 - edges_of(totals)[own[line]]
    points = middles / totals[own[line]]
    if strata is not None:
        count = max(len(totals), _PHASES)
        points = (points + permuted(0, len(totals), count, key)[own[line]] / count) % 1
    edges = [float(sum(shares[: at + 1])) for at in range(len(shares) - 1)]
    parts = np.empty(len(sizes), np.int64)
    parts[line] = np.searchsorted(edges, points, "right")
    return parts
