import os
import pathlib

import hypothesis
import pytest
from support import HAS_GPU, sample

import pager

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if not HAS_GPU and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a GPU and CuPy"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["auto", "staged", "direct", "mmap"])
def transport(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def data():
    return sample(5000)


@pytest.fixture
def ds(path, data):
    """Eleven pages, the last of them short."""
    return pager.write(path, data, page_bytes="64KiB")


@pytest.fixture
def shared():
    """Files written by other programs, which are kept beside the checkout."""
    folder = pathlib.Path(
        os.environ.get("PAGER_SHARED", pathlib.Path(__file__).parents[2] / "shared")
    )
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
