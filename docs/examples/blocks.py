"""What the out-of-core examples share: one field of any dataset, as a stream of matrices."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pager

Blocks = Callable[[], Iterator[Any]]  # each call starts a pass


def blocks_of(ds: pager.Dataset, dtype: str = "float32", **options: Any) -> Blocks:
    """For a dataset of one field. The options are `device` and `memory`."""
    ((name, field),) = ds.fields.items()
    if field.kind == "ragged" or not len(ds):
        sys.exit(f"field {name!r} has no rows of equal length")
    columns = math.prod(field.shape)

    def dense() -> Iterator[Any]:
        for page in ds.pages(**options):  # views: nothing is copied unless the dtype differs
            yield page[name].reshape(page.rows, columns).astype(dtype, copy=False)

    def sparse() -> Iterator[Any]:  # a whole page could be too large once it is dense
        rows = max((8 << 20) // columns, 1)
        for batch in pager.Loader(ds, rows, dtypes={name: dtype}, **options):
            yield batch[name].to_dense()

    return dense if field.kind == "dense" else sparse


def module_of(array: Any) -> Any:
    """NumPy or CuPy."""
    return sys.modules[type(array).__module__.partition(".")[0]]


def parse(parser: argparse.ArgumentParser) -> tuple[pager.Dataset, dict[str, Any], Any]:
    """The chosen field, the options for reading it, and all arguments."""
    parser.add_argument("dataset", help="whatever pager.open takes")
    parser.add_argument("--field", help="default: the widest")
    parser.add_argument("--cache", help="a folder for formats that must be converted")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--memory", default="1GiB")
    parser.add_argument("--out", help="an .npz file for the results")
    arguments = parser.parse_args()
    ds = pager.open(arguments.dataset, cache=arguments.cache)
    widths = {name: math.prod(n or 0 for n in field.shape) for name, field in ds.fields.items()}
    ds = ds.select(arguments.field or max(widths, key=widths.__getitem__))
    return ds, {"device": arguments.device, "memory": arguments.memory}, arguments


def report(out: str | None, **results: Any) -> None:
    results = {name: a.get() if hasattr(a, "get") else a for name, a in results.items()}
    for name, array in results.items():
        print(f"{name}:\n{array}")
    if out:
        np.savez(out, **results)
