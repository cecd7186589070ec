"""What a reader has done so far."""

import dataclasses

from .sizes import format_size


@dataclasses.dataclass
class Stats:
    """Totals over all passes. `device` and `transport` are None until there is data."""

    rows: int = 0  # handed out
    bytes_read: int = 0  # for the pages that were reached, whole sectors counted
    wait_seconds: float = 0.0  # that the loop spent waiting for a page
    arena_bytes: int = 0  # the most device memory held
    staging_bytes: int = 0  # pinned host memory
    device: str | None = None
    transport: str | None = None  # the one that carried the most

    def __str__(self) -> str:
        if self.transport is None:
            return "nothing read yet"
        return (
            f"{self.rows:,} rows, {format_size(self.bytes_read)} read to {self.device} "
            f"({self.transport}); waited {self.wait_seconds:.2f} s; "
            f"arena {format_size(self.arena_bytes)}, staging {format_size(self.staging_bytes)}"
        )
