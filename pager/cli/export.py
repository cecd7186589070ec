"""write a dataset as Zarr, Parquet, .npy, .fvecs, .ivecs or .bvecs"""

import argparse

from ..export import FORMATS, export
from .output import printable, rows_and_size
from .source import add_path_arguments, open_paths

USAGE = "DS... DST"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path_arguments(parser, "DS")
    parser.add_argument("target", metavar="DST", help="its extension tells the format")
    parser.add_argument("--to", choices=FORMATS, help="the format, whatever the extension")


def run(arguments: argparse.Namespace) -> None:
    dataset, _ = open_paths(arguments)
    export(dataset._selection, arguments.target, arguments.to)
    print(f"{printable(arguments.target)}: {rows_and_size(dataset)}")
