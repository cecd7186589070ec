"""Other readers. Each is an endless stream that takes data to the device, and yields its bytes."""

import contextlib
import itertools
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from corpus import array_module
from measure import timed
from readers import synchronize

from pager.linux import usable_cores
from pager.sizes import GiB, KiB, MiB, format_size


def drain(stream, on_gpu, seconds, nbytes=float("inf")):
    """Until either is reached. Returns the bytes."""
    moved, until = 0, time.perf_counter() + seconds
    while not moved or (moved < nbytes and time.perf_counter() < until):
        moved += next(stream)
    synchronize(on_gpu)
    return moved


class Peer:
    """`settings` are dicts of arguments for `stream`, whose first step is its set-up."""

    shuffled = False

    def __init__(self, table):
        self.table, self.on_gpu, self.xp = table, table.on_gpu, array_module(table.on_gpu)
        self.path = table.plain_path

    @contextlib.contextmanager
    def running(self, setting):
        with contextlib.closing(self.stream(**setting)) as stream:
            next(stream)
            yield stream

    def best(self, before=None):
        """`before` makes the data cold. Without it, each trial has a warm-up."""

        def trial(setting):
            if before:
                before()
            with self.running(setting) as stream:
                if not before:
                    drain(stream, self.on_gpu, 0.05)
                moved = []
                seconds = timed(lambda: moved.append(drain(stream, self.on_gpu, 0.12)))
            return moved[0] / seconds

        return max(self.settings, key=trial) if len(self.settings) > 1 else self.settings[0]

    def batch_rows(self):
        """Batches of random row numbers, made beforehand so that they cost the peer nothing."""
        table, random = self.table, np.random.default_rng(0)
        count = min(table.rows, 1 << 25) // table.batch_size * table.batch_size
        few = table.rows <= 1 << 25
        rows = random.permutation(table.rows) if few else random.integers(table.rows, size=count)
        return rows[:count].reshape(-1, table.batch_size)

    def mapped(self):
        return self.table.split(np.asarray(np.memmap(self.path, np.uint8, "r")))


def describe(setting):
    return ", ".join(
        f"{name.removesuffix('_bytes')} {format_size(value) if 'bytes' in name else value}"
        for name, value in setting.items()
    )


class Kvikio(Peer):
    """Reads of up to 4 GiB, whatever the rows, into memory that is allocated beforehand."""

    name = "kvikio"

    def __init__(self, table):
        super().__init__(table)
        if not self.on_gpu:
            pytest.skip("needs a GPU")
        self._kvikio = pytest.importorskip("kvikio")
        self._defaults = pytest.importorskip("kvikio.defaults")
        self.settings = [
            {"reader": reader, "threads": threads, "task_bytes": mebibytes * MiB}
            for reader, counts, sizes in (
                ("CuFile", (8, 12, 16), (1, 4, 16)),
                ("Mmap", (12, 16), (4,)),
            )
            for threads, mebibytes in itertools.product(counts, sizes)
        ]
        self.step_bytes = 4 * GiB

    def for_a_cold_disk(self):
        self.step_bytes = 512 * MiB
        self.settings = [
            {"reader": "CuFile", "threads": threads, "task_bytes": 16 * MiB, "direct": direct}
            for threads, direct in itertools.product((4, 16), (False, True))
        ]

    def open(self, reader, threads, task_bytes, direct=False):
        sizes = {"num_threads": threads, "task_size": task_bytes, "bounce_buffer_size": task_bytes}
        modes = {"compat_mode": self._kvikio.CompatMode.ON, "auto_direct_io_read": direct}
        self._defaults.set(sizes | modes)
        return contextlib.closing(getattr(self._kvikio, reader)(str(self.path), "r"))

    def stream(self, **setting):
        nbytes = self.table.nbytes
        target = self.xp.zeros(min(self.step_bytes, nbytes), np.uint8)
        synchronize(True)
        with self.open(**setting) as file:
            first = target[: 64 * MiB]
            file.pread(first, first.size).get()  # without a size, Mmap reads all the file
            assert (first == self.table.raw_on_device[: first.size]).all()
            yield 0
            for start in itertools.cycle(range(0, nbytes, target.size)):
                part = target[: nbytes - start]
                yield file.pread(part, part.size, start).get()


