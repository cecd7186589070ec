"""Opens any one source: a dataset is one too, so that `convert` can copy, join and reshape them."""

import dataclasses
import os
from typing import Any

from ..dataset import Dataset, dataset_of, read_snapshot
from ..formats.manifest import MANIFEST_NAME
from ..formats.outside import open_outside
from ..formats.outside.arrays import Reader
from ..formats.outside.contents import Cells, Contents, Member
from ..formats.outside.members import coded_cells
from ..formats.outside.zarr_store import is_zarr_folder
from ..store.folder import Folder
from ..values import Csr, Ragged
from .options import Options


def is_dataset(item: Any) -> bool:
    """Also if it is damaged or has had no commit, for the error that says so."""
    if not isinstance(item, str) or not os.path.isdir(item) or is_zarr_folder(item):
        return False
    folder = Folder(item)
    return os.path.lexists(folder.join(MANIFEST_NAME)) or folder.may_be_a_dataset()


@dataclasses.dataclass(kw_only=True)
class _FieldMember(Member):
    dataset: Dataset  # of that field alone

    def reach(self, reader: Reader, start: int, nbytes: int) -> int:
        return start + self.dataset._rows_within(start, nbytes)

    def read(self, reader: Reader, start: int, stop: int) -> Cells:
        (value,) = self.dataset[start:stop].values()
        if isinstance(value, Csr):
            width = value.shape[1]
            return Cells(value.data, offsets=value.indptr, indices=value.indices, width=width)
        values, offsets = (
            (value.values, value.offsets) if isinstance(value, Ragged) else (value, None)
        )
        cells = Cells(values)
        if self.categories is not None:
            cells = coded_cells(values, self.categories, self.dataset._source.path)
        return dataclasses.replace(cells, offsets=offsets)


def open_source(item: Any, options: Options) -> Contents:
    if options.format is None and is_dataset(item):
        item = dataset_of(read_snapshot(item))
    if not isinstance(item, Dataset):
        return open_outside(item, options.format, options.own)
    if options.own:
        raise ValueError(f"{item._source.path}: {min(options.own)}= is no option of a dataset")
    members: dict[str, Member] = {
        name: _FieldMember(
            rows=len(item),
            attrs=field.attrs,
            categories=field.categories,
            ragged=True,
            dataset=item.select(name),
        )
        for name, field in item.fields.items()
    }
    return Contents(item._source.path, members, item.attrs)
