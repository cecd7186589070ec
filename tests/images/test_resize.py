"""Resizing on the host gives Pillow's values, but for rounding."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pager.native._core import resize

SIDES = st.sampled_from([1, 2, 3, 17, 64, 301])
# Pillow holds a box as float32, so these are exact there too.
RANGES = st.lists(st.integers(0, 16), min_size=2, max_size=2, unique=True).map(sorted)


@given(st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), RANGES, RANGES, st.booleans())
def test_any_box_to_any_shape(size, shape, across, down, flip):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    picture = Image.fromarray(pixels)
    box = tuple((np.array([across, down]).T * size / 16).ravel())
    want = np.asarray(picture.resize(shape[::-1], Image.Resampling.BILINEAR, box), int)
    planes = resize(picture.tobytes("raw", "RGBX"), size, box, flip, shape)
    got = np.frombuffer(planes, np.uint8).reshape(3, *shape).transpose(1, 2, 0)
    assert np.abs(got - want[:, :: -1 if flip else 1]).max() <= 1


@pytest.mark.parametrize(
    ("size", "box"), [((2, 3), (0, 0, 2, 2)), ((2, 2), (0, 0, 3, 2)), ((2, 2), (1, 0, 1, 2))]
)
def test_it_reads_nothing_beyond_the_pixels(size, box):
    with pytest.raises(ValueError, match="does not fit"):
        resize(bytes(16), size, box, False, (4, 4))
