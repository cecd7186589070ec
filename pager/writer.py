"""Writing datasets."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, Unpack

from .choices import Compression, WriteMode, WriterOptions
from .dataset import Dataset, dataset_of
from .errors import PagerError, SchemaError, warn
from .formats.outside.labels import Labels, class_labels
from .formats.schema import STRING_KINDS, Field, check_fits, with_longer_categories
from .sizes import parse_size
from .sources.snapshot import read_snapshot
from .store.places import begin_writing, home_of
from .store.transaction import MODES
from .values import Ragged
from .writing.attrs import checked_attrs
from .writing.datafiles import DataFiles
from .writing.doubts import doubts_about
from .writing.filler import PageFiller
from .writing.intake import is_batch, take_batch

_DROPPED = "the rows since the last commit were dropped"
_UNCERTAIN = "the last commit took effect either whole or not at all: check the row count"
_ONE_FIELD = (
    "Arrays in a tuple or list are batches of one field, and follow each other; for fields side "
    'by side, give a dict, as in {"x": x, "y": y}'
)


def _differs_only_in_length(given: Field, stored: Field) -> bool:
    """Whether the given rows would fit a dense field, were it ragged."""
    if stored.kind != "dense" or given.kind not in ("dense", "ragged"):
        return False
    if not (stored.shape and given.shape):
        return False
    return given.shape[0] != stored.shape[0] and given.shape[1:] == stored.shape[1:]


class Writer:
    """Writes batches to a dataset. Nothing is visible before `commit` or `close`.

    `mode` is "create" (the path must hold nothing), "append" (creates if absent; writers may share
    a path) or "overwrite" (replaces the dataset at the first commit). A page holds as many rows as
    fit in `page_bytes`, and at least one. Two pages are kept in memory. With `compression="auto"`,
    each vector of a page that shrinks is stored in a lossless encoding. Fields take the categories,
    class labels and attributes that those of the same name have in `like`, and lists are ragged if
    they are so there.

    A batch that is refused changes nothing. Any other failure ends the writer and drops the
    uncommitted rows; a commit that fails has taken effect either whole or not at all.
    """

    _open = False

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mode: WriteMode = "create",
        page_bytes: int | str = "32MiB",
        compression: Compression | None = None,
        attrs: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        like: Dataset | None = None,
    ) -> None:
        if like is not None and not isinstance(like, Dataset):
            raise TypeError(f"like must be a Dataset, as from pager.open, not {like!r:.60}")
        self._like = {} if like is None else like.fields
        self._like_labels = {} if like is None else class_labels(like.attrs)
        self._labels: dict[str, Labels] = {}  # that the next commit is to state
        if mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
        if compression not in (None, "auto"):
            raise ValueError(f'compression must be None or "auto", not {compression!r}')
        self._page_bytes = parse_size(page_bytes, "page_bytes", 1)
        self._attrs = checked_attrs(attrs)
        self._home, self._compress = home_of(path, storage_options), bool(compression)
        self._transaction = begin_writing(self._home, mode)
        self._fields = self._transaction.inherited_fields()
        self._files = DataFiles(self._home, f"{self._transaction.writer_id}-", self._compress)
        self._filler: PageFiller | None = None
        self._failure: str | None = None
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._warned: set[str | None] = set()  # what `doubts_about` has named
        self._busy = False
        self._open = True

    def __repr__(self) -> str:
        state = "open" if self._open else "failed" if self._failure else "closed"
        return f"<Writer of {self._home.path!r}: {state}>"

    def write(self, batch: Any) -> None:
        """Add rows. GPU arrays are read on their current stream, and may be reused on return."""
        self._write(batch, warns=True)

    def _write(self, batch: Any, warns: bool = False) -> None:
        """Adds rows.

        A conversion gives its own warnings, and adds the categories of its codes at the commit.
        """
        with self._usable():
            taken = take_batch(batch, self._fields or self._like)
            if self._fields:
                self._check_fits(taken.fields)
            fields = self._fields if self._filler else self._first_fields(taken.fields)
            for name, doubt in doubts_about(taken, fields, self._warned) if warns else ():
                warn(f"{self._home.path}: {doubt}")
                self._warned.add(name)
            if self._filler is None:
                self._take_class_labels(fields)
                self._filler = PageFiller(taken.fields, self._page_bytes, self._files)
                self._fields = fields
            with self._all_or_nothing(_DROPPED):
                self._transaction.show_life()
                self._filler.add(taken)

    def _check_fits(self, given: dict[str, Field]) -> None:
        for name, field in self._fields.items():
            if name in given and _differs_only_in_length(given[name], field):
                raise SchemaError(
                    f"field {name!r} of the batch has rows of shape {given[name].shape}, but in "
                    f"{self._home.path} it is dense with rows of shape {field.shape}. For rows of "
                    "any length, give the first batch as pager.Ragged, or convert the dataset "
                    f"into a new one with kinds={{{name!r}: 'ragged'}}"
                )
        check_fits(given, self._fields, "the batch", self._home.path)

    def _first_fields(self, given: dict[str, Field]) -> dict[str, Field]:
        """Settle the dataset's fields, from those of the first batch and what `like` adds."""
        described = {}
        for name, field in given.items():
            like = self._like.get(name, field)
            are_codes = field.dtype.kind in "iu" or field.dtype == like.dtype
            categories = like.categories if are_codes and field.kind not in STRING_KINDS else None
            described[name] = dataclasses.replace(field, categories=categories, attrs=like.attrs)
        conflict = (
            f"{self._home.path}: field {{name}} has other categories there than in like=, so the "
            'codes would not agree; pager.convert(..., mode="append") maps them'
        )
        return with_longer_categories(self._fields or described, described, conflict)

    def _take_class_labels(self, fields: dict[str, Field]) -> None:
        numbers = (name for name, field in fields.items() if field.dtype.kind in "iu")
        labels = {name: self._like_labels[name] for name in numbers if name in self._like_labels}
        self._transaction.check_labels(labels)
        self._labels = labels

    def commit(self, attrs: Mapping[str, Any] | None = None) -> None:
        """Make all rows so far durable and visible, and merge `attrs` by key, in one step."""
        with self._usable():
            self._commit(self._attrs | checked_attrs(attrs))

    def _describe(
        self, fields: dict[str, Field], attrs: dict[str, Any], labels: dict[str, Labels]
    ) -> None:
        """Takes what a conversion knows only in the end, such as categories and sparse widths."""
        if not self._transaction.inherited_fields():
            self._attrs = attrs | self._attrs
        self._fields, self._labels = fields, labels

    def _commit(self, attrs: dict[str, Any]) -> None:
        with self._all_or_nothing(_DROPPED):
            self._transaction.show_life()
            if self._filler is not None:
                self._filler.flush()
            files, totals = self._files.finish()
        with self._all_or_nothing(_UNCERTAIN):
            self._transaction.commit(self._fields, files, totals, attrs, self._labels)
        self._attrs, self._labels = {}, {}
        if advice := self._transaction.advice():
            warn(advice)

    def close(self) -> None:
        """Commit and finish. Closing again does nothing."""
        if self._open or self._failure:
            with self._usable(closing=True):
                try:
                    self._commit(self._attrs)
                finally:
                    self._finish()
                    self._failure = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self._finish()
            self._failure = None

    def __del__(self) -> None:
        if self._open and self._pid == os.getpid():
            message = f"the Writer of {self._home.path} was not closed; uncommitted rows are lost"
            warn(message)

    @contextlib.contextmanager
    def _usable(self, closing: bool = False) -> Iterator[None]:
        if self._pid != os.getpid():
            raise PagerError(
                f'this Writer belongs to process {self._pid}; open another here, with mode="append"'
            )
        with self._lock:
            if self._busy:
                raise PagerError(
                    "the Writer was called from within one of its own calls, as by a signal "
                    "handler; have the handler set a flag, and commit between writes"
                )
            if (failure := self._failure) is not None:
                self._failure = None if closing else failure
                raise PagerError(f'{failure}. Go on with a new Writer and mode="append"')
            if not self._open:
                raise ValueError("the writer is closed")
            try:
                self._busy = True
                yield
            finally:
                self._busy = False

    @contextlib.contextmanager
    def _all_or_nothing(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._failure = f"{self._home.path}: after {error!r}, {consequence}"
            self._finish()
            raise

    def _finish(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            if self._open:
                self._open = False
                if self._filler is not None:
                    self._filler.stop()
                    self._filler = None
                self._files.abandon()
                self._transaction.leave()


def _are_arrays_of_one_length(data: Any) -> bool:
    """Whether it is a tuple or list that could be meant as fields, such as features and labels."""
    if not isinstance(data, tuple | list) or len(data) < 2:
        return False
    shapes = (
        (len(part),) if isinstance(part, Ragged) else getattr(part, "shape", ()) for part in data
    )
    lengths = {tuple(shape)[:1] for shape in shapes}
    return len(lengths) == 1 and () not in lengths


def write(
    path: str | os.PathLike[str], data: Any, **writer_options: Unpack[WriterOptions]
) -> Dataset:
    """Write one batch, or an iterable of batches, in one commit. The options are `Writer`'s."""
    if is_batch(path):
        raise TypeError("pager.write takes the path first, and then the data")
    is_hugging_faces = hasattr(type(data), "save_to_disk")
    if isinstance(data, Dataset | str | os.PathLike) or is_hugging_faces:
        raise TypeError(
            "data must be an array, a dict of arrays or an iterable of those; for files and "
            "datasets, use pager.convert(source, path)"
        )
    if not is_batch(data) and (isinstance(data, bytes) or not isinstance(data, Iterable)):
        raise TypeError(
            f"data must be an array, a dict of arrays or an iterable of those, not {data!r:.60}"
        )
    may_be_fields = _are_arrays_of_one_length(data)
    with Writer(path, **writer_options) as writer:
        try:
            for batch in [data] if is_batch(data) else data:
                writer.write(batch)
        except SchemaError as error:
            if may_be_fields:
                raise SchemaError(f"{error}. {_ONE_FIELD}") from None
            raise
        if may_be_fields and isinstance(data, tuple):
            warn(f"{writer._home.path}: {_ONE_FIELD}")
        if not writer._fields and writer._transaction.replaces_rows():
            raise ValueError(
                f"{writer._home.path} was kept, as data gave no batch; it may be an iterator that "
                "is used up. To empty the dataset, write a batch of no rows"
            )
    return dataset_of(read_snapshot(writer._home))
