"""One writer's dealings with a dataset: the three modes, and commits."""

import abc
import dataclasses
import errno
import functools
import secrets
from collections.abc import Callable
from typing import Any

from ..errors import FormatError, PagerError
from ..formats.manifest import FileEntry, Manifest, Total, join_totals
from ..formats.outside.labels import Labels, class_labels, with_more_labels
from ..formats.schema import Field, check_fits, stored_vectors, with_longer_categories
from .home import Home

MODES = ("create", "append", "overwrite")

Change = Callable[[Manifest | None], Manifest | None]  # to None, if there is nothing to commit

_MANY_FILES, _SMALL_FILE_BYTES = 2000, 16 << 20
_MANY_FILES_ADVICE = (
    "it has thousands of small files, one for each commit. Every commit rewrites their list, and "
    "they are slow to read. Commit less often, or merge them with pager.convert(path, new_path)"
)


def _has_many_small_files(files: tuple[FileEntry, ...], added: int) -> bool:
    """Whether the files that were just added take their count past a multiple of `_MANY_FILES`."""
    if len(files) // _MANY_FILES == (len(files) - added) // _MANY_FILES:
        return False
    return sum(entry.nbytes for entry in files) < len(files) * _SMALL_FILE_BYTES


class Transaction(abc.ABC):
    _base: Manifest | None  # as of the start

    def __init__(self, home: Home, mode: str) -> None:
        self.home, self.writer_id, self._mode = home, secrets.token_hex(16), mode
        self._has_many_files = False

    @abc.abstractmethod
    def _publish(self, change: Change, files: list[FileEntry]) -> None: ...

    @abc.abstractmethod
    def leave(self) -> None:
        """Remove what was not committed. Whatever cannot be removed is left to the next writer."""

    def show_life(self) -> None:  # noqa: B027
        """Tells other writers that this one is alive. A writer calls it often."""

    def inherited_fields(self) -> dict[str, Field]:
        """Returns the fields that new rows must have, or none if they are free to choose."""
        return self._base.fields if self._base and self._mode == "append" else {}

    def replaces_rows(self) -> bool:
        return self._mode == "overwrite" and self._base is not None and bool(self._base.files)

    def commit(
        self,
        fields: dict[str, Field],
        files: list[FileEntry],
        totals: tuple[Total, ...],
        attrs: dict[str, Any],
        labels: dict[str, Labels],
    ) -> None:
        """`labels` are the class labels of its rows, where `attrs` states no others."""
        totals = totals or (Total(),) * len(stored_vectors(fields))
        own, stated = Manifest(fields, tuple(files), attrs, totals), class_labels(attrs)
        labels = {name: each for name, each in labels.items() if name not in stated}
        self._publish(functools.partial(self._changed, own, labels), files)
        self._mode = "append"

    def check_labels(self, labels: dict[str, Labels]) -> None:
        """Refuse now what a commit would refuse, if no other writer came between."""
        if self._mode == "append" and self._base:
            self._labelled(self._base.attrs, labels)

    def _labelled(self, attrs: dict[str, Any], labels: dict[str, Labels]) -> dict[str, Any]:
        conflict = (
            f"{self.home.path}: field {{name}} has other class labels there than in the new rows, "
            'so they were not added; pager.convert(..., mode="append") maps them'
        )
        return with_more_labels(attrs, labels, conflict)

    def advice(self) -> str | None:
        """Returns a warning for the user if the last commit has called for one."""
        is_due, self._has_many_files = self._has_many_files, False
        return f"{self.home.path}: {_MANY_FILES_ADVICE}" if is_due else None

    def _changed(
        self, own: Manifest, labels: dict[str, Labels], current: Manifest | None
    ) -> Manifest | None:
        path, fields = self.home.path, own.fields
        if self._mode != "append" and current != self._base:
            raise PagerError(
                f"{path}: another writer has changed the dataset since this one was opened with "
                f"mode={self._mode!r}; nothing was committed"
            )
        if self._mode != "append" or current is None:
            return dataclasses.replace(own, attrs=self._labelled(own.attrs, labels))
        if fields and current.fields:
            check_fits(fields, current.fields, "this writer's data", path)
            conflict = (
                f"{path}: another writer has added other categories to field {{name}} meanwhile, "
                "so the codes would not agree; nothing was committed. Append again"
            )
            fields = with_longer_categories(current.fields, fields, conflict)
        manifest = Manifest(
            fields or current.fields,
            current.files + own.files,
            self._labelled(current.attrs | own.attrs, labels),
            join_totals(current.totals, own.totals),
        )
        self._has_many_files |= _has_many_small_files(manifest.files, len(own.files))
        return None if manifest == current and not own.attrs else manifest

    def _check_base(self) -> None:
        if self._mode == "create" and self._base is not None:
            raise self._refusal('it holds a dataset; use mode="append" or mode="overwrite"')

    def _check_foreign(self, names: list[str]) -> None:
        if self._base is None and names:
            raise self._refusal(f"it holds {names[0]!r} but no dataset")

    def _check_present(self, names: list[str], is_there: Callable[[str], bool]) -> None:
        for name in (name for name in names if not is_there(name)):
            raise PagerError(
                f"{self.home.join(name)} was removed while writing; nothing was committed"
            )

    def _refusal(self, reason: str) -> Exception:
        if self._mode == "create":
            return FileExistsError(
                errno.EEXIST, f"cannot create a dataset: {reason}", self.home.path
            )
        return FormatError(f"{self.home.path}: mode={self._mode!r} refuses this path: {reason}")
