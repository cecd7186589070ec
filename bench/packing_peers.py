"""Other libraries' rows of tokens, shuffled. The first documents of a corpus show their speed."""

import functools
import itertools
import os

import numpy as np
import pytest
from peers import Peer

LENGTH, DOCUMENTS, BATCH_ROWS = 4096, 100_000, 64


class Packer(Peer):
    def __init__(self, corpus, ds):
        self.table, self.on_gpu, self._torch = corpus, corpus.on_gpu, pytest.importorskip("torch")
        self.tokens = ds[:DOCUMENTS]["data"]

    def __len__(self):
        return len(self.tokens)

    def document(self, row):
        return self.tokens.values[self.tokens.offsets[row] : self.tokens.offsets[row + 1]]

    def stream(self, **setting):
        """Only the tokens count, but all that a batch has goes to the device."""
        for tokens, *others in self.batches(**setting):
            for array in (tokens, *others):
                self._torch.as_tensor(array).to("cuda" if self.on_gpu else "cpu")
            yield tokens.nbytes


class Grain(Packer):
    """Best fit over documents in memory, in one process. It cuts off what exceeds a row."""

    name, settings = "Grain", ({"bins": 16}, {"bins": 1024})

    def __init__(self, corpus, ds):
        self._grain = pytest.importorskip("grain")
        super().__init__(corpus, ds)

    def __getitem__(self, row):
        return {"data": self.document(row)[:LENGTH]}

    def batches(self, bins):
        grain = self._grain
        rows = grain.MapDataset.source(self).shuffle(0).repeat()
        rows = rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        options = {"length_struct": {"data": LENGTH}, "num_packing_bins": bins}
        for batch in grain.experimental.BestFitPackIterDataset(rows, **options).batch(BATCH_ROWS):
            yield batch["data"], batch["data_segment_ids"], batch["data_positions"]


class Litdata(Packer):
    """`TokensLoader` gives fixed blocks, and does not tell where documents end."""

    name, settings = "litdata", ({"workers": 0}, {"workers": 2})

    def __init__(self, corpus, ds):
        os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # which would ask a package index
        self._litdata = pytest.importorskip("litdata")
        super().__init__(corpus, ds)

    @functools.cached_property
    def folders(self):
        folder, lit = self.table.folder / "litdata-tokens", self._litdata
        folder.mkdir()
        cache = lit.streaming.Cache(str(folder), chunk_bytes="64MB", item_loader=lit.TokensLoader())
        for row in range(len(self)):
            cache[row] = np.asarray(self.document(row))
        cache.done()
        cache.merge()
        return [folder]

    def batches(self, workers):
        lit, (folder,) = self._litdata, self.folders
        blocks = lit.StreamingDataset(
            str(folder), item_loader=lit.TokensLoader(LENGTH), shuffle=True
        )
        options = {"num_workers": workers, "persistent_workers": bool(workers)}
        loader = lit.StreamingDataLoader(blocks, batch_size=4 * BATCH_ROWS, **options)
        return zip(itertools.chain.from_iterable(itertools.repeat(loader)))
