"""Text that several commands print."""

from ..dataset import Dataset
from ..sizes import format_size


def printable(text: str) -> str:
    """Escape what a terminal would obey rather than show. Names in files can hold anything."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def rows_and_size(dataset: Dataset) -> str:
    return f"{len(dataset):,} rows, {format_size(dataset.nbytes)}"


def speed(nbytes: int, seconds: float) -> str:
    return f"{seconds:.2f} s, {nbytes / seconds / 1e9:.3g} GB/s"
