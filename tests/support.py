"""What several test files use."""

import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import textwrap

import numpy as np

import pager
from pager.formats._crc32c import crc32c

ROOT = pathlib.Path(__file__).parents[1]
HAS_GPU = pager.cuda.device_count() > 0 and importlib.util.find_spec("cupy") is not None
PAGE_ROWS = 471  # of `sample` in 64 KiB


def random_array(shape, dtype, seed=0):
    """Random bit patterns, so NaN payloads and denormals are among them."""
    dtype = np.dtype(dtype)
    top = 2 if dtype == np.bool_ else 256
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(0, top, size, np.uint8)
    return raw.view(dtype).reshape(shape)


def sample(rows, seed=0):
    return {
        "x": random_array((rows, 32), np.float32, seed),
        "y": np.arange(rows) + seed * 10**6,
        "odd": random_array((rows, 3), np.uint8, seed + 1),
    }


def to_host(array):
    """A NumPy copy of any framework's array."""
    library = type(array).__module__.partition(".")[0]
    if library == "torch":
        import torch

        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        raw = array.cpu().reshape(-1).view(torch.uint8).numpy() if array.numel() else b""
        return np.frombuffer(raw, dtype).reshape(tuple(array.shape)).copy()
    return array.get() if library == "cupy" else np.array(array)


def joined(batches):
    """Copies each batch as it comes, then joins them."""
    copies = [{name: to_host(value) for name, value in batch.items()} for batch in batches]
    return {name: np.concatenate([copy[name] for copy in copies]) for name in copies[0]}


def rows_of(data, key):
    return {name: value[key] for name, value in data.items()}


def assert_same(actual, expected):
    """Bit for bit, and with the fields in the same order."""
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = to_host(actual[name])
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        same = got.tobytes() == want.tobytes()
        assert same, f"field {name!r} differs"


def data_files(path):
    return [path / entry["name"] for entry in read_manifest(path)["files"]]


def read_manifest(path):
    return json.loads((path / "manifest.pager").read_bytes()[:-9])


def write_manifest(path, document):
    body = json.dumps(document).encode() + b"\n"
    (path / "manifest.pager").write_bytes(body + b"%08x\n" % crc32c(body))


def flip(file, offset):
    with open(file, "r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 0x02]))


def offset_of_row(file, data, row):
    return file.read_bytes().index(data["x"][row].tobytes())


def pump_threads():
    count = 0
    for task in pathlib.Path("/proc/self/task").iterdir():
        try:
            count += (task / "comm").read_text().startswith("pager-")
        except OSError:  # it has just ended
            continue
    return count


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(os.fspath, arguments)]


def run_python(code, *arguments, **environment):
    """Runs code in a new interpreter, which must succeed. Returns the finished process."""
    command, env = python_command(code, *arguments), os.environ | environment
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT, env=env)
    assert done.returncode == 0, done.stderr
    return done
