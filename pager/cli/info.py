"""describe a dataset"""

import argparse
import functools
import json
import operator
from typing import Any

from ..dataset import Dataset
from ..formats.frames import kind_names
from ..formats.schema import STRING_KINDS, TIME_DTYPE, Field
from ..sizes import format_size
from .output import counted, printable, rows_and_size, show_table
from .source import add_path_arguments, open_paths

USAGE = "PATH..."
_MOST_ATTRS = 1000  # characters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _meaning(field: Field) -> str:
    if field.categories is not None:
        return counted(len(field.categories), "category", "categories")
    return str(field.attrs.get(TIME_DTYPE, ""))


def _encoding(dataset: Dataset, name: str) -> dict[str, Any]:
    totals = dataset._source.totals[name]
    kinds = kind_names(functools.reduce(operator.or_, (total.kinds for total in totals)))
    nbytes, saved = sum(total.nbytes for total in totals), sum(total.saved for total in totals)
    ratio = nbytes / max(nbytes - saved, 1) if saved else 1.0
    return {"encoding": "+".join(kinds) or "raw", "ratio": ratio}


def run(arguments: argparse.Namespace) -> None:
    dataset, path = open_paths(arguments)
    storage = dataset._source.storage()
    if arguments.json:
        report = {
            "path": dataset._source.path,
            "rows": len(dataset),
            "nbytes": dataset.nbytes,
            **storage,
            "fields": {
                name: vars(field) | {"dtype": field.dtype.name} | _encoding(dataset, name)
                for name, field in dataset.fields.items()
            },
            "attrs": dataset.attrs,
        }
        print(json.dumps(report, indent=2))
        return
    print(f"{path}: {rows_and_size(dataset)}")
    if storage.get("in_place"):
        print(f"read in place; files: {storage['files']:,}")
    else:
        size = format_size(storage["stored_bytes"])
        print(f"on disk: {size}; files: {storage['files']:,}; pages: {storage['pages']:,}")
    table = [("field", "kind", "dtype", "row shape", "size", "encoding", "ratio", "")]
    for name, field in dataset.fields.items():
        size = format_size(dataset.select(name).nbytes)
        types = field.kind, field.dtype.name, str(field.shape)
        types = (field.kind, "", "") if field.kind in STRING_KINDS else types
        encoding, ratio = _encoding(dataset, name).values()
        table.append(
            (printable(name), *types, size, encoding, f"{ratio:.2f}", printable(_meaning(field)))
        )
    print()
    show_table(table)
    if dataset.attrs:
        attrs = json.dumps(dataset.attrs, ensure_ascii=False)
        more = "... (--json has all)" * (len(attrs) > _MOST_ATTRS)
        print(f"\nattrs: {printable(attrs[:_MOST_ATTRS])}{more}")
