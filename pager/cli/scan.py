"""stream a dataset to the device and report the speed"""

import argparse
import dataclasses
import json
import time

from ..progress import progress_bar
from ..transfer.transport import TRANSPORTS
from .output import rows_and_size, speed
from .source import add_path_arguments, open_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path_arguments(parser)
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--transport", choices=TRANSPORTS, default="auto", help="default: auto")
    parser.add_argument("--memory", metavar="SIZE", help="the most the arena may hold")
    parser.add_argument("--no-verify", action="store_true", help="skip the checksums")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    dataset, path = open_paths(arguments)
    pages = dataset.pages(
        device=arguments.device,
        memory=arguments.memory,
        transport=arguments.transport,
        verify=not arguments.no_verify,
    )
    with pages, progress_bar(None, "scan", dataset.nbytes) as advance:
        began = time.perf_counter()
        for page in pages:
            advance(page.rows * dataset.nbytes // len(dataset))
            del page  # one page of memory is then enough
        seconds = time.perf_counter() - began
    if arguments.json:
        timing = {"seconds": seconds, "bytes_per_second": dataset.nbytes / seconds}
        report = {"nbytes": dataset.nbytes, **timing, **dataclasses.asdict(pages.stats)}
        print(json.dumps(report, indent=2))
    else:
        print(f"{path}: {rows_and_size(dataset)} in {speed(dataset.nbytes, seconds)}")
        print(pages.stats)
