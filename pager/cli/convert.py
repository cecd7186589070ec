"""convert .npy, .fvecs, .ivecs or .bvecs files into a dataset"""

import argparse

from ..conversion import convert
from ..formats.outside import READERS
from ..store.transaction import MODES
from .output import printable, rows_and_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="files, or quoted patterns")
    parser.add_argument("path", metavar="DST", help="the dataset's folder")
    parser.add_argument("--format", choices=list(READERS), help="default: by content or extension")
    parser.add_argument("--mode", choices=MODES, default="create", help="default: %(default)s")
    parser.add_argument(
        "--page-bytes", default="32MiB", metavar="SIZE", help="default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> None:
    dataset = convert(
        arguments.sources,
        arguments.path,
        format=arguments.format,
        mode=arguments.mode,
        page_bytes=arguments.page_bytes,
    )
    print(f"{printable(arguments.path)}: {rows_and_size(dataset)}")
