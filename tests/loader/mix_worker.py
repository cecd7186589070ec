"""One rank of test_distributed.py: DDP on a mix in lanes, with distributed checkpoints."""

import json
import os
import pathlib
import signal
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import pager

dataset, folder, fatal_step = sys.argv[1], pathlib.Path(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

blend = pager.mix(pager.open(dataset).split([0.9, 0.08, 0.02]), [5, 3, 2])
options = {"shuffle": True, "shuffle_bytes": "16KiB", "framework": "torch", "index": "i"}
loader = pager.Loader(blend, 48 // world_size, steps=10, lanes=8, device="cpu", **options)

torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
parts = {"model": model, "loader": loader}
if (checkpoint := folder / "checkpoint").exists():
    dcp.load(parts, checkpoint_id=checkpoint)

with open(folder / f"{world_size}-{rank}.jsonl", "w", buffering=1) as log:
    for _ in range(loader.epoch, 2):
        for step, batch in enumerate(loader):
            if step == fatal_step and rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            loss = (model(batch["x"])[:, 0] - batch["y"]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(json.dumps([loader.epoch, batch["i"].tolist(), loss.item()]), file=log)
            if step + 1 == fatal_step:
                dcp.save(parts, checkpoint_id=checkpoint)
dist.destroy_process_group()
os._exit(0)  # a thread of Gloo that drops a tensor while Python is exiting would abort the rank
