"""convert files of any supported format into a dataset"""

import argparse
import contextlib
from concurrent.futures import BrokenExecutor

from ..conversion import convert
from ..errors import PagerError, warn
from ..export import FORMATS as EXPORTS
from ..export.target import extension
from ..formats.outside import FORMATS
from ..sizes import parse_count
from ..store.transaction import MODES
from .output import printable, rows_and_size
from .source import add_source_arguments, source_options
from .workers import workers

USAGE = "SRC... DST"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SRC", help="files, folders or quoted patterns"
    )
    parser.add_argument("path", metavar="DST", help="the dataset's folder or URL")
    parser.add_argument("--mode", choices=MODES, default="create", help="default: %(default)s")
    parser.add_argument(
        "--page-bytes", default="32MiB", metavar="SIZE", help="default: %(default)s"
    )
    parser.add_argument("--compression", choices=["auto"], help="encode what shrinks, losslessly")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="tasks at a time")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    jobs = parse_count(arguments.jobs, "--jobs", 1)
    try:
        with workers(jobs) if jobs > 1 else contextlib.nullcontext() as pool:
            dataset = convert(
                arguments.sources,
                arguments.path,
                executor=pool,
                mode=arguments.mode,
                page_bytes=arguments.page_bytes,
                compression=arguments.compression,
                **source_options(arguments),
            )
    except BrokenExecutor:
        raise PagerError(
            "a worker was killed, perhaps for want of memory; nothing was committed"
        ) from None
    if (suffix := extension(arguments.path)) in FORMATS and suffix != "raw":
        warn(
            f"{arguments.path} is a dataset's folder, not {suffix}, despite its name. For the "
            f"formats {', '.join(EXPORTS)} there is pager export"
        )
    print(f"{printable(arguments.path)}: {rows_and_size(dataset)}")
