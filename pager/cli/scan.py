"""iterate a dataset with a loader, and compare its speed with the machine's"""

import argparse
import contextlib
import dataclasses
import functools
import json
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..choices import Shuffle
from ..cuda.context import get_context
from ..dataset import Dataset
from ..devices import choose_gpu
from ..images.options import Images
from ..loader import Loader
from ..plan.on_host import rows_within
from ..probe.ceilings import Link, cache_speed, disk_speed
from ..probe.samples import largest_files
from ..sinks import FRAMEWORKS, Output, choose_sink
from ..sizes import GiB, MiB, parse_count
from ..transfer.transport import TRANSPORTS
from .output import rate, rows_and_size, show_table, speed
from .source import add_path_arguments, open_paths

USAGE = "PATH..."
_BATCH_BYTES, _BATCH_PICTURES = 32 * MiB, 256
_SHUFFLES: dict[str, Shuffle] = {"true": True, "false": False, "full": "full"}


def _cast(text: str) -> tuple[str, str]:
    name, equals, dtype = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected FIELD=DTYPE, not {text!r}")
    return name, dtype


def _pictures(text: str) -> tuple[str, Images]:
    name, equals, size = text.rpartition("=")
    if not (equals and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected FIELD=SIZE, not {text!r}")
    return name, Images(int(size), crop="random", flip=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group("the loader").add_argument
    add("--batch-size", type=int, metavar="ROWS", help="default: about 32 MiB, or 256 pictures")
    add(
        "--shuffle",
        nargs="?",
        type=str.lower,
        choices=_SHUFFLES,
        const="true",
        default="false",
        help="alone it means true",
    )
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--shuffle-bytes", default="1GiB", metavar="SIZE", help="of a window; default: 1GiB")
    add("--drop-last", action="store_true", help="drop a remainder that fills no batch")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--framework", choices=FRAMEWORKS, help="default: cupy on a GPU, numpy on the CPU")
    add("--dtypes", type=_cast, action="append", metavar="FIELD=DTYPE", help="may be repeated")
    add("--index", metavar="NAME", help="add a field with each row's number")
    add("--rank", type=int, default=0, metavar="N", help="read this rank's share alone")
    add("--world-size", type=int, default=1, metavar="N", help="of so many")
    add("--memory", metavar="SIZE", help="the most the arena may hold")
    add("--transport", choices=TRANSPORTS, default="auto", help="default: auto")
    add("--no-verify", action="store_true", help="skip the checksums")
    add("--weights", metavar="FIELD", help="draw rows by the values of this field")
    add("--steps", type=int, metavar="N", help="batches in a pass; default: an epoch")
    add("--lanes", type=int, metavar="N", help="keep the order of so many ranks")
    add("--no-even-steps", action="store_true", help="let ranks differ in their count of batches")
    add(
        "--decode",
        type=_pictures,
        action="append",
        metavar="FIELD=SIZE",
        help="decode pictures, with random crops and flips",
    )
    add_path_arguments(parser)


def _loader(dataset: Dataset, arguments: argparse.Namespace) -> Loader:
    same = "seed shuffle_bytes drop_last device framework index rank world_size memory transport"
    weights, lanes = arguments.weights, max(arguments.lanes or 1, 1)
    usual = max(_BATCH_BYTES * len(dataset) // max(dataset.nbytes, len(dataset), _BATCH_BYTES), 1)
    usual = _BATCH_PICTURES if arguments.decode else usual
    return Loader(
        dataset,
        usual + -usual % lanes if arguments.batch_size is None else arguments.batch_size,
        shuffle=_SHUFFLES[arguments.shuffle],
        dtypes=dict(arguments.dtypes or ()),
        verify=not arguments.no_verify,
        progress=None,
        weights=None if weights is None else dataset.select(weights)[:][weights],
        steps=arguments.steps,
        lanes=arguments.lanes,
        even_steps=not arguments.no_even_steps,
        decode=dict(arguments.decode or ()),
        **{name: getattr(arguments, name) for name in same.split()},
    )


def _warm_up(arguments: argparse.Namespace) -> None:
    """Importing a framework, starting CUDA and compiling kernels are no part of reading."""
    device, sink = choose_sink(arguments.framework, arguments.device)
    sink([Output("", (), np.dtype(np.uint8))], device).empty([1])


def _disk_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


def _epoch(loader: Loader) -> tuple[dict[str, Any], dict[str, int]]:
    """Its figures, and the bytes that went through each part of the machine."""
    before, fetched, first = loader.stats, _disk_bytes(), None
    began, busy = time.perf_counter(), time.process_time()
    for batch in loader:
        first = first or time.perf_counter() - began
        del batch
    stats = loader.stats
    if (ordinal := choose_gpu(stats.device or "cpu")) is not None:
        get_context(ordinal).call("cuCtxSynchronize")
    seconds, rows = time.perf_counter() - began, stats.rows - before.rows
    nbytes = loader.dataset.nbytes * rows // max(len(loader.dataset), 1)
    read = stats.bytes_read - before.bytes_read
    cold = min(_disk_bytes() - fetched, read)
    figures = {
        "nbytes": nbytes,
        "seconds": seconds,
        "bytes_per_second": nbytes / seconds,
        "first_batch_seconds": first,
        "cores": (time.process_time() - busy) / seconds,
    }
    copied = 0 if stats.transport == "mmap" and ordinal is not None else read - cold
    sent = 0 if ordinal is None else stats.bytes_transferred - before.bytes_transferred
    return figures, {"disk": cold, "page_cache": copied, "link": sent}


def _ceilings(loader: Loader, shuffled: bool) -> Callable[[str], float | None]:
    """Each is measured when it is first asked for, on the files under the first rows."""
    dataset, ordinal = loader.dataset, choose_gpu(loader.stats.device or "cpu")

    @functools.cache
    def measure(stage: str) -> float | None:
        if stage == "link":
            return None if ordinal is None else Link(ordinal).speed()
        selection = dataset._selection
        first_rows = selection.view.between(0, rows_within(selection, 0, GiB))
        table = selection.table(*first_rows.source_rows())
        if files := largest_files(file.path for file in table.stored.files):  # or it is a URL
            with contextlib.suppress(OSError):  # O_DIRECT is refused
                return disk_speed(files, shuffled) if stage == "disk" else cache_speed(files)
        return None

    return measure


def _ceiling(
    nbytes: int, moved: dict[str, int], measure: Callable[[str], float | None]
) -> dict[str, Any] | None:
    """The speed if the slowest part of the machine never paused."""
    seconds = {
        stage: count / found
        for stage, count in moved.items()
        if count and (found := measure(stage))
    }
    if not seconds:
        return None
    limit = max(seconds, key=seconds.__getitem__)
    return {"bytes_per_second": nbytes / seconds[limit], "limit": limit}


def _describe(epoch: dict[str, Any]) -> str:
    text = speed(epoch["nbytes"], epoch["seconds"])
    if (ceiling := epoch["ceiling"]) and (most := ceiling["bytes_per_second"]):
        limit = ceiling["limit"].replace("_", " ")
        text += (
            f", {epoch['bytes_per_second'] / most:.2f} of the {rate(most)} that the {limit} allows"
        )
    return text


def run(arguments: argparse.Namespace) -> None:
    count = parse_count(arguments.epochs, "--epochs", 1)
    dataset, path = open_paths(arguments)
    with _loader(dataset, arguments) as loader:
        _warm_up(arguments)
        passes = [_epoch(loader) for _ in range(count)]
    measure = _ceilings(loader, arguments.shuffle != "false")
    epochs: list[dict[str, Any]] = [
        figures | {"ceiling": _ceiling(figures["nbytes"], moved, measure)}
        for figures, moved in passes
    ]
    if arguments.json:
        nbytes, seconds = (sum(epoch[key] for epoch in epochs) for key in ("nbytes", "seconds"))
        totals = {"nbytes": nbytes, "seconds": seconds, "bytes_per_second": nbytes / seconds}
        more = {"batch_size": loader.batch_size, "epochs": epochs}
        print(json.dumps(totals | dataclasses.asdict(loader.stats) | more, indent=2))
        return
    print(f"{path}: {rows_and_size(dataset)}, in batches of {loader.batch_size:,}\n")
    table = [(f"epoch {number}", _describe(epoch)) for number, epoch in enumerate(epochs)]
    if (first := epochs[0]["first_batch_seconds"]) is not None:
        table.insert(0, ("first batch", f"{first:.2f} s"))
    show_table([*table, ("cores busy", f"{epochs[-1]['cores']:.1f}")])
    print(f"\n{loader.stats}")
