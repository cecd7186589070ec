"""Feeds XGBoost from a dataset."""

import contextlib
import math
import os
from collections.abc import Callable, Generator
from types import EllipsisType
from typing import Any

import numpy as np

from .dataset import Dataset, check_dataset
from .devices import check_device_name, choose_gpu
from .errors import DeviceError
from .formats.index import Int64s
from .formats.schema import RAGGED_KINDS, describe
from .loader import Loader
from .sizes import MiB, parse_count
from .values import Csr

try:
    import xgboost
except ImportError as error:
    raise ImportError(
        f"pager.xgboost needs XGBoost ({error}); install it with: pip install 'gpu-pager[xgboost]'"
    ) from error

__all__ = ["DataIter"]

_BATCH_BYTES = 128 * MiB


def _device_for_xgboost(device: str) -> str:
    if check_device_name(device) != "cpu" and not xgboost.build_info().get("USE_CUDA"):
        if str(device) != "auto":
            raise DeviceError('this XGBoost has no GPU support; install one that has, or use "cpu"')
        return "cpu"
    return "cpu" if (ordinal := choose_gpu(device)) is None else f"cuda:{ordinal}"


def _check_field(ds: Dataset, role: str, name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(
            f"{role} must be the name of one field, not {name!r}; pager.open and pager.convert "
            'stack columns with fields={"x": [...]}'
        )
    field = ds.select(name).fields[name]
    needs = {"data": "dense or sparse", "label": "dense"}.get(role, "one for each row")
    if (
        field.kind in RAGGED_KINDS
        or field.dtype.kind == "c"
        or (role != "data" and field.kind != "dense")
        or (role in ("weight", "qid") and math.prod(field.shape) != 1)
    ):
        raise ValueError(
            f"{role} must be real numbers, {needs}; field {name!r} is {describe(field)}"
        )


def _query_edges(ds: Dataset, qid: str, weight: str | None) -> Int64s:
    """Each query's first row, and the count of all rows."""
    columns = ds.select(list({qid: 0, weight or qid: 0}))[:]
    ids = columns[qid].ravel()
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    known, counts = np.unique(ids[starts], return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"the rows of query {known[counts.argmax()]} in field {qid!r} do not lie together; "
            f'order them with ds.subset(ds.select({qid!r})[:][{qid!r}].argsort(kind="stable"))'
        )
    weights = columns[weight or qid].ravel()
    for row in np.flatnonzero((weights[1:] != weights[:-1]) & (ids[1:] == ids[:-1]))[:1]:
        raise ValueError(
            f"XGBoost weighs whole queries, but field {weight!r} changes within query {ids[row]}, "
            f"at row {row + 1}"
        )
    return np.append(starts, len(ids))


def _whole_queries(edges: Int64s, rows: int) -> Int64s:
    """The edges of batches of about so many rows. XGBoost would take a cut query for two."""
    wished = np.append(np.arange(0, edges[-1], rows), edges[-1])
    return np.unique(edges[edges.searchsorted(wished)])


def _features(values: Any, on_gpu: bool) -> Any:
    """On a GPU XGBoost takes dense matrices only, in which absent entries are NaN."""
    if not isinstance(values, Csr):
        return values.reshape(len(values), -1)
    return values._dense(np.nan) if on_gpu else values.to_native()


class DataIter(xgboost.DataIter):  # type: ignore[misc]
    """A dataset's rows, in order, for `QuantileDMatrix` and `ExtMemQuantileDMatrix`.

    `data`, `label`, `weight` and `qid` name fields. `label` defaults to "label" if there is such a
    field. `cache_prefix` and any further options are those of `xgboost.DataIter`.
    """

    def __init__(
        self,
        ds: Dataset,
        data: str = "data",
        label: str | EllipsisType | None = ...,
        *,
        weight: str | None = None,
        qid: str | None = None,
        batch_size: int | None = None,
        device: str = "auto",
        memory: int | str | None = None,
        cache_prefix: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(None if cache_prefix is None else os.fsdecode(cache_prefix), **options)
        check_dataset(ds)
        if isinstance(label, EllipsisType):
            label = "label" if "label" in ds.fields else None
        roles = {"data": data, "label": label, "weight": weight, "qid": qid}
        self._roles = {role: name for role, name in roles.items() if name is not None}
        for role, name in ({"data": data} | self._roles).items():
            _check_field(ds, role, name)
        if not len(ds):
            raise ValueError("the dataset has no rows")
        self._roles.pop("qid", None)
        self._device, self._memory = _device_for_xgboost(device), memory
        self._ds = ds.select(list(dict.fromkeys(self._roles.values())))
        if batch_size is None:
            dense = 4 * math.prod(ds.fields[data].shape) * (self._device != "cpu")
            batch_size = max(_BATCH_BYTES // max(self._ds._selection.nbytes(1), dense, 1), 1)
        self._batch_size = parse_count(batch_size, "batch_size", 1)
        self._queries = None if qid is None else _query_edges(ds, qid, weight)
        self._loader()  # which checks the other arguments
        self._batches = self._pass()

    def __repr__(self) -> str:
        return f"<DataIter of {len(self._ds):,} rows in batches of {self._batch_size:,}>"

    @property
    def device(self) -> str:
        """Where the batches are, as XGBoost's parameter `device` spells it."""
        return self._device

    def _loader(self) -> Loader:
        options: Any = {"rank": 0, "world_size": 1, "device": self._device, "memory": self._memory}
        floats = dict.fromkeys(self._ds.fields, "float32")
        return Loader(self._ds, self._batch_size, dtypes=floats, **options)

    def _pass(self) -> Generator[dict[str, Any], None, None]:
        queries, start = self._queries, 0
        sizes = None if queries is None else np.diff(_whole_queries(queries, self._batch_size))
        with self._loader() as loader:  # no longer, since training needs the memory
            for batch in loader._pass(None if sizes is None else sizes.tolist()):
                given = {role: batch[name] for role, name in self._roles.items()}
                rows = len(given["data"])
                given["data"] = _features(given["data"], self._device != "cpu")
                if "label" in given:
                    given["label"] = given["label"].reshape(rows, -1)
                if "weight" in given:
                    given["weight"] = given["weight"].ravel()
                if queries is not None:  # as sizes, since XGBoost keeps only 32 bits of an id
                    low, high = queries.searchsorted([start, start + rows])
                    given["group"] = np.diff(queries[low : high + 1])
                    if "weight" in given:
                        given["weight"] = given["weight"][queries[low:high] - start]
                start += rows
                yield given

    def next(self, input_data: Callable[..., None]) -> bool:
        with contextlib.suppress(StopIteration):
            input_data(**next(self._batches))
            return True
        return False

    def reset(self) -> None:
        self._batches.close()
        self._batches = self._pass()
