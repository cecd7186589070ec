"""A graph model, which looks up the features of the nodes that it has just sampled.

The model is GraphSAGE with two layers of 256, and 25 and 10 neighbours for each of 1,024 nodes. A
node has 128 float32 features and one of 172 classes, as in ogbn-papers100M. The edges are on the
device, and are random, so no node is asked for more often than another.
"""

import types

import torch
from torch.nn import functional

import pager

from . import feeds
from .job import Job, cached_dataset, descend, mixed_precision

WIDTH, HIDDEN, CLASSES, DEGREE = 128, 256, 172, 32
FAN_OUTS = 25, 10


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(2 * WIDTH, HIDDEN)
        self.second = torch.nn.Linear(2 * HIDDEN, HIDDEN)
        self.head = torch.nn.Linear(HIDDEN, CLASSES)

    def forward(self, own, near, far):
        def convolve(layer, nodes, neighbours):
            means = neighbours.unflatten(0, (len(nodes), -1)).mean(1)
            return layer(torch.cat([nodes, means], 1)).relu()

        own, near = convolve(self.first, own, near), convolve(self.first, near, far)
        return self.head(convolve(self.second, own, near))


def seen_by_the_gpu(pinned):
    """Return a CUDA tensor of float32 whose memory is that of a pinned one."""
    described = {"shape": tuple(pinned.shape), "typestr": "<f4", "version": 2}
    interface = described | {"data": (pinned.data_ptr(), False)}
    holder = types.SimpleNamespace(__cuda_array_interface__=interface, owner=pinned)
    tensor = torch.as_tensor(holder, device="cuda")
    assert tensor.is_cuda and tensor.data_ptr() == pinned.data_ptr()
    return tensor


class Graph(Job):
    name = "Graph model"

    def __init__(self, folder, device):
        nodes, self.batch_size = (1 << 22, 1024) if device.type == "cuda" else (4096, 4)
        self.hops = [self.batch_size * n for n in (1, FAN_OUTS[0], FAN_OUTS[0] * FAN_OUTS[1])]
        self.device = device
        with device:
            self.model = Model()
            self.features = torch.randn(nodes, WIDTH)
            self.edges = torch.randint(nodes, (nodes, DEGREE))
            self.labels = torch.randint(CLASSES, (nodes,))
            self.seeds = torch.randperm(nodes).split(self.batch_size)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-3, fused=True)
        self.step_bytes = len(next(self.samples()).unique()) * WIDTH * 4  # many nodes repeat
        self.pinned = feeds.pinned_copy(self.features, device)
        ds = cached_dataset(folder / "nodes", {"x": self.pinned.numpy()})
        self.reader = pager.Lookup(ds, framework="torch")

    def samples(self):
        """Each is a batch's own nodes, then their neighbours, and then the neighbours of those."""
        for seeds in feeds.endless(self.seeds):
            hops = [seeds]
            for count in FAN_OUTS:
                chosen = torch.randint(DEGREE, (len(hops[-1]), count), device=self.device)
                hops.append(self.edges[hops[-1][:, None], chosen].flatten())
            yield torch.cat(hops)

    def step(self, batch):
        with mixed_precision(self.device):
            logits = self.model(*batch["x"].split(self.hops))
            loss = functional.cross_entropy(logits, self.labels[batch["nodes"][: self.batch_size]])
        return descend(self.optimizer, loss)

    def check(self, batches):
        for batch in batches:
            assert torch.equal(batch["x"], self.features[batch["nodes"]]), "a feature is wrong"

    def gathered(self, table):
        return ({"nodes": nodes, "x": table.index_select(0, nodes)} for nodes in self.samples())

    def with_pager(self):
        return ({"nodes": nodes, **self.reader[nodes]} for nodes in self.samples())

    def variants(self):
        return {
            "Lookup on a side stream": lambda: feeds.on_side_stream(self.with_pager(), self.device)
        }

    def on_device(self):
        return self.gathered(self.features)

    def peers(self):
        def on_the_host():
            def select(nodes):
                return {"nodes": nodes, "x": feeds.pinned_rows(self.pinned, nodes, self.device)}

            return feeds.from_threads(select, (n.cpu() for n in self.samples()), 4, self.device)

        def by_the_gpu():
            return feeds.on_side_stream(self.gathered(seen_by_the_gpu(self.pinned)), self.device)

        peers = {"index_select in 4 threads, as in PyG": on_the_host}
        if self.device.type == "cuda":
            peers["the GPU reads pinned memory, as in DGL"] = by_the_gpu
        return peers
