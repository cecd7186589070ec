"""A recommender on a shuffled table with ragged ids.

The model is DLRM with its usual sizes for Criteo's click logs: 13 numbers and 26 ids in a row,
embeddings of 128, and batches of 8,192. Each row also has two lists, of about 40 and 12 ids.
"""

import itertools
import random

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

import pager

from . import feeds
from .job import Job, cached_dataset, check_rows, descend, mixed_precision, row_digests, scrambled

NUMBERS, IDS = 13, 26
DENSE = "numbers", "ids", "label"
LISTS = {"history": 40, "tags": 12}  # a batch has the values of each, and its "_offsets"


def mlp(*widths):
    pairs = ((torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in itertools.pairwise(widths))
    return torch.nn.Sequential(*itertools.chain(*pairs))


class Model(torch.nn.Module):
    def __init__(self, vocabulary, width):
        super().__init__()
        self.ids = torch.nn.Embedding(vocabulary, width, sparse=True)
        options = {"mode": "sum", "sparse": True, "include_last_offset": True}
        self.bags = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(vocabulary, width, **options) for _ in LISTS
        )
        for table in (self.ids, *self.bags):
            torch.nn.init.normal_(table.weight, std=0.05)
        vectors = 1 + IDS + len(LISTS)
        self.register_buffer(
            "pairs", torch.ones(vectors, vectors).tril(-1).flatten().nonzero()[:, 0]
        )
        self.bottom = mlp(NUMBERS, 4 * width, 2 * width, width)
        self.top = mlp(width + len(self.pairs), 8 * width, 8 * width, 4 * width, 2 * width)
        self.head = torch.nn.Linear(2 * width, 1)

    def forward(self, batch):
        numbers = self.bottom(batch["numbers"])
        pooled = [
            bag(batch[name].long(), batch[f"{name}_offsets"])
            for name, bag in zip(LISTS, self.bags, strict=True)
        ]
        vectors = torch.cat([torch.stack([numbers, *pooled], 1), self.ids(batch["ids"].long())], 1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        logits = self.head(self.top(torch.cat([numbers, products], 1)))
        return functional.binary_cross_entropy_with_logits(logits.float(), batch["label"])


def cut(table, batch_size):
    """Return batches of consecutive rows, which are views of the table but for their offsets."""
    columns = {name: table[name].split(batch_size) for name in DENSE}
    for name in LISTS:
        offsets = table[f"{name}_offsets"].unfold(0, batch_size + 1, batch_size)
        columns[f"{name}_offsets"] = offsets = offsets - offsets[:, :1]
        columns[name] = table[name].split(offsets[:, -1].tolist())
    return [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]


def digests_of(batch):
    digests = sum(row_digests(batch[name]) for name in DENSE)
    for name in LISTS:
        sums = functional.pad(scrambled(batch[name].long()).cumsum(0), (1, 0))
        digests = scrambled(digests) + sums[batch[f"{name}_offsets"]].diff()
    return digests


class Recommender(Job):
    name = "Recommender"

    def __init__(self, folder, device):
        sizes = (1 << 22, 128, 8192, 512) if device.type == "cuda" else (1000, 8, 32, 16)
        vocabulary, width, self.batch_size, self.epoch_steps = sizes
        self.device, rows = device, self.batch_size * self.epoch_steps

        def popular(*shape):
            return (torch.rand(shape) ** 3 * (vocabulary - 1)).int()

        with device:
            self.model = Model(vocabulary, width)
            table = {"numbers": torch.rand(rows, NUMBERS), "ids": popular(rows, IDS)}
            table["label"] = (torch.rand(rows, 1) < 0.03).float()
            for name, mean in LISTS.items():
                lengths = torch.empty(rows).geometric_(1 / mean).clamp(1, 20 * mean).long()
                table[f"{name}_offsets"] = functional.pad(lengths.cumsum(0), (1, 0))
                table[name] = popular(int(lengths.sum()))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, foreach=False)
        self.step_bytes = sum(column.nbytes for column in table.values()) / self.epoch_steps
        self.ready = cut(table, self.batch_size)
        self.in_ram = {name: column.cpu() for name, column in table.items()}
        arrays = {name: column.numpy() for name, column in self.in_ram.items()}
        lists = {name: pager.Ragged(arrays[name], arrays[f"{name}_offsets"]) for name in LISTS}
        ds = cached_dataset(folder / "clicks", {name: arrays[name] for name in DENSE} | lists)
        self.reader = pager.Loader(ds, self.batch_size, shuffle=True, framework="torch")
        # Arrow takes rows of bytes with one copy for each, and rows of lists item by item.
        self.as_bytes = {
            name: pa.Array.from_buffers(
                pa.large_binary(), rows, [None, *map(pa.py_buffer, (4 * ids.offsets, ids.values))]
            )
            for name, ids in lists.items()
        }

    def step(self, batch):
        with mixed_precision(self.device):
            loss = self.model(batch)
        return descend(self.optimizer, loss)

    def check(self, batches):
        check_rows(digests_of, batches, self.ready)

    def with_pager(self):
        for batch in feeds.endless(self.reader):
            for name in LISTS:
                batch[name], batch[f"{name}_offsets"] = batch[name].values, batch[name].offsets
            yield batch

    def on_device(self):
        return feeds.endless(self.ready)

    def peers(self):
        device = self.device
        order = feeds.random_rows(self.batch_size * self.epoch_steps, self.batch_size, device)
        return {
            "Arrow's take in 3 threads": lambda: feeds.from_threads(
                self.take, feeds.endless(order), 3, device
            ),
            "DataLoader with 3 workers": lambda: feeds.from_workers(self.take, order, 3, device),
            "fixed batches in a thread (weaker shuffle)": self.fixed_batches,
        }

    def take(self, rows):
        batch = {name: self.in_ram[name].index_select(0, rows) for name in DENSE}
        for name, column in self.as_bytes.items():
            _, offsets, values = column.take(rows.numpy()).buffers()
            offsets = np.frombuffer(offsets, np.int64, len(rows) + 1) // 4
            batch[f"{name}_offsets"] = torch.from_numpy(offsets)
            batch[name] = torch.frombuffer(values, dtype=torch.int32, count=int(offsets[-1]))
        return batch

    def fixed_batches(self):
        """Only the order of the batches is random, as for rows that were shuffled when stored."""
        batches = cut(self.in_ram, self.batch_size)
        random.Random(0).shuffle(batches)
        return feeds.from_threads(dict, feeds.endless(batches), 1, self.device)
