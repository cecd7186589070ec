"""The benchmarks' data: in memory, as a dataset, and as a plain file for ceilings and peers."""

import contextlib
import copy
import ctypes
import functools
import gc
import math
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import zarr

import pager
from pager.memory import MallocResource, MmapResource
from pager.sizes import MiB

WIDTH = 128
ROW_BYTES = 4 * WIDTH + 8
BATCH_SIZE = 8192
CHUNK_ROWS = 1 << 16


class Table:
    """Fields that lie one after another in the corpus's bytes, and so in its plain file."""

    is_cold = False

    def __init__(self, corpus, name, fields, rows, batch_size):
        """`fields` has the dtype and the shape of each one's rows."""
        self.corpus, self.name, self.fields = corpus, name, fields
        self.rows, self.batch_size, self.on_gpu = rows, batch_size, corpus.on_gpu
        self.arrays = self.split(corpus.raw)
        self.nbytes = sum(array.nbytes for array in self.arrays.values())
        self.folder = corpus.folder / name.replace(" ", "-")
        self.folder.mkdir(exist_ok=True)

    def split(self, raw):
        arrays = {}
        for name, (dtype, shape) in self.fields.items():
            nbytes = self.rows * math.prod(shape) * np.dtype(dtype).itemsize
            arrays[name], raw = raw[:nbytes].view(dtype).reshape(-1, *shape), raw[nbytes:]
        return arrays

    def batch(self, start, rows):
        return {name: array[start : start + rows] for name, array in self.arrays.items()}

    def write_dataset(self, path, rows=None):
        starts = range(0, rows or self.rows, self.batch_size)
        return pager.write(path, (self.batch(start, self.batch_size) for start in starts))

    def chunk_rows(self, name):
        return 4 * MiB // self.arrays[name][:1].nbytes

    def write_zarr(self, path, compressors=None):
        group, writes = zarr.create_group(path), []
        for name, values in self.arrays.items():
            chunks = (self.chunk_rows(name), *values.shape[1:])
            array = group.create_array(
                name, shape=values.shape, dtype=values.dtype, chunks=chunks, compressors=compressors
            )
            parts = (slice(at, at + chunks[0]) for at in range(0, self.rows, chunks[0]))
            writes += [functools.partial(array.__setitem__, part, values[part]) for part in parts]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda write: write(), writes))

    def _written(self, name, write):
        if not (path := self.folder / name).exists():
            write(path)
        return path

    @property
    def dataset_path(self):
        return self._written("dataset", self.write_dataset)

    @property
    def zarr_path(self):
        return self._written("a.zarr", self.write_zarr)

    @property
    def plain_path(self):
        return self.corpus._written("plain", self.corpus.write_plain)

    @property
    def raw_on_device(self):
        return self.corpus.on_device

    def cold(self):
        other = copy.copy(self)
        other.is_cold = True
        return other

    def touch(self, mapped_arrays):
        """Map every page, as an earlier epoch would have."""
        for array in () if self.is_cold else mapped_arrays:
            array.reshape(-1).view(np.uint8)[:: 1 << 16].sum()

    def check(self, batches, subset=None):
        """Compare every delivered byte with the source, on the device.

        Rows are in order, unless the field "i" has their numbers.
        """
        xp, expected = array_module(self.on_gpu), self.split(self.raw_on_device)
        seen, row, wrong = xp.zeros(self.rows, bool), 0, 0
        for batch in batches:
            batch = {name: self.own_array(value) for name, value in batch.items()}
            count = len(next(iter(batch.values())))
            rows = batch.get("i", slice(row, row + count))
            for name, array in expected.items():
                wrong += (batch[name].view(np.int32) != array[rows].view(np.int32)).any()
            seen[rows] = True
            row += count
        wanted = seen if subset is None else seen[xp.asarray(subset)]
        assert row == len(wanted) and wanted.all() and not wrong

    def check_rows(self, batch, rows):
        for name, array in self.split(self.raw_on_device).items():
            got, expected = self.own_array(batch[name]), array[self.own_array(rows)]
            assert (got.view(np.int32) == expected.view(np.int32)).all()

    def own_array(self, value):
        return array_module(self.on_gpu).from_dlpack(value) if hasattr(value, "data_ptr") else value


