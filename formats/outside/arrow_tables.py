"""Arrow tables that a library hands over. Import this only once pyarrow is known to exist."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from .arrow_cells import attrs_of, batch_cells, no_rows, schema_members
from .contents import CellBatch, Contents, Request

_LEAST_SAMPLE, _LONGEST_STEP = 8, 31

# Takes the names of some columns, and of the members that are wanted of them. Yields tables that
# have at least those columns, each with the share done so far.
Tables = Callable[[list[str], list[str]], Iterator[tuple[Any, float]]]


def _own_bytes(array: Any) -> int:
    """The size of the array's own rows. Arrow would count all that it shares with other slices."""
    kind = array.type
    if not len(array):
        return 0
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        return views.nbytes + int(views[::4].sum(dtype=np.int64))  # each starts with its length
    if pa.types.is_dictionary(kind):
        mean = int(array.dictionary.nbytes) // max(len(array.dictionary), 1)
        return int(array.indices.nbytes) + mean * len(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _own_bytes(array.storage)
    if pa.types.is_struct(kind):
        return sum(map(_own_bytes, array.flatten()))
    if hasattr(array, "value_lengths") and not pa.types.is_map(kind):
        return 8 * len(array) + _own_bytes(array.flatten())
    return int(array.nbytes)


def _nbytes(column: Any) -> int:
    """The size of a column. If each row is a chunk, as after a shuffle, a sample tells it.

    To measure a chunk takes Arrow several times as long as to copy a small one.
    """
    count = column.num_chunks
    step = min(count // _LEAST_SAMPLE, _LONGEST_STEP) if count == len(column) else 0
    if step < 2:
        return sum(map(_own_bytes, column.chunks))
    return step * sum(_own_bytes(column.chunk(at)) for at in range(0, count, step))


def _batches(table: Any, nbytes: int) -> Iterator[Any]:
    """Yields the table's rows in record batches of up to about `nbytes`, or of a single row."""
    if len(table) > 1 and sum(map(_nbytes, table.columns)) > nbytes:
        yield from _batches(table.slice(0, len(table) // 2), nbytes)
        yield from _batches(table.slice(len(table) // 2), nbytes)
    else:
        yield from table.combine_chunks().to_batches()


def open_tables(name: str, schema: Any, tables: Tables) -> Contents:
    """Makes the contents of tables of one schema, as if an Arrow file of this name held them.

    A table may be of any size and in any number of chunks. Only a batch of it is copied at a time.
    """
    members, routes = schema_members(schema, name)

    def columns_of(request: Request) -> list[str]:
        return list(dict.fromkeys(str(routes[member][0]) for member in request.names))

    def stream(request: Request) -> Iterator[CellBatch]:
        yield CellBatch(batch_cells(no_rows(schema), request.names, routes, request.strings), 0.0)
        for table, done in tables(columns_of(request), request.names):
            for batch in _batches(table.select(columns_of(request)), request.batch_bytes):
                yield CellBatch(batch_cells(batch, request.names, routes, request.strings), done)

    return Contents(name, members, attrs_of(schema.metadata), stream=stream)
