"""Shuffled batches of cached data, against the link, torch's DataLoader and np.memmap."""

import shutil

import numpy as np
import peers
import pytest
from corpus import BATCH_SIZE, CHUNK_ROWS, WIDTH, array_module, make_cached
from measure import timed
from readers import consume

import pager

PEERS = ["DataLoader with workers", "DataLoader without", "np.memmap[random rows]"]


@pytest.mark.parametrize("name", PEERS)
def test_peer(benchmark, results, corpus, link, name):
    make_cached(corpus.plain_path)
    peer = (peers.MemmapRows if name == PEERS[2] else peers.DataLoader)(corpus)
    peer.settings = [s for s in peer.settings if bool(s.get("workers")) == (name == PEERS[0])]
    peers.run_cached(benchmark, results, name, peer, link, seconds=0.4)


@pytest.mark.parametrize(("shuffle", "target"), [(True, 0.85), ("full", 0.75)])
def test_shuffle(benchmark, results, corpus, link, on_gpu, shuffle, target):
    ds, name = pager.open(make_cached(corpus.dataset_path)), f"shuffle={shuffle!r}"
    with pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, framework="torch") as loader:
        first = corpus.nbytes / timed(consume, loader.__iter__, on_gpu)
        results.run(
            benchmark,
            name,
            corpus.nbytes,
            lambda: consume(loader.__iter__, on_gpu),
            rounds=5,
            ceiling=link,
            target=target,
        )
        results.note(f"{name}: first epoch {first / 1e9:.1f} GB/s; limit: {loader.stats.limit}")
    for peer in PEERS:
        results.compare(name, peer, 10)
    corpus.check(pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, framework="torch", index="i"))


class RaggedRows:
    """The corpus's floats in rows of 0 to 1 KiB; sparse rows spend half of that on indices."""

    def __init__(self, corpus, kind):
        self.corpus, self.kind, self.path = corpus, kind, corpus.folder / kind
        self.longest, rows = 2 * WIDTH if kind == "ragged" else WIDTH, corpus.rows * 99 // 100
        lengths = np.random.default_rng(0).integers(self.longest + 1, size=rows)
        self.offsets = np.append(0, lengths.cumsum())
        self.ds = pager.write(self.path, map(self.part, range(0, rows, CHUNK_ROWS)))
        make_cached(self.path)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self.path)

    def part(self, start):
        own, values = (
            self.offsets[start : start + CHUNK_ROWS + 1],
            self.corpus.arrays["x"].reshape(-1),
        )
        value = pager.Ragged(values[own[0] : own[-1]], own - own[0])
        if self.kind == "sparse":
            steps = np.arange(len(value.values), dtype=np.int32)
            columns = steps - value.offsets[:-1].astype(np.int32).repeat(np.diff(own))
            value = pager.Csr(value.values, columns, value.offsets, (len(value), self.longest))
        return {"x": value, "y": np.arange(start, start + len(value))}

    def check(self, loader):
        corpus, kind = self.corpus, self.kind
        xp, wrong, seen = array_module(corpus.on_gpu), 0, 0
        source, starts = corpus.raw_on_device.view(np.int32), xp.asarray(self.offsets)
        for batch in loader:
            x, y = batch["x"], corpus.own_array(batch["y"])
            arrays = (x.values, x.offsets) if kind == "ragged" else (x.data, x.indptr)
            got, edges = map(corpus.own_array, arrays)
            row = xp.searchsorted(edges, xp.arange(len(got)), "right") - 1
            steps = xp.arange(len(got)) - edges[row]
            wrong += (got.view(np.int32) != source[starts[y][row] + steps]).any()
            wrong += (xp.diff(edges) != starts[y + 1] - starts[y]).any()
            wrong += kind == "sparse" and (corpus.own_array(x.indices) != steps).any()
            seen += len(y)
        assert seen == len(self.ds) and not wrong


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_ragged_rows(benchmark, results, corpus, link, on_gpu, kind):
    with (
        RaggedRows(corpus, kind) as rows,
        pager.Loader(rows.ds, BATCH_SIZE, shuffle=True, framework="torch") as loader,
    ):
        results.run(
            benchmark,
            f"shuffle=True, {kind}",
            rows.ds.nbytes,
            lambda: consume(loader.__iter__, on_gpu),
            rounds=5,
            ceiling=link,
            target=0.60,
        )
        rows.check(loader)
