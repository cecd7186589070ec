"""k-means by Lloyd's method, over eight times as much data as its `memory` budget.

The sizes are those of training an inverted index for SIFT vectors: 128 float32 values and 1,024
centres. A step assigns 65,536 rows, and the centres move after each pass.
"""

import functools

import torch

import pager

from . import feeds
from .job import Job, cached_dataset, check_rows, row_digests

WIDTH = 128


class KMeans(Job):
    name = "k-means"

    def __init__(self, folder, device):
        sizes = (1024, 65_536, 64) if device.type == "cuda" else (8, 512, 32)
        clusters, self.batch_size, self.epoch_steps = sizes
        self.device, self.step_bytes, self.steps = device, self.batch_size * WIDTH * 4, 0
        with device:
            x = torch.randn(self.epoch_steps * self.batch_size, WIDTH)
            self.sums, self.counts = x[:clusters].clone(), torch.ones(clusters)
            self.ones = torch.ones(self.batch_size)
        self.ready = [{"x": rows} for rows in x.split(self.batch_size)]
        self.pinned, self.path = feeds.pinned_copy(x, device), folder / "vectors"
        # On a GPU this is the default size of a page.
        ds = cached_dataset(self.path, {"x": self.pinned.numpy()}, page_bytes=self.step_bytes)
        self.memory = ds.nbytes // 8
        self.reader = pager.Loader(ds, self.batch_size, framework="torch", memory=self.memory)

    def move_centres(self):
        """|x - c|^2 is least where x.c - |c|^2 / 2 is greatest, which is computed in float16."""
        centres = self.sums / self.counts.clamp(min=1)[:, None]
        self.centres, self.bias = centres.half(), (centres.square().sum(1) / -2).half()
        self.sums.zero_()
        self.counts.zero_()

    def step(self, batch):
        if self.steps % self.epoch_steps == 0:
            self.move_centres()
        self.steps += 1
        x = batch["x"]
        scores, nearest = torch.nn.functional.linear(x.half(), self.centres, self.bias).max(1)
        self.sums.index_add_(0, nearest, x)
        self.counts.index_add_(0, nearest, self.ones)
        return scores.mean()

    def check(self, batches):
        check_rows(lambda batch: row_digests(batch["x"]), batches, self.ready)

    def with_pager(self):
        return feeds.endless(self.reader)

    def variants(self):
        return {
            "pages()": self.pages,
            'pages(transport="mmap")': functools.partial(self.pages, transport="mmap"),
        }

    def pages(self, **options):
        ds = pager.open(self.path)
        while True:
            with ds.pages(memory=self.memory, **options) as pages:
                for page in pages:
                    yield {"x": torch.from_dlpack(page["x"])}

    def on_device(self):
        return feeds.endless(self.ready)

    def peers(self):
        device, slices = self.device, [{"x": rows} for rows in self.pinned.split(self.batch_size)]

        def staged(batch):
            return {"x": feeds.pinned_copy(batch["x"], device)}

        return {
            "copies from pinned memory": lambda: feeds.on_side_stream(
                feeds.endless(slices), device
            ),
            "staging in 3 threads": lambda: feeds.from_threads(
                staged, feeds.endless(slices), 3, device
            ),
        }
