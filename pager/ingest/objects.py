"""Objects of other libraries as sources of a conversion."""

from collections.abc import Callable
from typing import Any

from ..formats.outside.contents import Contents
from .arrow_streams import ArrowStream, is_arrow_stream
from .hugging_face import is_hugging_face, open_hugging_face
from .map_style import is_map_style, open_map_style


class ForeignObject:
    """An item of a source that has no path. It is opened again for each pass over its rows."""

    can_travel = True  # it may be pickled for an executor

    def __init__(self, value: Any) -> None:
        self.value = value

    def __str__(self) -> str:
        kind = type(self.value)
        library = kind.__module__.partition(".")[0]
        return f"a {library}.{kind.__name__}".replace(" builtins.", " ").replace(" __main__.", " ")

    def open(self, scratch: str | None) -> Contents:
        """`scratch` is the folder for temporary files."""
        raise NotImplementedError

    @property
    def may_be_used_up(self) -> bool:
        """Whether it gave nothing, as one does that has given all its rows before."""
        return False

    def close(self, error: BaseException | None = None) -> None:
        """Frees what was kept between passes. `error` is what has ended the conversion."""


class _HuggingFace(ForeignObject):
    def open(self, scratch: str | None) -> Contents:
        return open_hugging_face(self.value)


class _Stream(ForeignObject):
    can_travel = False

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._stream = ArrowStream(value, str(self))

    def open(self, scratch: str | None) -> Contents:
        return self._stream.open(scratch)

    @property
    def may_be_used_up(self) -> bool:
        return self._stream.may_be_used_up

    def close(self, error: BaseException | None = None) -> None:
        if error and self._stream.may_have_lost_rows:
            error.add_note(f"Rows of {self} have been read; make it anew before you try again.")
        self._stream.close()


class MapStyle(ForeignObject):
    def open(self, scratch: str | None) -> Contents:
        return self.open_rows(range(len(self.value)))

    def open_rows(self, rows: range) -> Contents:
        return open_map_style(self.value, str(self), rows)


# For each kind of object, a test and a class. The first test that passes decides.
_KINDS: tuple[tuple[Callable[[Any], bool], type[ForeignObject]], ...] = (
    (is_hugging_face, _HuggingFace),
    (is_arrow_stream, _Stream),
    (is_map_style, MapStyle),
)


def foreign_object(value: Any) -> ForeignObject | None:
    """Wraps the value, if it is an object that can be converted."""
    return next((kind(value) for test, kind in _KINDS if test(value)), None)
