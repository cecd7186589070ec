"""Options, the data, the ceilings and the report. docs/benchmarks.md has the method."""

import itertools
import pathlib
import shutil
import tempfile

import pytest
import report
from corpus import Corpus, make_cold
from measure import Results

from pager.cuda.queries import device_name
from pager.devices import choose_gpu, open_device
from pager.linux import usable_cores
from pager.probe.ceilings import Link, read_speed
from pager.sizes import MiB, format_size, parse_size

RESULTS, MACHINE = Results(), []


def pytest_addoption(parser):
    parser.addoption("--size", help="of the data; default: 4GiB on a GPU, 512MiB on the CPU")
    parser.addoption("--dir", help="a folder on the disk to measure; default: $TMPDIR")
    parser.addoption("--out", default="build/bench", help="a folder for the tables and the chart")
    parser.addoption("--oversize-dir", help="where to write more data than the GPU holds")
    parser.addoption("--embeddings", help="the .npy file that bench/embed.py makes")
    parser.addoption("--release", help="a built checkout of an earlier release, to compare with")
    parser.addoption("--sweep", action="store_true", help="also try other settings of the pump")


@pytest.fixture(scope="session")
def on_gpu():
    return choose_gpu("auto") is not None


@pytest.fixture
def gpu(on_gpu):
    if not on_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def scratch(request, on_gpu):
    """For the data of this run."""
    open_device("auto")  # which compiles the kernels, so that no case's first round has to
    device = device_name(choose_gpu("auto")) if on_gpu else "The CPU device"
    MACHINE[:] = device, f"{usable_cores()} cores", "checksums on"
    made = tempfile.mkdtemp(prefix="pager-bench-", dir=request.config.getoption("--dir"))
    yield pathlib.Path(made)
    shutil.rmtree(made)


@pytest.fixture(scope="session")
def corpus(request, scratch, on_gpu):
    size = request.config.getoption("--size") or ("4GiB" if on_gpu else "512MiB")
    nbytes = parse_size(size, "--size", 256 * MiB)
    MACHINE.append(f"a corpus of {format_size(nbytes)}")
    return Corpus(scratch, nbytes, on_gpu)


@pytest.fixture(scope="session")
def link(on_gpu):
    """The ceiling for cached data. The CPU device has none."""
    return ("the link", Link(choose_gpu("auto")).speed) if on_gpu else None


@pytest.fixture(scope="session")
def disk(corpus):
    """The ceiling for cold data: the plain file with O_DIRECT, at the best of several settings."""

    def speed(threads, read_bytes, seconds=1):
        return read_speed([corpus.plain_path], threads, read_bytes, direct=True, seconds=seconds)

    make_cold(corpus.plain_path)
    settings = [
        *itertools.product([1, 4], [4 * MiB, 16 * MiB, 64 * MiB]),
        (16, 4 * MiB),
        (16, 16 * MiB),
    ]
    best = max(settings, key=lambda setting: speed(*setting, 0.3))
    RESULTS.note(f"O_DIRECT's best: {best[0]} threads, {format_size(best[1])}")
    return "the disk", lambda seconds=1: speed(*best, seconds)


@pytest.fixture(scope="session")
def results():
    return RESULTS


def pytest_terminal_summary(terminalreporter, config):
    if not (RESULTS.cases or RESULTS.jobs or RESULTS.notes):
        return
    terminalreporter.section("ratios")
    jobs = [f"{job['name']}: {report.describe_job(job)}" for job in RESULTS.jobs]
    for line in [*map(RESULTS.line, RESULTS.cases), *RESULTS.notes, *jobs]:
        terminalreporter.write_line(line)
    run = {"machine": MACHINE, "cases": list(RESULTS.cases.values()), "notes": RESULTS.notes}
    paths = report.write(run | {"jobs": RESULTS.jobs}, pathlib.Path(config.getoption("--out")))
    terminalreporter.write_line(f"\nwrote {', '.join(map(str, paths))}")
