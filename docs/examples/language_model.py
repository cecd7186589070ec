"""Pretrains a small transformer on a mix of two corpora, whose documents are packed into rows.

    python language_model.py WEB CODE [--weights 0.8 0.2] [--vocabulary 256] [--steps 300]

Each corpus is a dataset with the ragged field "data", or the .idx of Megatron's files.
"""

import argparse
import itertools
from typing import Any

import torch

import pager

CONTEXT, WIDTH, HEADS, BATCH_SIZE = 64, 64, 4, 16


class Model(torch.nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(vocabulary, WIDTH)
        self.places = torch.nn.Embedding(CONTEXT, WIDTH)
        self.layer = torch.nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True
        )
        self.head = torch.nn.Linear(WIDTH, vocabulary)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        """A token sees the earlier ones of its own document, and predicts the next of those."""
        tokens, segments = batch["data"], batch["segment_ids"]
        is_seen = (segments[:, :, None] == segments[:, None, :]).tril()
        inputs = self.tokens(tokens) + self.places(batch["position_ids"])
        states = self.layer(inputs, ~is_seen.repeat_interleave(HEADS, 0))
        goes_on = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)
        targets = torch.where(goes_on, tokens[:, 1:], -100)
        return torch.nn.functional.cross_entropy(self.head(states[:, :-1]).mT, targets)


def main() -> None:
    parser = argparse.ArgumentParser(description="Pretrain a small language model.")
    parser.add_argument("corpora", nargs=2)
    parser.add_argument("--weights", nargs=2, type=float, default=[0.8, 0.2])
    parser.add_argument("--vocabulary", type=int, default=256)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()

    # Documents are split before they are packed, so that none is in both parts.
    splits = [pager.open(path).select("data").split([0.9, 0.1]) for path in arguments.corpora]
    blend = pager.mix([train.pack(CONTEXT) for train, _ in splits], arguments.weights)
    # Tokens cross the link as they are stored, and are widened on the device.
    options: dict[str, Any] = {"framework": "torch", "dtypes": {"data": "int64"}}
    training = pager.Loader(blend, BATCH_SIZE, shuffle=True, steps=arguments.steps, **options)
    held_out = [pager.Loader(test.pack(CONTEXT), BATCH_SIZE, **options) for _, test in splits]

    torch.manual_seed(0)
    model = Model(arguments.vocabulary).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

    @torch.no_grad()
    def report(step: int) -> None:
        for path, loader in zip(arguments.corpora, held_out, strict=True):
            losses = [model.loss(batch) for batch in itertools.islice(loader, 20)]
            print(f"step {step}: held-out loss {torch.stack(losses).mean():.4f} on {path}")

    for step, batch in enumerate(training):
        if step % 50 == 0:
            report(step)
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    report(arguments.steps)


if __name__ == "__main__":
    main()
