"""Which blocks to read, in which order. A plan knows no device and no transport."""

from collections.abc import Iterator

from .formats.schema import Schema, schema_row_bytes
from .store.snapshot import Snapshot
from .transfer.block import Block
from .transfer.prefetch import Plan


def in_order(source: Snapshot, fields: Schema, rows: int, *, repeat: bool) -> Plan:
    """The first `rows` rows, a page to a block. With `repeat`, the next pass follows at once."""
    names = list(fields)

    def blocks_from(row: int) -> Iterator[Block]:
        yield from source.page_blocks(row, rows, names)
        while repeat and rows:
            yield from source.page_blocks(0, rows, names)

    nbytes = rows * schema_row_bytes(fields)
    return Plan(blocks_from, source.max_block_bytes(names), source.pages, rows, nbytes)
