"""Datasets."""

import copy
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .choices import PackMode, TransportName
from .errors import warn
from .export.zarr_group import to_zarr
from .formats.brief import brief, listed
from .formats.index import Int64s
from .formats.lazy import lazy
from .formats.limits import MAX_COUNT, MAX_DIMENSIONS
from .formats.schema import STRING_KINDS, Field, type_name
from .order.axes import spanned_axes
from .order.reshaping import cut_at_gaps, dropped_by_windows, sub_tensors_of, windows_of
from .order.split import classes_of, parse_fractions, split_rows
from .order.view import View
from .pages import Pages
from .plan.documents import pack
from .plan.listed import Indexer
from .plan.on_host import exact_nbytes, read_batch
from .plan.selection import Selection
from .plan.viewed import as_source
from .preview import Preview
from .row_numbers import in_range, on_host
from .sizes import format_size, parse_count
from .sources.source import Source
from .values import Csr, Ragged


class Dataset:
    """Rows of named fields, as of one commit. `pager.open` makes one."""

    def __init__(self, selection: Selection) -> None:
        if not isinstance(selection, Selection):
            raise TypeError("a Dataset comes from pager.open, pager.write or pager.convert")
        self._selection, self._source = selection, selection.source

    def __len__(self) -> int:
        return self._selection.view.rows

    @lazy
    def nbytes(self) -> int:
        """The size of all rows as arrays. For a subset of ragged rows, this reads their offsets."""
        return exact_nbytes(self._selection)

    @property
    def fields(self) -> dict[str, Field]:
        return dict(self._selection.viewed_fields)

    @property
    def attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._source.attrs)

    def __repr__(self) -> str:
        named = self._selection.viewed_fields
        fields = listed((f"{brief(n)}: {type_name(f)}" for n, f in named.items()), len(named))
        path, size = self._source.path, format_size(self._selection.nbytes())
        size = f"{size}, " if self._selection.has_known_size else ""
        return f"<Dataset {path!r}: {len(self):,} rows, {size}{{{fields}}}>"

    def head(self, rows: int = 5) -> Preview:
        """The first rows as a table, to be printed or shown in a notebook.

        Categories and text are spelled out. Of a long row, only the start is read and shown.
        """
        return Preview(self._selection, parse_count(rows, "rows"))

    def __getitem__(self, key: Any) -> dict[str, Any]:
        """A slice, row numbers or a mask, as verified NumPy arrays that the caller owns.

        As in NumPy, the shape of the row numbers leads each array's: one integer gives one row,
        which for a ragged field is its values and for a sparse one a `Csr` of that row. Text and
        bytes come as lists, and one row as a `str` or a `bytes`.
        """
        if type(key) is int and 0 <= key < len(self) and (indexer := self._indexer):
            return indexer.batch(np.array([key]), ())
        if not isinstance(key, slice):
            key = self._row_numbers(key)
            if key.dtype != bool and _is_scattered(key) and (indexer := self._indexer):
                return indexer.batch(np.ascontiguousarray(key), key.shape)
        view, shape = self._choose(key)
        if len(shape) > 1 and not self._selection.has_dense_rows:
            raise ValueError(
                f"ragged and sparse rows, text and bytes cannot be arranged in the shape {shape}"
            )
        batch = read_batch(self._selection.with_view(view))
        for name, value in batch.items():
            if isinstance(value, Ragged):
                batch[name] = value if shape else value.values
            elif isinstance(value, list):
                batch[name] = value if shape else value[0]
            elif not isinstance(value, Csr):
                batch[name] = value.reshape(shape + value.shape[1:])
        return batch

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Give what `ds[row]` would for each row, in one read. torch's `DataLoader` calls this."""
        is_inherited = type(self).__getitem__ is Dataset.__getitem__
        if not is_inherited or not all(type(row) in (int, np.int64) for row in rows):
            return [self[row] for row in rows]
        batch = self[list(rows)]
        columns = [_each_row(value) for value in batch.values()]
        return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_indexer"}

    @lazy
    def _indexer(self) -> Indexer | None:
        return Indexer.of(self._selection)

    def __contains__(self, key: object) -> bool:
        """Python would read every row to compare it with `key`, and answer no."""
        raise TypeError(f"a dataset cannot be searched; for a field, ask {key!r:.60} in ds.fields")

    def _choose(self, key: Any) -> tuple[View, tuple[int, ...]]:
        """Return a view of the chosen rows, and the shape in which they were given."""
        view = self._selection.view
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            view = (
                view.between(start, stop) if step == 1 else view.pick(np.arange(start, stop, step))
            )
            return view, (view.rows,)
        rows = self._row_numbers(key)
        if rows.dtype == bool:
            view = view.where(rows)
            return view, (view.rows,)
        return view.pick(rows.reshape(-1)), rows.shape

    def _row_numbers(self, key: Any) -> NDArray[Any]:
        """Check a key, and return it as a mask or as row numbers that are not negative."""
        is_names = isinstance(key, list) and key and isinstance(key[0], str)
        if isinstance(key, str | tuple) or is_names:
            raise TypeError(
                f"a dataset is indexed by rows alone, not by {key!r}; pick fields with select(), "
                "and give several rows as a list"
            )
        rows, count = on_host(key), len(self)
        if rows.dtype == bool:
            if rows.shape != (count,):
                raise IndexError(f"a mask of shape {rows.shape} does not fit {count} rows")
            return rows
        if rows.size and rows.dtype.kind not in "iu" and not isinstance(key, int):
            raise TypeError(f"rows are chosen by a slice, integers or a mask, not by {rows.dtype}")
        return in_range(rows, count)

    def select(self, names: str | Iterable[str]) -> "Dataset":
        """The same rows with only these fields, in this order. The others are not read."""
        chosen = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
        fields = self._selection.fields
        for name in chosen:
            if not isinstance(name, str):
                raise TypeError(f"select takes names, not {name!r}; the fields are {list(fields)}")
            if name not in fields:
                raise ValueError(f"there is no field {name!r}; the fields are {list(fields)}")
        if not chosen or len(set(chosen)) < len(chosen):
            raise ValueError(f"select needs one or more different fields, not {chosen}")
        if isinstance(names, Mapping) and not all(isinstance(v, Field) for v in names.values()):
            warn(
                f"select takes only the keys of a dict, and leaves {chosen} as they are. To rename "
                "or stack fields, use pager.open(..., fields=); to pick columns, index the batches"
            )
        return Dataset(self._selection.with_fields(chosen))

    def subset(self, rows: Any) -> "Dataset":
        """These rows alone: a slice, a mask, or row numbers, whose order and repeats are kept.

        Rows keep their numbers for a loader's `index`. A shuffle reads them in storage order.
        """
        view, shape = self._choose(rows)
        if len(shape) != 1:
            raise ValueError(
                f"subset takes a slice, a mask or a list of rows, not the shape {shape}"
            )
        return Dataset(self._selection.with_view(view))

    def split(
        self,
        fractions: Sequence[float],
        *,
        seed: int = 0,
        stratify: str | None = None,
        groups: str | None = None,
    ) -> list["Dataset"]:
        """Disjoint random subsets in storage order, each within a row of its fraction.

        Every value of the field `stratify` is split so. Equal values of `groups` stay together.
        """
        shares, seed = parse_fractions(fractions), parse_count(seed, "seed", None)
        strata, units = self._classes(stratify, "stratify"), self._classes(groups, "groups")
        parts, view = split_rows(len(self), shares, seed, strata, units), self._selection.view
        views = [view.where(parts == at).in_storage_order() for at in range(len(shares))]
        empty = [at for at, own in enumerate(views) if not own.rows and shares[at] * len(self) >= 1]
        if empty:
            warn(
                f"part {empty[0]} of the split has no rows: the groups of {groups!r} are too large"
            )
        return [Dataset(self._selection.with_view(each)) for each in views]

    def _classes(self, name: str | None, option: str) -> Int64s | None:
        """Number the different values of a field, and return the number of each row's."""
        if name is None:
            return None
        if not isinstance(name, str):
            raise TypeError(
                f"{option} must be the name of a field, not {name!r:.60}; pager.zip adds a field"
            )
        chosen = self.select(name)
        if (kind := chosen.fields[name].kind) in STRING_KINDS:
            return _classes_of_strings(chosen[:][name])
        if kind != "dense":
            raise ValueError(f"{option} needs a dense field, text or bytes, and {name!r} is {kind}")
        return classes_of(chosen[:][name])

    def windows(self, length: int, *, stride: int | None = None) -> "Dataset":
        """Each row is `length` consecutive rows of every field, and starts `stride` after the last.

        `stride` defaults to `length`. The tail is dropped, and no window spans a gap of `subset`.
        """
        length = parse_count(length, "length", 1)
        stride = length if stride is None else parse_count(stride, "stride", 1)
        for name, field in self.fields.items():
            if field.kind != "dense":
                raise ValueError(
                    f"windows need dense fields, and {name!r} is {field.kind}; select the others"
                    + ", or write its values as a dense field" * (field.kind not in STRING_KINDS)
                )
            nbytes = length * math.prod(filter(None, field.shape)) * field.dtype.itemsize
            if len(field.shape) == MAX_DIMENSIONS or nbytes > MAX_COUNT:
                raise ValueError(f"windows of {length} rows of field {name!r} are too large")
        selection = self._in_runs()
        view, stride = selection.view, min(stride, MAX_COUNT)
        if 2 * (dropped := dropped_by_windows(view, length, stride)) > len(self):
            warn(
                f"windows of length={length} drop {dropped:,} of {len(self):,} rows: none spans a "
                f"gap, and the longest run of consecutive rows has {np.diff(view.edges).max():,}. "
                "Lower length, or take the windows first and then a subset of them"
            )
        return Dataset(selection.with_view(windows_of(view, length, stride)))

    def along(self, field: str, dims: int | Iterable[int]) -> "Dataset":
        """Each row is one sub-tensor of a field that spans `dims`, in the order of `pager.tad`.

        `dims` are axes of the whole field, whose axis 0 is the rows. Other fields repeat to match.
        """
        if not isinstance(field, str):
            raise TypeError(f"field must be the name of one field, not {field!r}")
        chosen, selection = self.select(field).fields[field], self._in_runs()
        if chosen.kind != "dense":
            raise ValueError(f"along needs a dense field, and {field!r} is {chosen.kind}")
        if 0 in (axes := spanned_axes((len(self), *chosen.shape), dims)):
            raise ValueError(
                f"dims={dims!r} has axis 0, which is the rows: such a sub-tensor would take a part "
                "of every page. For runs of rows use windows(), or write the array with that axis "
                "further in"
            )
        view = sub_tensors_of(selection.view, selection.fields, field, [axis - 1 for axis in axes])
        return Dataset(selection.with_view(view))

    def pack(
        self,
        length: int,
        *,
        mode: PackMode = "concat",
        overlap: int = 0,
        fill: Any = 0,
        seed: int | None = None,
    ) -> "Dataset":
        """Rows of `length` items, made of the rows of ragged fields that have equal lengths.

        `"concat"` lays rows end to end and cuts them, repeating `overlap` items. `"best_fit"` cuts
        only rows that are too long. What is left holds `fill`, a number or a dict by field. A
        `seed` changes which rows become neighbours. The fields `segment_ids`, `position_ids` and
        `seq_lengths` are added.
        """
        return Dataset(pack(self._selection, length, mode, overlap, fill, seed))

    def _in_runs(self) -> Selection:
        """Give the selection as `windows` and `along` need it, with a new run after each gap.

        Packed rows become a source of their own before a view takes them apart.
        """
        selection = as_source(self._selection) if self._selection.view.line else self._selection
        gaps = selection.source.gaps(list(selection.fields))
        return selection.with_view(cut_at_gaps(selection.view, gaps))

    def pages(
        self,
        *,
        device: str = "auto",
        memory: int | str | None = None,
        transport: TransportName = "auto",
        verify: bool = True,
    ) -> Pages:
        """All rows in order, a page at a time, as views in an arena of at most `memory`."""
        return Pages(
            self._selection, device=device, memory=memory, transport=transport, verify=verify
        )

    def verify(self, *, progress: bool | None = False) -> None:
        """Check every byte of the stored dataset, selected or not. Raises `CorruptionError`."""
        self._source.verify(progress)

    def to_zarr(self, path: str | os.PathLike[str], *, progress: bool | None = None) -> None:
        """Write these rows as a new Zarr group, with a member for each field."""
        to_zarr(self._selection, path, progress)


def _is_scattered(rows: Int64s) -> bool:
    """Guess from the two ends that these rows are not one long run, which is best read as one."""
    return rows.size < 64 or rows.flat[-1] - rows.flat[0] != rows.size - 1


def _classes_of_strings(values: list[Any]) -> Int64s:
    """Number the different values in the order of their bytes, and return each row's number."""
    numbers = {value: number for number, value in enumerate(sorted(set(values)))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))


def _each_row(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    if isinstance(value, Ragged):
        return [value.values[start:stop] for start, stop in itertools.pairwise(value.offsets)]
    if isinstance(value, Csr):
        return [
            Csr(value.data[a:b], value.indices[a:b], np.array([0, b - a]), (1, value.shape[1]))
            for a, b in itertools.pairwise(value.indptr.tolist())
        ]
    return [value[at, ...] for at in range(len(value))]


def check_dataset(ds: object) -> None:
    if not isinstance(ds, Dataset):
        raise TypeError(f"ds must be a Dataset, as from pager.open, not a {type(ds).__name__}")


def dataset_of(source: Source) -> Dataset:
    return Dataset(Selection.of(source))
