"""Megatron's files, read in place, against the same documents in a dataset."""

import shutil
import struct

import numpy as np
import pytest
from corpus import array_module, make_cached
from measure import timed
from readers import consume

import pager

BATCH_ROWS = 8192


@pytest.fixture(scope="module")
def documents(corpus):
    """The corpus's bytes as int32 tokens, in documents of log-normal length."""
    tokens = corpus.raw.view(np.int32)
    lengths = np.random.default_rng(0).lognormal(5.5, 1, len(tokens) // 300).astype(np.int64) + 1
    offsets = np.append(0, lengths.cumsum())
    offsets = offsets[offsets <= len(tokens)]
    return pager.Ragged(tokens[: offsets[-1]], offsets)


@pytest.fixture(scope="module")
def folder(corpus, documents):
    """It has the documents as a pair with one sequence for each, and as a dataset."""
    folder, offsets, rows = corpus.folder / "megatron", documents.offsets, len(documents)
    folder.mkdir()
    documents.values.tofile(folder / "a.bin")
    with open(folder / "a.idx", "wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 4, rows, rows + 1))
        for array in (np.diff(offsets).astype(np.int32), 4 * offsets[:-1], np.arange(rows + 1)):
            index.write(array)
    pager.write(folder / "dataset", {"data": documents})
    yield folder
    shutil.rmtree(folder)


def check(corpus, ds, documents, shuffle):
    """Compare every delivered token with the source, on the device."""
    xp, rows, wrong = array_module(corpus.on_gpu), 0, 0
    tokens, offsets = corpus.raw_on_device.view(np.int32), xp.asarray(documents.offsets)
    for batch in pager.Loader(ds, BATCH_ROWS, shuffle=shuffle, index="i"):
        got, starts = batch["data"], offsets[batch["i"]]
        places = xp.arange(len(got.values))
        owners = xp.searchsorted(got.offsets, places, "right") - 1
        wrong += (xp.diff(got.offsets) != offsets[batch["i"] + 1] - starts).any()
        wrong += (got.values != tokens[(starts - got.offsets[:-1])[owners] + places]).any()
        rows += len(got)
    assert rows == len(documents) and not xp.asarray(wrong).any()


@pytest.mark.parametrize("shuffle", [True, "full"])
def test_megatron(benchmark, results, corpus, on_gpu, documents, folder, shuffle):
    make_cached(folder)
    nbytes, in_place = documents.values.nbytes, pager.open(folder / "a.idx")

    def reading(ds):
        loader = pager.Loader(ds, BATCH_ROWS, shuffle=shuffle)
        return lambda: consume(loader.__iter__, on_gpu)

    ours, theirs = reading(in_place), reading(pager.open(folder / "dataset"))

    def ceiling():
        theirs()
        return nbytes / timed(theirs)

    name = f"Megatron in place, shuffle={shuffle!r}"
    results.run(benchmark, name, nbytes, ours, rounds=5, ceiling=("a dataset", ceiling), target=0.9)
    check(corpus, in_place, documents, shuffle)


def test_opening_megatron(results, documents, folder):
    index = make_cached(folder / "a.idx")
    seconds = min(timed(pager.open, index) for _ in range(3))
    results.note(f"Megatron: opening takes {len(documents) / seconds / 1e6:.1f} M documents/s")
