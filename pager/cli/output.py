"""Text that several commands print."""

from collections.abc import Sequence

from ..dataset import Dataset
from ..sizes import format_size
from ..terminal import printable as printable
from ..terminal import table_lines


def counted(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def rows_and_size(dataset: Dataset) -> str:
    return f"{counted(len(dataset), 'row', 'rows')}, {format_size(dataset.nbytes)}"


def rate(bytes_per_second: float) -> str:
    giga = bytes_per_second / 1e9
    return (
        f"{giga:.0f} GB/s"
        if giga >= 99.5
        else f"{giga:.3g} GB/s"
        if giga >= 0.1
        else f"{giga * 1e3:.3g} MB/s"
    )


def speed(nbytes: int, seconds: float) -> str:
    return f"{seconds:.2f} s, {rate(nbytes / seconds)}"


def show_table(rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(rows), sep="\n")
