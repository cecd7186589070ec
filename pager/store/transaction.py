"""One writer's dealings with a folder: the three modes, and commits."""

import contextlib
import errno
import fcntl
import os
import secrets
import weakref
from typing import Any

from ..errors import FormatError, PagerError
from ..formats.manifest import FileEntry, Manifest, Total, join_totals
from ..formats.schema import Field, check_fits, stored_vectors, with_later_categories
from .folder import Folder, make_folders, marker_name

MODES = ("create", "append", "overwrite")


class Transaction:
    def __init__(self, folder: Folder, mode: str) -> None:
        self.folder, self.writer_id = folder, secrets.token_hex(16)
        self._mode = mode
        self._made_folder = False
        while not self._try_to_join():
            pass

    def _try_to_join(self) -> bool:
        folder = self.folder
        self._made_folder = make_folders(folder.path)
        try:
            with folder.locked():
                self._join()
        except NotADirectoryError:
            raise self._refusal("it is a file") from None
        except FileNotFoundError:
            if os.path.lexists(folder.path):
                raise
            return False  # a writer that gave up has just removed its empty folder
        return True

    def _join(self) -> None:
        folder = self.folder
        self._base = folder.read_manifest()
        if self._mode == "create" and self._base is not None:
            raise self._refusal('it holds a dataset; use mode="append" or mode="overwrite"')
        foreign = folder.sweep(self._base)
        if self._base is None and foreign:
            raise self._refusal(f"it holds {foreign[0]!r} but no dataset")
        if self._mode == "create" and folder.names():
            raise self._refusal("another writer is at work in it")
        self._marker = folder.mark_alive(self.writer_id)
        self._close_marker = weakref.finalize(self, os.close, self._marker)
        self._close_marker.atexit = False

    def _refusal(self, reason: str) -> Exception:
        if self._mode == "create":
            return FileExistsError(
                errno.EEXIST, f"cannot create a dataset: {reason}", self.folder.path
            )
        return FormatError(f"{self.folder.path}: mode={self._mode!r} refuses this path: {reason}")

    def inherited_fields(self) -> dict[str, Field]:
        """The fields that new rows must have; empty if they are free to choose."""
        return self._base.fields if self._base and self._mode == "append" else {}

    def commit(
        self,
        fields: dict[str, Field],
        files: list[FileEntry],
        totals: tuple[Total, ...],
        attrs: dict[str, Any],
    ) -> None:
        folder = self.folder
        totals = totals or (Total(),) * len(stored_vectors(fields))
        with folder.locked():
            self._check_files(files)
            current = folder.read_manifest()
            if self._mode != "append" and current != self._base:
                raise PagerError(
                    f"{folder.path}: another writer has changed the dataset since this one was "
                    f"opened with mode={self._mode!r}; nothing was committed"
                )
            if self._mode == "append" and current is not None:
                if fields and current.fields:
                    check_fits(fields, current.fields, "this writer's data", folder.path)
                    fields = with_later_categories(current.fields, fields, folder.path)
                manifest = Manifest(
                    fields or current.fields,
                    (*current.files, *files),
                    current.attrs | attrs,
                    join_totals(current.totals, totals),
                )
                if manifest == current and not attrs:
                    return
            else:
                manifest = Manifest(fields, tuple(files), attrs, totals)
            folder.publish(manifest, self.writer_id)
            replaced, self._mode = self._mode == "overwrite", "append"
            with contextlib.suppress(OSError):  # the commit stands; the next writer sweeps
                folder.mark_committed(self._marker)
                if replaced:
                    folder.sweep(manifest)

    def _check_files(self, files: list[FileEntry]) -> None:
        for name in (marker_name(self.writer_id), *(entry.name for entry in files)):
            if not os.path.exists(path := self.folder.join(name)):
                raise PagerError(f"{path} was removed while writing; nothing was committed")

    def leave(self) -> None:
        """Remove what was not committed. Whatever cannot be removed is left to the next writer."""
        with contextlib.suppress(OSError):
            fcntl.flock(self._marker, fcntl.LOCK_UN)  # also for a forked child's copy
        self._close_marker()
        with contextlib.suppress(OSError, FormatError):
            with self.folder.locked():
                self.folder.sweep(self.folder.read_manifest())
            if self._made_folder:
                os.rmdir(self.folder.path)  # fails unless it is empty
