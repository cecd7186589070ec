"""JSON Lines: an object on each line, whose keys are the columns."""

import re
from collections.abc import Iterator

from .ahead import map_ahead
from .contents import CellBatch, Contents, Request, require
from .text import Text

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def has_the_name(path: str) -> bool:
    return bool(re.search(r"\.(jsonl|ndjson)(\.(gz|bz2|xz|zstd?))?$", path, re.IGNORECASE))


def open_jsonl(path: str, *, encoding: str | None = None) -> Contents:
    """Reads the whole file, since any line may bring another key or a wider type."""
    require("pyarrow.json", "arrow", path)
    from .jsonl_blocks import Parser, find_keys, open_zstd, pieces_of

    text = Text(path, encoding, {re.escape(ZSTD_MAGIC): open_zstd})
    keys = find_keys(text)
    parser = Parser(text, keys)

    def stream(request: Request) -> Iterator[CellBatch]:
        pieces = pieces_of(text, request.batch_bytes // 4, keys)
        return map_ahead(lambda lines: parser.parse(lines, request), pieces, request.threads)

    return Contents(path, parser.members, inferred=True, stream=stream)
