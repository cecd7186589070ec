"""Classifies the nodes of a graph from their neighbours' features, which stay in a file.

python docs/examples/graph.py FOLDER
"""

import sys

import numpy as np
import torch

import pager

NODES, WIDTH, CLASSES, NEIGHBOURS = 20_000, 64, 5, 10


def make_graph(folder: str) -> tuple[pager.Dataset, np.ndarray, np.ndarray]:
    """A node's features say little about its class, but its neighbours have the same class."""
    random = np.random.default_rng(0)
    classes = np.arange(NODES) % CLASSES
    features = (
        random.normal(size=(NODES, WIDTH)) + random.normal(size=(CLASSES, WIDTH))[classes] / 6
    )
    popular = (random.random((NODES, NEIGHBOURS)) ** 3 * (NODES // CLASSES)).astype(int)
    ds = pager.write(f"{folder}/nodes", {"x": features.astype(np.float16)}, mode="overwrite")
    return ds, popular * CLASSES + classes[:, None], classes


def main(folder: str) -> float:
    ds, edges, classes = make_graph(folder)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    neighbours, labels = torch.asarray(edges, device=device), torch.asarray(classes, device=device)
    model = torch.nn.Linear(WIDTH, CLASSES, device=device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)

    # The nodes with the most edges are asked for most often, so they stay on the device.
    hot = np.bincount(edges.ravel(), minlength=NODES).argsort()[::-1]
    options = {"dtypes": {"x": "float32"}, "memory": ds.nbytes // 10, "hot": hot}
    with pager.Lookup(ds, device=device, framework="torch", **options) as features:

        def predict(nodes: torch.Tensor) -> torch.Tensor:
            x = features[neighbours[nodes].flatten()]["x"]
            return model(x.view(len(nodes), NEIGHBOURS, WIDTH).mean(1))

        held_out, *batches = torch.randperm(NODES, device=device).split(500)
        for nodes in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(predict(nodes), labels[nodes]).backward()
            optimizer.step()
        accuracy = (predict(held_out).argmax(1) == labels[held_out]).float().mean().item()
        print(f"accuracy {accuracy:.3f}\n{features.stats}")
    return accuracy


if __name__ == "__main__":
    main(sys.argv[1])
