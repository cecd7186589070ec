"""Arrow IPC files and streams, which Feather files are too."""

import mmap
from collections.abc import Iterator
from typing import Any

from ..errors import CorruptionError
from .contents import CellBatch, Cells, Contents, Request, damage, require

FILE_MAGIC = b"ARROW1"


def is_stream(head: bytes) -> bool:
    length = int.from_bytes(head[4:8], "little")
    return head[:4] == b"\xff" * 4 and 0 < length < 1 << 28 and head[9:12] == bytes(3)


def open_arrow(path: str) -> Contents:
    pa = require("pyarrow", "arrow", path)
    from .arrow_cells import attrs_of, batch_cells, no_rows, schema_members

    def reading() -> Any:
        return damage(f"{path}: the Arrow file", CorruptionError)

    with open(path, "rb") as file, reading():  # mapped, as a batch may be of any size
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        source, is_file = pa.BufferReader(pa.py_buffer(mapping)), mapping[:6] == FILE_MAGIC
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source)
    members, routes = schema_members(reader.schema, path)

    def stream(request: Request) -> Iterator[CellBatch]:
        def cells(batch: Any) -> dict[str, Cells | str]:
            return batch_cells(batch, request.names, routes, request.strings)

        with reading():
            yield CellBatch(cells(no_rows(reader.schema)), 0.0)
            count = reader.num_record_batches if is_file else 0
            for at, batch in enumerate(map(reader.get_batch, range(count)) if is_file else reader):
                batch.validate(full=True)
                done = (at + 1) / count if is_file else source.tell() / len(mapping)
                step = max(request.batch_bytes * len(batch) // max(batch.nbytes, 1), 1)
                for start in range(0, len(batch), step):
                    yield CellBatch(cells(batch.slice(start, step)), done)
                    mapping.madvise(mmap.MADV_DONTNEED)  # keeps memory flat

    return Contents(path, members, attrs_of(reader.schema.metadata), stream=stream)
