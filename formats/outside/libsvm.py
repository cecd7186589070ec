"""LIBSVM text: `label qid:7 index:value ...  # comment`. A row may have several labels, or none."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np

from .. import _libsvm
from ..errors import FormatError
from .ahead import map_ahead
from .contents import CellBatch, Cells, Contents, Member, Request
from .members import stated_width
from .text import NO_TEXT, Lines, Text

_SAMPLE_BYTES = 1 << 20
_ROW = re.compile(rb"[-+0-9.,eE]*([ \t]+(qid|[0-9]+):[-+0-9.a-zA-Z]+)*[ \t]*")


def looks_like_libsvm(sample: bytes) -> bool:
    rows = [line.partition(b"#")[0] for line in sample.splitlines()]
    rows = [row for row in rows if row.strip()][:3]
    return any(b":" in row for row in rows) and all(map(_ROW.fullmatch, rows))


def open_libsvm(
    path: str,
    *,
    one_based: bool = False,
    n_features: int | None = None,
    encoding: str | None = None,
) -> Contents:
    text = Text(path, encoding)
    with contextlib.closing(text.blocks(_SAMPLE_BYTES)) as blocks:
        sample = next(blocks, NO_TEXT).text
    has_qid = b"qid:" in sample and b"qid:" in re.sub(rb"#[^\r\n]*", b"", sample)

    def parse(block: Lines) -> CellBatch:
        lines, labels, entries = _libsvm.count(block.text)
        ends, qids = np.zeros((2, lines + 1), np.int64), np.empty(lines, np.uint64)
        kinds, label_values = np.empty(lines, np.uint8), np.empty(labels)
        indices, values = np.empty(entries, np.int64), np.empty(entries)
        rows, fault = _libsvm.parse(
            block.text, ends[0, 1:], ends[1, 1:], qids, kinds, label_values, indices, values
        )
        if fault >= 0:
            word = block.text[fault : fault + 60].split()[0].decode(errors="replace")
            raise FormatError(
                f"{text.at(block.offset + fault)}: {word!r} does not fit LIBSVM's "
                "`label qid:id index:value ...`"
            )
        label_ends, entry_ends = ends[:, : rows + 1]
        indices, qids, kinds = indices[: entry_ends[-1]], qids[:rows], kinds[:rows]
        if one_based and not indices.all():
            raise FormatError(f"{path}: it has the index 0, so one_based=True cannot be right")
        if kinds.any() and not has_qid:
            raise FormatError(f"{path}: some of its rows have a qid, but its first rows have none")
        indices -= one_based
        width = stated_width(indices, n_features, path)
        cells: dict[str, Cells | str] = {
            "data": Cells(values[: len(indices)], offsets=entry_ends, indices=indices, width=width),
            "label": Cells(label_values[: label_ends[-1]], offsets=label_ends),
            "qid": _qids(qids, kinds),
        }
        return CellBatch(cells, block.done)

    def stream(request: Request) -> Iterator[CellBatch]:
        blocks = text.blocks(request.batch_bytes // 8) if sample else [NO_TEXT]
        return map_ahead(parse, blocks, request.threads)

    members = {"data": Member(), "label": Member(single=True)}
    members |= {"qid": Member()} if has_qid else {}
    return Contents(path, members, inferred=True, stream=stream)


def _qids(qids: np.ndarray, kinds: np.ndarray) -> Cells | str:
    unsigned = ((kinds == 1) & (qids >= 1 << 63)).any()
    if unsigned and (kinds == 2).any():
        return "its values fit neither int64 nor uint64"
    return Cells(qids if unsigned else qids.view(np.int64), None if kinds.all() else kinds == 0)
