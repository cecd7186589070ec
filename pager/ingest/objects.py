"""Objects of other libraries as sources of a conversion."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..formats.outside.contents import Contents
from .hugging_face import is_hugging_face, open_hugging_face

Opener = Callable[[Any], Contents]

# For each kind of object, a test and an opener. The first test that passes decides. An object is
# opened again for each pass over its rows, and is pickled with its opener for an executor.
_OPENERS: tuple[tuple[Callable[[Any], bool], Opener], ...] = ((is_hugging_face, open_hugging_face),)


@dataclasses.dataclass(frozen=True, eq=False)
class ForeignObject:
    """An item of a source that has no path."""

    value: Any
    opener: Opener

    def __str__(self) -> str:
        kind = type(self.value)
        return f"a {kind.__module__.partition('.')[0]}.{kind.__name__}"

    def open(self) -> Contents:
        return self.opener(self.value)


def foreign_object(value: Any) -> ForeignObject | None:
    """Wraps the value, if it is an object that can be converted."""
    return next((ForeignObject(value, opener) for test, opener in _OPENERS if test(value)), None)
