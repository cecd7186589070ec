"""What runs in the process of a Pillow worker."""

import collections
import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..formats.errors import reason_of
from ..native._core import resize
from .boxes import Boxes, choose_boxes
from .options import MAX_PIXELS, shape_of
from .tasks import Task, Verdict

_AT_ONCE = 16  # pictures whose boxes are chosen together
_LONGEST_REASON = 300
_RUN_PROGRAMS = {"EPS"}  # Pillow would hand these formats to Ghostscript


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombWarning | Image.DecompressionBombError):
        return f"it declares more than {MAX_PIXELS:,} pixels, which is the limit"
    if isinstance(error, UnidentifiedImageError):
        return "it is of no format that Pillow knows"
    return reason_of(error)[:_LONGEST_REASON]


def _planes(picture: Image.Image, boxes: Boxes, at: int, shape: tuple[int, int]) -> bytes:
    """Decode a picture, and return the red, green and blue of its box."""
    low, high = boxes.lows[at], boxes.highs[at]
    rgb = picture if picture.mode == "RGB" else picture.convert("RGB")
    if tuple(high - low) != rgb.size:
        rgb = rgb.crop((*low, *high))
    box = *(boxes.starts[at] - low), *(boxes.stops[at] - low)
    # Pillow's own resizing, flipping and splitting into planes take about twice as long.
    return resize(rgb.tobytes("raw", "RGBX"), rgb.size, box, bool(boxes.flips[at]), shape)


def _decoded(task: Task, part: slice, formats: list[str]) -> Iterator[bytes | Exception]:
    """Pillow's errors have no common base, so any error counts as the picture's fault."""
    opened: collections.deque[Image.Image | Exception] = collections.deque()
    for start, stop in zip(task.starts[part], task.stops[part], strict=True):
        try:
            file = io.BytesIO(os.pread(task.fd, stop - start, start))
            opened.append(Image.open(file, formats=formats))
        except Exception as error:
            opened.append(error)
    sizes = np.array([getattr(each, "size", (1, 1)) for each in opened])
    boxes = choose_boxes(task.images, sizes, task.keys[part])
    for at in range(len(opened)):
        picture = opened.popleft()  # some formats keep their pixels until the object has gone
        if isinstance(picture, Exception):
            yield picture
            continue
        try:
            with contextlib.closing(picture):
                yield _planes(picture, boxes, at, shape_of(task.images))
        except Exception as error:
            yield error


def run(task: Task, formats: list[str]) -> Verdict:
    height, width = shape_of(task.images)
    row_bytes, damaged, reason = 3 * height * width, 0, ""
    for first in range(0, len(task.rows), _AT_ONCE):
        part = slice(first, first + _AT_ONCE)
        for at, planes in enumerate(_decoded(task, part, formats), first):
            if isinstance(planes, Exception):
                damaged, reason = damaged | 1 << at, reason or _reason(planes)
                planes = bytes(row_bytes)
            os.pwrite(task.fd, planes, int(task.rows[at]) * row_bytes)
    return Verdict(damaged, reason)


def serve(fd: int) -> None:
    """Run the tasks that arrive on this descriptor, until the loader has gone."""
    connection: Connection[Verdict, Task] = Connection(fd)
    Image.preinit()  # so that the common formats are tried first
    Image.init()
    formats = [name for name in Image.ID if name not in _RUN_PROGRAMS]
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.simplefilter("ignore")  # they are about metadata, which is not used
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(run(connection.recv(), formats))
