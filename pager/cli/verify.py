"""check every byte of a dataset against its checksums"""

import argparse

from ..dataset import open
from .output import printable, rows_and_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the dataset's folder")


def run(arguments: argparse.Namespace) -> None:
    dataset = open(arguments.path)
    dataset.verify(progress=None)
    print(f"{printable(arguments.path)}: ok, {rows_and_size(dataset)}")
