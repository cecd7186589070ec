"""show the first rows of a dataset"""

import argparse

from .source import add_path_arguments, open_paths

USAGE = "PATH..."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path_arguments(parser)
    parser.add_argument("-n", "--rows", type=int, default=5, metavar="N", help="default: 5")


def run(arguments: argparse.Namespace) -> None:
    dataset, _ = open_paths(arguments)
    print(dataset.head(arguments.rows))