class Corpus(Table):
    """Random float32 rows of 512 B with an int64 label."""

    def __init__(self, folder, nbytes, on_gpu):
        self.folder, self.on_gpu = folder, on_gpu
        rows = nbytes // ROW_BYTES // BATCH_SIZE * BATCH_SIZE
        self.raw = MallocResource(rows * ROW_BYTES).view(np.uint8)
        fields = {"x": (np.float32, (WIDTH,)), "y": (np.int64, ())}
        super().__init__(self, "", fields, rows, BATCH_SIZE)

        def fill(start):
            random, batch = np.random.default_rng(start), self.batch(start, CHUNK_ROWS)
            random.random(out=batch["x"], dtype=np.float32)
            batch["y"][:] = random.integers(1 << 62, size=len(batch["y"]))

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, self.rows, CHUNK_ROWS)))

    @contextlib.contextmanager
    def reshaped(self, name, widths, most_bytes, batch_bytes):
        """Its first bytes as other rows, whose fields have so many float32 values."""
        fields = {f"x{at}": (np.float32, (width,)) for at, width in enumerate(widths)}
        rows, batch_size = (
            nbytes // (4 * sum(widths)) for nbytes in (min(self.nbytes, most_bytes), batch_bytes)
        )
        table = Table(self, name, fields, rows, batch_size)
        try:
            yield table
        finally:
            shutil.rmtree(table.folder)

    def write_plain(self, path, chunk_bytes=32 << 20):
        with open(path, "wb") as file:
            for start in range(0, self.nbytes, chunk_bytes):
                file.write(self.raw[start : start + chunk_bytes])
            file.flush()
            os.fsync(file.fileno())

    @functools.cached_property
    def on_device(self):
        if not self.on_gpu:
            return self.raw
        import cupy

        raw = cupy.empty(self.nbytes, np.uint8)
        for start in range(0, self.nbytes, 1 << 30):
            raw[start : start + (1 << 30)].set(self.raw[start : start + (1 << 30)])
        return raw


def array_module(on_gpu):
    return __import__("cupy") if on_gpu else np


def _files(path):
    files = sorted(filter(os.path.isfile, path.rglob("*"))) if path.is_dir() else [path]
    return [file for file in files if file.name not in ("manifest.pager", "zarr.json")]


def cached_share(path):
    resident = total = 0
    for file in _files(path):
        mapping = MmapResource(file)
        flags = np.zeros(-(-mapping.nbytes // os.sysconf("SC_PAGESIZE")), np.uint8)
        arguments = map(ctypes.c_void_p, (mapping.ptr, mapping.nbytes, flags.ctypes.data))
        assert ctypes.CDLL(None).mincore(*arguments) == 0
        resident, total = resident + np.count_nonzero(flags & 1), total + flags.size
    return resident / total


def make_cold(path):
    gc.collect()  # pages stay cached while an earlier reader has them mapped
    for _ in range(10):
        for file in _files(path):
            with open(file, "rb") as stream:
                os.fsync(stream.fileno())
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if cached_share(path) < 0.001:
            return
        time.sleep(0.1)  # the kernel keeps pages that it is still reading ahead
    raise AssertionError(f"{path} stays in the page cache; give --dir on a disk")


def assert_cached(path):
    assert cached_share(path) > 0.99, f"{path} has left the page cache; lower --size"


def make_cached(path):
    os.sync()  # or the kernel writes new files back half a minute later, during some other case
    buffer = bytearray(32 << 20)
    for _ in range(4):  # a kernel that reclaims idle pages may be at work on the file meanwhile
        if (share := cached_share(path)) > 0.999:
            return path
        for file in _files(path):
            with open(file, "rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass
    raise AssertionError(f"only {share:.1%} of {path} stays in the page cache; lower --size")
