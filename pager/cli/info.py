"""describe a dataset"""

import argparse
import json

from ..dataset import open
from ..formats.manifest import VERSION
from ..sizes import format_size
from .output import printable, rows_and_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the dataset's folder")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    dataset = open(arguments.path)
    source = dataset._source
    files = source.manifest.files
    stored_bytes = sum(entry.nbytes for entry in files)
    if arguments.json:
        report = {
            "path": source.folder.path,
            "format_version": VERSION,
            "rows": len(dataset),
            "nbytes": dataset.nbytes,
            "stored_bytes": stored_bytes,
            "files": len(files),
            "pages": source.pages,
            "fields": {
                name: {"kind": field.kind, "dtype": field.dtype.name, "shape": field.shape}
                for name, field in dataset.fields.items()
            },
            "attrs": dataset.attrs,
        }
        print(json.dumps(report, indent=2))
        return
    print(f"{printable(arguments.path)}: {rows_and_size(dataset)}")
    print(f"on disk: {format_size(stored_bytes)}; files: {len(files):,}; pages: {source.pages:,}")
    table = [("field", "kind", "dtype", "row shape", "size")]
    for name, field in dataset.fields.items():
        size = format_size(dataset.select(name).nbytes)
        table.append((printable(name), field.kind, field.dtype.name, str(field.shape), size))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if dataset.attrs:
        print(f"\nattrs: {printable(json.dumps(dataset.attrs, ensure_ascii=False))}")
