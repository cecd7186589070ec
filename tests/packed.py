"""Documents to pack, and what `pack` must make of them, worked out item by item."""

import itertools

import numpy as np

import pager

COMPUTED = ["segment_ids", "position_ids", "seq_lengths"]


def documents(count, seed=0, mu=3.0, longest=2000):
    """Each of the "ids" is its own place among all items, so it tells where it came from."""
    random = np.random.default_rng(seed)
    lengths = random.lognormal(mu, 1, count).astype(np.int64) * (random.random(count) < 0.95)
    lengths[count // 3 :: 1100] = longest
    return with_lengths(lengths)


def with_lengths(lengths):
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    ids = np.arange(offsets[-1], dtype=np.int32)
    labels = (ids * 7 % 1001).astype(np.uint16)
    return {"ids": pager.Ragged(ids, offsets), "labels": pager.Ragged(labels, offsets)}


def laid_out(data, rows, length, fill):
    """Make the batch of these rows, each of which is a list of ranges of the data's items."""
    batch = {
        name: np.full((len(rows), length, *value.values.shape[1:]), fill[name], value.values.dtype)
        for name, value in data.items()
    }
    segments, positions = (
        np.zeros((len(rows), length), np.int32),
        np.zeros((len(rows), length), int),
    )
    lengths = []
    for row, pieces in enumerate(rows):
        at, own = 0, []
        for number, (start, stop) in enumerate(pieces, 1):
            part = row, slice(at, at + stop - start)
            for name, value in data.items():
                batch[name][part] = value.values[start:stop]
            segments[part], positions[part] = number, np.arange(stop - start)
            at, own = at + stop - start, [*own, stop - start]
        positions[row, at:] = np.arange(length - at)
        lengths.append(own + [length - at] * bool(at < length))
    offsets = np.cumsum([0, *map(len, lengths)])
    ragged = pager.Ragged(np.array(list(itertools.chain(*lengths)), np.int32), offsets)
    return batch | dict(zip(COMPUTED, (segments, positions, ragged), strict=True))


def concatenated(data, length, overlap=0, fill=0):
    """What `mode="concat"` gives without a seed."""
    offsets = next(iter(data.values())).offsets
    edges, rows = np.unique(offsets), []
    for start in range(0, max(offsets[-1] - overlap, min(offsets[-1], 1)), length - overlap):
        stop = min(start + length, offsets[-1])
        inner = edges[edges.searchsorted(start, "right") : edges.searchsorted(stop)]
        rows.append(list(itertools.pairwise([start, *inner.tolist(), stop])))
    return laid_out(
        data, rows, length, fill if isinstance(fill, dict) else dict.fromkeys(data, fill)
    )


def pieces_of(batch):
    """Read off the "ids" which range of items each piece of each row claims to be."""
    lengths, rows = batch["seq_lengths"], []
    for row, (low, high) in enumerate(itertools.pairwise(lengths.offsets.tolist())):
        edges = itertools.pairwise(np.append(0, lengths.values[low:high].cumsum()).tolist())
        real = [(a, b) for a, b in edges if batch["segment_ids"][row, a]]
        rows.append([(first := int(batch["ids"][row, a]), first + b - a) for a, b in real])
    return rows
