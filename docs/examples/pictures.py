"""Trains a small classifier on a folder that has a folder of pictures for each class.

    python pictures.py FOLDER [--cache FOLDER]

The split keeps each class's share, and weights make rare classes come as often as common ones.
"""

import argparse
import tempfile

import numpy as np
import torch
from torch import nn

import pager


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def train(ds: pager.Dataset, size: int, batch_size: int, epochs: int) -> None:
    names = ds.fields["label"].categories or ()
    training, test = ds.select(["image", "label"]).split([0.8, 0.2], stratify="label")
    labels = training.select("label")[:]["label"]
    dtypes = {"image": "float32", "label": "int64"}
    training_loader = pager.Loader(
        training,
        batch_size,
        shuffle=True,
        weights=1 / np.bincount(labels)[labels],
        decode={"image": pager.Images(size, crop="random", flip=True)},
        framework="torch",
        dtypes=dtypes,
    )
    test_loader = pager.Loader(
        test, batch_size, decode={"image": pager.Images(size)}, framework="torch", dtypes=dtypes
    )
    model = small_network(len(names)).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    for _ in range(epochs):
        for batch in training_loader:
            loss = nn.functional.cross_entropy(model(batch["image"] / 128 - 1), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        pairs = [(model(batch["image"] / 128 - 1), batch["label"]) for batch in test_loader]
    logits, truth = map(torch.cat, zip(*pairs, strict=True))
    for label, name in enumerate(names):
        is_right = logits[truth == label].argmax(1) == label
        print(f"{name}: accuracy {is_right.float().mean():.2f} on {len(is_right)} pictures")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier on a folder of pictures.")
    parser.add_argument("folder")
    parser.add_argument("--cache", help="keeps the converted pictures for the next run")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        ds = pager.open(arguments.folder, format="images", cache=arguments.cache or scratch)
        train(ds, arguments.size, arguments.batch_size, arguments.epochs)


if __name__ == "__main__":
    main()
