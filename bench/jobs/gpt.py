"""A small GPT on a shuffled mix of three corpora, whose documents are packed into rows.

The model is GPT-2 small: 12 layers of width 768 and a context of 1,024, in batches of 16 rows.
A token attends only to its own document.
"""

import itertools
import os
import warnings

import numpy as np
import torch
from torch.nn import functional

import pager

from . import feeds
from .job import Job, cached_dataset, descend, mixed_precision

WEIGHTS = [0.6, 0.3, 0.1]
STRIDES = [1, 5, 7]  # from one token to the next, which tells the corpora apart
HEAD_WIDTH = 64
PEER_ROWS = 4096  # of each corpus, for litdata, which has to write its own files


class Layer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        norm, linear = torch.nn.LayerNorm, torch.nn.Linear
        self.project = torch.nn.Sequential(norm(width), linear(width, 3 * width))
        self.merge = linear(width, width)
        self.mlp = torch.nn.Sequential(
            norm(width), linear(width, 4 * width), torch.nn.GELU(), linear(4 * width, width)
        )

    def forward(self, x, is_seen):
        heads = self.project(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_seen)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Model(torch.nn.Module):
    def __init__(self, layers, width, context, vocabulary):
        super().__init__()
        self.tokens = torch.nn.Embedding(vocabulary, width)
        self.places = torch.nn.Embedding(context, width)
        self.layers = torch.nn.ModuleList(Layer(width) for _ in range(layers))
        self.norm = torch.nn.LayerNorm(width)
        for table in (self.tokens, self.places):
            torch.nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens, segments, positions):
        is_seen = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
        x = self.tokens(tokens) + self.places(positions)
        for layer in self.layers:
            x = layer(x, is_seen)
        logits = functional.linear(self.norm(x[:, :-1]), self.tokens.weight)
        targets = torch.where(segments[:, 1:] == segments[:, :-1], tokens[:, 1:], -100)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Gpt(Job):
    name = "Small GPT"

    def __init__(self, folder, device):
        on_gpu = device.type == "cuda"
        layers, width, vocabulary = (12, 768, 50_304) if on_gpu else (1, 64, 128)
        self.context, self.batch_size, rows = (1024, 16, 1 << 16) if on_gpu else (32, 4, 4096)
        self.folder, self.device, self.separator = folder, device, vocabulary - 1
        self.step_bytes = self.batch_size * self.context * 2
        with device:
            self.model = Model(layers, width, self.context, vocabulary)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)
        self.corpora = [self.corpus(rows * self.context, stride) for stride in STRIDES]
        packed = [
            cached_dataset(folder / f"corpus-{at}", {"tokens": corpus}).pack(self.context)
            for at, corpus in enumerate(self.corpora)
        ]
        options = {"shuffle": True, "framework": "torch", "dtypes": {"tokens": "int64"}}
        self.reader = pager.Loader(pager.mix(packed, WEIGHTS), self.batch_size, **options)

    def corpus(self, count, stride):
        """Documents have log-normal lengths, and each starts with the separator."""
        mean, random = np.log(self.context / 2), np.random.default_rng(stride)
        lengths = 8 + random.lognormal(mean, 1, 2 * count // self.context).astype(int)
        starts = np.append(0, lengths.cumsum())
        starts = starts[starts < count]
        period = (np.arange(self.separator) * stride % self.separator).astype(np.uint16)
        tokens = np.resize(period, count)
        tokens[starts] = self.separator
        return pager.Ragged(tokens, np.append(starts, count))

    def step(self, batch):
        with mixed_precision(self.device):
            loss = self.model(batch["tokens"], batch["segment_ids"], batch["position_ids"])
        return descend(self.optimizer, loss)

    def with_documents(self, tokens):
        """Find where documents start from the separators, as a peer with plain blocks must."""
        tokens, columns = tokens.long(), torch.arange(self.context, device=self.device)
        is_start = (tokens == self.separator) | (columns == 0)
        positions = columns - (columns * is_start).cummax(1).values
        return {"tokens": tokens, "segment_ids": is_start.cumsum(1), "position_ids": positions}

    def check(self, batches):
        strides = []
        for batch in batches:
            for name, expected in self.with_documents(batch["tokens"]).items():
                assert (batch[name] == expected).all(), f"{name} do not fit the separators"
            is_word = batch["tokens"] != self.separator
            gaps = batch["tokens"].diff() % self.separator
            stride = gaps.median(1, keepdim=True).values
            assert (gaps == stride)[is_word[:, 1:] & is_word[:, :-1]].all(), "a token is wrong"
            strides += stride.flatten().tolist()
        assert set(strides) <= set(STRIDES)
        shares = [strides.count(stride) / len(strides) for stride in STRIDES]
        assert np.allclose(shares, WEIGHTS, rtol=0, atol=2 / len(strides) ** 0.5), shares

    def with_pager(self):
        return feeds.endless(self.reader)

    def on_device(self):
        blocks = (self.random_slices(seed)["tokens"].to(self.device) for seed in range(64))
        return feeds.endless(list(map(self.with_documents, blocks)))

    def peers(self):
        return {
            "random slices in a thread, as in nanoGPT (no epochs)": lambda: self.from_blocks(
                feeds.from_threads(self.random_slices, itertools.count(), 1, self.device)
            ),
            "litdata with 2 workers": lambda: self.from_blocks(
                feeds.on_side_stream(self.litdata(), self.device)
            ),
            "Grain in a thread": self.grain,
        }

    def from_blocks(self, batches):
        return (self.with_documents(batch["tokens"]) for batch in batches)

    def random_slices(self, seed):
        random, rows = np.random.default_rng(seed), []
        for at in random.choice(len(WEIGHTS), self.batch_size, p=WEIGHTS):
            tokens = self.corpora[at].values
            start = random.integers(len(tokens) - self.context)
            rows.append(tokens[start : start + self.context])
        return {"tokens": torch.from_numpy(np.stack(rows).astype(np.int32))}

    def litdata(self):
        os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # which would ask a package index
        import litdata

        each = []
        for at, corpus in enumerate(self.corpora):
            (folder := self.folder / f"litdata-{at}").mkdir()
            options = {"chunk_size": 512 * self.context, "item_loader": litdata.TokensLoader()}
            cache = litdata.streaming.Cache(str(folder), **options)
            tokens = corpus.values[: PEER_ROWS * self.context].astype(np.int32)
            for number, part in enumerate(np.split(tokens, 64)):
                cache[number] = part
            cache.done()
            cache.merge()
            blocks = litdata.TokensLoader(self.context)
            each.append(litdata.StreamingDataset(str(folder), item_loader=blocks, shuffle=True))
        blend = litdata.CombinedStreamingDataset(each, weights=WEIGHTS, iterate_over_all=False)
        options = {"batch_size": self.batch_size, **feeds.worker_options(2, self.device)}
        batches = feeds.endless(litdata.StreamingDataLoader(blend, drop_last=True, **options))
        with warnings.catch_warnings(action="ignore"):  # a fork beside threads
            first = next(batches)
        for tokens in itertools.chain([first], batches):
            yield {"tokens": tokens}

    def grain(self):
        import grain

        def packed(corpus):
            def document(row):
                tokens = corpus.values[corpus.offsets[row] : corpus.offsets[row + 1]]
                return {"tokens": tokens.astype(np.int64)}

            documents = grain.MapDataset.range(len(corpus)).shuffle(0).repeat().map(document)
            return grain.experimental.ConcatThenSplitIterDataset(
                documents.to_iter_dataset(grain.ReadOptions(0, 0)),
                length_struct={"tokens": self.context},
            )

        blend = grain.IterDataset.mix(list(map(packed, self.corpora)), WEIGHTS)
        batches = iter(blend.batch(self.batch_size))

        def next_batch(_):
            batch = next(batches)
            return {name: torch.from_numpy(batch[theirs]) for name, theirs in names.items()}

        names = {
            "tokens": "tokens",
            "segment_ids": "tokens_segment_ids",
            "position_ids": "tokens_positions",
        }
        return feeds.from_threads(next_batch, itertools.count(), 1, self.device)
