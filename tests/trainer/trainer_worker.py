"""The checks on two ranks for test_trainer.py. They share one launch, since it is slow."""

import os
import pathlib
import sys

import pytest
import tiny
import torch.distributed
from accelerate.utils import gather_object

import pager

folder = pathlib.Path(sys.argv[1])
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
rows = tiny.packed_rows(folder / f"rows-{rank}", 17)


def check_resuming(name, ds, stops, **options):
    def run(**arguments):
        loader = tiny.loader(ds, 2, shuffle=True, **options)
        return tiny.Run(folder / name, loader, gradient_accumulation_steps=2, **arguments)

    whole = run()
    whole.train()
    torch.distributed.barrier()  # the first rank may still be saving
    for step in stops:
        resumed = run(save_strategy="no")
        resumed.train(whole.checkpoint(step))
        assert resumed.seen == whole.since(step) != []
    return whole.rows()


check_resuming("mix", pager.mix([rows, rows.subset(slice(5))], [2, 1]), [3], steps=3)
uneven = rows.subset(slice(15))  # four batches for each rank, the last of 2 rows or of 1
seen = [row for batch in check_resuming("epochs", uneven, [1, 2, 3]) for row in batch]
assert sorted(gather_object(seen)) == sorted(2 * [*range(15)])

# The ranks differ in their last batches, then in their count of them, and then one has none.
tiny.check_evaluation(folder / "run", rows, 4)
tiny.check_evaluation(folder / "run", rows, 4, even_steps=False)
tiny.check_evaluation(folder / "run", rows.subset(slice(1)), 4, even_steps=False)
tiny.check_metrics_by_batch(folder / "run", rows, 4, even_steps=False)

with pytest.raises(ValueError, match="from 2 to 3 batches"):
    tiny.Run(folder / "run", tiny.loader(rows, 4, even_steps=False)).train()
with pytest.raises(ValueError, match="world_size=1"):
    tiny.Run(folder / "run").evaluate(tiny.loader(rows, 4, world_size=1))

torch.distributed.destroy_process_group()
print("all checks passed", flush=True)
os._exit(0)  # a thread of Gloo that drops a tensor while Python is exiting would abort the rank
