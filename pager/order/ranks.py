"""Finding out which rank this process is."""

import os
import sys

from .. import frameworks
from ..errors import warn
from ..sizes import parse_count


def check_ranks(rank: int | None, world_size: int | None) -> tuple[int | None, int | None]:
    rank = None if rank is None else parse_count(rank, "rank")
    world_size = None if world_size is None else parse_count(world_size, "world_size", 1)
    if rank is not None and world_size is not None and rank >= world_size:
        raise ValueError(f"rank must be below world_size, and {rank} is not below {world_size}")
    return rank, world_size


def resolve_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from `torch.distributed`; without that there is one rank."""
    if world_size == 1:
        return 0, 1
    if rank is not None and world_size is not None:
        return rank, world_size
    if group := frameworks.process_group():
        found = (group.get_rank() if rank is None else rank, world_size or group.get_world_size())
        check_ranks(*found)
        return found
    if rank or world_size:
        raise ValueError("without a torch.distributed process group, give rank and world_size both")
    if (announced := os.environ.get("WORLD_SIZE", "").strip()).isdecimal() and int(announced) > 1:
        raise ValueError(
            f"WORLD_SIZE is {announced}, but there is no torch.distributed process group, so every "
            "process would get the same rows. Call init_process_group before using the loader, or "
            "give rank and world_size; world_size=1 reads all rows in each process"
        )
    return 0, 1


def warn_of_jax_processes(uses_jax: bool) -> None:
    """Warn if this is one of several JAX processes, whose loaders would all give the same rows.

    Asking starts JAX's backend, so that is done only if it is in use or the job is distributed.
    """
    jax = sys.modules.get("jax")
    if jax is None or not hasattr(jax, "process_count"):  # it may be half imported
        return
    is_distributed = getattr(getattr(jax, "distributed", None), "is_initialized", lambda: False)
    if (uses_jax or is_distributed()) and (count := jax.process_count()) > 1:
        warn(
            f"this JAX job has {count} processes, and each gets the same batches. Give the loader "
            "rank=jax.process_index() and world_size=jax.process_count(), or world_size=1 if every "
            "process is to read all rows"
        )


def warn_of_data_loader_workers() -> None:
    if frameworks.is_data_loader_worker():
        warn(
            "each worker of a DataLoader has its own copy of this Loader, so rows and epochs can "
            "repeat, and its state does not move; iterate the Loader itself"
        )
