"""Trains a classifier, and goes on from its checkpoint if there is one.

    python classifier.py [DATASET] [--checkpoint FILE]
    torchrun --nproc-per-node 2 classifier.py DATASET --checkpoint FILE

DATASET has vectors "x" and labels "y" from 0. Without one, a toy set is made, sorted by class.
"""

import argparse
import os
import tempfile

import numpy as np
import torch
import torch.distributed as dist

import pager


def toy_dataset(path: str) -> pager.Dataset:
    random, y = np.random.default_rng(0), np.arange(50_000) // 5000
    x = random.normal(size=(10, 32))[y] + random.normal(scale=2, size=(len(y), 32))
    return pager.write(path, {"x": x.astype(np.float16), "y": y})


def train(ds: pager.Dataset, epochs: int, checkpoint: str | None) -> None:
    loader = pager.Loader(
        ds.select(["x", "y"]),
        batch_size=512,
        shuffle=True,
        framework="torch",
        dtypes={"x": "float32", "y": "int64"},
    )
    classes = 1 + max(int(page["y"].max()) for page in ds.select("y").pages(device="cpu"))
    model = torch.nn.Sequential(
        torch.nn.Flatten(),
        torch.nn.Linear(int(np.prod(ds.fields["x"].shape)), 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, classes),
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint and os.path.exists(checkpoint):
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    shared = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    leader = not dist.is_initialized() or dist.get_rank() == 0

    for epoch in range(loader.epoch, epochs):
        losses = []
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(shared(batch["x"]), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        if leader:
            print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")
        if leader and checkpoint:  # this may as well be done after any step
            torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}~")
            os.replace(f"{checkpoint}~", checkpoint)
    if leader:
        print(loader.stats)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier.")
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", metavar="FILE")
    arguments = parser.parse_args()
    if "LOCAL_RANK" in os.environ:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        ds = pager.open(arguments.dataset) if arguments.dataset else toy_dataset(f"{folder}/toy")
        train(ds, arguments.epochs, arguments.checkpoint)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
