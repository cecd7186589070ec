"""`marks` are u32: where each frame starts among the 8-byte `words`, and where the last ends."""

from typing import Any

def encode(plain: Any, lane_bytes: int, family: int, words: Any, marks: Any, /) -> int:
    """Returns a bit for each kind of frame. `words` needs the plain size, and a word per frame."""

def decode(words: Any, marks: Any, lane_bytes: int, plain: Any, /) -> int:
    """Returns the first frame that is malformed, or -1."""
