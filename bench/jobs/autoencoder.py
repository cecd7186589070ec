"""A sparse autoencoder on bfloat16 activations, shuffled.

The sizes are those that are usual for the residual stream of GPT-2 small: 768 values, 32 times as
many latents, and batches of 4,096.
"""

import torch

import pager

from . import feeds
from .job import Job, cached_dataset, check_rows, descend, mixed_precision, row_digests

BUFFER_BATCHES = 32


class Autoencoder(Job):
    name = "Sparse autoencoder"

    def __init__(self, folder, device):
        sizes = (768, 4096, 320) if device.type == "cuda" else (16, 64, 2 * BUFFER_BATCHES)
        width, self.batch_size, self.epoch_steps = sizes
        self.device, self.step_bytes = device, self.batch_size * width * 2
        with device:
            x = torch.randn(self.epoch_steps * self.batch_size, width, dtype=torch.bfloat16)
            self.encoder = torch.nn.Linear(width, 32 * width)
            self.decoder = torch.nn.Linear(32 * width, width)
        parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.optimizer = torch.optim.Adam(parameters, 4e-4, fused=True)
        self.ready = [{"x": rows} for rows in x.split(self.batch_size)]
        self.pinned, self.in_ram = feeds.pinned_copy(x, device), x.cpu()
        ds = cached_dataset(folder / "activations", {"x": self.in_ram})
        self.reader = pager.Loader(ds, self.batch_size, shuffle=True, framework="torch")

    def step(self, batch):
        x = batch["x"]
        with mixed_precision(self.device):
            latents = self.encoder(x).relu()
            error = torch.nn.functional.mse_loss(self.decoder(latents), x)
        sparsity = latents.mean(0) * self.decoder.weight.norm(dim=0)
        return descend(self.optimizer, error + 1e-4 * sparsity.sum())

    def check(self, batches):
        check_rows(lambda batch: row_digests(batch["x"]), batches, self.ready)

    def with_pager(self):
        return feeds.endless(self.reader)

    def on_device(self):
        return feeds.endless(self.ready)

    def peers(self):
        device, x = self.device, self.in_ram
        order = feeds.random_rows(len(x), self.batch_size, device)
        return {
            "index_select in 3 threads": lambda: feeds.from_threads(
                lambda rows: {"x": feeds.pinned_rows(x, rows, device)},
                feeds.endless(order),
                3,
                device,
            ),
            "DataLoader with 3 workers": lambda: feeds.from_workers(
                lambda rows: {"x": x.index_select(0, rows)}, order, 3, device
            ),
            "pinned blocks and a buffer on the GPU (weaker shuffle)": lambda: feeds.on_side_stream(
                self.through_a_buffer(), device
            ),
        }

    def through_a_buffer(self):
        """Fill a buffer on the device with random blocks, and shuffle the rows within it."""
        blocks = self.pinned.split(self.batch_size)
        buffer = self.ready[0]["x"].new_empty(BUFFER_BATCHES, *blocks[0].shape)
        rows = buffer.flatten(0, 1)
        for chosen in feeds.endless(torch.randperm(len(blocks)).view(-1, BUFFER_BATCHES).tolist()):
            for place, block in zip(buffer, chosen, strict=True):
                place.copy_(blocks[block], non_blocking=True)
            for some in torch.randperm(len(rows), device=self.device).split(self.batch_size):
                yield {"x": rows.index_select(0, some)}
