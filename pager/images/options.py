"""What a user asks of decoding."""

import dataclasses
from typing import Literal

import numpy as np

from ..formats.schema import Field
from ..sizes import parse_count

MAX_PIXELS = 1 << 27  # that a picture may declare
_MAX_SIDE = 1 << 13  # of the result


@dataclasses.dataclass(frozen=True)
class Images:
    """Decodes a bytes field to uint8 RGB of the shape `(rows, 3, height, width)`.

    `size` is a number or `(height, width)`. `crop` is `"center"`, `"random"`, or None for the whole
    picture. With `flip`, half of the pictures are mirrored at random.
    """

    size: int | tuple[int, int]
    _: dataclasses.KW_ONLY
    crop: Literal["center", "random"] | None = "center"
    flip: bool = False

    def __post_init__(self) -> None:
        is_pair = isinstance(self.size, tuple | list)
        sides = tuple(parse_count(n, "size", 1) for n in np.ravel(np.array(self.size, object)))
        if len(sides) != 1 + is_pair or max(sides) > _MAX_SIDE:
            raise ValueError(
                f"size must be a number or (height, width), up to {_MAX_SIDE}, "
                f"not {self.size!r:.60}"
            )
        if not isinstance(self.crop, str | None) or self.crop not in ("center", "random", None):
            raise ValueError(f'crop must be "center", "random" or None, not {self.crop!r:.60}')
        if not isinstance(self.flip, bool | np.bool_):
            raise TypeError(f"flip must be True or False, not {self.flip!r:.60}")
        object.__setattr__(self, "size", sides if is_pair else sides[0])


def shape_of(images: Images) -> tuple[int, int]:
    """Return the height and the width of the result."""
    return images.size if isinstance(images.size, tuple) else (images.size, images.size)


def decoded_field(images: Images) -> Field:
    return Field("dense", np.dtype(np.uint8), (3, *shape_of(images)))
