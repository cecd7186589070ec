"""One rank of test_distributed.py: DDP training that saves after every step, and may be killed."""

import json
import os
import pathlib
import signal
import sys

import torch
import torch.distributed as dist

import pager

dataset, folder, fatal_step = sys.argv[1], pathlib.Path(sys.argv[2]), int(sys.argv[3])
options = {"shuffle": True, "shuffle_bytes": "8KiB", "framework": "torch", "index": "i"}
loader = pager.Loader(pager.open(dataset), 50, device="cpu", **options)  # before there is a group
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
if (checkpoint := folder / "checkpoint").exists():
    for part, state in zip((model, loader), torch.load(checkpoint), strict=True):
        part.load_state_dict(state)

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
            if rank == 0:
                torch.save([model.state_dict(), loader.state_dict()], checkpoint)
            dist.barrier()
dist.destroy_process_group()
os._exit(0)  # a thread of Gloo that drops a tensor while Python is exiting would abort the rank
