"""Divides a source that is not a set of files, so that an executor's tasks can share it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

from ..formats.outside.contents import Contents
from ..formats.outside.images import image_parts
from .options import Options

_MOST_PARTS = 64  # of one item, as each makes a data file
_LEAST_PICTURES = 256  # in a part


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Some consecutive rows of an item. It can be pickled."""

    open: Callable[[], Contents]


def _cut(rows: int, least: int) -> list[range]:
    count = min(max(rows // least, 1), _MOST_PARTS)
    edges = (rows * number // count for number in range(count + 1))
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def parts_of(item: Any, options: Options) -> list[Any]:
    """The items that give the same rows as this one, each for a task of its own."""
    if options.format == "images" and isinstance(item, str) and not options.own:
        return list(map(Part, image_parts(item, functools.partial(_cut, least=_LEAST_PICTURES))))
    return [item]
