"""Shuffled batches of cached data, against the link, torch's DataLoader and np.memmap."""

import itertools
import shutil
import warnings

import numpy as np
import pytest
import torch
from corpus import CHUNK_ROWS, ROW_BYTES, WIDTH, array_module, make_cached
from measure import timed
from readers import BATCH_SIZE, consume, synchronize

import pager
from pager.linux import usable_cores

PEERS = ["DataLoader with workers", "DataLoader without", "np.memmap[random rows]"]
PEER_BATCHES = 150


class MappedBatches(torch.utils.data.Dataset):
    """An item is a whole random batch, which is several times faster than collating rows."""

    def __init__(self, corpus):
        raw = np.memmap(make_cached(corpus.plain_path), np.uint8, "r")
        self.arrays = corpus.split(np.asarray(raw))
        with warnings.catch_warnings(action="ignore"):  # they are read-only
            self.tensors = {name: torch.from_numpy(array) for name, array in self.arrays.items()}
        self.order = torch.randperm(corpus.rows).view(-1, BATCH_SIZE)
        assert raw[::4096].sum()  # maps every page, as an earlier epoch would have

    def __len__(self):
        return len(self.order)

    def __getitem__(self, number):
        return {n: tensor.index_select(0, self.order[number]) for n, tensor in self.tensors.items()}


@pytest.fixture(scope="module")
def mapped(corpus):
    return MappedBatches(corpus)


def peer_pass(batches, on_gpu):
    """A function that takes so many batches of an endless stream to the device."""

    def run(count=PEER_BATCHES):
        for batch in itertools.islice(batches, count):
            for value in batch.values():
                torch.as_tensor(value).to("cuda" if on_gpu else "cpu", non_blocking=True)
        synchronize(on_gpu)

    return run


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
@pytest.mark.parametrize("name", PEERS[:2])
def test_data_loader(benchmark, results, mapped, link, on_gpu, name):
    """Without workers, torch's own threads gather each batch."""

    def start(workers, threads, pin):
        torch.set_num_threads(threads)
        numbers = itertools.cycle(range(len(mapped)))
        loader = torch.utils.data.DataLoader(
            mapped, None, sampler=numbers, num_workers=workers, pin_memory=pin
        )
        run = peer_pass(iter(loader), on_gpu)
        run(4 * workers + 10)
        return run

    cores, before = usable_cores(), torch.get_num_threads()
    counts = sorted({max(cores // 2, 1), max(cores - 2, 1)})
    pairs = [(n, 1) if name == PEERS[0] else (0, n) for n in counts]
    settings = [(*pair, pin) for pair in pairs for pin in {False, on_gpu}]
    best = min(settings, key=lambda setting: timed(start(*setting)))
    nbytes = PEER_BATCHES * BATCH_SIZE * ROW_BYTES
    results.run(benchmark, name, nbytes, start(*best), rounds=3, ceiling=link)
    results.note(f"{name}, best: {best[0]} workers, {best[1]} threads, pin_memory={best[2]}")
    torch.set_num_threads(before)


def test_memmap_rows(benchmark, results, mapped, link, on_gpu):
    picks = itertools.cycle(mapped.order.numpy())
    batches = ({name: array[rows] for name, array in mapped.arrays.items()} for rows in picks)
    nbytes = PEER_BATCHES * BATCH_SIZE * ROW_BYTES
    results.run(benchmark, PEERS[2], nbytes, peer_pass(batches, on_gpu), rounds=3, ceiling=link)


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
            rounds=7,
            ceiling=link,
            target=target,
        )
        results.note(f"{name}: first epoch {first / 1e9:.1f} GB/s; limit: {loader.stats.limit}")
    for peer in PEERS:
        results.compare(name, peer, 10)
    corpus.check(pager.Loader(ds, BATCH_SIZE, shuffle=shuffle, framework="torch", index="i"))


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_ragged_rows(benchmark, results, corpus, link, on_gpu, kind):
    """The corpus's floats in rows of 0 to 1 KiB; sparse rows spend half of that on indices."""
    longest = 2 * WIDTH if kind == "ragged" else WIDTH
    values, rows = corpus.arrays["x"].reshape(-1), corpus.rows * 99 // 100
    offsets = np.append(0, np.random.default_rng(0).integers(longest + 1, size=rows).cumsum())

    def part(start):
        own = offsets[start : start + CHUNK_ROWS + 1]
        value = pager.Ragged(values[own[0] : own[-1]], own - own[0])
        if kind == "sparse":
            steps = np.arange(len(value.values), dtype=np.int32)
            columns = steps - value.offsets[:-1].astype(np.int32).repeat(np.diff(own))
            value = pager.Csr(value.values, columns, value.offsets, (len(value), longest))
        return {"x": value, "y": np.arange(start, start + len(value))}

    path = corpus.folder / kind
    ds = pager.write(path, map(part, range(0, rows, CHUNK_ROWS)))
    make_cached(path)
    with pager.Loader(ds, BATCH_SIZE, shuffle=True, framework="torch") as loader:
        results.run(
            benchmark,
            f"shuffle=True, {kind}",
            ds.nbytes,
            lambda: consume(loader.__iter__, on_gpu),
            rounds=5,
            ceiling=link,
            target=0.60,
        )
        xp, wrong, seen = array_module(on_gpu), 0, 0
        source, starts = corpus.raw_on_device.view(np.int32), xp.asarray(offsets)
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
    assert seen == rows and not wrong
    shutil.rmtree(path)
