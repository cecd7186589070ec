"""Row numbers as users give them: from any framework, on any device, counted from either end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .formats.index import Int64s


def on_host(key: Any) -> NDArray[Any]:
    """Bring an array to the host, which waits for the work that makes it."""
    if getattr(key, "is_cuda", False):
        key = key.cpu().numpy()
    elif hasattr(key, "get") and hasattr(key, "__cuda_array_interface__"):
        key = key.get()
    return np.asarray(key)


def in_range(rows: NDArray[Any], count: int) -> Int64s:
    """Check integers, and count the negative ones from the end. The result may be `rows` itself."""
    if not rows.size:
        return rows.astype(np.int64)
    if rows.dtype == np.int64 and rows.view(np.uint64).max() < count:  # one pass, for most keys
        return rows
    for row in (int(rows.min()), int(rows.max())):
        if not -count <= row < count:
            raise IndexError(f"row {row} is out of range for {count} rows")
    rows = rows.astype(np.int64)
    return np.where(rows < 0, rows + count, rows)
