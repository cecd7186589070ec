"""Progress bars."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Advance = Callable[[int], object]


@contextlib.contextmanager
def progress_bar(show: bool | None, label: str, total_bytes: int) -> Iterator[Advance]:
    """Yields a function to call with each further count of bytes.

    `show=None` draws the bar only if standard error is a terminal.
    """
    if show is None:
        show = sys.stderr is not None and sys.stderr.isatty()
    if not show:
        yield lambda nbytes: None
        return
    from tqdm import tqdm  # slow to import, and most programs show no bar

    with tqdm(desc=label, total=total_bytes, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
