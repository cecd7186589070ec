"""convert files of any supported format into a dataset"""

import argparse

from ..conversion import convert
from ..store.transaction import MODES
from .output import printable, rows_and_size
from .source import add_source_arguments, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="files, or quoted patterns")
    parser.add_argument("path", metavar="DST", help="the dataset's folder")
    parser.add_argument("--mode", choices=MODES, default="create", help="default: %(default)s")
    parser.add_argument(
        "--page-bytes", default="32MiB", metavar="SIZE", help="default: %(default)s"
    )
    parser.add_argument("--compression", choices=["auto"], help="encode what shrinks, losslessly")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    dataset = convert(
        arguments.sources,
        arguments.path,
        mode=arguments.mode,
        page_bytes=arguments.page_bytes,
        compression=arguments.compression,
        **source_options(arguments),
    )
    print(f"{printable(arguments.path)}: {rows_and_size(dataset)}")
