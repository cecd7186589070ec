"""Other libraries' shuffled mixes. Both work a row at a time, so a few rows show their speed."""

import functools
import itertools
import os

import numpy as np
import pytest
from corpus import BATCH_SIZE
from peers import Peer

WEIGHTS = [0.5, 0.3, 0.2]
ROWS = 1 << 14  # of each dataset


class Mixer(Peer):
    def __init__(self, table):
        self.table, self.on_gpu, self._torch = table, table.on_gpu, pytest.importorskip("torch")

    @functools.cached_property
    def folders(self):
        folders = [self.table.folder / f"{self.name}-{at}" for at in range(len(WEIGHTS))]
        for at, folder in enumerate(folders):
            folder.mkdir()
            self.write(folder, self.table.batch(at * ROWS, ROWS))
        return folders

    def stream(self, **setting):
        batches, where = iter(self.batches(**setting)), "cuda" if self.on_gpu else "cpu"
        for batch in batches:
            yield sum(self._torch.as_tensor(value).to(where).nbytes for value in batch)


class MappedRows:
    def __init__(self, folder):
        self._folder, self._arrays = folder, None

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        self._arrays = self._arrays or [
            np.asarray(np.load(self._folder / f"{name}.npy", "r")) for name in "xy"
        ]
        return tuple(array[row] for array in self._arrays)


class Grain(Mixer):
    """`MapDataset.mix` of mapped arrays."""

    name, settings = "Grain", ({"threads": 0}, {"threads": 2})

    def __init__(self, table):
        self._grain = pytest.importorskip("grain")
        super().__init__(table)

    def write(self, folder, rows):
        for name, values in rows.items():
            np.save(folder / f"{name}.npy", values)

    def batches(self, threads):
        maps = self._grain.MapDataset
        each = [maps.source(MappedRows(folder)).shuffle(0).repeat() for folder in self.folders]
        options = self._grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
        return maps.mix(each, WEIGHTS).batch(BATCH_SIZE).to_iter_dataset(options)


class Litdata(Mixer):
    """A `CombinedStreamingDataset` of local folders."""

    name, settings = "litdata", ({"workers": 0}, {"workers": 2})

    def __init__(self, table):
        os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # which would ask a package index
        self._litdata = pytest.importorskip("litdata")
        super().__init__(table)

    def write(self, folder, rows):
        cache = self._litdata.streaming.Cache(str(folder), chunk_bytes="64MB")
        for at, (x, y) in enumerate(zip(rows["x"], rows["y"].tolist(), strict=True)):
            cache[at] = x, y
        cache.done()
        cache.merge()

    def batches(self, workers):
        lit = self._litdata
        each = [lit.StreamingDataset(str(folder), shuffle=True) for folder in self.folders]
        blend = lit.CombinedStreamingDataset(each, weights=WEIGHTS, iterate_over_all=False)
        options = {"num_workers": workers, "persistent_workers": bool(workers)}
        loader = lit.StreamingDataLoader(blend, batch_size=BATCH_SIZE // 8, **options)
        return itertools.chain.from_iterable(itertools.repeat(loader))
