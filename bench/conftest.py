"""Options, the data, and the table of ratios. docs/benchmarks.md has the method."""

import pathlib
import shutil
import tempfile

import pytest
from corpus import Corpus
from measure import Results
from readers import Link

from pager.devices import open_device
from pager.sizes import parse_size

RESULTS = Results()


def pytest_addoption(parser):
    parser.addoption("--size", help="of the data; default: 16GiB on a GPU, 1GiB on the CPU")
    parser.addoption("--dir", help="a folder on the disk to measure; default: $TMPDIR")
    parser.addoption("--oversize-dir", help="where to write more data than the GPU holds")
    parser.addoption("--embeddings", help="the .npy file that bench/embed.py makes")
    parser.addoption("--sweep", action="store_true", help="also try other settings of the pump")


@pytest.fixture(scope="session")
def on_gpu():
    return open_device("auto").ordinal is not None


@pytest.fixture
def gpu(on_gpu):
    if not on_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def corpus(request, on_gpu):
    size = request.config.getoption("--size") or ("16GiB" if on_gpu else "1GiB")
    folder = tempfile.mkdtemp(prefix="pager-bench-", dir=request.config.getoption("--dir"))
    try:
        yield Corpus(pathlib.Path(folder), parse_size(size, "--size"), on_gpu)
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def link(on_gpu):
    """The ceiling for cached data. The CPU device has none."""
    return ("the link", Link().speed) if on_gpu else None


@pytest.fixture(scope="session")
def results():
    return RESULTS


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    for line in RESULTS.lines():
        terminalreporter.write_line(line)
