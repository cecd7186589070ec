"""Trains a small transformer to predict the next token of a file of raw token ids.

python language_model.py TOKENS [--dtype uint16] [--steps 300]
"""

import argparse
import itertools
import tempfile

import numpy as np
import torch

import pager

CONTEXT, WIDTH, BATCH_SIZE = 32, 64, 32


class Model(torch.nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = torch.nn.Embedding(vocabulary, WIDTH)
        self.places = torch.nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True)
        self.head = torch.nn.Linear(WIDTH, vocabulary)

    def loss(self, windows: torch.Tensor) -> torch.Tensor:
        """A window has one token more than the context: each token's target is the next."""
        mask = torch.nn.Transformer.generate_square_subsequent_mask(CONTEXT, windows.device)
        states = self.layer(self.tokens(windows[:, :-1]) + self.places, mask, is_causal=True)
        return torch.nn.functional.cross_entropy(self.head(states).mT, windows[:, 1:])


def loader_of(tokens: pager.Dataset, shuffle: bool) -> pager.Loader:
    windows = tokens.windows(CONTEXT + 1, stride=CONTEXT)
    if not len(windows):
        raise SystemExit(f"{len(tokens)} tokens are too few for a context of {CONTEXT}")
    # Tokens cross the link as they are stored, and are widened on the device.
    options = {"framework": "torch", "dtypes": {"data": "int64"}}
    return pager.Loader(windows, BATCH_SIZE, shuffle=shuffle, **options)


def train(tokens: pager.Dataset, steps: int) -> None:
    split = len(tokens) * 9 // 10
    training = loader_of(tokens.subset(slice(split)), shuffle=True)
    held_out = loader_of(tokens.subset(slice(split, None)), shuffle=False)
    vocabulary = 1 + max(int(page["data"].max()) for page in tokens.pages(device="cpu"))
    model = Model(vocabulary).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

    batches = itertools.chain.from_iterable(itertools.repeat(training))
    for step, batch in enumerate(itertools.islice(batches, steps + 1)):
        if step % 50 == 0 or step == steps:
            with torch.no_grad():
                losses = [model.loss(each["data"]) for each in itertools.islice(held_out, 20)]
            print(f"step {step}: held-out loss {torch.stack(losses).mean():.4f}")
        optimizer.zero_grad()
        model.loss(batch["data"]).backward()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small language model.")
    parser.add_argument("tokens", help="a file of token ids with no header")
    parser.add_argument("--dtype", default="uint16")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        ids = np.memmap(arguments.tokens, arguments.dtype, "r")
        train(pager.write(f"{folder}/tokens", ids), arguments.steps)


if __name__ == "__main__":
    main()
