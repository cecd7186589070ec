"""The benchmarks' data: in memory, as a dataset, and as a plain file for ceilings and peers."""

import ctypes
import functools
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pager
from pager.memory import MallocResource, MmapResource

WIDTH = 128
ROW_BYTES = 4 * WIDTH + 8
CHUNK_ROWS = 1 << 16


class Corpus:
    """Random float32 rows of 512 B with an int64 label."""

    def __init__(self, folder, nbytes, on_gpu):
        self.folder, self.on_gpu = folder, on_gpu
        self.rows = nbytes // ROW_BYTES // 8192 * 8192
        self.nbytes = self.rows * ROW_BYTES
        self.raw = MallocResource(self.nbytes).view(np.uint8)
        self.arrays = self.split(self.raw)

        def fill(start):
            random, batch = np.random.default_rng(start), self.batch(start, CHUNK_ROWS)
            random.random(out=batch["x"], dtype=np.float32)
            batch["y"][:] = random.integers(1 << 62, size=len(batch["y"]))

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, self.rows, CHUNK_ROWS)))

    def split(self, raw):
        x, y = raw[: self.rows * 4 * WIDTH], raw[self.rows * 4 * WIDTH :]
        return {"x": x.view(np.float32).reshape(-1, WIDTH), "y": y.view(np.int64)}

    def batch(self, start, rows):
        return {name: array[start : start + rows] for name, array in self.arrays.items()}

    def write_dataset(self, path, rows=None):
        starts = range(0, rows or self.rows, 8192)
        return pager.write(path, (self.batch(start, 8192) for start in starts))

    def write_plain(self, path, chunk_bytes=32 << 20):
        with open(path, "wb") as file:
            for start in range(0, self.nbytes, chunk_bytes):
                file.write(self.raw[start : start + chunk_bytes])
            file.flush()
            os.fsync(file.fileno())

    @property
    def dataset_path(self):
        if not (path := self.folder / "dataset").exists():
            self.write_dataset(path)
        return path

    @property
    def plain_path(self):
        if not (path := self.folder / "plain").exists():
            self.write_plain(path)
        return path

    @functools.cached_property
    def raw_on_device(self):
        if not self.on_gpu:
            return self.raw
        import cupy

        raw = cupy.empty(self.nbytes, np.uint8)
        for start in range(0, self.nbytes, 1 << 30):
            raw[start : start + (1 << 30)].set(self.raw[start : start + (1 << 30)])
        return raw

    def check(self, batches):
        """Compare every delivered byte with the source, on the device.

        Rows are in order, unless the field "i" has their numbers.
        """
        xp, expected = array_module(self.on_gpu), self.split(self.raw_on_device)
        seen, row, wrong = xp.zeros(self.rows, bool), 0, 0
        for batch in batches:
            batch = {name: self.own_array(value) for name, value in batch.items()}
            rows = batch.get("i", slice(row, row + len(batch["y"])))
            for name, array in expected.items():
                wrong += (batch[name].view(np.int64) != array[rows].view(np.int64)).any()
            seen[rows] = True
            row += len(batch["y"])
        assert row == self.rows and seen.all() and not wrong

    def own_array(self, value):
        return array_module(self.on_gpu).from_dlpack(value) if hasattr(value, "data_ptr") else value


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
    for file in _files(path):
        with open(file, "rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert cached_share(path) < 0.001, f"{path} stays in the page cache; give --dir on a disk"


def make_cached(path):
    buffer = bytearray(32 << 20)
    for _ in range(4):  # a kernel that reclaims idle pages may be at work on the file meanwhile
        if (share := cached_share(path)) > 0.999:
            return path
        for file in _files(path):
            with open(file, "rb", buffering=0) as stream:
                while stream.readinto(buffer):
                    pass
    raise AssertionError(f"only {share:.1%} of {path} stays in the page cache; lower --size")
