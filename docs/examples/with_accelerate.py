"""A regression under Accelerate, with a schedule, checkpoints and uneven final batches.

    accelerate launch with_accelerate.py DATASET CHECKPOINTS

DATASET has float32 vectors "x" and targets "y".
"""

import argparse
import os

import torch
from accelerate import Accelerator

import pager


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a linear model under Accelerate.")
    parser.add_argument("dataset")
    parser.add_argument("checkpoints", help="a folder")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--stop-after", type=int, metavar="STEPS", help="save and leave early")
    arguments = parser.parse_args()

    # A prepared scheduler would otherwise step once for each process.
    accelerator = Accelerator(step_scheduler_with_optimizer=False)
    ds = pager.open(arguments.dataset)
    loader = pager.Loader(ds, 64, shuffle=True, framework="torch", device=accelerator.device)
    torch.manual_seed(0)
    model = torch.nn.Linear(*ds.fields["x"].shape, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    steps = arguments.epochs * len(loader)  # this rank's batches: the loader is sharded already
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)  # not the loader
    accelerator.register_for_checkpointing(loader)
    if os.path.exists(arguments.checkpoints):
        accelerator.load_state(arguments.checkpoints)

    for epoch in range(loader.epoch, arguments.epochs):
        totals = torch.zeros(2, device=accelerator.device)
        for batch in loader:
            errors = (model(batch["x"])[:, 0] - batch["y"]).square()
            # Final batches can differ by rank, so the mean is over the rows of all ranks.
            sums = accelerator.reduce(
                torch.stack([errors.sum().detach(), errors.new_tensor(len(errors))])
            )
            accelerator.backward(errors.sum() * accelerator.num_processes / sums[1])
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            totals += sums
            if scheduler.scheduler.last_epoch == arguments.stop_after:
                break
        loss, rate = totals[0] / totals[1], scheduler.get_last_lr()[0]
        accelerator.print(f"epoch {epoch}: {totals[1]:.0f} rows, loss {loss:.6f}, rate {rate:.4f}")
        accelerator.save_state(arguments.checkpoints)
        if scheduler.scheduler.last_epoch == arguments.stop_after:
            break
    accelerator.end_training()


if __name__ == "__main__":
    main()
