"""measure the disk, the page cache and the link, and say what speed to expect"""

import argparse
import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from .. import linux
from ..cuda import queries
from ..devices import Device, check_device_name, open_device
from ..errors import DeviceError
from ..formats.page import SECTOR_BYTES
from ..probe.ceilings import Link, cache_speed, disk_speed
from ..probe.samples import SCRATCH_BYTES, largest_files, scratch_file, stored_bytes
from ..probe.transports import refusal
from ..sizes import format_size
from ..transfer.transport import TRANSPORTS, cacheable_bytes
from .output import printable, rate, show_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        default=".",
        metavar="PATH",
        help="a dataset, file or folder on the disk to measure; default: the current folder",
    )
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _device(name: str) -> tuple[Device, str | None]:
    """Opens a device, and gives the reason if "auto" has turned out to be the CPU."""
    if check_device_name(name) != "auto":
        return open_device(name), None
    try:
        return open_device("cuda"), None
    except DeviceError as error:
        has_driver = queries.driver_version() is not None
        return open_device("cpu"), str(error) if has_driver else "no NVIDIA driver is installed"


@contextlib.contextmanager
def _sample(path: str) -> Iterator[list[str]]:
    """The files at `path` if they are large, or if no scratch file can be had beside them."""
    if "://" in path:
        raise ValueError(f"{path}: doctor measures local disks; for a URL, use pager scan")
    device, files = os.stat(path).st_dev, largest_files([path])
    files = [file for file in files if os.stat(file).st_dev == device]
    largest = stored_bytes(files[0]) if files else 0
    with contextlib.ExitStack() as stack:
        if largest < SCRATCH_BYTES // 2:
            folder = path if os.path.isdir(path) else os.path.dirname(os.path.realpath(path))
            try:
                files = [stack.enter_context(scratch_file(folder))]
            except OSError as error:
                if largest < SECTOR_BYTES:
                    message = f"{error.strerror}, and it holds no file to measure with"
                    raise OSError(error.errno, message, folder) from None
        yield files


def _expected(speeds: dict[str, float | None]) -> dict[str, Any]:
    def slowest(source: str) -> dict[str, Any] | None:
        if speeds[source] is None:
            return None
        stages = {name: speed for name in (source, "link") if (speed := speeds[name])}
        limit = min(stages, key=stages.__getitem__)
        return {"bytes_per_second": stages[limit], "limit": limit}

    sources = {"cached": "page_cache", "cold": "disk", "cold_shuffled": "disk_shuffled"}
    return {case: slowest(source) for case, source in sources.items()}


def examine(path: str, device_name: str) -> dict[str, Any]:
    device, no_gpu = _device(device_name)
    with _sample(path) as files:
        transports = {}
        for name in TRANSPORTS:
            reason = refusal(name, device, files[0])
            reason = reason and reason.replace(files[0], "a file there")
            transports[name] = {"works": reason is None, "reason": reason}
        direct = transports["direct"]["works"]
        speeds = {
            "link": None if device.ordinal is None else Link(device.ordinal).speed(),
            "disk": disk_speed(files) if direct else None,
            "disk_shuffled": disk_speed(files, shuffled=True) if direct else None,
            "page_cache": cache_speed(files),
        }
    gpu = None
    if device.ordinal is not None:
        gpu = {
            "name": queries.device_name(device.ordinal),
            "memory": queries.total_memory(device.ordinal),
            "driver_version": queries.driver_version(),
        }
    return {
        "path": os.path.abspath(path),
        "device": device.name,
        "gpu": gpu,
        "gpu_problem": no_gpu,
        "cores": linux.usable_cores(),
        "available_ram": linux.available_ram(),
        "bytes_per_second": speeds,
        "transports": transports,
        "expect": _expected(speeds),
    }


def _measured(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    gpu, speeds, problem = report["gpu"], report["bytes_per_second"], report["gpu_problem"]
    if gpu:
        cuda = ".".join(map(str, gpu["driver_version"]))
        about = f"{gpu['name']}, {format_size(gpu['memory'])}, driver for CUDA {cuda}"
        yield "device", f"{report['device']}: {about}"
    else:
        yield "device", f"cpu, since {problem}" if problem else "cpu"
    yield (
        "host",
        f"{report['cores']} cores, {format_size(report['available_ram'])} of RAM available",
    )
    yield "path", report["path"]
    yield "", ""
    if gpu:
        yield "link", rate(speeds["link"])
    yield "page cache", rate(speeds["page_cache"])
    if speeds["disk"]:
        shuffled = rate(speeds["disk_shuffled"])
        yield "disk", f"{rate(speeds['disk'])} in order, {shuffled} in random reads of 2 MiB"
    else:
        yield "disk", "cannot be measured without O_DIRECT"


def _advice(report: dict[str, Any]) -> Iterator[str]:
    cached, cold, shuffled = report["expect"].values()
    limit = cached["limit"].replace("_", " ")
    yield (
        f"cached data: up to {rate(cached['bytes_per_second'])}, the speed of the {limit}; "
        f"{format_size(cacheable_bytes())} will stay cached"
    )
    if report["gpu"] and limit != "link" and report["transports"]["mmap"]["works"]:
        yield f'with transport="mmap": up to {rate(report["bytes_per_second"]["link"])}'
    if cold:
        yield (
            f"cold data: up to {rate(cold['bytes_per_second'])}, or "
            f"{rate(shuffled['bytes_per_second'])} with shuffle=True"
        )
    if report["gpu"]:
        yield 'with compression="auto": these times the ratio that pager info shows'


def run(arguments: argparse.Namespace) -> None:
    report = examine(arguments.path, arguments.device)
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    table = [*_measured(report), ("", "")]
    for at, (name, found) in enumerate(report["transports"].items()):
        verdict = "works" if found["works"] else f"falls back: {found['reason']}"
        table.append(("" if at else "transports", f"{name:<8}{verdict}"))
    table.append(("", ""))
    table += [("" if at else "expect", line) for at, line in enumerate(_advice(report))]
    show_table([(label, printable(text)) for label, text in table])
