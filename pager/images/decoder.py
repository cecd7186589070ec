"""Decodes batches in the background: plain JPEGs on the GPU, and all other pictures with Pillow."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import background, linux
from ..devices import Device
from ..formats.index import Int64s
from ..values import Ragged
from .boxes import Keys
from .canvas import Canvas
from .codec import open_codecs, plain_jpegs, warn_of_pillow
from .options import Images
from .tasks import Task
from .workers import Ticket, Workers

_LEAST_FOR_A_WORKER = 4  # pictures of a batch
_TOO_MANY_TO_REFUSE = 8


@dataclasses.dataclass
class Decoding:
    """One field of one batch."""

    files: Ragged
    images: Images
    keys: Keys
    canvas: Canvas
    tickets: list[Ticket] = dataclasses.field(default_factory=list)
    on_gpu: tuple[background.Task, NDArray[Any]] | None = None  # with the pictures that it has


class Decoder:
    """It has `depth` canvases for each field, and uses them in turn.

    So a batch must have been finished, and its gather queued, before the `depth`th after it starts.
    """

    def __init__(self, fields: Mapping[str, Images], rows: int, depth: int, device: Device) -> None:
        self._fields = fields
        canvases = {
            name: [Canvas(images, rows, device) for _ in range(depth)]
            for name, images in fields.items()
        }
        self._canvases = {name: itertools.cycle(own) for name, own in canvases.items()}
        fds = [canvas.fd for own in canvases.values() for canvas in own]
        self._workers = Workers(min(linux.usable_cores(), linux.decoding_threads()), fds)
        self._codecs = open_codecs(device)
        self._next_codec = itertools.cycle(self._codecs)

    def start(self, name: str, files: Ragged, keys: Keys) -> Decoding:
        """Start on a batch's values of a field. A picture's key decides how it is cropped."""
        images, canvas = self._fields[name], next(self._canvases[name])
        decoding, for_pillow = Decoding(files, images, keys, canvas), np.ones(len(files), bool)
        if self._codecs:
            pictures, codec = plain_jpegs(files, images, keys), next(self._next_codec)
            task = codec.submit(pictures, files, images, canvas.memory, canvas.fence)
            decoding.on_gpu, for_pillow[pictures["row"]] = (task, pictures), False
        self._send(decoding, np.flatnonzero(for_pillow))
        return decoding

    def finish(self, decoding: Decoding) -> dict[int, str]:
        """Wait until the canvas is complete. Return the damaged rows, the first with a reason."""
        if decoding.on_gpu:
            task, pictures = decoding.on_gpu
            task.wait()
            refused = pictures["row"][pictures["pixels"] == 0]
            if len(refused) == len(pictures) >= _TOO_MANY_TO_REFUSE:
                warn_of_pillow("nvImageCodec has refused a whole batch, as it does without nvJPEG")
            self._send(decoding, refused)
        damaged: dict[int, str] = {}
        for ticket in decoding.tickets:
            bits, reason = ticket.wait()
            rows = enumerate(ticket.task.rows.tolist())
            damaged |= {row: reason for at, row in rows if bits >> at & 1}
        if decoding.tickets:
            decoding.canvas.upload(np.sort(np.concatenate([t.task.rows for t in decoding.tickets])))
        return dict(sorted(damaged.items()))

    def drop(self, decoding: Decoding) -> None:
        """Wait until nothing writes to the canvas of a batch that is no longer wanted."""
        if decoding.on_gpu:
            decoding.on_gpu[0].cancel()
            decoding.on_gpu[0].wait()
        for ticket in decoding.tickets:
            ticket.wait()

    def _send(self, decoding: Decoding, rows: Int64s) -> None:
        if not len(rows):
            return
        canvas, keys = decoding.canvas, decoding.keys[rows]
        starts, stops = canvas.put_files(decoding.files, rows)
        count = min(-(-len(rows) // _LEAST_FOR_A_WORKER), self._workers.limit)
        parts = (slice(first, None, count) for first in range(count))
        tasks = [
            Task(canvas.fd, decoding.images, rows[part], starts[part], stops[part], keys[part])
            for part in parts
        ]
        decoding.tickets += self._workers.send(tasks)

    def close(self) -> None:
        self._workers.close()
        for codec in self._codecs:
            codec.close()
        self._canvases = {}
