"""What several test files use."""

import importlib.util
import itertools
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


def ragged_sample(rows, seed=0, shape=(), dtype=np.uint16, longest=40_000):
    """Short rows, many of them empty, and a few that are longer than a page."""
    random = np.random.default_rng(seed)
    lengths = random.integers(12, size=rows) * (random.random(rows) < 0.7)
    lengths[rows // 3 :: 1400] = longest
    offsets = np.append(0, lengths.cumsum())
    return pager.Ragged(random_array((offsets[-1], *shape), dtype, seed), offsets)


def sparse_sample(rows, seed=0, columns=300):
    random = np.random.default_rng(seed)
    present = random.random((rows, columns)) < random.random((rows, 1)) ** 4 / 5
    indices, indptr = present.nonzero()[1].astype(np.int32), np.append(0, present.sum(1).cumsum())
    return pager.Csr(random.random(len(indices), np.float32), indices, indptr, (rows, columns))


def string_sample(rows, longest=40_000):
    """A field of text and one of bytes. Some values are empty, and a few longer than a page."""
    lengths = np.diff(ragged_sample(rows, 2, longest=longest // 4).offsets).tolist()
    words = [(f"{row}é\0字🙂" * length)[:length] for row, length in enumerate(lengths)]
    blobs = ragged_sample(rows, 3, dtype=np.uint8, longest=longest)
    return {"words": words, "blobs": list(map(bytes, lists_of(blobs)))}


def mixed_sample(rows):
    return sample(rows) | {
        "tokens": ragged_sample(rows),
        "sparse": sparse_sample(rows),
        "points": ragged_sample(rows, 1, (3,), np.float32, longest=50),
    }


def vectors_of(value):
    if isinstance(value, pager.Ragged):
        return [value.offsets, value.values]
    return [value.indptr, value.indices, value.data] if isinstance(value, pager.Csr) else [value]


def _like(value, vectors):
    if isinstance(value, pager.Csr):
        return pager.Csr(*vectors[::-1], (len(vectors[0]) - 1, value.shape[1]))
    return pager.Ragged(*vectors[::-1]) if isinstance(value, pager.Ragged) else vectors[0]


def to_host(array):
    """A NumPy copy of any framework's array."""
    if isinstance(array, pager.Ragged | pager.Csr):
        copy = _like(array, [to_host(vector) for vector in vectors_of(array)])
        offsets, *items = vectors_of(copy)
        assert len(copy) == len(array) and offsets[0] == 0 and {offsets[-1]} == set(map(len, items))
        return copy
    if isinstance(array, list):
        return list(array)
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
    return {name: _concatenate([copy[name] for copy in copies]) for name in copies[0]}


def _concatenate(values):
    if isinstance(values[0], list):
        return list(itertools.chain.from_iterable(values))
    first, *items = zip(*map(vectors_of, values), strict=True)
    if items:
        first = [np.append(0, np.concatenate([np.diff(each) for each in first]).cumsum())]
    return _like(values[0], [np.concatenate(arrays) for arrays in (first, *items)])


def rows_of(data, key):
    return {name: _rows(value, key) for name, value in data.items()}


def _rows(value, key):
    if isinstance(value, list):
        return [value[row] for row in np.arange(len(value))[key]]
    offsets, *items = vectors_of(value)
    if not items:
        return value[key]
    starts, stops = offsets[:-1][key], offsets[1:][key]
    edges = np.append(0, (stops - starts).cumsum())
    picks = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], stops - starts)
    return _like(value, [edges, *(vector[picks] for vector in items)])


def sub_tensors(array, dims):
    """Those that span these axes, as the rows of a new array."""
    dims = sorted({axis % array.ndim for axis in dims})
    others = [axis for axis in range(array.ndim) if axis not in dims]
    count = int(np.prod([array.shape[axis] for axis in others]))
    return array.transpose(*others, *dims).reshape(count, *(array.shape[axis] for axis in dims))


def assert_same(actual, expected):
    """Bit for bit, and with the fields in the same order."""
    assert list(actual) == list(expected)
    for name, value in expected.items():
        if isinstance(value, list):  # of text or bytes
            same = type(actual[name]) is list and actual[name] == value
            assert same, f"field {name!r} differs"
            continue
        copy = to_host(actual[name])
        assert getattr(copy, "shape", None) == getattr(value, "shape", None), name
        for got, want in zip(vectors_of(copy), vectors_of(value), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            same = got.tobytes() == want.tobytes()
            assert same, f"field {name!r} differs"


def checked_order(batches, data):
    """The row numbers in the field "i", after comparing all other fields with those rows."""
    got = joined(batches)
    order = got.pop("i")
    assert_same(got, rows_of(data, order))
    return order


def order_of(loader):
    return [number for batch in loader for number in batch["i"].tolist()]


def assert_tidy(path):
    assert sorted(path.iterdir()) == sorted([path / "manifest.pager", *data_files(path)])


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


def threads_named(prefix):
    ids = set()
    for task in pathlib.Path("/proc/self/task").iterdir():
        try:
            if (task / "comm").read_text().startswith(prefix):
                ids.add(task.name)
        except OSError:  # it has just ended
            continue
    return ids


def pump_threads():
    return len(threads_named("pager-"))


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(os.fspath, arguments)]


def run_python(code, *arguments, **environment):
    """Runs code in a new interpreter, which must succeed. Returns the finished process."""
    command, env = python_command(code, *arguments), os.environ | environment
    done = subprocess.run(command, capture_output=True, text=True, timeout=250, cwd=ROOT, env=env)
    assert done.returncode == 0, done.stderr
    return done


def run_together(commands):
    """Each prints a line when it is ready, and reads one before it goes on. Returns the outputs."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    processes = [subprocess.Popen(command, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs


def write_vecs(file, array):
    prefix = np.full((len(array), 1), array.shape[1], "<i4")
    np.hstack([prefix.view(np.uint8), np.ascontiguousarray(array).view(np.uint8)]).tofile(file)
    return file


def cut(file, nbytes):
    """Makes a file longer or, with a negative count, shorter."""
    os.truncate(file, file.stat().st_size + nbytes)
    return file


def saved(folder, array, name="a.npy"):
    with open(folder / name, "wb") as file:
        np.save(file, array)
    return folder / name


def texts_of(ds, name):
    """A field of codes, spelled out."""
    categories = (*ds.fields[name].categories, None)
    return [categories[code] for code in ds[:][name].tolist()]


def lists_of(value):
    return [value.values[a:b].tolist() for a, b in itertools.pairwise(value.offsets)]


def frame_by_the_specification(words, lanes, width):
    """One frame as docs/format.md has it. None if it is malformed."""
    stream, at = int.from_bytes(words.tobytes(), "little"), 0

    def take(count, bits):
        nonlocal at
        part, at = stream >> at & (1 << count * bits) - 1, at + -(-count * bits // 64) * 64
        digits = f"{part:0{count * bits}b}"[::-1]
        return [int(digits[n * bits : (n + 1) * bits][::-1] or "0", 2) for n in range(count)]

    (head,), mask = take(1, 64), (1 << width) - 1
    kind, bits, wide = head & 255, head >> 8 & 255, head >> 16 & 0xFFFF
    outliers, entries = head >> 32 & 0xFFFF, head >> 48
    if not head:
        values = take(lanes, width)
        return values if at == 64 * len(words) else None
    if not (0 < kind < 6 and max(bits, wide) <= width and outliers <= lanes and entries <= 256):
        return None
    if (kind == 5) != (entries > 0) or (kind == 3 and width < 32):
        return None
    (base, low), dictionary, codes = take(2, 64), take(entries, width), take(lanes, bits)
    places, wild = take(outliers, 16), take(outliers, wide)
    if at != 64 * len(words) or places != sorted(set(places)) or max(places, default=0) >= lanes:
        return None
    values = [(base + code) & mask for code in codes]
    if kind == 3:
        size = width // 8
        values = (
            np.array(values, f"u{size}")
            .view(f"i{size}")
            .astype(f"f{size}")
            .view(f"u{size}")
            .tolist()
        )
    if kind == 4:
        values = [value >> 1 | (value & 1) << (width - 1) for value in values]
    if kind == 5:
        values = [dictionary[min(code, entries - 1)] for code in codes]
    for place, value in zip(places, wild, strict=True):
        values[place] = (low + value) & mask
    return (
        np.cumsum(np.array(values, f"u{width // 8}"), dtype=f"u{width // 8}").tolist()
        if kind == 2
        else values
    )