class KvikioRows(Kvikio):
    """A read for each field of each row, a thousand at a time."""

    shuffled = True

    def __init__(self, table):
        super().__init__(table)
        self.settings = [
            {"reader": "CuFile", "threads": threads, "task_bytes": 256 * KiB} for threads in (4, 16)
        ]

    def stream(self, **setting):
        widths = [array[:1].nbytes for array in self.table.arrays.values()]
        starts = np.cumsum([0, *widths[:-1]]) * self.table.rows
        batches = self.batch_rows()[:, : max(1000 // len(widths), 1)]
        targets = [self.xp.empty(w, np.uint8) for _ in batches[0] for w in widths]
        with self.open(**setting) as file:
            yield 0
            for rows in itertools.cycle(batches):
                offsets = (starts + rows[:, None] * widths).ravel().tolist()
                reads = [file.pread(t, t.size, at) for t, at in zip(targets, offsets, strict=True)]
                yield sum(read.get() for read in reads)


class Memmap(Peer):
    name, settings = "np.memmap", ({},)

    def picks(self):
        size = self.table.batch_size
        return [slice(start, start + size) for start in range(0, self.table.rows, size)]

    def stream(self):
        arrays, picks = self.mapped().values(), self.picks()
        copy = self.xp.asarray if self.on_gpu or self.shuffled else np.array
        self.table.touch(arrays)
        yield 0
        for rows in itertools.cycle(picks):
            yield sum(
                copy(array.take(rows, 0) if self.shuffled else array[rows]).nbytes
                for array in arrays
            )


class MemmapRows(Memmap):
    shuffled, picks = True, Peer.batch_rows


class DataLoader(Peer):
    """An item is a whole random batch, which is several times faster than collating rows.

    Without workers, torch's own threads gather it.
    """

    name, shuffled = "DataLoader", True

    def __init__(self, table):
        super().__init__(table)
        self._torch = pytest.importorskip("torch")
        half, most = max(usable_cores() // 2, 1), max(usable_cores() - 2, 2)
        choices = {
            (half, 1, self.on_gpu),
            (0, most, self.on_gpu),
            (0, most, False),
            (0, half, self.on_gpu),
        }
        self.settings = [
            dict(zip(("workers", "threads", "pinned"), each, strict=True))
            for each in sorted(choices)
        ]
        self._order = self._torch.from_numpy(self.batch_rows())

    def stream(self, workers, threads, pinned):
        torch, order, arrays = self._torch, self._order, self.mapped().values()
        self.table.touch(arrays)
        before, where = torch.get_num_threads(), "cuda" if self.on_gpu else "cpu"

        class Batches(torch.utils.data.Dataset):
            def __getitem__(self, number):
                return [tensor.index_select(0, order[number]) for tensor in tensors]

        with warnings.catch_warnings(action="ignore"):  # read-only arrays; a fork beside threads
            tensors = list(map(torch.from_numpy, arrays))
            numbers = itertools.cycle(range(len(order)))
            options = {"sampler": numbers, "num_workers": workers, "pin_memory": pinned}
            batches = iter(torch.utils.data.DataLoader(Batches(), None, **options))
        try:
            torch.set_num_threads(threads)
            yield 0
            for batch in batches:
                yield sum(tensor.to(where, non_blocking=True).nbytes for tensor in batch)
        finally:
            torch.set_num_threads(before)


class _Chunked(Peer):
    """Reads a Zarr store in order, from several threads. A step is about 1 GiB."""

    def __init__(self, table):
        self.table, self.on_gpu, self.xp = table, table.on_gpu, array_module(table.on_gpu)
        self.path = table.zarr_path

    def steps(self, read, threads, read_bytes):
        """`read` takes the name of an array, and a slice of its rows."""
        reads = []
        for name, array in self.table.arrays.items():
            chunk = self.table.chunk_rows(name)
            rows = max(read_bytes // array[:chunk].nbytes, 1) * chunk
            reads += [
                (name, slice(start, min(start + rows, len(array))))
                for start in range(0, len(array), rows)
            ]
        count = -(-len(reads) * min(GiB, self.table.nbytes) // self.table.nbytes)
        with ThreadPoolExecutor(threads) as pool:
            yield 0
            for start in itertools.cycle(range(0, len(reads), count)):
                yield sum(pool.map(read, *zip(*reads[start : start + count], strict=True)))


class Zarr(_Chunked):
    name = "Zarr"
    settings = tuple(
        {"threads": threads, "read_bytes": mebibytes * MiB, "concurrency": concurrency}
        for threads, mebibytes, concurrency in ((1, 128, 10), (1, 512, 32), (4, 128, 32))
    )

    def stream(self, threads, read_bytes, concurrency):
        import zarr

        config = {"async.concurrency": concurrency}
        if self.on_gpu:  # what enable_gpu sets
            config |= {"buffer": "zarr.buffer.gpu.Buffer", "ndbuffer": "zarr.buffer.gpu.NDBuffer"}
        with zarr.config.set(config):
            arrays = dict(zarr.open_group(self.path, mode="r").arrays())

            def read(name, rows):
                part = arrays[name][rows]
                assert isinstance(part, self.xp.ndarray)
                return part.nbytes

            yield from self.steps(read, threads, read_bytes)


class TensorStore(_Chunked):
    """Into pinned memory, and from there to the device."""

    name = "TensorStore"
    settings = ({"threads": 4, "read_bytes": 128 * MiB}, {"threads": 16, "read_bytes": 32 * MiB})

    def stream(self, threads, read_bytes):
        tensorstore, arrays = pytest.importorskip("tensorstore"), self.table.arrays
        sources = {
            name: tensorstore.open(
                {"driver": "zarr3", "kvstore": f"file://{self.path}/{name}/"}
            ).result()
            for name in arrays
        }
        empty = __import__("cupyx").empty_pinned if self.on_gpu else np.ones
        buffers = [empty(read_bytes, np.uint8) for _ in range(threads)]
        target = self.xp.empty(read_bytes, np.uint8)

        def read(name, rows):
            like, buffer = arrays[name][rows], buffers.pop()
            part = np.ndarray(like.shape, like.dtype, buffer)
            view = tensorstore.array(part, copy=False, write=True)
            view.write(sources[name][rows].translate_to[0]).result()
            if self.on_gpu:
                target[: part.nbytes].set(buffer[: part.nbytes])
            buffers.append(buffer)
            return part.nbytes

        yield from self.steps(read, threads, read_bytes)


PEERS = Kvikio, Zarr, TensorStore, Memmap, DataLoader, MemmapRows, KvikioRows


def run_cached(benchmark, results, name, peer, ceiling, seconds=0.2, **more):
    setting = peer.best()
    with peer.running(setting) as stream:
        results.run(
            benchmark,
            name,
            None,
            lambda: drain(stream, peer.on_gpu, seconds),
            rounds=3,
            ceiling=ceiling,
            setting=describe(setting),
            **more,
        )
