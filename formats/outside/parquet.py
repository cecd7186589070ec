"""Parquet files. Small row groups are decoded side by side, and large ones a batch at a time."""

import contextlib
import itertools
import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import CorruptionError, FormatError
from .ahead import ahead, map_ahead
from .contents import CellBatch, Cells, Contents, Member, Request, damage, require
from .partitions import PartitionValue

MAGIC = b"PAR1"
_BATCHES_AHEAD = 12  # in the making, over all threads
_NS_RANGE_MS = (1 << 63) // 10**6


class _Task(NamedTuple):
    groups: list[int]
    rows: int
    nbytes: int  # decoded, roughly
    done: float


def _tasks(metadata: Any, leaves: list[int], nbytes: int) -> Iterator[_Task]:
    """Yields runs of row groups whose columns `leaves` take at least `nbytes`."""
    groups, rows, size = list[int](), 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        chunks = map(group.column, leaves)
        size += sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks)
        groups, rows = [*groups, number], rows + group.num_rows
        if size >= nbytes or number + 1 == metadata.num_row_groups:
            yield _Task(groups, rows, size, (number + 1) / metadata.num_row_groups)
            groups, rows, size = [], 0, 0


def _few_values(metadata: Any) -> list[str]:
    """The columns of text that are faster to read as dictionaries, judged by the first group.

    pyarrow cannot read delta-encoded text in that way, and any group may have some.
    """
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]

    def has_deltas(at: int) -> bool:
        return any("DELTA" in name for group in groups for name in group.column(at).encodings)

    first = map(groups[0].column, range(groups[0].num_columns)) if groups else ()
    return [
        chunk.path_in_schema
        for at, chunk in enumerate(first)
        if chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
        and chunk.total_uncompressed_size < 3 * chunk.num_values
        and not has_deltas(at)
    ]


def _partition_member(name: str, value: PartitionValue, texts: set[str]) -> Member:
    member = Member(by_default=value.key.by_default)
    member.why_not = (
        "is only in the names of folders, as in a partitioned table, and is no field unless "
        "fields= names it"
    )
    is_padded = re.fullmatch("0[0-9]{2,}", value.text or "")  # months and hours have two digits
    if is_padded and value.key.is_integer and name not in texts:
        member.doubt = f"loses the zeros of {value.text!r}; to keep them, give text={[name]}"
    return member


def _partition_cells(value: PartitionValue, rows: int, is_text: bool) -> Cells:
    if is_text or not value.key.is_integer:
        return Cells(np.zeros(rows, np.int32), labels=[value.text])
    missing = np.ones(rows, bool) if value.text is None else None
    return Cells(np.full(rows, int(value.text or 0), np.int32), missing)


def open_parquet(
    path: str,
    partition: Mapping[str, PartitionValue] | None = None,
    *,
    text: str | Iterable[str] = (),
) -> Contents:
    """Opens a Parquet file.

    `partition` has the columns that lie in the names of its folders; a stored column of the same
    name comes first.
    """
    pq = require("pyarrow.parquet", "arrow", path)
    import pyarrow as pa

    from .arrow_cells import attrs_of, batch_cells, no_rows, schema_members

    def reading() -> Any:
        return damage(f"{path}: the Parquet file", CorruptionError)

    with reading(), pa.OSFile(path) as source:
        header = pq.ParquetFile(source)
        metadata, schema = header.metadata, header.schema_arrow
        leaves = [metadata.schema.column(at) for at in range(metadata.num_columns)]
        owners = [parts[0] for parts in header.reader.column_paths]
    if os.path.basename(path) == "_metadata" and metadata.num_row_groups:
        raise FormatError(f"{path}: it only describes the files beside it; open their folder")
    members, routes = schema_members(schema, path)

    constants = {name: value for name, value in (partition or {}).items() if name not in members}
    texts = {text} if isinstance(text, str) else set(text)
    if unknown := sorted(texts - constants.keys()):
        raise ValueError(f"{path}: text= names {unknown}, but its partitions are {[*constants]}")
    members |= {name: _partition_member(name, constants[name], texts) for name in constants}

    def cells(batch: Any, request: Request) -> dict[str, Cells | str]:
        names = [name for name in request.names if name in routes]
        stored = batch_cells(batch, names, routes, request.strings)
        return stored | {
            name: _partition_cells(value, len(batch), name in texts)
            for name, value in constants.items()
        }

    def leaves_of(names: list[str]) -> list[int]:
        columns = {routes[name][0] for name in names if name in routes}
        return [at for at, owner in enumerate(owners) if owner in columns]

    def read(task: _Task, names: list[str], nbytes: int, threads: bool, **options: Any) -> Any:
        rows = max(task.rows * nbytes // max(task.nbytes, 1), 1)
        with reading(), pa.OSFile(path) as source:
            file = pq.ParquetFile(
                source,
                metadata=metadata,
                buffer_size=min(max((32 << 20) // len(leaves), 1 << 14), 1 << 20),
                pre_buffer=False,
                page_checksum_verification=True,
                **options,
            )
            chosen = leaves_of(names)
            yield from file.reader.iter_batches(min(rows, 1 << 22), task.groups, chosen, threads)

    def int96_unit(request: Request) -> str:
        """The unit in which to read INT96 times.

        In nanoseconds, Spark's 9999-12-31 would wrap around.
        """
        old = [at for at, leaf in enumerate(leaves) if leaf.physical_type == "INT96"]
        columns = {owners[at] for at in old}
        names = [name for name in request.names if name in routes and routes[name][0] in columns]
        for task in _tasks(metadata, old, request.batch_bytes) if names else ():
            for batch in read(
                task, names, request.batch_bytes, False, coerce_int96_timestamp_unit="ms"
            ):
                for times in batch_cells(batch, names, routes).values():
                    if not isinstance(times, str) and times.values.dtype.kind == "M":
                        counts = times.present_values().view("i8")
                        if (abs(counts) >= _NS_RANGE_MS).any():
                            return "us"
        return "ns"

    def stream(request: Request) -> Iterator[CellBatch]:
        """Yields at least one batch.

        The footer's count of rows may be wrong, so only reading tells that there are none.
        """
        is_empty = True
        with reading(), contextlib.closing(stored_batches(request)) as batches:
            for batch in batches:
                is_empty = False
                yield batch
            if is_empty:
                yield CellBatch(cells(no_rows(schema), request), 1.0)

    def stored_batches(request: Request) -> Generator[CellBatch, None, None]:
        options = {
            "read_dictionary": _few_values(metadata),
            "coerce_int96_timestamp_unit": int96_unit(request),
        }

        def batches(task: _Task, threads: bool = False) -> Iterator[CellBatch]:
            for batch in read(task, list(request.names), request.batch_bytes, threads, **options):
                with reading():
                    yield CellBatch(cells(batch, request), task.done)

        chosen = leaves_of(request.names)
        tasks = list(_tasks(metadata, chosen, request.batch_bytes // 2))
        room = _BATCHES_AHEAD * request.batch_bytes // max([1, *(t.nbytes for t in tasks)])
        if len(tasks) > 1 and room >= min(request.threads, len(chosen), 4) + 1:
            threads = min(room - 1, request.threads)
            in_threads = threads < request.threads
            lists = map_ahead(lambda task: list(batches(task, in_threads)), tasks, threads)
            yield from itertools.chain.from_iterable(lists)
        else:
            yield from ahead(batch for task in tasks for batch in batches(task, True))

    return Contents(path, members, attrs_of(schema.metadata), stream=stream)
