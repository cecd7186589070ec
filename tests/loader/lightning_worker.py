"""A Lightning run for test_distributed.py. Each rank logs the rows that it trains on."""

import json
import pathlib
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import pager

dataset, folder, devices = sys.argv[1], pathlib.Path(sys.argv[2]), int(sys.argv[3])


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.name, self.linear = name, torch.nn.Linear(4, 1)

    def training_step(self, batch, _):
        loss = self.validation_step(batch, _)
        with open(folder / f"{self.name}-{self.global_rank}.jsonl", "a") as log:
            print(json.dumps([self.current_epoch, batch["i"].tolist(), loss.item()]), file=log)
        return loss

    def validation_step(self, batch, _):
        loss = (self.linear(batch["x"])[:, 0] - batch["y"]).square().mean()
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)


def fit(name, checkpoint=None):
    ds, options = pager.open(dataset), {"framework": "torch", "device": "cpu"}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        callbacks=ModelCheckpoint(folder / name, "{step}", every_n_train_steps=5, save_top_k=-1),
    )
    training = pager.Loader(ds, 100, shuffle=True, index="i", **options)
    trainer.fit(Model(name), training, pager.Loader(ds, 500, **options), ckpt_path=checkpoint)


fit("whole")
fit("resumed", folder / "whole" / "step=5.ckpt")
