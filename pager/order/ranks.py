"""Finding out which rank this process is."""

import os

from .. import frameworks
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
