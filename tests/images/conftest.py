import numpy as np
import pytest
from pictures import encoded, photo

import pager


@pytest.fixture
def decoding_device(any_device, request):
    """As `any_device`, where all but the CPU must decode with nvImageCodec."""
    if any_device != "cpu":
        pytest.importorskip("nvidia")
    request.node.add_marker(pytest.mark.filterwarnings("error:Pillow decodes all"))
    return any_device


@pytest.fixture(scope="session")
def files():
    """Every tenth is a PNG, so that a GPU's batches also have rows from Pillow."""
    formats = ["JPEG"] * 9 + ["PNG"]
    return [encoded(photo(60 + row, 90 - row % 7 * 5, row), formats[row % 10]) for row in range(50)]


@pytest.fixture(scope="session")
def album(tmp_path_factory, files):
    data = {"image": files, "label": np.arange(50) % 5, "path": [f"{n}.jpg" for n in range(50)]}
    return pager.write(tmp_path_factory.mktemp("album") / "ds", data, page_bytes="20KiB")
