from typing import Any

def count(text: bytes, /) -> tuple[int, int, int]:
    """The most rows, labels and entries that the text can have."""

def parse(
    text: bytes,
    label_ends: Any,  # int64; these four have room for the rows that `count` gave
    entry_ends: Any,  # int64
    qids: Any,  # uint64
    qid_kinds: Any,  # uint8: 0 for none, 1 as it stands, 2 for the bits of a negative one
    labels: Any,  # float64, with room for the labels
    indices: Any,  # int64; these two have room for the entries
    values: Any,  # float64
    /,
) -> tuple[int, int]:
    """The count of rows, and the offset of the first word that is at fault, or -1."""
