"""What a reader has done so far."""

import dataclasses
from typing import Any

from .sizes import format_size

_LIMITS = {
    "decoder": "the decoding of pictures",
    "disk": "the disk",
    "host": "the host's cores and memory",
    "link": "the link to the GPU",
    "loop": "the loop itself",
}


@dataclasses.dataclass
class Stats:
    """Totals over all passes, of what the loop has reached. The texts start as None."""

    rows: int = 0  # handed out
    bytes_read: int = 0  # from files, whole sectors counted
    bytes_transferred: int = 0  # into the arena
    wait_seconds: float = 0.0  # that the loop spent waiting for data
    arena_bytes: int = 0  # the most device memory held
    kept_bytes: int = 0  # of that, data that stays for later epochs
    staging_bytes: int = 0  # pinned host memory
    device: str | None = None
    transport: str | None = None  # the one that carried the most
    limit: str | None = None  # what held reading back: "disk", "host", "link", "decoder" or "loop"
    pinned_bytes: int = 0  # of cached files, that are pinned now for the GPU to read
    # A loader's, by the name or the place of each dataset. A single dataset has the place 0.
    # The rows are those handed out, and the epochs count on all ranks.
    dataset_rows: dict[Any, int] = dataclasses.field(default_factory=dict, repr=False)
    dataset_epochs: dict[Any, float] = dataclasses.field(default_factory=dict, repr=False)
    host_bytes: int = 0  # the most RAM held for the windows of text and bytes fields
    advice: str | None = None  # a loader's, unless the loop is the limit: what would help most

    def __str__(self) -> str:
        if self.limit is None:
            return "nothing read yet"
        kept = f" ({format_size(self.kept_bytes)} kept)" if self.kept_bytes else ""
        pinned = f"; {format_size(self.pinned_bytes)} of files pinned" if self.pinned_bytes else ""
        on_host = f", text and bytes {format_size(self.host_bytes)}" if self.host_bytes else ""
        advice = f"\nto be faster: {self.advice}" if self.advice else ""
        return (
            f"{self.rows:,} rows; {format_size(self.bytes_read)} read ({self.transport}), "
            f"{format_size(self.bytes_transferred)} transferred to {self.device}\n"
            f"waited {self.wait_seconds:.2f} s; limited by {_LIMITS[self.limit]}\n"
            f"peak memory: arena {format_size(self.arena_bytes)}{kept}, "
            f"staging {format_size(self.staging_bytes)}{on_host}{pinned}{advice}"
        )


def joined_stats(main: Stats, on_host: Stats | None = None) -> Stats:
    """Copy a reader's stats, and add what it has done on the host for text and bytes."""
    on_host = on_host or Stats()
    waiting = [each for each in (main, on_host) if each.limit not in (None, "loop")]
    slowest = max(waiting, key=lambda each: each.wait_seconds, default=main)
    return dataclasses.replace(
        main,
        bytes_read=main.bytes_read + on_host.bytes_read,
        wait_seconds=main.wait_seconds + on_host.wait_seconds,
        transport=(on_host if on_host.bytes_read > main.bytes_read else main).transport,
        limit=slowest.limit or on_host.limit,
        host_bytes=on_host.arena_bytes,
    )
