"""What the order of one dataset's epochs depends on."""

import dataclasses

from .chunking import Chunking
from .shuffle import Frame, Shuffle, frame_for
from .weights import Weights


@dataclasses.dataclass(frozen=True)
class Settings:
    rows: int
    nbytes: int
    vectors: int
    shuffle: bool | str
    seed: int | str
    shuffle_bytes: int
    chunking: Chunking | None = None
    overlap: int = 1  # see overlap.py
    weights: Weights | None = None

    def frame(self, ranks: int, batch_size: int, part: float = 1) -> Frame:
        """Size the windows of so many ranks, each of which has this part of `shuffle_bytes`."""
        if self.shuffle is not True:
            return Frame(1, max(self.rows, 1), max(self.rows, 1))
        frame = frame_for(
            self.rows,
            nbytes=self.nbytes,
            vectors=self.vectors,
            window_bytes=self.shuffle_bytes if part == 1 else int(self.shuffle_bytes * part),
            shuffle_bytes=self.shuffle_bytes,
            ranks=ranks,
            batch_size=batch_size,
        )
        if self.chunking and self._is_rearranged:  # blocks cannot follow bands, but can be as large
            band_rows = min(self.chunking.band_rows // self.overlap, frame.window_rows)
            return frame._replace(block_rows=max(frame.block_rows, band_rows))
        return frame

    def framed(self, epoch: int, frame: Frame) -> Shuffle | None:
        if not self.shuffle:
            return None
        chunking = None if self._is_rearranged else self.chunking
        return Shuffle(self.rows, self.seed, epoch, *frame, chunking, self.overlap, self.weights)

    @property
    def _is_rearranged(self) -> bool:
        return self.overlap > 1 or self.weights is not None
